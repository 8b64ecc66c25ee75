//! The providers that run the host's own programs: `noSandbox()`, `bwrap()` and `seatbelt()`.

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::sandbox::FileSharing;
use sandcastle_core::sandbox::host::NoSandbox;
use sandcastle_core::sandbox::native::{Mechanism, NativeLauncher};

use super::provider::{BuiltInProvider, common_options, user_mounts};
use crate::js::{Call, Outcome, sync_with_options};

#[napi]
pub fn no_sandbox(options: Unknown<'_>) -> Outcome<BuiltInProvider> {
    sync_with_options("noSandbox()", options, |options| {
        let launcher = NoSandbox { tail_chars: common_options(options)? };
        Ok(BuiltInProvider::new("no-sandbox", FileSharing::Host, launcher))
    })
}

#[napi]
pub fn bwrap(call: &Call, options: Unknown<'_>) -> Outcome<BuiltInProvider> {
    native("bwrap", Mechanism::Bwrap, call, options)
}

#[napi]
pub fn seatbelt(call: &Call, options: Unknown<'_>) -> Outcome<BuiltInProvider> {
    native("seatbelt", Mechanism::Seatbelt, call, options)
}

fn native(
    name: &'static str,
    mechanism: Mechanism,
    call: &Call,
    options: Unknown<'_>,
) -> Outcome<BuiltInProvider> {
    sync_with_options(&format!("{name}()"), options, |options| {
        let (tail_chars, mounts) = (common_options(options)?, user_mounts(call, options)?);
        let launcher = NativeLauncher::new(mechanism, &call.caller.host, mounts, tail_chars)?;
        Ok(BuiltInProvider::new(name, FileSharing::Mounted, launcher))
    })
}
