//! A [`ContainerSpec`] as a request to Podman's own API. Its Docker-compatible API would change the
//! default network, create a missing mount source, and refuse some characters in paths.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::{ContainerSpec, ContainerUser, with_init};
use crate::process::os;
use crate::sandbox::container::{Device, Port};
use crate::sandbox::mounts::Mount;

/// In microseconds, as `--cpus` has it.
const CPU_PERIOD: f64 = 100_000.0;

/// Not a group, but a request to keep the host user's.
const KEEP_GROUPS: &str = "keep-groups";

/// A container that is never started. Creating it fails unless the engine has each of `sources`.
pub fn mount_check<'a>(spec: &ContainerSpec, sources: impl Iterator<Item = &'a Path>) -> Value {
    json!({
        "name": spec.name,
        "image": spec.image,
        "labels": spec.labels(),
        "mounts": probe_mounts(sources).collect::<Vec<_>>(),
    })
}

fn probe_mounts<'a>(sources: impl Iterator<Item = &'a Path>) -> impl Iterator<Item = Value> {
    sources.enumerate().map(|(at, source)| {
        json!({
            "type": "bind",
            "source": os::linux_path(source),
            "destination": format!("/dev/.sandcastle-probe-{at}"),
            "options": ["bind", "ro"],
        })
    })
}

/// The creation fails unless the engine has each of the folders in `probes`.
pub fn create_body(spec: &ContainerSpec, probes: &[&Path]) -> Value {
    let options = &spec.options;
    let mount = |mount: &Mount| {
        let flags = [Some("rbind"), mount.readonly.then_some("ro"), options.selinux_label];
        json!({
            "type": "bind",
            "source": os::linux_path(&mount.host_path),
            "destination": mount.sandbox_path,
            "options": flags.into_iter().flatten().collect::<Vec<_>>(),
        })
    };
    let mounts = spec.mounts().map(mount).chain(probe_mounts(probes.iter().copied()));
    let device = |device: &Device| match device {
        Device::Path { host, target, permissions } => {
            json!({ "path": format!("{host}:{target}:{permissions}") })
        }
        Device::Cdi(name) => json!({ "path": name }),
    };
    // A volume without a name is removed with its container.
    let volume = |target| json!({ "Dest": target, "Options": ["nocopy"] });
    let port = |port: &Port| {
        json!({
            "host_ip": port.address,
            "host_port": port.host,
            "container_port": port.container,
            "protocol": port.protocol,
        })
    };
    let (kept, groups): (Vec<_>, Vec<_>) = options.groups.iter().partition(|g| *g == KEEP_GROUPS);
    let mut body = json!({
        "name": spec.name,
        "image": spec.image,
        "entrypoint": with_init(&["sleep".into()]),
        "command": ["infinity"],
        // PID 1 ignores SIGTERM, and even a forced removal would wait for it.
        "stop_timeout": 0,
        "user": spec.user.to_string(),
        "work_dir": spec.workspace,
        "create_working_dir": true,
        "env": spec.env(),
        "httpproxy": true,
        "labels": spec.labels(),
        "mounts": mounts.collect::<Vec<_>>(),
        "volumes": spec.volumes.iter().map(volume).collect::<Vec<_>>(),
        "portmappings": options.ports.iter().map(port).collect::<Vec<_>>(),
        "devices": options.devices.iter().map(device).collect::<Vec<_>>(),
        "groups": groups,
        "cap_drop": options.cap_drop,
    });
    if !kept.is_empty() {
        body["annotations"] = json!({ "run.oci.keep_original_groups": "1" });
    }
    if let ContainerUser { uid, gid, keep_id: true } = spec.user {
        body["userns"] = json!({ "nsmode": "keep-id", "value": format!("uid={uid},gid={gid}") });
    }
    if let Some(cpus) = options.cpus.filter(|cpus| *cpus > 0.0) {
        let (quota, period) = ((cpus * CPU_PERIOD).round() as i64, CPU_PERIOD as i64);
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
            body["networks"][name] = attachment(settings).into();
            json!({ "nsmode": "bridge" })
        }
    };
}

fn attachment<'a>(settings: impl Iterator<Item = &'a str>) -> Map<String, Value> {
    let mut fields = Map::new();
    for (key, value) in settings.map(|setting| setting.split_once('=').unwrap_or((setting, ""))) {
        let mut push = |field: &str| {
            if let Value::Array(list) = fields.entry(field).or_insert(json!([])) {
                list.push(value.into());
            }
        };
        match key {
            "alias" => push("aliases"),
            "ip" | "ip6" => push("static_ips"),
            "mac" => drop(fields.insert("static_mac".into(), value.into())),
            "interface_name" => drop(fields.insert(key.into(), value.into())),
            _ => fields.entry("options").or_insert(json!({}))[key] = value.into(),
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
