//! The options of `docker()` and `podman()`: parsing them, and explaining their failures.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use crate::error::{Error, Result};
use crate::git::names;
use crate::sandbox::mounts::Mount;
use crate::sandbox::{HOME, WORKSPACE, mounts};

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
        check_ports(&self.ports, &self.networks)?;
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

#[derive(Debug, Clone, PartialEq)]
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
    fn of(bytes: f64) -> Option<Self> {
        (MIN_MEMORY..i64::MAX as f64).contains(&bytes).then_some(Self { bytes: bytes as i64 })
    }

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
        Self::of(number.parse::<f64>().ok()? * 1024_f64.powi(power))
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
        match self.memory {
            Some(limit) => format!(
                "Out of memory: a process in the container was killed. Its limit is memory: \
                 \"{limit}\". Raise that, or run less at once."
            ),
            None => "Out of memory: a process in the container was killed. It has no memory \
                     option, so give the engine's machine more, or run less at once."
                .into(),
        }
    }

    /// An engine that can't enforce a limit still creates the container, with only a warning.
    pub fn check_enforced(&self, warnings: &[String]) -> Result<()> {
        let asked = [
            ("memory", self.memory.is_some(), "memory limit"),
            ("pidsLimit", self.pids.is_some(), "pids limit"),
        ];
        for warning in warnings {
            let words = warning.to_lowercase();
            let is_dropped = |phrase| {
                (words.contains(phrase) && words.contains("discarded"))
                    || words.contains("resource limits are not supported")
            };
            if let Some((option, ..)) = asked.iter().find(|(_, set, is)| *set && is_dropped(*is)) {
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
            Some(address) => match address.strip_prefix('[') {
                Some(v6) => IpAddr::V6(v6.strip_suffix(']')?.parse().ok()?),
                None => IpAddr::V4(address.parse().ok()?),
            },
        };
        Some(Self { address, host, container, protocol })
    }

    fn socket(&self) -> String {
        std::net::SocketAddr::new(self.address, self.host).to_string()
    }
}

fn check_ports(ports: &[Port], networks: &[String]) -> Result<()> {
    let is_unpublishable = |network: &&String| {
        matches!(network.split(':').next(), Some("host" | "none" | "container" | "ns"))
    };
    if let Some(network) = networks.iter().find(is_unpublishable).filter(|_| !ports.is_empty()) {
        return Err(Error::plain(format!(
            "ports can't be published with network: \"{network}\". Remove one of the two."
        )));
    }
    let binding = |port: &Port| (port.address, port.host, port.protocol);
    for (at, port) in ports.iter().enumerate().filter(|(_, port)| port.host != 0) {
        if ports[..at].iter().any(|earlier| binding(earlier) == binding(port)) {
            return Err(Error::plain(format!("ports names {} twice.", port.socket())));
        }
    }
    Ok(())
}

/// Explains a failure to start, if a port was already in use.
pub fn explain_ports(ports: &[Port], error: Error) -> Error {
    let message = &error.message;
    let is_taken = ["already in use", "already allocated", "only one usage of each socket"]
        .iter()
        .any(|phrase| message.to_lowercase().contains(phrase));
    let is_named = |port: &&Port| {
        let after = message.split(&format!(":{}", port.host)).skip(1).collect::<Vec<_>>();
        after.iter().any(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let Some(port) = ports.iter().find(is_named).filter(|_| is_taken) else { return error };
    Error::plain(format!(
        "ports: {} is already in use, perhaps by another sandbox. Free it, name another, or let \
         the engine pick one with \"0:{}\".\n{message}",
        port.socket(),
        port.container
    ))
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
