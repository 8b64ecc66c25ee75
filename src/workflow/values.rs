//! Readers for the kinds of value that several workflow options have.

use sandcastle_core::error::Result;

use crate::js::Js;

pub fn non_blank(js: &Js<'_>) -> Result<String> {
    let text = js.string().ok().filter(|text| !text.trim().is_empty());
    text.ok_or_else(|| js.invalid("a string that is not blank"))
}

pub fn non_negative_integer(js: &Js<'_>) -> Result<u64> {
    Ok(js.number("a non-negative integer", |n| n >= 0.0 && n.floor() == n)? as u64)
}
