//! The options of `docker()` and `podman()`.

pub mod devices;
pub mod limits;
pub mod ports;

use std::collections::BTreeSet;
use std::path::Path;

use self::devices::Device;
use self::limits::ResourceLimits;
use self::ports::Port;
use crate::error::{Error, Result};
use crate::git::names;
use crate::sandbox::mounts::{self, Mount};
use crate::sandbox::{HOME, WORKSPACE};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum EngineKind {
    Docker,
    Podman { keep_id: bool },
}

#[derive(Clone)]
pub struct ContainerOptions {
    pub engine_kind: EngineKind,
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
    pub limits: ResourceLimits,
    pub ports: Vec<Port>,
    /// Relative to the working directory.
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
            let path = &mount.sandbox_path;
            let parent = mounts::join(path, "..");
            return Err(Error::plain(format!(
                "Cannot mount file to '{path}': parent directory '{parent}' is outside the sandbox \
                 home directory ('{HOME}'). Mount its folder instead."
            )));
        }
        let is_mode = |name: &String| {
            let mode = name.split(':').next().unwrap_or_default();
            matches!(mode, "host" | "none" | "container")
                || (self.engine_kind != EngineKind::Docker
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

    fn file_mounts(&self) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(|mount| mount.host_path.is_file())
    }

    /// The folders that the engine creates between the home and each mounted file.
    pub fn folders_made_for_mounts(&self) -> Vec<String> {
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
