//! Checks the options of `vercel()` and `daytona()`. The adapters pass them on to the SDKs.

use napi::ValueType;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::error::Result;

use crate::builtin::provider::common_options;
use crate::js::{Js, Outcome, sync_with_options};

#[napi]
pub fn check_vercel_options(options: Unknown<'_>) -> Outcome<()> {
    sync_with_options("vercel()", options, |options| {
        let positive = |js: &Js<'_>| js.number("", |n| n > 0.0 && n.is_finite()).is_ok();
        let port = |js: &Js<'_>| js.number("", |n| n.fract() == 0.0 && (1.0..65536.0).contains(&n));
        let policy = |js: &Js<'_>| {
            is_object(js) || matches!(js.string().as_deref(), Ok("allow-all" | "deny-all"))
        };
        let strings = ["token", "teamId", "projectId", "image", "runtime", "template"];
        check(options, &strings, "a string", is_string)?;
        check(options, &["timeout", "timeoutMs"], "a positive number", positive)?;
        check(options, &["source", "resources"], "an object", is_object)?;
        check(&options.get("source")?.untracked(), &["type"], "a string", is_string)?;
        check(&options.get("resources")?.untracked(), &["vcpus"], "a positive number", positive)?;
        check(options, &["ports"], "a list of port numbers", |js| js.list(port).is_ok())?;
        check(options, &["networkPolicy"], r#"an object, "allow-all" or "deny-all""#, policy)?;
        Ok(common_options(options).map(drop)?)
    })
}

#[napi]
pub fn check_daytona_options(options: Unknown<'_>) -> Outcome<()> {
    sync_with_options("daytona()", options, |options| {
        let is_url = |text: String| text.is_empty() || url::Url::parse(&text).is_ok();
        check(options, &["apiKey", "target"], "a string", is_string)?;
        check(options, &["apiUrl"], "a URL", |js| js.string().is_ok_and(is_url))?;
        check(options, &["create"], "an object", is_object)?;
        let create = options.get("create")?.untracked();
        check(&create, &["name"], "a string", is_string)?;
        check(&create, &["envVars", "labels"], "an object", is_object)?;
        Ok(common_options(options).map(drop)?)
    })
}

/// Checks those of `keys` that are present. The error never shows a string, which may be a secret.
fn check(
    js: &Js<'_>,
    keys: &[&str],
    expected: &str,
    is_valid: impl Fn(&Js<'_>) -> bool,
) -> Result<()> {
    keys.iter().try_for_each(|key| match js.get(key)? {
        member if member.is_absent() || is_valid(&member) => Ok(()),
        member if is_string(&member) => Err(member.invalid_as(expected, None)),
        member => Err(member.invalid(expected)),
    })
}

fn is_string(js: &Js<'_>) -> bool {
    js.kind() == ValueType::String
}

fn is_object(js: &Js<'_>) -> bool {
    js.kind() == ValueType::Object && !js.is_list()
}
