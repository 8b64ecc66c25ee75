//! A [`ContainerSpec`] as a request to Docker's API.

use std::path::Path;

use bollard::models::{self, ContainerCreateBody, DeviceMapping, DeviceRequest, HostConfig};

use super::{ContainerSpec, variable_list, with_init};
use crate::sandbox::container::options::devices::Device;
use crate::sandbox::container::spec;
use crate::sandbox::mounts::Mount;

/// A request that creates nothing, and whose error names the first of `sources` that the engine
/// lacks: Docker checks `Mounts` before it looks for the image.
pub fn mount_check<'a>(sources: impl Iterator<Item = &'a Path>) -> ContainerCreateBody {
    let mut host_config = HostConfig::default();
    for (at, source) in sources.enumerate() {
        let mount =
            Mount { host_path: source.into(), sandbox_path: format!("/{at}"), readonly: true };
        add_mount(&mount, None, &mut host_config);
    }
    ContainerCreateBody {
        image: Some(format!("sandcastle-mount-check:{}", uuid::Uuid::new_v4().simple())),
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    }
}

pub fn create_body(spec: &ContainerSpec<'_>) -> ContainerCreateBody {
    let options = spec.options;
    let memory = options.limits.memory.map(|memory| memory.bytes);
    let mut host_config = HostConfig {
        network_mode: options.networks.first().cloned(),
        group_add: Some(options.groups.clone()),
        cap_drop: Some(options.cap_drop.clone()),
        nano_cpus: options.cpus.map(|cpus| (cpus * 1e9).round() as i64),
        memory,
        // This caps memory plus swap. Docker's default would allow twice `memory`.
        memory_swap: memory,
        pids_limit: options.limits.pids.map(Into::into),
        ..HostConfig::default()
    };
    spec.mounts().for_each(|mount| add_mount(mount, options.selinux_label, &mut host_config));
    options.devices.iter().for_each(|device| add_device(device, &mut host_config));
    for target in &spec.volumes {
        host_config.mounts.get_or_insert_default().push(models::Mount {
            typ: Some(models::MountType::VOLUME),
            target: Some(target.clone()),
            volume_options: Some(models::MountVolumeOptions {
                no_copy: Some(true),
                ..Default::default()
            }),
            ..models::Mount::default()
        });
    }
    for port in &options.ports {
        let key = format!("{}/{}", port.container, port.protocol);
        let bindings = host_config.port_bindings.get_or_insert_default().entry(key);
        bindings.or_default().get_or_insert_default().push(models::PortBinding {
            host_ip: Some(port.address.to_string()),
            host_port: Some(port.host.to_string()),
        });
    }
    let published = host_config.port_bindings.as_ref();
    ContainerCreateBody {
        exposed_ports: published.map(|ports| ports.keys().cloned().collect()),
        image: Some(spec.image.clone()),
        // When an entrypoint is given, the engine drops the image's `CMD`.
        entrypoint: with_init(&spec.image_command),
        user: Some(spec.user.to_string()),
        working_dir: Some(spec.workspace.clone()),
        env: Some(variable_list(&spec.env())),
        labels: Some(spec.labels()),
        host_config: Some(host_config),
        ..ContainerCreateBody::default()
    }
}

/// Only `Binds` can relabel for SELinux, and only `Mounts` can take a colon in a path or
/// refuse a source that is gone.
fn add_mount(mount: &Mount, label: Option<&str>, config: &mut HostConfig) {
    let (source, target) = (mount.host_path.to_string_lossy(), &mount.sandbox_path);
    let can_bind = !source.contains(':') && !target.contains(':') && mount.host_path.exists();
    if let Some(label) = label.filter(|_| can_bind) {
        let access = if mount.readonly { "ro," } else { "" };
        config.binds.get_or_insert_default().push(format!("{source}:{target}:{access}{label}"));
    } else {
        config.mounts.get_or_insert_default().push(models::Mount {
            typ: Some(models::MountType::BIND),
            source: Some(source.into()),
            target: Some(target.clone()),
            read_only: Some(mount.readonly),
            ..models::Mount::default()
        });
    }
}

fn add_device(device: &Device, config: &mut HostConfig) {
    match device {
        Device::Path { host, target, permissions } => {
            config.devices.get_or_insert_default().push(DeviceMapping {
                path_on_host: Some(host.clone()),
                path_in_container: Some(target.clone()),
                cgroup_permissions: Some(permissions.clone()),
            })
        }
        Device::Cdi(name) => config.device_requests.get_or_insert_default().push(DeviceRequest {
            driver: Some("cdi".into()),
            device_ids: Some(vec![name.clone()]),
            ..DeviceRequest::default()
        }),
    }
}
