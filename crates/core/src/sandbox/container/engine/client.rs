//! The HTTP client for an engine. It adds the address, the API version and the user's headers.
//!
//! Most requests go through bollard. Those to Podman's own API, and those whose response from
//! Podman bollard would misread, use [`EngineClient::get`] and [`EngineClient::post`].

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::http::request::Builder;
use hyper::{Request, http};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use serde_json::{Value, from_slice};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsConnector;

use super::endpoint::{Endpoint, EngineAddress};
use super::stderr::LastStderrLine;
use crate::cancel::timeout;
use crate::process::shell::quote_if_needed;
use crate::process::{Detach, Host, Spawn, Tunnel, os};

/// How long the engine may take to start a response. A command's output has no timeout.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

pub type ApiResult<T> = Result<T, ApiError>;
type Response = hyper::Response<Incoming>;

#[derive(Clone)]
pub struct EngineClient {
    send: Arc<dyn Fn(BollardRequest) -> BoxFuture<'static, ApiResult<Response>> + Send + Sync>,
    has_libpod: Arc<AtomicBool>,
}

impl EngineClient {
    /// Unless `endpoint` names an API version, the first response determines it.
    pub fn new(dialer: EngineDialer, endpoint: Endpoint) -> Self {
        let dial = move |_| dialer.clone().dial().map_ok(TokioIo::new).boxed();
        let http = Client::builder(TokioExecutor::new()).build(tower::service_fn(dial));
        let pinned = endpoint.api_version.clone();
        let version = Arc::new(pinned.map_or_else(OnceLock::new, OnceLock::from));
        let has_libpod = Arc::new(AtomicBool::new(false));
        let seen = Arc::clone(&has_libpod);
        let send = Arc::new(move |mut request| {
            let addressed = address(&mut request, &endpoint, version.get());
            let (http, version, seen) = (http.clone(), Arc::clone(&version), Arc::clone(&seen));
            async move {
                addressed?;
                let response = in_time(http.request(request)).await??;
                let headers = response.headers();
                if let Some(Ok(theirs)) = headers.get("api-version").map(HeaderValue::to_str) {
                    version.get_or_init(|| negotiate_version(theirs));
                }
                seen.fetch_or(headers.contains_key("libpod-api-version"), Ordering::Relaxed);
                Ok(response)
            }
            .boxed()
        });
        Self { send, has_libpod }
    }

    /// Whether any response came from Podman, which may be listening on Docker's socket.
    pub fn has_libpod(&self) -> bool {
        self.has_libpod.load(Ordering::Relaxed)
    }

    pub async fn get(&self, path: &str) -> ApiResult<Value> {
        Ok(from_slice(&read(self.request(Request::get(path), None).await?).await?)?)
    }

    pub async fn post(&self, path: &str, body: &Value) -> ApiResult<Value> {
        Ok(from_slice(&read(self.request(Request::post(path), Some(body)).await?).await?)?)
    }

    /// Fails unless the response is a success or an upgrade.
    pub async fn request(&self, request: Builder, body: Option<&Value>) -> ApiResult<Response> {
        let body = bollard::body_full(body.map(Value::to_string).unwrap_or_default().into());
        let request = request.header(CONTENT_TYPE, "application/json").body(body)?;
        let response = (self.send)(request).await?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        let body = read(response).await.unwrap_or_default();
        let message = error_message(&body).unwrap_or_else(|| status.to_string());
        Err(ApiError::DockerResponseServerError { status_code: status.as_u16(), message })
    }

    pub fn for_bollard(&self) -> ApiResult<Docker> {
        let send = Arc::clone(&self.send);
        let (send, base) = (move |request| send(request), Some("http://docker"));
        // No timeout: bollard's would count time in which this process was suspended.
        Docker::connect_with_custom_transport(send, base, u32::MAX.into(), API_DEFAULT_VERSION)
    }
}

async fn in_time<T>(step: impl Future<Output = T>) -> ApiResult<T> {
    timeout(REQUEST_TIMEOUT, step).await.map_err(|_| ApiError::RequestTimeoutError)
}

async fn read(response: Response) -> ApiResult<Vec<u8>> {
    Ok(in_time(response.into_body().collect()).await??.to_bytes().into())
}

/// An engine refuses in JSON, but a proxy in front of it may do so in plain text.
fn error_message(body: &[u8]) -> Option<String> {
    let json: Value = from_slice(body).unwrap_or_default();
    let text = json["message"].as_str().or(str::from_utf8(body).ok())?.trim();
    (!text.is_empty()).then(|| text.into())
}

/// Adds the host, API version and headers. bollard leaves the version out of its paths.
fn address(request: &mut BollardRequest, to: &Endpoint, api: Option<&String>) -> http::Result<()> {
    let base = match &to.address {
        EngineAddress::Tcp { host, port, base_path, .. } if host.contains(':') => {
            format!("[{host}]:{port}{base_path}")
        }
        EngineAddress::Tcp { host, port, base_path, .. } => format!("{host}:{port}{base_path}"),
        _ => "docker".into(),
    };
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    // Podman's own API is versioned separately from its Docker-compatible one.
    let libpod = path.starts_with("/libpod/").then_some("4.0.0");
    let version = libpod.or(api.map(String::as_str));
    let version = version.map(|version| format!("/v{version}")).unwrap_or_default();
    *request.uri_mut() = format!("http://{base}{version}{path}").parse()?;
    for (name, value) in &to.headers {
        request.headers_mut().insert(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
    }
    Ok(())
}

/// The lower of the engine's version and the one that bollard's types describe.
fn negotiate_version(theirs: &str) -> String {
    let ours = (API_DEFAULT_VERSION.major_version, API_DEFAULT_VERSION.minor_version);
    let parse = |(major, minor): (&str, &str)| major.parse().ok().zip(minor.parse().ok());
    let theirs = theirs.split_once('.').and_then(parse);
    let (major, minor) = theirs.map_or(ours, |theirs| ours.min(theirs));
    format!("{major}.{minor}")
}

/// bollard's own transports can't skip verification, work without a client certificate, or run the
/// user's `ssh` as the `docker` command does.
#[derive(Clone)]
pub struct EngineDialer {
    pub host: Arc<Host>,
    pub address: EngineAddress,
    pub stderr_line: LastStderrLine,
}

impl EngineDialer {
    async fn dial(self) -> io::Result<Box<dyn Duplex>> {
        match &self.address {
            EngineAddress::Unix(path) => Ok(Box::new(os::connect_socket(path).await?)),
            EngineAddress::Tcp { host, port, tls, .. } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                stream.set_nodelay(true)?;
                let Some(tls) = tls.clone() else { return Ok(Box::new(stream)) };
                let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                let config = spawn_blocking(move || tls.config()).await??;
                Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, stream).await?))
            }
            EngineAddress::Ssh { user, host, port, socket } => {
                let ssh = self.host.which("ssh").ok_or(io::Error::other("ssh is not on PATH"))?;
                let user = user.iter().flat_map(|user| ["-l".into(), user.clone()]);
                let port = port.iter().flat_map(|port| ["-p".into(), port.to_string()]);
                let url = socket.as_ref().map(|path| quote_if_needed(&format!("unix://{path}")));
                let spawn = Spawn::new(ssh, "/", self.host.env.clone())
                    .args(user.chain(port))
                    .args(["-o", "ConnectTimeout=30", "-T", "--", host, "docker"])
                    .args(url.iter().flat_map(|url| ["--host", url]))
                    .args(["system", "dial-stdio"]);
                self.tunnel(Spawn { detach: Detach::No, ..spawn })
            }
            // Detached, or Ctrl-C would cut the connection that removes the container.
            EngineAddress::Podman(podman) => self.tunnel(podman.command(&["system", "dial-stdio"])),
        }
    }

    fn tunnel(&self, program: Spawn) -> io::Result<Box<dyn Duplex>> {
        let Tunnel { stream, stderr } = program.tunnel().map_err(io::Error::other)?;
        self.stderr_line.listen(stderr);
        Ok(Box::new(stream))
    }
}

trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

impl Connection for Box<dyn Duplex> {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_refusal_keeps_its_reason_in_json_or_in_plain_text() {
        assert_eq!(error_message(br#"{"message":"no such image"}"#).unwrap(), "no such image");
        assert_eq!(error_message(b"binds are not allowed\n").unwrap(), "binds are not allowed");
        assert_eq!(error_message(b""), None);
    }

    #[test]
    fn versions_compare_as_numbers() {
        assert_eq!(negotiate_version("1.9"), "1.9");
        assert_eq!(negotiate_version("1.100"), API_DEFAULT_VERSION.to_string());
    }
}
