//! The providers' options, and the container that they describe.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use bollard::models::{self, ContainerCreateBody, HostConfig};

use super::devices::Device;
use super::limits::Limits;
use super::ports::{self, Port};
use super::private::Private;
use crate::error::{Error, Result};
use crate::process::Env;
use crate::repo::names;
use crate::sandbox::mounts::Mount;
use crate::sandbox::{HOME, Request, WORKSPACE, labels};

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
    pub limits: Limits,
    pub ports: Vec<Port>,
    /// From the working directory.
    pub private_paths: Vec<String>,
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
        ports::check(&self.ports, &self.networks)?;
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
    pub private: Option<Private>,
    /// Where the private folders are, inside.
    pub volumes: Vec<String>,
}

impl Plan<'_> {
    pub fn user(&self) -> String {
        format!("{}:{}", self.ids.0, self.ids.1)
    }

    pub fn env(&self) -> Env {
        self.request.env.clone().into_iter().chain([("HOME".into(), HOME.into())]).collect()
    }

    pub fn labels(&self) -> HashMap<String, String> {
        labels::own(&self.request.host_repo_path).into()
    }

    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.request.mounts.iter().chain(&self.options.mounts)
    }

    pub fn docker_body(&self) -> ContainerCreateBody {
        let options = self.options;
        let memory = options.limits.memory.map(|memory| memory.bytes);
        let mut host_config = HostConfig {
            network_mode: options.networks.first().cloned(),
            group_add: Some(options.groups.clone()),
            cap_drop: Some(options.cap_drop.clone()),
            nano_cpus: options.cpus.map(|cpus| (cpus * 1e9).round() as i64),
            memory,
            // Memory and swap together. By default it could use as much again.
            memory_swap: memory,
            pids_limit: options.limits.pids.map(Into::into),
            ..HostConfig::default()
        };
        self.mounts().for_each(|mount| self.add_mount(mount, &mut host_config));
        options.devices.iter().for_each(|device| device.add_to(&mut host_config));
        for target in &self.volumes {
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
