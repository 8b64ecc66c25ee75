//! Finding the engine as `docker` does: `DOCKER_HOST`, else a context, else the default socket.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::podman::PodmanCli;
use super::tls::Tls;
use crate::error::{AtPath, Error, Result};
use crate::process::{Env, Host, os};
use crate::sandbox::container::options::EngineKind;
use crate::state::digest;

const LOCAL_SCHEME: &str = os::DOCKER_SOCKET.0;
const DEFAULT_SOCKET: &str = os::DOCKER_SOCKET.1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub address: EngineAddress,
    pub headers: BTreeMap<String, String>,
    /// From `DOCKER_API_VERSION`; otherwise it is negotiated.
    pub api_version: Option<String>,
}

/// `Unix` is a named pipe on Windows. `Podman` is whichever engine the `podman` command uses.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum EngineAddress {
    Unix(PathBuf),
    Tcp { host: String, port: u16, base_path: String, tls: Option<Tls> },
    Ssh { user: Option<String>, host: String, port: Option<u16>, socket: Option<String> },
    Podman(PodmanCli),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    current_context: Option<String>,
    #[serde(rename = "HttpHeaders")]
    http_headers: Option<BTreeMap<String, String>>,
    proxies: Option<BTreeMap<String, BTreeMap<String, String>>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct ContextMeta {
    endpoints: Value,
}

impl Endpoint {
    /// Returns the endpoint, and the proxy variables that the user's config gives its containers.
    pub fn of(engine_kind: EngineKind, host: &Host) -> Result<(Self, Env)> {
        if engine_kind != EngineKind::Docker {
            let address = EngineAddress::Podman(PodmanCli::find(host)?);
            // Podman passes on the proxy variables itself.
            return Ok((Self { address, headers: BTreeMap::new(), api_version: None }, Env::new()));
        }
        let folder = |variable| host.var(variable).map(|dir| host.resolve(dir));
        let dir = folder("DOCKER_CONFIG").unwrap_or_else(|| host.home().join(".docker"));
        // The `docker` command also ignores an unreadable config.
        let config: DockerConfig = read_json(&dir.join("config.json")).unwrap_or_default();
        let context = host.var("DOCKER_CONTEXT").or(config.current_context.as_deref());
        let context = context.filter(|name| !["", "default"].contains(name));
        let (url, tls) = match (host.var("DOCKER_HOST"), context) {
            (None, Some(context)) => from_context(&dir, context)?,
            (url, _) => {
                let dir = folder("DOCKER_CERT_PATH").unwrap_or(dir);
                let verify = host.var("DOCKER_TLS_VERIFY").is_some();
                let has_tls = verify || host.var("DOCKER_TLS").is_some();
                (url.map_or_else(default_host, Into::into), has_tls.then_some(Tls { dir, verify }))
            }
        };

        let mut headers = config.http_headers.unwrap_or_default();
        let custom = host.var("DOCKER_CUSTOM_HEADERS").unwrap_or_default().split(',');
        for (name, value) in custom.filter_map(|pair| pair.split_once('=')) {
            headers.insert(name.trim().into(), value.into());
        }
        let api_version = host.var("DOCKER_API_VERSION").map(|v| v.trim_start_matches('v').into());

        let (proxies, mut proxy_env) = (config.proxies.unwrap_or_default(), Env::new());
        for (key, value) in proxies.get(&url).or(proxies.get("default")).into_iter().flatten() {
            if let Some(scheme) = key.strip_suffix("Proxy").filter(|_| !value.is_empty()) {
                let name = format!("{scheme}_proxy");
                proxy_env.extend([(name.to_uppercase(), value.clone()), (name, value.clone())]);
            }
        }
        Ok((Self { address: EngineAddress::parse(&url, tls)?, headers, api_version }, proxy_env))
    }

    /// Drops the headers and Podman's environment, which may contain secrets.
    pub fn without_secrets(mut self) -> Self {
        self.headers.clear();
        if let EngineAddress::Podman(podman) = &mut self.address {
            podman.env.clear();
        }
        self
    }

    /// Undoes [`Self::without_secrets`], if `host` is configured for the same engine.
    pub fn with_secrets_of(self, host: &Host) -> Self {
        let kinds = [EngineKind::Docker, EngineKind::Podman { keep_id: true }];
        let mut own = kinds.into_iter().flat_map(|kind| Self::of(kind, host)).map(|(own, _)| own);
        own.find(|own| own.clone().without_secrets() == self).unwrap_or(self)
    }
}

fn default_host() -> String {
    format!("{LOCAL_SCHEME}://{DEFAULT_SOCKET}")
}

fn from_context(config_dir: &Path, name: &str) -> Result<(String, Option<Tls>)> {
    let (contexts, id) = (config_dir.join("contexts"), digest(name));
    let meta = read_json(&contexts.join("meta").join(&id).join("meta.json"));
    let problem = format!("Docker context \"{name}\" was not found; see `docker context ls`.");
    let ContextMeta { endpoints } = meta.map_err(|why| Error::plain(format!("{problem} {why}")))?;
    let url = endpoints["docker"]["Host"].as_str().unwrap_or_default();
    let verify = endpoints["docker"]["SkipTLSVerify"] != true;
    let dir = contexts.join("tls").join(id).join("docker");
    Ok((url.into(), (!verify || dir.is_dir()).then_some(Tls { dir, verify })))
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).at("read", path)?;
    serde_json::from_slice(&bytes).map_err(std::io::Error::from).at("read", path)
}

impl EngineAddress {
    fn parse(text: &str, tls: Option<Tls>) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("tcp", text.trim()));
        // The address is not echoed, in case it holds a password.
        let unusable = || {
            Error::plain(format!(
                "Cannot use this {scheme}:// Docker host. Set DOCKER_HOST or a context to \
                 {LOCAL_SCHEME}:///path, tcp://host:port or ssh://user@host."
            ))
        };
        if scheme == LOCAL_SCHEME {
            return Ok(Self::Unix(if rest.is_empty() { DEFAULT_SOCKET } else { rest }.into()));
        }
        let localhost = if rest.starts_with(':') { "localhost" } else { "" };
        let url = Url::parse(&format!("{scheme}://{localhost}{rest}")).map_err(|_| unusable())?;
        let host = url.host_str().unwrap_or("localhost").trim_matches(['[', ']']).to_owned();
        let path = url.path().trim_end_matches('/');
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let decode_non_empty = |text: &str| (!text.is_empty()).then(|| decode(text));
        match scheme {
            "tcp" => {
                let port = url.port().unwrap_or(if tls.is_some() { 2376 } else { 2375 });
                Ok(Self::Tcp { host, port, base_path: path.into(), tls })
            }
            "ssh" if url.password().is_none() => {
                let [user, socket] = [url.username(), path].map(decode_non_empty);
                Ok(Self::Ssh { user, host, port: url.port(), socket })
            }
            _ => Err(unusable()),
        }
    }
}

impl std::fmt::Display for EngineAddress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Unix(path) => write!(f, "{LOCAL_SCHEME}://{}", path.display()),
            Self::Tcp { host, port, .. } => write!(f, "tcp://{host}:{port}"),
            Self::Ssh { host, .. } => write!(f, "ssh://{host}"),
            Self::Podman(_) => write!(f, "podman"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{host, seeded};

    #[test]
    fn the_variable_beats_the_named_context_which_beats_the_current_one() {
        let dir = tempfile::tempdir().unwrap();
        let find = |variables: &[(&str, &str)]| {
            let host = host(dir.path(), &[variables, &[("DOCKER_CONFIG", ".")]].concat());
            Endpoint::of(EngineKind::Docker, &host)
                .map(|(endpoint, _)| endpoint.address.to_string())
        };
        assert_eq!(find(&[]).unwrap(), default_host());
        std::fs::write(dir.path().join("config.json"), r#"{"currentContext":"a"}"#).unwrap();
        for name in ["a", "b"] {
            let folder = dir.path().join("contexts/meta").join(digest(name));
            std::fs::create_dir_all(&folder).unwrap();
            let meta = format!(r#"{{"Endpoints":{{"docker":{{"Host":"unix:///{name}"}}}}}}"#);
            std::fs::write(folder.join("meta.json"), meta).unwrap();
        }
        assert_eq!(find(&[]).unwrap(), "unix:///a");
        assert_eq!(find(&[("DOCKER_CONTEXT", "b")]).unwrap(), "unix:///b");
        assert_eq!(find(&[("DOCKER_CONTEXT", "default")]).unwrap(), default_host());
        assert_eq!(find(&[("DOCKER_CONTEXT", "b"), ("DOCKER_HOST", "h")]).unwrap(), "tcp://h:2375");
        assert_eq!(
            find(&[("DOCKER_HOST", "h"), ("DOCKER_TLS_VERIFY", "0")]).unwrap(),
            "tcp://h:2376"
        );
        assert!(
            find(&[("DOCKER_CONTEXT", "c")]).unwrap_err().message.contains("\"c\" was not found")
        );
    }

    #[test]
    fn ssh_hosts_keep_their_user_port_and_socket_and_refuse_a_password() {
        let (user, socket) = (Some("me@corp".into()), Some("/run/d.sock".into()));
        let expected = EngineAddress::Ssh { user, host: "::1".into(), port: Some(22), socket };
        assert_eq!(
            EngineAddress::parse("ssh://me%40corp@[::1]:22/run/d.sock", None).unwrap(),
            expected
        );
        assert!(
            !EngineAddress::parse("ssh://me:hunter2@h", None)
                .unwrap_err()
                .message
                .contains("hunter2")
        );
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn tcp_hosts_come_back_whole(host in "[a-z][a-z0-9.-]{0,12}", port: u16, scheme in "(tcp://)?") {
            let parsed = EngineAddress::parse(&format!("{scheme}{host}:{port}"), None).unwrap();
            prop_assert_eq!(parsed, EngineAddress::Tcp { host, port, base_path: String::new(), tls: None });
        }
    }
}
