//! The `sandcastle` command.

use napi::Env;
use napi_derive::napi;

use super::call::Call;
use super::outcome::{Pending, async_export};

#[napi]
pub fn cli<'env>(env: &'env Env, call: &Call, argv: Vec<String>) -> Pending<'env, i32> {
    async_export(env, call, |caller| {
        Ok(async move { Ok(sandcastle_cli::main(&caller, argv).await) })
    })
}
