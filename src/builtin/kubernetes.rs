//! `kubernetes()`.

use napi::ValueType;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::error::Result;
use sandcastle_core::sandbox::kubernetes::{KubernetesOptions, START_TIMEOUT};
use sandcastle_core::sandbox::{FileSharing, History};
use serde_json::{Value, json};

use super::provider::{BuiltInProvider, common_options};
use crate::js::{Js, MILLISECONDS, Outcome, sync_with_options};

/// Stops a cycle in an option. No Pod nests this deeply.
const MAX_DEPTH: usize = 32;

#[napi]
pub fn kubernetes(options: Unknown<'_>) -> Outcome<BuiltInProvider> {
    sync_with_options("kubernetes()", options, |options| {
        let name = |key| options.optional(key, Js::non_empty_string);
        let part = |key| options.optional(key, object).map(Option::unwrap_or_default);
        let secret = |js: &Js<'_>| match js.kind() {
            ValueType::Object => js.get("name")?.non_empty_string(),
            _ => js.non_empty_string(),
        };
        let launcher = KubernetesOptions {
            tail_chars: common_options(options)?,
            image: options.get("imageName")?.non_empty_string()?,
            namespace: options.optional("namespace", namespace)?,
            context: name("context")?,
            service_account: name("serviceAccountName")?,
            runtime_class: name("runtimeClassName")?,
            pull_secrets: options.optional_list("imagePullSecrets", secret)?,
            resources: part("resources")?,
            node_selector: part("nodeSelector")?,
            tolerations: options.optional_list("tolerations", object)?.into(),
            pod_overrides: part("podOverrides")?,
            history: if options.flag("fullHistory")? { History::Whole } else { History::Recent },
            start_timeout: options.timeout("startTimeoutMs", MILLISECONDS, START_TIMEOUT)?,
            has_answered: false.into(),
        };
        Ok(BuiltInProvider::new("kubernetes", FileSharing::Synced, launcher.checked()?))
    })
}

fn namespace(js: &Js<'_>) -> Result<String> {
    let name = js.non_empty_string()?;
    let is_label = name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if is_label { Ok(name) } else { Err(js.invalid("lower-case letters, digits and hyphens")) }
}

/// Part of a Pod, whose fields the API server checks.
fn object(js: &Js<'_>) -> Result<Value> {
    json_value(js.object("an object")?, MAX_DEPTH)
}

fn json_value(js: &Js<'_>, depth: usize) -> Result<Value> {
    Ok(match js.kind() {
        ValueType::Null => Value::Null,
        ValueType::String => js.string()?.into(),
        ValueType::Boolean => js.boolean()?.into(),
        ValueType::Number => match js.number("a finite number", f64::is_finite)? {
            whole if whole.fract() == 0.0 => json!(whole as i64),
            number => json!(number),
        },
        ValueType::Object if depth > 0 && js.is_list() => {
            js.list(|item| json_value(item, depth - 1))?.into()
        }
        ValueType::Object if depth > 0 => {
            let set = js.entries()?.into_iter().filter(|(_, it)| it.kind() != ValueType::Undefined);
            set.map(|(key, value)| Ok((key, json_value(&value, depth - 1)?)))
                .collect::<Result<_>>()?
        }
        _ => return Err(js.invalid("JSON data, without cycles")),
    })
}
