//! The `ports` option: container ports that the host can reach.

use std::net::{IpAddr, Ipv4Addr};

use crate::error::{Error, Result};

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

pub fn check(ports: &[Port], networks: &[String]) -> Result<()> {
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
pub fn explain(ports: &[Port], error: Error) -> Error {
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
