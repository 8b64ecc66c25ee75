//! Wrappers for exported functions. They turn errors and panics into outcomes, and warn of unknown
//! options.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;

use napi::bindgen_prelude::{PromiseRaw, ToNapiValue, Unknown};
use napi_derive::napi;
use sandcastle_core::cancel;
use sandcastle_core::error::Error;
use sandcastle_core::run::Caller;
use sandcastle_core::unknown_options::OptionTracker;

use super::call::Call;
use super::outcome::{Failure, Outcome};
use super::value::Js;

/// The promise that an asynchronous export returns. It never rejects.
pub type Pending<'a, T> = napi::Result<PromiseRaw<'a, Outcome<T>>>;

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
        let task =
            async { tokio::spawn(cancel::scope(&cancel, work?)).await.map_err(Error::from)? };
        let result: Result<T, Failure> = task.await;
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
