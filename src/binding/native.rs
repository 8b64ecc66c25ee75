//! The native providers' options.

use std::sync::Arc;

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;

use super::call::Call;
use super::js::Js;
use super::outcome::{Outcome, now};
use super::sandboxes::{BuiltInProvider, common_options, user_mounts};
use crate::error::Result;
use crate::sandbox::native::{Mechanism, Native};

#[napi]
pub fn bwrap(call: &Call, given: Unknown<'_>) -> Outcome<BuiltInProvider> {
    now(|| provider(Mechanism::Bwrap, call, &Js::options(given)?))
}

#[napi]
pub fn seatbelt(call: &Call, given: Unknown<'_>) -> Outcome<BuiltInProvider> {
    now(|| provider(Mechanism::Seatbelt, call, &Js::options(given)?))
}

fn provider(mechanism: Mechanism, call: &Call, given: &Js<'_>) -> Result<BuiltInProvider> {
    let host = &call.caller.host;
    let tail_chars = common_options(call, given)?;
    let native = Native::new(mechanism, host, user_mounts(call, given)?, tail_chars)?;
    Ok(BuiltInProvider { inner: Arc::new(native) })
}
