//! A [`ContainerSpec`] as a request to Docker's API.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use super::{ContainerSpec, with_init};
use crate::process::Env;
use crate::sandbox::container::Device;
use crate::sandbox::services::Service;

/// A request that creates nothing, and whose error names the first of `sources` that the engine
/// lacks: Docker checks `Mounts` before it looks for the image.
pub fn mount_check<'a>(sources: impl Iterator<Item = &'a Path>) -> Value {
    let mounts = sources.enumerate().map(|(at, source)| bind(source, &format!("/{at}"), true));
    let image = format!("sandcastle-mount-check:{}", uuid::Uuid::new_v4().simple());
    json!({ "Image": image, "HostConfig": { "Mounts": Value::from_iter(mounts) } })
}

pub fn create_body(spec: &ContainerSpec) -> Value {
    let options = &spec.options;
    // Only `Binds` can relabel for SELinux, and only `Mounts` can take a colon in a path or refuse
    // a source that is gone.
    let (mut binds, mut mounts) = (Vec::new(), Vec::new());
    for mount in &spec.mounts {
        let (source, target) = (mount.host_path.to_string_lossy(), &mount.sandbox_path);
        let can_bind = !source.contains(':') && !target.contains(':') && mount.host_path.exists();
        let access = if mount.readonly { "ro," } else { "" };
        match options.selinux_label.filter(|_| can_bind) {
            Some(label) => binds.push(format!("{source}:{target}:{access}{label}")),
            None => mounts.push(bind(&mount.host_path, target, mount.readonly)),
        }
    }
    let no_copy = json!({ "NoCopy": true });
    let volume = |target| json!({ "Type": "volume", "Target": target, "VolumeOptions": no_copy });
    mounts.extend(spec.volumes.iter().map(volume));
    let (mut devices, mut device_requests) = (Vec::new(), Vec::new());
    for device in &options.devices {
        match device {
            Device::Path { host, target, permissions } => devices.push(json!({
                "PathOnHost": host,
                "PathInContainer": target,
                "CgroupPermissions": permissions,
            })),
            Device::Cdi(id) => device_requests.push(json!({ "Driver": "cdi", "DeviceIDs": [id] })),
        }
    }
    let (mut exposed, mut bindings) = (json!({}), BTreeMap::<_, Vec<_>>::new());
    for port in &options.ports {
        let key = format!("{}/{}", port.container, port.protocol);
        exposed[&key] = json!({});
        let binding = json!({ "HostIp": port.address, "HostPort": port.host.to_string() });
        bindings.entry(key).or_default().push(binding);
    }
    let memory = options.limits.memory.map(|memory| memory.bytes);
    json!({
        "Image": spec.image,
        // When an entrypoint is given, the engine drops the image's `CMD`.
        "Entrypoint": with_init(&spec.image_command),
        "User": spec.user,
        "WorkingDir": spec.workspace,
        "Env": variable_list(&spec.request.env),
        "Labels": spec.labels,
        "ExposedPorts": exposed,
        "HostConfig": {
            "Binds": binds,
            "Mounts": mounts,
            "Devices": devices,
            "DeviceRequests": device_requests,
            "PortBindings": bindings,
            "NetworkMode": options.networks.first(),
            "ExtraHosts": spec.service_hosts(),
            "GroupAdd": options.groups,
            "CapDrop": options.cap_drop,
            "NanoCpus": options.cpus.map(|cpus| (cpus * 1e9).round() as i64),
            "Memory": memory,
            // This caps memory plus swap. Docker's default would allow twice `memory`.
            "MemorySwap": memory,
            "PidsLimit": options.limits.pids,
        },
    })
}

pub fn service_body(spec: &ContainerSpec, service: &Service) -> Value {
    json!({
        "Image": service.image,
        "Entrypoint": service.entrypoint,
        "Cmd": service.command,
        "Env": variable_list(&service.env),
        "Labels": spec.labels,
        "HostConfig": { "NetworkMode": format!("container:{}", spec.name) },
    })
}

pub fn variable_list(env: &Env) -> Vec<String> {
    env.iter().map(|(name, value)| format!("{name}={value}")).collect()
}

fn bind(source: &Path, target: &str, readonly: bool) -> Value {
    let source = source.to_string_lossy();
    json!({ "Type": "bind", "Source": source, "Target": target, "ReadOnly": readonly })
}
