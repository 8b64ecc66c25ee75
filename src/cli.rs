//! The `sandcastle` command.

use napi::Env;
use napi_derive::napi;

use super::call::Call;
use super::outcome::{Pending, later};

#[napi]
pub fn cli<'env>(env: &'env Env, call: &Call, argv: Vec<String>) -> Pending<'env, i32> {
    later(env, call, |caller| Ok(async move { Ok(sandcastle_cli::main(&caller, argv).await) }))
}
