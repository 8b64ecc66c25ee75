//! The options of `docker()` and `podman()`: parsing them, and explaining their failures.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use crate::error::{Error, Result};
use crate::git::names;
use crate::sandbox::mounts::{self, HOME, Mount, WORKSPACE};
use crate::sandbox::services::Service;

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
    pub services: Vec<Service>,
    pub tail_chars: usize,
}

/// `sandcastle:<folder name>`, as a valid tag.
pub fn default_image_name(repo_dir: &str) -> String {
    let folder = repo_dir.rsplit(['/', '\\']).find(|part| !part.is_empty());
    let slug = names::slug(folder.unwrap_or_default(), "_.-");
    let tag: String = slug.trim_start_matches(['.', '-']).chars().take(128).collect();
    format!("sandcastle:{}", if tag.is_empty() { "local" } else { &tag })
}

impl ContainerOptions {
    pub fn checked(self) -> Result<Self> {
        if let Some(path) = self.mounted_files().find(|path| !Path::new(path).starts_with(HOME)) {
            let parent = mounts::join(path, "..");
            return Err(Error::plain(format!(
                "Cannot mount file to '{path}': parent directory '{parent}' is outside the sandbox \
                 home directory ('{HOME}'). Mount its folder instead."
            )));
        }
        let Self { networks, ports, engine_kind, .. } = &self;
        let find_mode = |modes: &[&str]| self.find_network_mode(modes);
        let podman_mode = find_mode(&["default", "private", "ns", "slirp4netns", "pasta"]);
        let podman_mode = podman_mode.filter(|_| *engine_kind != EngineKind::Docker);
        let has_mode = podman_mode.or(find_mode(&["host", "none", "container"])).is_some();
        let distinct = BTreeSet::from_iter(networks).len();
        if distinct < networks.len() || (distinct > 1 && has_mode) {
            return Err(Error::plain(format!(
                "network must list each network once, and a mode such as \"host\" or \"none\" only \
                 alone. Received: {networks:?}"
            )));
        }
        let unpublishable = find_mode(&["host", "none", "container", "ns"]);
        if let Some(network) = unpublishable.filter(|_| !ports.is_empty()) {
            return Err(Error::plain(format!(
                "ports can't be published with network: \"{network}\". Remove one of the two."
            )));
        }
        if let Some(network) = self.shared_network().filter(|_| !self.services.is_empty()) {
            return Err(Error::plain(format!(
                "services can't be kept to one sandbox with network: \"{network}\". Remove one of the two."
            )));
        }
        let mut bound = BTreeSet::new();
        match ports.iter().find(|it| it.host != 0 && !bound.insert((it.socket(), it.protocol))) {
            Some(port) => Err(Error::plain(format!("ports names {} twice.", port.socket()))),
            None => Ok(self),
        }
    }

    /// The `network` under which the container has the host's ports, or another container's.
    pub(super) fn shared_network(&self) -> Option<&String> {
        self.find_network_mode(&["host", "container", "ns"])
    }

    fn find_network_mode(&self, modes: &[&str]) -> Option<&String> {
        self.networks.iter().find(|it| modes.contains(&it.split(':').next().unwrap_or_default()))
    }

    /// Explains a failure to start, if a port was already in use.
    pub fn explain_busy_port(&self, error: Error) -> Error {
        let message = &error.message;
        let phrases = ["already in use", "already allocated", "only one usage of each socket"];
        let is_busy = phrases.iter().any(|phrase| message.to_lowercase().contains(phrase));
        let ends_number = |rest: &str| !rest.starts_with(|c: char| c.is_ascii_digit());
        let names = |it: &&Port| message.split(&format!(":{}", it.host)).skip(1).any(ends_number);
        let Some(port) = self.ports.iter().find(names).filter(|_| is_busy) else { return error };
        let (socket, container) = (port.socket(), port.container);
        Error::plain(format!(
            "ports: {socket} is already in use, perhaps by another sandbox. Free it, name another, \
             or let the engine pick one with \"0:{container}\".\n{message}"
        ))
    }

    /// The container's paths of the mounts that are single files.
    fn mounted_files(&self) -> impl Iterator<Item = &String> {
        self.mounts.iter().filter(|it| it.host_path.is_file()).map(|it| &it.sandbox_path)
    }

    /// The folders that the engine creates between the home and each mounted file.
    pub fn folders_made_for_mounts(&self) -> Vec<String> {
        let is_hosts = |folder: &Path| {
            folder == Path::new(WORKSPACE)
                || self.mounts.iter().any(|mount| folder.starts_with(&mount.sandbox_path))
        };
        let parents = self.mounted_files().flat_map(|path| Path::new(path).ancestors().skip(1));
        let made = parents.filter(|it| !Path::new(HOME).starts_with(it) && !is_hosts(it));
        BTreeSet::from_iter(made).iter().map(|folder| folder.to_string_lossy().into()).collect()
    }
}

/// A host device, by its path or by its CDI name, such as `vendor.com/class=name`.
#[derive(Debug, Clone, PartialEq)]
pub enum Device {
    Path { host: String, target: String, permissions: String },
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
        let [host, target, permissions] = [host, target, permissions].map(String::from);
        target.starts_with('/').then_some(Self::Path { host, target, permissions })
    }
}

/// Docker's minimum. A lower figure was probably meant as megabytes.
const MIN_MEMORY: f64 = 6.0 * 1024.0 * 1024.0;
const UNITS: [&str; 5] = ["", "k", "m", "g", "t"];

#[derive(Debug, Clone, Copy, Default)]
pub struct ResourceLimits {
    pub memory: Option<Memory>,
    pub pids: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Memory {
    pub bytes: i64,
}

impl Memory {
    /// Parses `512m` or `1.5GiB`. Units are powers of 1024, as for `docker run --memory`.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
        let (number, unit) = (&text[..end], text[end..].trim_start());
        let is_spelt = |name: &str| match unit.strip_prefix(name) {
            Some("" | "b") => true,
            Some("i" | "ib") => !name.is_empty(),
            _ => false,
        };
        let (power, _) = (0..).zip(UNITS).find(|(_, name)| is_spelt(name))?;
        let bytes = number.parse::<f64>().ok()? * 1024_f64.powi(power);
        (MIN_MEMORY..i64::MAX as f64).contains(&bytes).then_some(Self { bytes: bytes as i64 })
    }
}

impl std::fmt::Display for Memory {
    /// In the largest unit that gives a whole number.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let power = (self.bytes.trailing_zeros() as usize / 10).min(UNITS.len() - 1);
        write!(f, "{}{}", self.bytes >> (10 * power), UNITS[power])
    }
}

impl ResourceLimits {
    pub fn oom_message(&self) -> String {
        let advice = match self.memory {
            Some(limit) => format!("Its limit is memory: \"{limit}\". Raise that"),
            None => "It has no memory option, so give the engine's machine more".into(),
        };
        let problem = "Out of memory: a process in the container was killed.";
        format!("{problem} {advice}, or run less at once.")
    }

    /// An engine that can't enforce a limit still creates the container, with only a warning.
    pub fn check_enforced(&self, warnings: &[String]) -> Result<()> {
        let memory = self.memory.map(|_| ("memory", "memory limit"));
        let pids = self.pids.map(|_| ("pidsLimit", "pids limit"));
        for warning in warnings {
            let says = |phrase: &str| warning.to_lowercase().contains(phrase);
            let drops_all = says("resource limits are not supported");
            let drops = |(_, limit): &(_, &str)| drops_all || (says(limit) && says("discarded"));
            if let Some((option, _)) = memory.into_iter().chain(pids).find(drops) {
                return Err(Error::plain(format!(
                    "{option} can't be enforced by this engine, which says: {warning}\n\
                     Remove the option, or give the engine that cgroup controller."
                )));
            }
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Port {
    pub address: IpAddr,
    /// With 0, the engine picks a free port.
    pub host: u16,
    pub container: u16,
    pub protocol: &'static str,
}

impl Port {
    /// Parses `[[address:]host:]container[/udp]`. Unlike in `docker run -p`, the host port defaults
    /// to the container's, and the address to loopback, so that no server is exposed by accident.
    pub fn parse(text: &str) -> Option<Self> {
        let (text, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let protocol = ["tcp", "udp"].into_iter().find(|known| *known == protocol)?;
        let mut parts = text.rsplitn(3, ':');
        let container = parts.next()?.parse().ok().filter(|port| *port > 0)?;
        let host = parts.next().map_or(Ok(container), str::parse).ok()?;
        let address = match parts.next() {
            None => Ipv4Addr::LOCALHOST.into(),
            Some(v6) if v6.starts_with('[') => IpAddr::V6(v6[1..].strip_suffix(']')?.parse().ok()?),
            Some(v4) => IpAddr::V4(v4.parse().ok()?),
        };
        Some(Self { address, host, container, protocol })
    }

    fn socket(&self) -> String {
        std::net::SocketAddr::new(self.address, self.host).to_string()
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

    #[test]
    fn sizes_are_read_as_the_docker_command_reads_them() {
        for text in ["1536m", "1.5g", "1.5 GiB", "1.5Gi", "1572864kb", "1610612736", "1610612736b"]
        {
            assert_eq!(Memory::parse(text), Some(Memory { bytes: 1536 << 20 }), "{text}");
        }
        for text in ["", "g", "512", "5m", "-1g", "1e9", "2gg", "1.2.3g", "99999999t"] {
            assert_eq!(Memory::parse(text), None, "{text}");
        }
    }

    #[test]
    fn only_a_dropped_limit_that_was_asked_for_is_an_error() {
        let limits = ResourceLimits { memory: Memory::parse("1g"), pids: None };
        let is_kept = |warning: &str| limits.check_enforced(&[warning.into()]).is_ok();
        assert!(!is_kept(
            "Your kernel does not support memory limit capabilities. Limitation discarded."
        ));
        assert!(is_kept(
            "Your kernel does not support swap limit capabilities. Memory limited without swap."
        ));
        assert!(is_kept("PIDs limit discarded."));
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_size_is_shown_as_it_can_be_given(count in 1..5000_i64, shift in 23..41_u32) {
            let memory = Memory { bytes: count << shift };
            prop_assert_eq!(Memory::parse(&memory.to_string()), Some(memory));
        }
    }

    #[test]
    fn a_port_is_on_loopback_unless_an_address_is_named() {
        let read = |text| Port::parse(text).map(|it| (it.socket(), it.container, it.protocol));
        assert_eq!(read("80"), Some(("127.0.0.1:80".into(), 80, "tcp")));
        assert_eq!(read("0:53/udp"), Some(("127.0.0.1:0".into(), 53, "udp")));
        assert_eq!(read("0.0.0.0:81:80"), Some(("0.0.0.0:81".into(), 80, "tcp")));
        for text in
            ["", "0", "65536", ":80", ":81:80", "::1:81:80", "localhost:81:80", "80/x", "1-2"]
        {
            assert_eq!(read(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_address_can_be_named(address: IpAddr, host: u16, container in 1..=u16::MAX) {
            let port = Port { address, host, container, protocol: "tcp" };
            prop_assert_eq!(Port::parse(&format!("{}:{container}", port.socket())), Some(port));
        }
    }
}
