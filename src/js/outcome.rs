//! Results and errors on their way to JavaScript. The addon throws nothing: the facade does.

use napi::bindgen_prelude::{Object, ToNapiValue};
use napi::{Env, sys};
use napi_derive::napi;
use sandcastle_core::error::{Error, ErrorKind};
use sandcastle_core::run::RunFailure;
use sandcastle_core::secrets;
use serde::Serialize;
use serde_json::Value;

/// Plain data. `None` arrives as `undefined`, not `null`.
pub struct Json(Value);

impl Json {
    /// The argument list of a callback that takes none.
    pub const NO_ARGS: Self = Self(Value::Array(Vec::new()));

    pub fn of(value: impl Serialize) -> Self {
        Self(serde_json::to_value(value).unwrap_or_default())
    }
}

impl ToNapiValue for Json {
    unsafe fn to_napi_value(env: sys::napi_env, json: Self) -> napi::Result<sys::napi_value> {
        // SAFETY: each call passes on `env`, which the caller guarantees to be valid.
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

/// The error of a failed export, with any data that the layer that failed adds to it.
pub struct Failure {
    error: Error,
    details: Box<Value>,
}

impl Failure {
    /// The fields of `details`, a struct, become fields of the JavaScript error.
    pub fn new(error: Error, details: impl Serialize) -> Self {
        Self { error, details: Box::new(Json::of(details).0) }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::new(error, ())
    }
}

impl From<RunFailure> for Failure {
    fn from(failure: RunFailure) -> Self {
        Self::new(failure.error, failure.partial)
    }
}

/// A [`Failure`] as the facade gets it. A field of the kind overrides a detail of the same name.
#[derive(Serialize)]
struct ErrorData {
    #[serde(flatten)]
    details: Box<Value>,
    #[serde(flatten)]
    kind: Box<ErrorKind>,
    message: String,
}

/// `{ value }` or `{ error, cause? }`, and any `warnings`.
pub struct Outcome<T> {
    pub(super) result: Result<T, Failure>,
    /// Returned and not queued, since a script may end straight after a synchronous export.
    pub(super) warnings: Vec<String>,
}

impl<T> From<Result<T, Failure>> for Outcome<T> {
    fn from(result: Result<T, Failure>) -> Self {
        Self { result, warnings: Vec::new() }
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
            Err(Failure { error, details }) => {
                let Error { kind, message, cause } = secrets::redact_error(error);
                object.set("error", Json::of(ErrorData { details, kind, message }))?;
                // What a callback threw goes back as the same JavaScript value.
                if let Some(Ok(thrown)) = cause.map(|cause| cause.downcast::<napi::Error>()) {
                    object.set("cause", *thrown)?;
                }
            }
        }
        // SAFETY: the object belongs to `env`, which the caller guarantees to be valid.
        unsafe { Object::to_napi_value(env, object) }
    }
}

#[napi(catch_unwind)]
pub fn hide_secrets(text: String) -> String {
    secrets::redact(&text).into_owned()
}
