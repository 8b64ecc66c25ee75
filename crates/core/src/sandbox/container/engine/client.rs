//! The HTTP client for an engine. It adds the address, the API version and the user's headers.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::{API_DEFAULT_VERSION, BollardRequest, Docker};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::header::{HeaderName, HeaderValue};
use hyper_util::client::legacy;
use hyper_util::rt::TokioExecutor;

use super::endpoint::{Endpoint, EngineAddress};
use super::transport::EngineDialer;
use crate::cancel::timeout;

/// How long the engine may take to start a response. A command's output has no timeout.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);

/// Podman's own API is versioned separately from its Docker-compatible one.
const LIBPOD_VERSION: &str = "4.0.0";

type ResponseFuture = BoxFuture<'static, Result<hyper::Response<Incoming>, ApiError>>;

#[derive(Clone)]
pub struct EngineClient {
    send: Arc<dyn Fn(BollardRequest) -> ResponseFuture + Send + Sync>,
    has_libpod: Arc<AtomicBool>,
}

impl EngineClient {
    /// Unless `endpoint` names an API version, the first response determines it.
    pub fn new(dialer: EngineDialer, endpoint: Endpoint) -> Self {
        let http = legacy::Client::builder(TokioExecutor::new()).build(dialer);
        let version =
            Arc::new(endpoint.api_version.clone().map_or_else(OnceLock::new, OnceLock::from));
        let has_libpod = Arc::new(AtomicBool::new(false));
        let seen = Arc::clone(&has_libpod);
        let send = Arc::new(move |mut request| {
            let addressed = address(&mut request, &endpoint, version.get());
            let (http, version, seen) = (http.clone(), Arc::clone(&version), Arc::clone(&seen));
            async move {
                addressed?;
                let response = timeout(REQUEST_TIMEOUT, http.request(request)).await;
                let response = response.map_err(|_| ApiError::RequestTimeoutError)??;
                if let Some(theirs) =
                    response.headers().get("api-version").and_then(|v| v.to_str().ok())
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

    pub fn send(&self, request: BollardRequest) -> ResponseFuture {
        (self.send)(request)
    }

    pub fn for_bollard(&self) -> Result<Docker, ApiError> {
        let client = self.clone();
        Docker::connect_with_custom_transport(
            move |request| client.send(request),
            Some("http://docker"),
            // bollard's own timeout would count time in which this process was suspended.
            u32::MAX.into(),
            API_DEFAULT_VERSION,
        )
    }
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
        EngineAddress::Unix(_) | EngineAddress::Ssh { .. } | EngineAddress::Podman(_) => {
            "docker".into()
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_as_numbers() {
        assert_eq!(negotiate_version("1.9"), "1.9");
        assert_eq!(negotiate_version("1.100"), API_DEFAULT_VERSION.to_string());
    }
}
