//! Results and errors on their way to JavaScript. Nothing is thrown here: the facade does that.

use std::panic::{AssertUnwindSafe, catch_unwind};

use napi::bindgen_prelude::{Object, PromiseRaw, ToNapiValue};
use napi::{Env, sys};
use napi_derive::napi;
use serde::Serialize;
use serde_json::Value;

use super::call::Call;
use sandcastle_core::cancel;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::run::Caller;
use sandcastle_core::secrets;

/// Plain data. `None` arrives as `undefined`, not `null`.
pub struct Json(Value);

impl Json {
    pub fn of(value: impl Serialize) -> Self {
        Self(serde_json::to_value(value).unwrap_or_default())
    }
}

impl ToNapiValue for Json {
    unsafe fn to_napi_value(env: sys::napi_env, json: Self) -> napi::Result<sys::napi_value> {
        // SAFETY: each call passes on the environment that our own caller vouches for.
        unsafe {
            match json.0 {
                Value::Null => <()>::to_napi_value(env, ()),
                Value::Bool(flag) => bool::to_napi_value(env, flag),
                Value::Number(number) => {
                    f64::to_napi_value(env, number.as_f64().unwrap_or(f64::NAN))
                }
                Value::String(text) => String::to_napi_value(env, text),
                Value::Array(items) => {
                    Vec::to_napi_value(env, items.into_iter().map(Self).collect())
                }
                Value::Object(members) => {
                    let mut object = Object::new(&Env::from_raw(env))?;
                    members
                        .into_iter()
                        .try_for_each(|(key, value)| object.set(key, Self(value)))?;
                    Object::to_napi_value(env, object)
                }
            }
        }
    }
}

/// `{ value }`, or `{ error: { kind, message, ...fields }, cause? }`, and any `warnings`.
pub struct Outcome<T> {
    result: Result<T>,
    warnings: Vec<String>,
}

impl<T> Outcome<T> {
    fn new(result: Result<T>) -> Self {
        Self { result, warnings: Vec::new() }
    }

    /// For a synchronous export, whose script may end before a queued write is made.
    pub fn with_warnings(self, warnings: Vec<String>) -> Self {
        Self { warnings, ..self }
    }
}

impl<T: ToNapiValue> ToNapiValue for Outcome<T> {
    unsafe fn to_napi_value(env: sys::napi_env, outcome: Self) -> napi::Result<sys::napi_value> {
        let mut object = Object::new(&Env::from_raw(env))?;
        if !outcome.warnings.is_empty() {
            object.set("warnings", outcome.warnings)?;
        }
        match outcome.result {
            Ok(value) => object.set("value", value)?,
            Err(error) => {
                let error = secrets::redact_error(error);
                let (kind, message) =
                    (error.kind.clone(), serde_json::json!({ "message": error.message }));
                let Error { fields, cause, .. } = error.with_fields(kind).with_fields(message);
                object.set("error", Json(Value::Object(*fields)))?;
                // What a callback threw goes back as the very same value.
                if let Some(Ok(thrown)) = cause.map(|cause| cause.downcast::<napi::Error>()) {
                    object.set("cause", *thrown)?;
                }
            }
        }
        // SAFETY: the object was just made in `env`, which our caller vouches for.
        unsafe { Object::to_napi_value(env, object) }
    }
}

#[napi(catch_unwind)]
pub fn hide_secrets(text: String) -> String {
    secrets::redact(&text).into_owned()
}

/// Runs a synchronous export. A panic becomes an error.
pub fn sync_export<T>(work: impl FnOnce() -> Result<T>) -> Outcome<T> {
    let panicked = |_| Err(Error::plain("Internal error in Sandcastle, please report it: a panic"));
    Outcome::new(catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panicked))
}

pub type Pending<'env, T> = napi::Result<PromiseRaw<'env, Outcome<T>>>;

/// Runs an asynchronous export. `start` reads the arguments on Node's thread, and returns the work
/// to do off it.
pub fn async_export<'env, T, F>(
    env: &'env Env,
    call: &Call,
    start: impl FnOnce(Caller) -> Result<F>,
) -> Pending<'env, T>
where
    T: ToNapiValue + Send + 'static,
    F: Future<Output = Result<T>> + Send + 'static,
{
    let console = std::sync::Arc::clone(&call.caller.console);
    let cancel = call.caller.cancel.clone();
    // Boxed at once: each move of a run's future copies it, on what is left of JavaScript's stack.
    let work = sync_export(|| start(call.caller.clone()).map(Box::pin)).result;
    env.spawn_future(async move {
        // A task of its own, so that a panic becomes an error.
        let result = async { tokio::spawn(cancel::scope(&cancel, work?)).await? }.await;
        console.flush().await;
        Ok(Outcome::new(result))
    })
}
