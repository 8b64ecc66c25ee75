//! A [`ContainerSpec`] as a request to Podman's own API. Its Docker-compatible API would change the
//! default network, create a missing mount source, and refuse some characters in paths.

use std::path::Path;

use serde_json::{Value, json};

use super::{ContainerSpec, with_init};
use crate::process::os;
use crate::sandbox::container::{Device, Port};
use crate::sandbox::services::Service;

pub const CREATE: &str = "/libpod/containers/create";

/// A container that is never started. Creating it fails unless the engine has each of `sources`.
pub fn mount_check<'a>(spec: &ContainerSpec, sources: impl Iterator<Item = &'a Path>) -> Value {
    let mounts: Value = sources.enumerate().map(probe_mount).collect();
    json!({ "name": spec.name, "image": spec.image, "labels": spec.labels, "mounts": mounts })
}

fn probe_mount((at, source): (usize, &Path)) -> Value {
    bind(source, &format!("/dev/.sandcastle-probe-{at}"), vec!["bind", "ro"])
}

fn bind(source: &Path, target: &str, options: Vec<&str>) -> Value {
    let source = os::linux_path(source);
    json!({ "type": "bind", "source": source, "destination": target, "options": options })
}

/// The creation fails unless the engine has each of the folders in `probes`.
pub fn create_body(spec: &ContainerSpec, probes: &[&Path]) -> Value {
    let options = &spec.options;
    let mounts = spec.mounts.iter().map(|mount| {
        let flags = [Some("rbind"), mount.readonly.then_some("ro"), options.selinux_label];
        bind(&mount.host_path, &mount.sandbox_path, flags.into_iter().flatten().collect())
    });
    let mounts = mounts.chain(probes.iter().copied().enumerate().map(probe_mount));
    let devices = options.devices.iter().map(|device| match device {
        Device::Path { host, target, permissions } => format!("{host}:{target}:{permissions}"),
        Device::Cdi(name) => name.clone(),
    });
    // A volume without a name is removed with its container.
    let volumes = spec.volumes.iter().map(|at| json!({ "Dest": at, "Options": ["nocopy"] }));
    let ports = options.ports.iter().map(|Port { address, host, container, protocol }| {
        json!({
            "host_ip": address,
            "host_port": host,
            "container_port": container,
            "protocol": protocol,
        })
    });
    // `keep-groups` is not a group, but a request to keep the host user's.
    let (kept, groups): (Vec<_>, Vec<_>) = options.groups.iter().partition(|g| *g == "keep-groups");
    let mut body = json!({
        "name": spec.name,
        "image": spec.image,
        "entrypoint": with_init(&["sleep".into()]),
        "command": ["infinity"],
        // PID 1 ignores SIGTERM, and even a forced removal would wait for it.
        "stop_timeout": 0,
        "user": spec.user,
        "work_dir": spec.workspace,
        "create_working_dir": true,
        "env": spec.request.env,
        "httpproxy": true,
        "labels": spec.labels,
        "mounts": Value::from_iter(mounts),
        "volumes": Value::from_iter(volumes),
        "portmappings": Value::from_iter(ports),
        "devices": Value::from_iter(devices.map(|path| json!({ "path": path }))),
        "hostadd": spec.service_hosts(),
        "groups": groups,
        "cap_drop": options.cap_drop,
    });
    if !kept.is_empty() {
        body["annotations"] = json!({ "run.oci.keep_original_groups": "1" });
    }
    if let Some((uid, gid)) = spec.keep_id {
        body["userns"] = json!({ "nsmode": "keep-id", "value": format!("uid={uid},gid={gid}") });
    }
    if let Some(cpus) = options.cpus.filter(|cpus| *cpus > 0.0) {
        // The period is in microseconds, as `--cpus` has it.
        let (quota, period) = ((cpus * 100_000.0).round() as i64, 100_000);
        body["resource_limits"]["cpu"] = json!({ "quota": quota, "period": period });
    }
    if let Some(memory) = options.limits.memory {
        body["resource_limits"]["memory"] = json!({ "limit": memory.bytes, "swap": memory.bytes });
    }
    if let Some(pids) = options.limits.pids {
        body["resource_limits"]["pids"] = json!({ "limit": pids });
    }
    options.networks.iter().for_each(|network| add_network(network, &mut body));
    body
}

pub fn service_body(spec: &ContainerSpec, service: &Service) -> Value {
    json!({
        "name": spec.service_container(service),
        "image": service.image,
        "entrypoint": service.entrypoint,
        "command": service.command,
        "env": service.env,
        "labels": spec.labels,
        "stop_timeout": 0,
        "netns": { "nsmode": "container", "value": spec.name },
    })
}

/// Reads `mode[:options]` or `name[:options]`, as `podman run --network` does.
fn add_network(text: &str, body: &mut Value) {
    let (name, rest) = text.split_once(':').unwrap_or((text, ""));
    let settings = rest.split(',').filter(|setting| !setting.is_empty());
    body["netns"] = match name {
        "default" => return,
        "none" | "host" | "private" => json!({ "nsmode": name }),
        "container" => json!({ "nsmode": name, "value": rest }),
        "ns" => json!({ "nsmode": "path", "value": rest }),
        "slirp4netns" | "pasta" => {
            body["network_options"][name] = settings.collect();
            json!({ "nsmode": name })
        }
        _ => {
            let name = if name == "bridge" { "default" } else { name };
            body["networks"][name] = attachment(settings);
            json!({ "nsmode": "bridge" })
        }
    };
}

fn attachment<'a>(settings: impl Iterator<Item = &'a str>) -> Value {
    let mut fields = json!({});
    for (key, value) in settings.map(|setting| setting.split_once('=').unwrap_or((setting, ""))) {
        let push = |list: &mut Value| match list {
            Value::Array(list) => list.push(value.into()),
            absent => *absent = json!([value]),
        };
        match key {
            "alias" => push(&mut fields["aliases"]),
            "ip" | "ip6" => push(&mut fields["static_ips"]),
            "mac" => fields["static_mac"] = value.into(),
            "interface_name" => fields[key] = value.into(),
            _ => fields["options"][key] = value.into(),
        }
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn networks_are_read_as_the_podman_command_reads_them() {
        let read = |networks: &[&str]| {
            let mut body = json!({});
            networks.iter().for_each(|network| add_network(network, &mut body));
            body
        };
        assert_eq!(read(&["default"]), json!({}));
        assert_eq!(read(&["ns:/a:b"]), json!({ "netns": { "nsmode": "path", "value": "/a:b" } }));
        assert_eq!(
            read(&["pasta:-T,80"]),
            json!({ "netns": { "nsmode": "pasta" }, "network_options": { "pasta": ["-T", "80"] } })
        );
        assert_eq!(
            read(&["bridge", "db:alias=a,alias=b,ip=10.0.0.2"]),
            json!({
                "netns": { "nsmode": "bridge" },
                "networks": {
                    "default": {},
                    "db": { "aliases": ["a", "b"], "static_ips": ["10.0.0.2"] },
                },
            })
        );
    }
}
