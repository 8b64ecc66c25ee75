//! `docker()` and `podman()`.

use napi::ValueType;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::error::Result;
use sandcastle_core::sandbox::FileSharing;
use sandcastle_core::sandbox::container::{
    self, ContainerOptions, Device, EngineKind, Memory, Port, ResourceLimits,
};

use super::provider::{BuiltInProvider, common_options, user_mounts};
use crate::js::{Call, Js, Outcome, sync_with_options};

#[napi]
pub fn docker(call: &Call, options: Unknown<'_>) -> Outcome<BuiltInProvider> {
    sync_with_options("docker()", options, |options| {
        let launcher = read(call, options, EngineKind::Docker)?.checked()?;
        Ok(BuiltInProvider::new("docker", FileSharing::Mounted, launcher))
    })
}

#[napi]
pub fn podman(call: &Call, options: Unknown<'_>) -> Outcome<BuiltInProvider> {
    sync_with_options("podman()", options, |options| {
        let keep_id = options.optional("userns", keeps_id)?.unwrap_or(true);
        let launcher = read(call, options, EngineKind::Podman { keep_id })?.checked()?;
        Ok(BuiltInProvider::new("podman", FileSharing::Mounted, launcher))
    })
}

fn read(call: &Call, options: &Js<'_>, engine_kind: EngineKind) -> Result<ContainerOptions> {
    let cpus = |js: &Js<'_>| js.number("a non-negative number", |n| n >= 0.0 && n.is_finite());
    let mut networks = options.optional("network", Js::strings)?.unwrap_or_default();
    networks.retain(|network| !network.is_empty());
    Ok(ContainerOptions {
        tail_chars: common_options(options)?,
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
        networks,
        engine_kind,
    })
}

#[napi]
pub fn default_image_name(repo_dir: String) -> String {
    container::default_image_name(&repo_dir)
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
    container::private_path(&js.string()?).ok_or_else(|| js.invalid(expected))
}

fn keeps_id(js: &Js<'_>) -> Result<bool> {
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
