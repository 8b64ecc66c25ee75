//! Calling JavaScript from Rust.

use crate::js::napi_error; use std::sync::Arc;

use napi::bindgen_prelude::{FromNapiValue, Promise, ToNapiValue, Unknown};
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi::{Status, ValueType, sys};

use super::js::Js;
use super::outcome::Json;
use sandcastle_core::error::{Error, Kind, Result};

/// napi's error for a promise that was garbage-collected, since nothing could settle it.
const COLLECTED: &str = "oneshot canceled";

/// What a callback may return.
pub trait Reply: Sized + Send + 'static {
    fn read(js: &Js<'_>) -> Result<Self>;
}

/// A reply as read on Node's thread. A wrong one is an error for the caller, not for Node.
struct Read<R>(Result<R>);

impl<R: Reply> FromNapiValue for Read<R> {
    unsafe fn from_napi_value(env: sys::napi_env, value: sys::napi_value) -> napi::Result<Self> {
        // SAFETY: our caller vouches for both, and the value is not kept beyond this call.
        let value = unsafe { Unknown::from_napi_value(env, value) }?;
        Ok(Self(R::read(&Js::new(value, "result"))))
    }
}

/// Weak, so that holding one keeps no event loop alive.
type Function<A, R> = ThreadsafeFunction<A, Promise<Read<R>>, A, Status, false, true>;

/// A function of the facade's that takes its arguments as one list and returns a promise, so it
/// never throws, whatever the user's function inside it does.
pub struct Callback<R: Reply, A: ToNapiValue + 'static = Json> {
    function: Arc<Function<A, R>>,
    name: String,
}

impl<R: Reply, A: ToNapiValue + 'static> Clone for Callback<R, A> {
    fn clone(&self) -> Self {
        Self { function: Arc::clone(&self.function), name: self.name.clone() }
    }
}

impl<R: Reply, A: ToNapiValue + 'static> Callback<R, A> {
    pub fn read(js: &Js<'_>) -> Result<Self> {
        let function = Function::from_unknown(js.expect(ValueType::Function, "a function")?.value).map_err(napi_error)?;
        Ok(Self { function: Arc::new(function), name: js.name().into() })
    }

    pub async fn call(&self, args: A) -> Result<R> {
        let promise = self.function.call_async_catch(args).await.map_err(napi_error)?;
        match promise.await {
            Ok(Read(reply)) => reply.map_err(|error| {
                error.during(Kind::Plain, format!("{} returned a bad value", self.name))
            }),
            // Left to an abort or a timeout, so that the outcome doesn't depend on when Node collects.
            Err(error) if error.reason == COLLECTED => std::future::pending().await,
            Err(thrown) => Err(Error::new(Kind::Thrown, thrown.reason.clone()).caused_by(thrown)),
        }
    }

    /// Queues a call, in order with the others, without waiting for it.
    pub fn send(&self, args: A) {
        self.function.call(args, ThreadsafeFunctionCallMode::NonBlocking);
    }
}

/// A provider's method: still the built-in one, which runs here, or the user's.
pub enum Method<B: ?Sized, R: Reply, A: ToNapiValue + 'static = Json> {
    BuiltIn(Arc<B>),
    Js(Callback<R, A>),
}

/// Something that built-in methods belong to. The facade passes it in their place.
pub trait Owner {
    fn behind(js: &Js<'_>) -> Option<Arc<Self>>;
}

impl<B: Owner + ?Sized, R: Reply, A: ToNapiValue + 'static> Method<B, R, A> {
    pub fn read(js: &Js<'_>) -> Result<Self> {
        B::behind(js)
            .map_or_else(|| Callback::read(js).map(Self::Js), |owner| Ok(Self::BuiltIn(owner)))
    }

    pub fn built_in(&self) -> Option<&B> {
        match self {
            Self::BuiltIn(owner) => Some(owner),
            Self::Js(_) => None,
        }
    }
}

impl Reply for () {
    fn read(_: &Js<'_>) -> Result<Self> {
        Ok(())
    }
}

impl Reply for bool {
    fn read(js: &Js<'_>) -> Result<Self> {
        Ok(napi::JsValue::coerce_to_bool(&js.value).map_err(napi_error)?)
    }
}

impl Reply for String {
    fn read(js: &Js<'_>) -> Result<Self> {
        js.string()
    }
}

impl<R: Reply> Reply for Option<R> {
    fn read(js: &Js<'_>) -> Result<Self> {
        js.maybe(R::read)
    }
}

impl<R: Reply> Reply for Vec<R> {
    fn read(js: &Js<'_>) -> Result<Self> {
        js.list(R::read)
    }
}
