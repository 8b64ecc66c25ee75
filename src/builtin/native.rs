//! The native providers' options.

use std::sync::Arc;

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;

use crate::builtin::provider::{BuiltInProvider, common_options, user_mounts};
use crate::js::Call;
use crate::js::Js;
use crate::js::Outcome;
use crate::js::sync_with_options;
use sandcastle_core::error::Result;
use sandcastle_core::sandbox::native::{Mechanism, NativeLauncher};

#[napi]
pub fn bwrap(call: &Call, options: Unknown<'_>) -> Outcome<BuiltInProvider> {
    sync_with_options("bwrap()", options, |options| provider(Mechanism::Bwrap, call, options))
}

#[napi]
pub fn seatbelt(call: &Call, options: Unknown<'_>) -> Outcome<BuiltInProvider> {
    sync_with_options("seatbelt()", options, |options| provider(Mechanism::Seatbelt, call, options))
}

fn provider(mechanism: Mechanism, call: &Call, options: &Js<'_>) -> Result<BuiltInProvider> {
    let host = &call.caller.host;
    let tail_chars = common_options(options)?;
    let native = NativeLauncher::new(mechanism, host, user_mounts(call, options)?, tail_chars)?;
    Ok(BuiltInProvider { inner: Arc::new(native) })
}
