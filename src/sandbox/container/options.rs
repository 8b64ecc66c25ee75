//! The providers' options, and the container that they describe.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use bollard::models::{self, ContainerCreateBody, DeviceMapping, DeviceRequest, HostConfig};

use crate::error::{Error, Result};
use crate::process::{Env, os};
use crate::repo::names;
use crate::sandbox::mounts::Mount;
use crate::sandbox::{HOME, Request, WORKSPACE};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Product {
    Docker,
    Podman { keep_id: bool },
}

pub struct ContainerOptions {
    pub product: Product,
    pub image_name: Option<String>,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// `z` or `Z`.
    pub selinux_label: Option<&'static str>,
    pub mounts: Vec<Mount>,
    pub networks: Vec<String>,
    pub groups: Vec<String>,
    pub cap_drop: Vec<String>,
    pub devices: Vec<Device>,
    pub cpus: Option<f64>,
    pub tail_chars: usize,
}

/// `sandcastle:<folder name>`, as a valid tag.
pub fn default_image_name(repo_dir: &str) -> String {
    let folder =
        repo_dir.trim_end_matches(['/', '\\']).rsplit(['/', '\\']).next().unwrap_or_default();
    let tag: String =
        names::slug(folder, "_.-").trim_start_matches(['.', '-']).chars().take(128).collect();
    format!("sandcastle:{}", if tag.is_empty() { "local" } else { &tag })
}

impl ContainerOptions {
    pub fn checked(self) -> Result<Self> {
        if let Some(mount) =
            self.file_mounts().find(|mount| !Path::new(&mount.sandbox_path).starts_with(HOME))
        {
            return Err(Error::plain(format!(
                "Cannot mount file to '{}': a single file must go under {HOME}. Mount its folder instead.",
                mount.sandbox_path
            )));
        }
        let is_mode = |name: &String| {
            let mode = name.split(':').next().unwrap_or_default();
            matches!(mode, "host" | "none" | "container")
                || (self.product != Product::Docker
                    && matches!(mode, "default" | "private" | "ns" | "slirp4netns" | "pasta"))
        };
        let distinct: BTreeSet<_> = self.networks.iter().collect();
        if distinct.len() < self.networks.len()
            || (distinct.len() > 1 && self.networks.iter().any(is_mode))
        {
            return Err(Error::plain(format!(
                "network must list each network once, and a mode such as \"host\" or \"none\" only alone. Received: {:?}",
                self.networks
            )));
        }
        Ok(self)
    }

    pub(super) fn image(&self, repo_dir: &Path) -> String {
        self.image_name.clone().unwrap_or_else(|| default_image_name(&repo_dir.to_string_lossy()))
    }

    fn file_mounts(&self) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(|mount| mount.host_path.is_file())
    }

    /// The folders between the home and each mounted file, but for those that are the host's.
    pub(super) fn folders_made_for_mounts(&self) -> Vec<String> {
        let is_hosts = |folder: &Path| {
            folder == Path::new(WORKSPACE)
                || self.mounts.iter().any(|mount| folder.starts_with(&mount.sandbox_path))
        };
        let parents =
            self.file_mounts().flat_map(|mount| Path::new(&mount.sandbox_path).ancestors().skip(1));
        let made =
            parents.filter(|folder| !Path::new(HOME).starts_with(folder) && !is_hosts(folder));
        made.collect::<BTreeSet<_>>().iter().map(|folder| folder.to_string_lossy().into()).collect()
    }
}

/// One container: the options, with what only the run and the engine can tell.
pub struct Plan<'a> {
    pub options: &'a ContainerOptions,
    pub request: Request,
    pub name: String,
    pub image: String,
    pub workspace: String,
    /// uid and gid
    pub ids: (u32, u32),
    /// Whether the host's user appears inside as `ids`.
    pub keep_id: bool,
    /// The variables for root's commands, if git's set-up is in place.
    pub root_env: Option<Env>,
}

impl Plan<'_> {
    pub fn user(&self) -> String {
        format!("{}:{}", self.ids.0, self.ids.1)
    }

    pub fn env(&self) -> Env {
        self.request.env.clone().into_iter().chain([("HOME".into(), HOME.into())]).collect()
    }

    pub fn labels(&self) -> HashMap<String, String> {
        HashMap::from([
            ("sandcastle.owner".into(), format!("{}:{}", os::hostname(), std::process::id())),
            ("sandcastle.repo".into(), self.request.host_repo_path.to_string_lossy().into()),
        ])
    }

    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.request.mounts.iter().chain(&self.options.mounts)
    }

    pub fn docker_body(&self) -> ContainerCreateBody {
        let options = self.options;
        let mut host_config = HostConfig {
            network_mode: options.networks.first().cloned(),
            group_add: Some(options.groups.clone()),
            cap_drop: Some(options.cap_drop.clone()),
            nano_cpus: options.cpus.map(|cpus| (cpus * 1e9).round() as i64),
            ..HostConfig::default()
        };
        self.mounts().for_each(|mount| self.add_mount(mount, &mut host_config));
        options.devices.iter().for_each(|device| device.add_to(&mut host_config));
        ContainerCreateBody {
            image: Some(self.image.clone()),
            user: Some(self.user()),
            working_dir: Some(self.workspace.clone()),
            env: Some(self.env().iter().map(|(key, value)| format!("{key}={value}")).collect()),
            labels: Some(self.labels()),
            host_config: Some(host_config),
            ..ContainerCreateBody::default()
        }
    }

    /// Only `Binds` can relabel for SELinux, and only `Mounts` can take a colon in a path or
    /// refuse a source that is gone.
    fn add_mount(&self, mount: &Mount, config: &mut HostConfig) {
        let (source, target) = (mount.host_path.to_string_lossy(), &mount.sandbox_path);
        let can_bind = !source.contains(':') && !target.contains(':') && mount.host_path.exists();
        if let Some(label) = self.options.selinux_label.filter(|_| can_bind) {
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
}

#[derive(Debug, PartialEq)]
pub enum Device {
    Path {
        host: String,
        target: String,
        permissions: String,
    },
    /// `vendor.com/class=name`
    Cdi(String),
}

impl Device {
    /// Reads `host[:target][:permissions]` or a CDI name, as `docker run --device` does.
    pub fn parse(text: &str) -> Option<Self> {
        if !text.starts_with('/') {
            return (text.contains('/') && text.contains('=')).then(|| Self::Cdi(text.into()));
        }
        let is_access = |part: &str| !part.is_empty() && part.chars().all(|c| "rwm".contains(c));
        let (host, target, permissions) = match *text.split(':').collect::<Vec<_>>() {
            [host] => (host, host, "rwm"),
            [host, access] if is_access(access) => (host, host, access),
            [host, target] => (host, target, "rwm"),
            [host, target, access] if is_access(access) => (host, target, access),
            _ => return None,
        };
        target.starts_with('/').then(|| Self::Path {
            host: host.into(),
            target: target.into(),
            permissions: permissions.into(),
        })
    }

    fn add_to(&self, config: &mut HostConfig) {
        match self {
            Self::Path { host, target, permissions } => {
                config.devices.get_or_insert_default().push(DeviceMapping {
                    path_on_host: Some(host.clone()),
                    path_in_container: Some(target.clone()),
                    cgroup_permissions: Some(permissions.clone()),
                })
            }
            Self::Cdi(name) => config.device_requests.get_or_insert_default().push(DeviceRequest {
                driver: Some("cdi".into()),
                device_ids: Some(vec![name.clone()]),
                ..DeviceRequest::default()
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn the_default_image_follows_the_folder() {
        for (dir, tag) in [
            ("/src/My App/", "my-app"),
            (r"C:\src\a.b", "a.b"),
            ("/.dotfiles", "dotfiles"),
            ("/", "local"),
        ] {
            assert_eq!(default_image_name(dir), format!("sandcastle:{tag}"));
        }
    }

    #[test]
    fn devices_are_read_as_the_docker_command_reads_them() {
        let path = |target: &str, permissions: &str| {
            Some(Device::Path {
                host: "/dev/a".into(),
                target: target.into(),
                permissions: permissions.into(),
            })
        };
        assert_eq!(Device::parse("/dev/a"), path("/dev/a", "rwm"));
        assert_eq!(Device::parse("/dev/a:r"), path("/dev/a", "r"));
        assert_eq!(Device::parse("/dev/a:/dev/b:rw"), path("/dev/b", "rw"));
        assert_eq!(
            Device::parse("nvidia.com/gpu=all"),
            Some(Device::Cdi("nvidia.com/gpu=all".into()))
        );
        assert_eq!([Device::parse("/dev/a:b"), Device::parse("kvm")], [None, None]);
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_folder_gives_a_valid_tag(dir in ".{0,200}") {
            let name = default_image_name(&dir);
            let tag = name.strip_prefix("sandcastle:").unwrap();
            prop_assert!(tag.len() <= 128 && tag.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_'));
            prop_assert!(tag.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c)));
        }
    }
}
