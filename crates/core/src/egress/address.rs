//! Destinations, the patterns that allow them, and which addresses are public.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hyper::Uri;

use crate::error::{Error, Result};

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum HostName {
    /// In lower case, with no final dot.
    Name(String),
    Address(IpAddr),
}

impl HostName {
    /// Reads `0x7f.1` and `[::ffff:127.0.0.1]` as the address that they stand for.
    fn parse(text: &str) -> Option<Self> {
        let is_label = |it: &str| {
            (1..64).contains(&it.len())
                && it.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        match url::Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()? {
            url::Host::Domain(name) => {
                (name.len() < 254 && name.split('.').all(is_label)).then_some(Self::Name(name))
            }
            url::Host::Ipv4(address) => Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => Some(Self::Address(address.to_canonical())),
        }
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Destination {
    pub host: HostName,
    pub port: u16,
}

impl Destination {
    /// From an absolute URL, or the `host:port` of a CONNECT.
    pub fn of(uri: &Uri) -> Option<Self> {
        let usual_port = match uri.scheme_str() {
            Some("http") => Some(80),
            Some("https") => Some(443),
            Some(_) => return None,
            None => None,
        };
        Some(Self { host: HostName::parse(uri.host()?)?, port: uri.port_u16().or(usual_port)? })
    }

    pub fn is_private_address(&self) -> bool {
        matches!(self.host, HostName::Address(address) if !is_public(address))
    }

    /// The shortest entry of `allow` that covers it.
    pub fn as_entry(&self) -> String {
        let needs_port = self.is_private_address() || !matches!(self.port, 80 | 443);
        if needs_port { self.to_string() } else { self.host.to_string() }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// An entry of `allow`, or one of a secret's hosts. With no port, it covers 80 and 443.
#[derive(Debug, Clone, PartialEq)]
pub enum HostPattern {
    AnyPublic,
    Subdomains(String, Option<u16>),
    Exact(HostName, Option<u16>),
}

impl HostPattern {
    pub fn parse(text: &str) -> Result<Self> {
        let (host, port) = match text.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => (host, Some(port.parse().ok().filter(|port| *port > 0))),
            None => (text, None),
        };
        let parent = host.strip_prefix("*.");
        let problem = match (HostName::parse(parent.unwrap_or(host)), port) {
            _ if text == "*" => return Ok(Self::AnyPublic),
            (Some(HostName::Address(address)), None) if !is_public(address) => {
                "a private address needs its port"
            }
            (Some(HostName::Name(name)), None | Some(Some(_))) if parent.is_some() => {
                return Ok(Self::Subdomains(name, port.flatten()));
            }
            (Some(host), None | Some(Some(_))) if parent.is_none() => {
                return Ok(Self::Exact(host, port.flatten()));
            }
            _ => {
                "write a host, such as example.com, *.example.com or 10.0.0.5:8080, with no scheme or path"
            }
        };
        Err(Error::plain(format!("egress can't take {text:?}: {problem}")))
    }

    /// A private address is matched only by itself with its port.
    pub fn matches(&self, to: &Destination) -> bool {
        let has_port =
            |port: &Option<u16>| port.map_or(matches!(to.port, 80 | 443), |port| port == to.port);
        match (self, &to.host) {
            (Self::AnyPublic, _) => !to.is_private_address(),
            (Self::Exact(host, port), _) => *host == to.host && has_port(port),
            (Self::Subdomains(parent, port), HostName::Name(name)) => {
                name.strip_suffix(parent).is_some_and(|rest| rest.ends_with('.')) && has_port(port)
            }
            (Self::Subdomains(..), HostName::Address(_)) => false,
        }
    }
}

impl From<Destination> for HostPattern {
    fn from(Destination { host, port }: Destination) -> Self {
        Self::Exact(host, Some(port))
    }
}

/// Whether the address is on the internet. The standard library's `is_global` is not stable yet.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    // This network, loopback, multicast and reserved; carriers; protocols' own; benchmarks; Azure's host agent.
    let is_special = matches!(
        address.octets(),
        [0 | 127 | 224.., ..]
            | [100, 64..128, ..]
            | [192, 0, 0, _]
            | [198, 18 | 19, ..]
            | [168, 63, 129, 16]
    );
    !(is_special || address.is_private() || address.is_link_local())
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let embedded =
        |high: u16, low: u16| is_public_v4((u32::from(high) << 16 | u32::from(low)).into());
    match address.segments() {
        // NAT64 and 6to4 lead to an IPv4 address, and so does Teredo.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
        [0x2001, 0, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn allows(pattern: &str, to: &str) -> bool {
        let to = to.parse().ok().and_then(|uri| Destination::of(&uri));
        to.is_some_and(|to| HostPattern::parse(pattern).unwrap().matches(&to))
    }

    #[test]
    fn a_pattern_covers_what_it_says_and_no_more() {
        for (pattern, to, expected) in [
            ("Example.com", "EXAMPLE.com.:443", true),
            ("example.com", "example.com:22", false),
            ("example.com", "a.example.com:443", false),
            ("example.com:22", "example.com:443", false),
            ("*.example.com", "a.b.example.com:80", true),
            ("*.example.com", "example.com:443", false),
            ("*.example.com", "badexample.com:443", false),
            ("example.com", "http://example.com@other.example/", false),
            ("10.0.0.5:80", "10.0.0.5:81", false),
            ("[::1]:80", "[::1]:80", true),
            ("*", "203.0.113.9:22", true),
        ] {
            assert_eq!(allows(pattern, to), expected, "{pattern} {to}");
        }
    }

    #[test]
    fn no_spelling_of_a_private_address_is_public() {
        let spellings = "127.1 0x7f.1 2130706433 0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.1.1 100.64.0.1 \
            [::1] [::] [::ffff:10.0.0.1] [64:ff9b::7f00:1] [2002:a00:1::] [fe80::1] [fd00::1]";
        for host in spellings.split(' ') {
            let to = Destination::of(&format!("{host}:80").parse().unwrap()).unwrap();
            assert!(!HostPattern::AnyPublic.matches(&to), "{host}");
        }
    }

    #[test]
    fn what_is_no_host_is_refused() {
        for text in [
            "",
            "https://a.example",
            "a.example/x",
            "a.example:0",
            "a.*.example",
            "*.",
            "10.0.0.5",
            "*.1.2.3.4",
        ] {
            assert!(HostPattern::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn the_entry_that_a_refusal_suggests_allows_its_destination(host in r"[a-cA0-2x.:\[\]%*-]{1,9}", port in 1..500u16) {
            if let Some(to) = format!("{host}:{port}").parse().ok().and_then(|uri| Destination::of(&uri)) {
                prop_assert!(HostPattern::parse(&to.as_entry()).unwrap().matches(&to));
            }
        }
    }
}
