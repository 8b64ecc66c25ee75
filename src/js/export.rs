//! Wrappers for exported functions, which turn errors and panics into outcomes and warn of unknown
//! options. The addon throws nothing: the facade does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use napi::bindgen_prelude::{Object, PromiseRaw, ToNapiValue, Unknown};
use napi::{Env, sys};
use napi_derive::napi;
use sandcastle_core::error::{Error, ErrorKind};
use sandcastle_core::run::{Caller, RunFailure};
use sandcastle_core::unknown_options::OptionTracker;
use sandcastle_core::{cancel, secrets};
use serde::Serialize;
use serde_json::Value;

use super::call::Call;
use super::value::{Js, Json};

/// The promise that an asynchronous export returns. It never rejects.
pub type Pending<'a, T = Json> = napi::Result<PromiseRaw<'a, Outcome<T>>>;

pub fn sync_export<T>(work: impl FnOnce() -> Result<T, Failure>) -> Outcome<T> {
    let panic = |_| Err(Error::plain("Internal error in Sandcastle, please report it: a panic"))?;
    Outcome::from(catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(panic))
}

/// `start` reads the arguments on Node's thread, and returns the work to do on tokio's.
pub fn async_export<'a, T, F>(
    call: &'a Call,
    start: impl FnOnce(Caller) -> Result<F, Failure>,
) -> Pending<'a, T>
where
    T: ToNapiValue + Send + 'static,
    F: Future<Output = Result<T, Failure>> + Send + 'static,
{
    let Caller { console, cancel, .. } = call.caller.clone();
    // Boxed at once: each move of a run's future copies it, on what is left of JavaScript's stack.
    let work = sync_export(|| start(call.caller.clone()).map(Box::pin)).result;
    call.env.spawn_future(async move {
        // In a task of its own, so that a panic becomes an error.
        let spawn = |work| tokio::spawn(cancel::scope(&cancel, work));
        let result: Result<T, Failure> = async { spawn(work?).await.map_err(Error::from)? }.await;
        console.flush().await;
        Ok(Outcome::from(result))
    })
}

/// [`sync_export`] for a function with options. `callee` is its public name, such as `docker()`.
pub fn sync_with_options<T>(
    callee: &str,
    options: Unknown<'_>,
    read: impl FnOnce(&Js<'_>) -> Result<T, Failure>,
) -> Outcome<T> {
    let mut warnings = Vec::new();
    let outcome = sync_export(|| read_options(callee, options, |text| warnings.push(text), read));
    Outcome { warnings, ..outcome }
}

/// [`async_export`] for a function with options.
pub fn async_with_options<'a, T, F>(
    call: &'a Call,
    callee: &str,
    options: Unknown<'_>,
    start: impl FnOnce(Caller, &Js<'_>) -> Result<F, Failure>,
) -> Pending<'a, T>
where
    T: ToNapiValue + Send + 'static,
    F: Future<Output = Result<T, Failure>> + Send + 'static,
{
    async_export(call, |caller| {
        let warn = |warning| call.caller.console.err(warning + "\n");
        read_options(callee, options, warn, |options| start(caller, options))
    })
}

fn read_options<T>(
    callee: &str,
    options: Unknown<'_>,
    warn: impl FnMut(String),
    read: impl FnOnce(&Js<'_>) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let tracker = Rc::new(OptionTracker::default());
    let result = read(&Js::options(options)?.tracked(&tracker));
    tracker.warnings(callee, result.is_ok()).into_iter().for_each(warn);
    result
}

/// Warns of unknown options for a function whose options the facade reads.
#[napi]
pub fn check_option_names(callee: String, options: Unknown<'_>, known: Vec<String>) -> Outcome<()> {
    sync_with_options(&callee, options, |options| {
        known.iter().for_each(|key| options.mark_read(key));
        Ok(())
    })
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
    result: Result<T, Failure>,
    /// Returned and not queued, since a script may end straight after a synchronous export.
    warnings: Vec<String>,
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
