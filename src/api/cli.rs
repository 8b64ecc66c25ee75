//! The package's two programs: the `sandcastle` command, and the sweeper.

use napi::Env;
use napi_derive::napi;
use sandcastle_core::run;

use crate::js::{Call, Pending, async_export};

#[napi]
pub fn cli<'env>(env: &'env Env, call: &Call, argv: Vec<String>) -> Pending<'env, i32> {
    async_export(env, call, |caller| {
        Ok(async move { Ok(sandcastle_cli::main(&caller, argv).await) })
    })
}

/// Cleans up after a dead process. `records` is its clean-up registry, as a JSON array.
#[napi]
pub fn sweep<'env>(env: &'env Env, call: &Call, records: String) -> Pending<'env, ()> {
    async_export(env, call, |caller| {
        Ok(async move {
            run::sweep_until_done(&caller.host, &records).await;
            Ok(())
        })
    })
}
