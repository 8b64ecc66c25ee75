//! The options of `kubernetes()`.

use std::sync::Arc;

use napi::ValueType;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use serde_json::{Value, json};

use crate::builtin::provider::{BuiltInProvider, common_options};
use crate::js::Outcome;
use crate::js::sync_with_options;
use crate::js::{Js, MILLISECONDS};
use sandcastle_core::error::Result;
use sandcastle_core::sandbox::History;
use sandcastle_core::sandbox::kubernetes::{KubernetesOptions, START_TIMEOUT};

/// Deeper than anything in a pod.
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
        let options = KubernetesOptions {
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
        Ok(BuiltInProvider { inner: Arc::new(options.checked()?) })
    })
}

fn namespace(js: &Js<'_>) -> Result<String> {
    let name = js.non_empty_string()?;
    let is_label = name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if is_label { Ok(name) } else { Err(js.invalid("lower-case letters, digits and hyphens")) }
}

/// Its fields are left for the API server to check.
fn object(js: &Js<'_>) -> Result<Value> {
    data(js.expect(ValueType::Object, "an object")?, MAX_DEPTH)
}

fn data(js: &Js<'_>, depth: usize) -> Result<Value> {
    Ok(match js.kind() {
        ValueType::Null => Value::Null,
        ValueType::String => js.string()?.into(),
        ValueType::Boolean => js.boolean()?.into(),
        ValueType::Number => match js.number("a finite number", f64::is_finite)? {
            whole if whole.fract() == 0.0 => json!(whole as i64),
            number => json!(number),
        },
        ValueType::Object if depth > 0 && js.is_list() => {
            js.list(|item| data(item, depth - 1))?.into()
        }
        ValueType::Object if depth > 0 => {
            let set = js.entries()?.into_iter().filter(|(_, it)| it.kind() != ValueType::Undefined);
            set.map(|(key, value)| Ok((key, data(&value, depth - 1)?))).collect::<Result<_>>()?
        }
        _ => return Err(js.invalid("JSON data, without cycles")),
    })
}
