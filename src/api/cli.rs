//! The `sandcastle` command.

use napi::Env;
use napi_derive::napi;

use crate::js::Call;
use crate::js::{Pending, async_export};

#[napi]
pub fn cli<'env>(env: &'env Env, call: &Call, argv: Vec<String>) -> Pending<'env, i32> {
    async_export(env, call, |caller| {
        Ok(async move { Ok(sandcastle_cli::main(&caller, argv).await) })
    })
}
