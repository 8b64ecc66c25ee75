//! Opening TCP connections, through the proxy that the caller's environment names.

use std::net::IpAddr;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

use crate::process::Host;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub type TcpConnector = BoxCloneSyncService<Uri, TokioIo<TcpStream>, BoxError>;

/// It sets `TCP_NODELAY`, so that keystrokes are not delayed.
pub fn dialer(proxy: Option<&str>) -> Result<TcpConnector, BoxError> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let Some(proxy) = proxy else { return Ok(TcpConnector::new(tcp.map_err(BoxError::from))) };

    let scheme = if proxy.contains("://") { "" } else { "http://" };
    let proxy = url::Url::parse(&format!("{scheme}{proxy}"));
    let proxy = proxy.map_err(|error| format!("the proxy's URL is malformed: {error}"))?;
    let (name, port) = (proxy.host_str().unwrap_or_default(), proxy.port_or_known_default());
    let address: Uri = format!("http://{name}:{}", port.unwrap_or(1080)).parse()?;
    let [user, password] = [proxy.username(), proxy.password().unwrap_or_default()]
        .map(|part| percent_decode_str(part).decode_utf8_lossy().into_owned());
    match proxy.scheme() {
        "http" => {
            let mut tunnel = Tunnel::new(address, tcp);
            if !user.is_empty() {
                let login = BASE64_STANDARD.encode(format!("{user}:{password}"));
                tunnel = tunnel.with_auth(format!("Basic {login}").parse()?);
            }
            Ok(TcpConnector::new(tunnel.map_err(BoxError::from)))
        }
        "socks5" | "socks5h" => {
            let socks = SocksV5::new(address, tcp);
            let socks = if user.is_empty() { socks } else { socks.with_auth(user, password) };
            Ok(TcpConnector::new(socks.map_err(BoxError::from)))
        }
        other => Err(format!("the proxy must be http or socks5, not {other}").into()),
    }
}

/// The proxy that the environment names for `server`. As in kubectl, loopback never has one.
pub fn proxy_for(host: &Host, server: &Uri) -> Option<String> {
    let var = |name: &str| host.var(name).or_else(|| host.var(&name.to_lowercase()));
    let is_plain = server.scheme_str() == Some("http");
    let proxy = var(if is_plain { "HTTP_PROXY" } else { "HTTPS_PROXY" })?;
    let name = server.host()?.trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(if is_plain { 80 } else { 443 });
    let rules = format!("localhost,127.0.0.0/8,::1,{}", var("NO_PROXY").unwrap_or_default());
    let is_exempt = rules.to_lowercase().split(',').any(|rule| exempts(rule.trim(), &name, port));
    (!is_exempt).then(|| proxy.into())
}

/// Whether a `NO_PROXY` rule covers a server, as kubectl reads it. hyper-util's matcher differs: it
/// ignores rules with a port, and its `*` does not cover IP addresses.
fn exempts(rule: &str, name: &str, port: u16) -> bool {
    if let Some((network, bits)) = rule.split_once('/') {
        let shared_bits = match (network.parse(), name.parse()) {
            (Ok(IpAddr::V4(a)), Ok(IpAddr::V4(b))) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (Ok(IpAddr::V6(a)), Ok(IpAddr::V6(b))) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        return bits.parse().is_ok_and(|bits: u32| bits <= shared_bits);
    }
    let domain = rule.strip_suffix(&format!(":{port}")).unwrap_or(rule).trim_matches(['[', ']']);
    let parent = domain.trim_start_matches(['*', '.']);
    rule == "*" || domain == name || (!parent.is_empty() && name.ends_with(&format!(".{parent}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_takes_domains_ports_and_networks() {
        let cases = [
            ("*", "api.example", true),
            ("", "api.example", false),
            ("example", "api.example", true),
            (".example", "api.example", true),
            (".example", "example", false),
            ("ample", "api.example", false),
            ("api.example:6443", "api.example", true),
            ("api.example:443", "api.example", false),
            ("192.0.2.0/25", "192.0.2.127", true),
            ("192.0.2.0/25", "192.0.2.128", false),
            ("2001:db8::/32", "2001:db8::1", true),
            ("192.0.2.0/0", "api.example", false),
        ];
        for (rule, name, is_exempt) in cases {
            assert_eq!(exempts(rule, name, 6443), is_exempt, "{rule} for {name}");
        }
    }
}
