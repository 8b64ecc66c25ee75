//! The Node binding, and the only crate that knows napi. `js/binding.ts` declares its exports.
//!
//! Each module uses only those declared after it.

pub mod workflow;

pub mod api;

pub mod cloud;

pub mod builtin;

mod options;

pub mod custom;

pub mod running_sandbox;

pub mod js;

#[cfg(test)]
mod typescript;

// The workflow binding's paths.
use self::builtin::agent as agents;
use self::custom::{agent as js_agent, launcher as js_launcher};
use self::js::{self as call, self as callback};
mod outcome {
    use sandcastle_core::error::Result;

    pub use crate::js::{Json, Outcome, Pending};

    pub fn sync_export<T>(work: impl FnOnce() -> Result<T>) -> Outcome<T> {
        crate::js::sync_export(|| Ok(work()?))
    }

    pub fn async_export<'env, T, F>(
        env: &'env napi::Env,
        call: &crate::js::Call,
        start: impl FnOnce(sandcastle_core::run::Caller) -> Result<F>,
    ) -> Pending<'env, T>
    where
        T: napi::bindgen_prelude::ToNapiValue + Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        crate::js::async_export(env, call, |caller| {
            let work = start(caller)?;
            Ok(async move { Ok(work.await?) })
        })
    }
}
mod unread {
    use napi::bindgen_prelude::Unknown;
    use sandcastle_core::error::Result;

    use crate::js::{Js, Outcome, Pending};

    pub fn sync_with_options<T>(
        callee: &str,
        options: Unknown<'_>,
        read: impl FnOnce(&Js<'_>) -> Result<T>,
    ) -> Outcome<T> {
        crate::js::sync_with_options(callee, options, |options| Ok(read(options)?))
    }

    pub fn async_with_options<'env, T, F>(
        env: &'env napi::Env,
        call: &crate::js::Call,
        callee: &str,
        options: Unknown<'_>,
        start: impl FnOnce(sandcastle_core::run::Caller, &Js<'_>) -> Result<F>,
    ) -> Pending<'env, T>
    where
        T: napi::bindgen_prelude::ToNapiValue + Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        crate::js::async_with_options(env, call, callee, options, |caller, options| {
            let work = start(caller, options)?;
            Ok(async move { Ok(work.await?) })
        })
    }
}
