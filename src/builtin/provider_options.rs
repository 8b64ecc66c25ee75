//! Reads the options of `docker()`, `podman()` and `kubernetes()`.

use napi::ValueType;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::sandbox::History;
use sandcastle_core::sandbox::container::{
    ContainerOptions, Device, EngineKind, Memory, Port, ResourceLimits,
};
use sandcastle_core::sandbox::kubernetes::{KubernetesOptions, START_TIMEOUT};
use sandcastle_core::sandbox::mounts::{Mount, relative_folder};
use sandcastle_core::sandbox::services::{READY_TIMEOUT, Service};
use serde_json::{Value, json};

use crate::js::{Call, Js, MILLISECONDS};

pub fn user_mounts(call: &Call, options: &Js<'_>) -> Result<Vec<Mount>> {
    options.optional_list("mounts", |js| {
        let path = |key| js.get(key)?.non_empty_string();
        let (host_path, sandbox_path) = (path("hostPath")?, path("sandboxPath")?);
        Mount::resolve(&call.caller.host, &host_path, &sandbox_path, js.flag("readonly")?)
    })
}

pub fn container(
    call: &Call,
    options: &Js<'_>,
    engine_kind: EngineKind,
    tail_chars: usize,
) -> Result<ContainerOptions> {
    let cpus = |js: &Js<'_>| js.number("a non-negative number", |n| n >= 0.0 && n.is_finite());
    let mut networks = options.optional("network", Js::strings)?.unwrap_or_default();
    networks.retain(|network| !network.is_empty());
    Ok(ContainerOptions {
        tail_chars,
        image_name: options.optional("imageName", Js::non_empty_string)?,
        uid: options.optional("containerUid", Js::count)?,
        gid: options.optional("containerGid", Js::count)?,
        selinux_label: options.optional("selinuxLabel", selinux_label)?.unwrap_or(Some("z")),
        mounts: user_mounts(call, options)?,
        groups: options.optional_list("groups", group)?,
        cap_drop: options.optional_list("capDrop", Js::non_empty_string)?,
        devices: options.optional_list("devices", device)?,
        cpus: options.optional("cpus", cpus)?,
        limits: ResourceLimits {
            memory: options.optional("memory", memory)?,
            pids: options.optional("pidsLimit", pids_limit)?,
        },
        ports: options.optional_list("ports", port)?,
        private_paths: options.optional_list("privatePaths", private_path)?,
        services: services(options)?,
        networks,
        engine_kind,
    })
}

fn services(options: &Js<'_>) -> Result<Vec<Service>> {
    let all = options.get("services")?;
    // Each is read again through `all`, which warns of its unknown options.
    all.entries()?.into_iter().map(|(name, _)| service(&all.get(&name)?, name)).collect()
}

fn service(js: &Js<'_>, name: String) -> Result<Service> {
    if !Service::is_name(&name) {
        let rule = "lower-case letters, digits and hyphens, such as \"db\"";
        return Err(Error::plain(format!(
            "A service's name is its host name: {rule}. Received: {name:?}"
        )));
    }
    js.object(r#"an object such as { image: "postgres:17" }"#)?;
    let script = |js: &Js<'_>| match js.is_list() {
        true => js.list(Js::string),
        false => Ok(vec!["sh".into(), "-c".into(), js.non_empty_string()?]),
    };
    Ok(Service {
        image: js.get("image")?.non_empty_string()?,
        env: js.env()?,
        entrypoint: js.optional("entrypoint", words)?,
        command: js.optional("command", words)?,
        ready: js.optional("ready", script)?,
        ready_timeout: js.timeout("readyTimeoutMs", MILLISECONDS, READY_TIMEOUT)?,
        name,
    })
}

/// A list, or a string that is split as Compose splits one. It may hold a password, so it is not shown.
fn words(js: &Js<'_>) -> Result<Vec<String>> {
    match js.kind() {
        ValueType::String => shlex::split(&js.string()?)
            .ok_or_else(|| js.invalid_as("a command whose quotes are closed", None)),
        _ => js.strings(),
    }
}

/// Parses a string, or a number as its digits.
fn parsed<T>(js: &Js<'_>, parse: fn(&str) -> Option<T>, expected: &str) -> Result<T> {
    let text = matches!(js.kind(), ValueType::Number | ValueType::String).then(|| js.text());
    text.transpose()?.and_then(|text| parse(&text)).ok_or_else(|| js.invalid(expected))
}

fn group(js: &Js<'_>) -> Result<String> {
    js.non_empty_string().or_else(|_| js.count().map(|gid| gid.to_string()))
}

fn device(js: &Js<'_>) -> Result<Device> {
    Device::parse(&js.string()?).ok_or_else(|| js.invalid("/host/path[:/path][:rwm] or a CDI name"))
}

fn memory(js: &Js<'_>) -> Result<Memory> {
    parsed(js, Memory::parse, r#"bytes, or a size such as "512m" or "2g", of at least "6m""#)
}

fn pids_limit(js: &Js<'_>) -> Result<u32> {
    // Linux's maximum.
    let is_valid = |n: f64| (1.0..=4_194_304.0).contains(&n) && n.fract() == 0.0;
    Ok(js.number("a positive integer, at most 4194304", is_valid)? as u32)
}

fn port(js: &Js<'_>) -> Result<Port> {
    parsed(js, Port::parse, r#"a port, or "[address:]hostPort:containerPort[/udp]""#)
}

fn private_path(js: &Js<'_>) -> Result<String> {
    let expected =
        r#"a folder below cwd, such as "node_modules", with no wildcard, ".." or ".git""#;
    relative_folder(&js.string()?).ok_or_else(|| js.invalid(expected))
}

pub fn keeps_id(js: &Js<'_>) -> Result<bool> {
    match (js.kind(), js.text().as_deref()) {
        (ValueType::String, Ok("keep-id")) => Ok(true),
        (ValueType::Boolean, Ok("false")) => Ok(false),
        _ => Err(js.invalid(r#""keep-id" or false"#)),
    }
}

fn selinux_label(js: &Js<'_>) -> Result<Option<&'static str>> {
    match (js.kind(), js.text().as_deref()) {
        (ValueType::String, Ok("z")) => Ok(Some("z")),
        (ValueType::String, Ok("Z")) => Ok(Some("Z")),
        (ValueType::Boolean, Ok("false")) => Ok(None),
        _ => Err(js.invalid(r#""z", "Z" or false"#)),
    }
}

/// Stops a cycle in an option. No Pod nests this deeply.
const MAX_DEPTH: usize = 32;

pub fn kubernetes(options: &Js<'_>, tail_chars: usize) -> Result<KubernetesOptions> {
    let name = |key| options.optional(key, Js::non_empty_string);
    let part = |key| options.optional(key, pod_part).map(Option::unwrap_or_default);
    let secret = |js: &Js<'_>| match js.kind() {
        ValueType::Object => js.get("name")?.non_empty_string(),
        _ => js.non_empty_string(),
    };
    Ok(KubernetesOptions {
        tail_chars,
        image: options.get("imageName")?.non_empty_string()?,
        namespace: options.optional("namespace", namespace)?,
        context: name("context")?,
        service_account: name("serviceAccountName")?,
        runtime_class: name("runtimeClassName")?,
        pull_secrets: options.optional_list("imagePullSecrets", secret)?,
        resources: part("resources")?,
        node_selector: part("nodeSelector")?,
        tolerations: options.optional_list("tolerations", pod_part)?.into(),
        pod_overrides: part("podOverrides")?,
        services: services(options)?,
        history: if options.flag("fullHistory")? { History::Whole } else { History::Recent },
        start_timeout: options.timeout("startTimeoutMs", MILLISECONDS, START_TIMEOUT)?,
        has_answered: false.into(),
    })
}

fn namespace(js: &Js<'_>) -> Result<String> {
    let name = js.non_empty_string()?;
    let is_label = name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if is_label { Ok(name) } else { Err(js.invalid("lower-case letters, digits and hyphens")) }
}

/// Part of a Pod, whose fields the API server checks.
fn pod_part(js: &Js<'_>) -> Result<Value> {
    json_value(js.object("an object")?, MAX_DEPTH)
}

fn json_value(js: &Js<'_>, depth: usize) -> Result<Value> {
    let nested = |js: &Js<'_>| json_value(js, depth - 1);
    Ok(match js.kind() {
        ValueType::Null => Value::Null,
        ValueType::String => js.string()?.into(),
        ValueType::Boolean => js.boolean()?.into(),
        ValueType::Number => match js.number("a finite number", f64::is_finite)? {
            whole if whole.fract() == 0.0 => json!(whole as i64),
            number => json!(number),
        },
        ValueType::Object if depth > 0 && js.is_list() => js.list(nested)?.into(),
        ValueType::Object if depth > 0 => {
            let set = js.entries()?.into_iter().filter(|(_, it)| it.kind() != ValueType::Undefined);
            set.map(|(key, value)| Ok((key, nested(&value)?))).collect::<Result<_>>()?
        }
        _ => return Err(js.invalid("JSON data, without cycles")),
    })
}
