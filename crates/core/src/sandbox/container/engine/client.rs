//! The HTTP client for an engine. It adds the address, the API version and the user's headers.
//!
//! Most requests go through bollard. Those to Podman's own API, and those whose response from
//! Podman bollard would misread, use [`EngineClient::get`] and [`EngineClient::post`].

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http_body_util::BodyExt;
use hyper::Request;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::http::request::Builder;
use hyper_util::client::legacy;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsConnector;

use super::endpoint::{Endpoint, EngineAddress};
use super::stderr::LastStderrLine;
use crate::cancel::timeout;
use crate::process::{Detach, Host, Spawn, Tunnel, os, shell};

/// How long the engine may take to start a response. A command's output has no timeout.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// Podman's own API is versioned separately from its Docker-compatible one.
const LIBPOD_VERSION: &str = "4.0.0";

pub type ApiResult<T> = Result<T, ApiError>;
type Response = hyper::Response<Incoming>;
type ResponseFuture = BoxFuture<'static, ApiResult<Response>>;

#[derive(Clone)]
pub struct EngineClient {
    send: Arc<dyn Fn(BollardRequest) -> ResponseFuture + Send + Sync>,
    has_libpod: Arc<AtomicBool>,
}

impl EngineClient {
    /// Unless `endpoint` names an API version, the first response determines it.
    pub fn new(dialer: EngineDialer, endpoint: Endpoint) -> Self {
        let connect =
            tower::service_fn(move |_| dialer.clone().dial().map_ok(TokioIo::new).boxed());
        let http = legacy::Client::builder(TokioExecutor::new()).build(connect);
        let pinned = endpoint.api_version.clone();
        let version = Arc::new(pinned.map_or_else(OnceLock::new, OnceLock::from));
        let has_libpod = Arc::new(AtomicBool::new(false));
        let seen = Arc::clone(&has_libpod);
        let send = Arc::new(move |mut request| {
            let addressed = address(&mut request, &endpoint, version.get());
            let (http, version, seen) = (http.clone(), Arc::clone(&version), Arc::clone(&seen));
            async move {
                addressed?;
                let response = timeout(REQUEST_TIMEOUT, http.request(request)).await;
                let response = response.map_err(|_| ApiError::RequestTimeoutError)??;
                if let Some(Ok(theirs)) = response.headers().get("api-version").map(|v| v.to_str())
                {
                    version.get_or_init(|| negotiate_version(theirs));
                }
                seen.fetch_or(response.headers().contains_key("libpod-api-version"), Relaxed);
                Ok(response)
            }
            .boxed()
        });
        Self { send, has_libpod }
    }

    /// Whether any response came from Podman, which may be listening on Docker's socket.
    pub fn has_libpod(&self) -> bool {
        self.has_libpod.load(Relaxed)
    }

    pub async fn get(&self, path: &str) -> ApiResult<Value> {
        read_json(self.request(Request::get(path), None).await?).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> ApiResult<Value> {
        read_json(self.request(Request::post(path), Some(body)).await?).await
    }

    /// Fails unless the response is a success or an upgrade.
    pub async fn request(&self, request: Builder, body: Option<&Value>) -> ApiResult<Response> {
        let body = bollard::body_full(body.map(Value::to_string).unwrap_or_default().into());
        let response =
            (self.send)(request.header(CONTENT_TYPE, "application/json").body(body)?).await?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        let error = read_json(response).await.unwrap_or_default();
        Err(ApiError::DockerResponseServerError {
            status_code: status.as_u16(),
            message: error["message"].as_str().map_or_else(|| status.to_string(), Into::into),
        })
    }

    pub fn for_bollard(&self) -> ApiResult<Docker> {
        let send = Arc::clone(&self.send);
        Docker::connect_with_custom_transport(
            move |request| send(request),
            Some("http://docker"),
            // bollard's own timeout would count time in which this process was suspended.
            u32::MAX.into(),
            API_DEFAULT_VERSION,
        )
    }
}

async fn read_json(response: Response) -> ApiResult<Value> {
    let body = timeout(REQUEST_TIMEOUT, response.into_body().collect()).await;
    Ok(serde_json::from_slice(&body.map_err(|_| ApiError::RequestTimeoutError)??.to_bytes())?)
}

/// Adds the host, API version and headers. bollard leaves the version out of its paths.
fn address(
    request: &mut BollardRequest,
    endpoint: &Endpoint,
    version: Option<&String>,
) -> Result<(), hyper::http::Error> {
    let base = match &endpoint.address {
        EngineAddress::Tcp { host, port, base_path, .. } if host.contains(':') => {
            format!("[{host}]:{port}{base_path}")
        }
        EngineAddress::Tcp { host, port, base_path, .. } => format!("{host}:{port}{base_path}"),
        _ => "docker".into(),
    };
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
    let libpod = path.starts_with("/libpod/").then_some(LIBPOD_VERSION);
    let version = libpod.or(version.map(String::as_str));
    let version = version.map(|version| format!("/v{version}")).unwrap_or_default();
    *request.uri_mut() = format!("http://{base}{version}{path}").parse()?;
    for (name, value) in &endpoint.headers {
        request.headers_mut().insert(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
    }
    Ok(())
}

/// The lower of the engine's version and the one that bollard's types describe.
fn negotiate_version(theirs: &str) -> String {
    let ours = (API_DEFAULT_VERSION.major_version, API_DEFAULT_VERSION.minor_version);
    let theirs = theirs
        .split_once('.')
        .and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)));
    let (major, minor) = theirs.map_or(ours, |theirs| ours.min(theirs));
    format!("{major}.{minor}")
}

/// bollard's own transports can't skip verification, work without a client certificate, or run the
/// user's `ssh` as the `docker` command does.
#[derive(Clone)]
pub struct EngineDialer {
    host: Arc<Host>,
    address: EngineAddress,
    pub stderr_line: LastStderrLine,
}

impl EngineDialer {
    pub fn new(host: Arc<Host>, address: EngineAddress) -> Self {
        Self { host, address, stderr_line: LastStderrLine::default() }
    }

    pub async fn dial(self) -> io::Result<Box<dyn Duplex>> {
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
                let ssh =
                    self.host.which("ssh").ok_or_else(|| io::Error::other("ssh is not on PATH"))?;
                let user = user.iter().flat_map(|user| ["-l".into(), user.clone()]);
                let port = port.iter().flat_map(|port| ["-p".into(), port.to_string()]);
                let socket = socket.iter().flat_map(|path| {
                    ["--host".into(), shell::quote_if_needed(&format!("unix://{path}"))]
                });
                let spawn = Spawn::new(ssh, "/", self.host.env.clone())
                    .args(user.chain(port))
                    .args(["-o", "ConnectTimeout=30", "-T", "--", host, "docker"])
                    .args(socket)
                    .args(["system", "dial-stdio"]);
                self.tunnel(Spawn { detach: Detach::No, ..spawn })
            }
            // Detached, or Ctrl-C would cut the connection that removes the container.
            EngineAddress::Podman(podman) => self.tunnel(podman.dial()),
        }
    }

    fn tunnel(&self, program: Spawn) -> io::Result<Box<dyn Duplex>> {
        let Tunnel { stream, stderr } = program.tunnel().map_err(io::Error::other)?;
        self.stderr_line.listen(stderr);
        Ok(Box::new(stream))
    }
}

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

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
    fn versions_compare_as_numbers() {
        assert_eq!(negotiate_version("1.9"), "1.9");
        assert_eq!(negotiate_version("1.100"), API_DEFAULT_VERSION.to_string());
    }
}
