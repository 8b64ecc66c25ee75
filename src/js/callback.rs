//! Calls JavaScript functions from Rust, and reads what they return.

use std::sync::Arc;

use napi::bindgen_prelude::{FromNapiValue, Promise, ToNapiValue, Unknown};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi::{Status, ValueType, sys};
use sandcastle_core::error::{Error, ErrorKind, Result};

use super::value::{Js, Json, napi_error};

/// napi's message for a promise that was garbage-collected unsettled. It has no status of its own.
const PROMISE_COLLECTED: &str = "oneshot canceled";

/// A type that a callback may return.
pub trait FromJs: Sized + Send + 'static {
    fn read(js: &Js<'_>) -> Result<Self>;
}

/// A callback's return value, read on Node's thread. A bad value fails the caller, never Node.
struct Converted<R>(Result<R>);

impl<R: FromJs> FromNapiValue for Converted<R> {
    unsafe fn from_napi_value(env: sys::napi_env, value: sys::napi_value) -> napi::Result<Self> {
        // SAFETY: the caller guarantees that `env` and `value` are valid, and neither is kept.
        let value = unsafe { Unknown::from_napi_value(env, value) }?;
        Ok(Self(R::read(&Js::new(value, "result"))))
    }
}

/// Weak, so that it doesn't keep the event loop alive.
type WeakFunction<A, R> = ThreadsafeFunction<A, Promise<Converted<R>>, A, Status, false, true>;

/// A user's function, as the facade wraps it: the wrapper takes its arguments as one list and
/// returns a promise, so a throw arrives as a rejection.
pub struct Callback<R: FromJs, A: ToNapiValue + 'static = Json> {
    function: Arc<WeakFunction<A, R>>,
    pub name: String,
}

impl<R: FromJs, A: ToNapiValue + 'static> Clone for Callback<R, A> {
    fn clone(&self) -> Self {
        Self { function: Arc::clone(&self.function), name: self.name.clone() }
    }
}

impl<R: FromJs, A: ToNapiValue + 'static> Callback<R, A> {
    pub fn read(js: &Js<'_>) -> Result<Self> {
        let function = js.expect(ValueType::Function, "a function")?.cast()?;
        Ok(Self { function: Arc::new(function), name: js.name().into() })
    }

    pub async fn call(&self, args: A) -> Result<R> {
        let promise = self.function.call_async_catch(args).await.map_err(napi_error)?;
        match promise.await {
            Ok(Converted(value)) => value.map_err(|error| {
                error.context(ErrorKind::Plain, format!("{} returned a bad value", self.name))
            }),
            // Wait for an abort or a timeout, so that the outcome doesn't depend on when GC runs.
            Err(error) if error.reason == PROMISE_COLLECTED => std::future::pending().await,
            Err(thrown) => Err(Error::new(ErrorKind::Thrown, &thrown.reason).caused_by(thrown)),
        }
    }

    /// Queues a call, in order with the others, without waiting for it.
    pub fn send(&self, args: A) {
        self.function.call(args, ThreadsafeFunctionCallMode::NonBlocking);
    }
}

/// A provider's method: the built-in one, which is called without JavaScript, or the user's.
pub enum Method<B: ?Sized, R: FromJs, A: ToNapiValue + 'static = Json> {
    BuiltIn(Arc<B>),
    Js(Callback<R, A>),
}

/// The Rust object behind built-in methods. The facade passes its instance in place of a method.
pub trait BuiltIn {
    fn from_instance(js: &Js<'_>) -> Option<Arc<Self>>;
}

impl<B: BuiltIn + ?Sized, R: FromJs, A: ToNapiValue + 'static> Method<B, R, A> {
    pub fn read(js: &Js<'_>) -> Result<Self> {
        let built_in = B::from_instance(js).map(Self::BuiltIn);
        built_in.map_or_else(|| Callback::read(js).map(Self::Js), Ok)
    }

    pub fn built_in(&self) -> Option<&B> {
        match self {
            Self::BuiltIn(owner) => Some(owner),
            Self::Js(_) => None,
        }
    }
}

impl FromJs for () {
    fn read(_: &Js<'_>) -> Result<Self> {
        Ok(())
    }
}

impl FromJs for bool {
    fn read(js: &Js<'_>) -> Result<Self> {
        napi::JsValue::coerce_to_bool(&js.value).map_err(napi_error)
    }
}

impl FromJs for String {
    fn read(js: &Js<'_>) -> Result<Self> {
        js.string()
    }
}

impl<R: FromJs> FromJs for Option<R> {
    fn read(js: &Js<'_>) -> Result<Self> {
        js.if_present(R::read)
    }
}

impl<R: FromJs> FromJs for Vec<R> {
    fn read(js: &Js<'_>) -> Result<Self> {
        js.list(R::read)
    }
}
