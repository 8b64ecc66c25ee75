//! A connected engine, and its errors in the user's terms.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::query_parameters::RemoveContainerOptions;
use bollard::{API_DEFAULT_VERSION, BollardRequest};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::header::{HeaderName, HeaderValue};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use super::endpoint::{Address, Endpoint};
use super::podman::{self, Service};
use super::private::MountPoints;
use super::transport::Dialer;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::process::{Host, os};

/// For the engine to begin its answer. A command's output may take as long as it likes.
pub const REQUEST_PATIENCE: Duration = Duration::from_secs(120);

/// Podman's own API is versioned apart from its imitation of Docker's.
const LIBPOD_VERSION: &str = "4.0.0";

type Answer = BoxFuture<'static, Result<hyper::Response<Incoming>, ApiError>>;

#[derive(Clone)]
pub struct Engine {
    pub api: bollard::Docker,
    pub send: Arc<dyn Fn(BollardRequest) -> Answer + Send + Sync>,
    endpoint: Endpoint,
    dialer: Dialer,
    service: Option<Arc<Service>>,
    pub released: Cancel,
}

/// What matters of an image.
pub struct Image {
    pub env: Vec<String>,
    /// Its `USER`, if that is a number.
    pub uid: Option<u32>,
}

/// What the sweeper needs to remove a container.
#[derive(Serialize, Deserialize)]
pub struct ContainerRecord {
    container: String,
    endpoint: Endpoint,
    mount_points: Option<MountPoints>,
}

impl ContainerRecord {
    pub fn without_secrets(self) -> Self {
        Self { endpoint: self.endpoint.without_secrets(), ..self }
    }

    pub async fn sweep(self, host: &Arc<Host>) -> Result<()> {
        let engine = Engine::connect(host, self.endpoint.with_secrets_of(host)).await?;
        // If it isn't there, its owner may have died while the engine was creating it.
        for _ in 0..5 {
            if engine.remove(&self.container).await? {
                break;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        self.mount_points.iter().for_each(MountPoints::tidy);
        engine.release().await;
        Ok(())
    }
}

impl Engine {
    pub async fn connect(host: &Arc<Host>, endpoint: Endpoint) -> Result<Self> {
        let service = match &endpoint.address {
            Address::Podman(podman) => podman.serve().await?.map(Arc::new),
            _ => None,
        };
        let socket = service.as_ref().map(|service| Address::Unix(service.socket.clone()));
        let dialer = Dialer::new(Arc::clone(host), socket.unwrap_or(endpoint.address.clone()));
        let client = Client::builder(TokioExecutor::new()).build(dialer.clone());
        let version =
            Arc::new(endpoint.api_version.clone().map_or_else(OnceLock::new, OnceLock::from));
        let target = endpoint.clone();
        let send = move |mut request: BollardRequest| {
            let addressed = address(&mut request, &target, version.get());
            let (client, version) = (client.clone(), Arc::clone(&version));
            async move {
                addressed?;
                let response = client.request(request).await?;
                if let Some(theirs) =
                    response.headers().get("api-version").and_then(|v| v.to_str().ok())
                {
                    version.get_or_init(|| agreed_version(theirs));
                }
                Ok(response)
            }
            .boxed()
        };
        let api = bollard::Docker::connect_with_custom_transport(
            send.clone(),
            Some("http://docker"),
            REQUEST_PATIENCE.as_secs(),
            API_DEFAULT_VERSION,
        );
        let api = api.map_err(|error| Error::plain(error.to_string()))?;
        let engine =
            Self { api, send: Arc::new(send), endpoint, dialer, service, released: Cancel::new() };
        if let Err(error) = engine.api.ping().await {
            if matches!(engine.endpoint.address, Address::Ssh { .. } | Address::Podman(_)) {
                // Its last words travel on another pipe than the connection that it dropped.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            engine.release().await;
            if let Address::Podman(podman) = &engine.endpoint.address {
                podman.check_machine().await?;
            }
            return Err(engine.failure("answer", &error));
        }
        Ok(engine)
    }

    /// Stops what was started to reach the engine.
    pub async fn release(&self) {
        self.released.cancel();
        if let Some(service) = &self.service {
            service.stop().await;
        }
    }

    pub fn is_podman(&self) -> bool {
        matches!(self.endpoint.address, Address::Podman(_))
    }

    /// The command with which the user would do the same.
    pub fn command(&self) -> &'static str {
        if self.is_podman() { "podman" } else { "docker" }
    }

    pub fn name(&self) -> &'static str {
        if self.is_podman() { "Podman" } else { "Docker" }
    }

    /// Whether Podman runs as an ordinary user.
    pub async fn is_rootless(&self) -> Result<bool> {
        // Asking is slow, since Podman then queries the package manager.
        if self.service.is_some() {
            return Ok(os::user_ids().0 != 0);
        }
        let info = self.get("/libpod/info").await;
        let info = info.map_err(|error| self.failure("describe itself", &error))?;
        Ok(info["host"]["security"]["rootless"] == true)
    }

    pub async fn image(&self, image: &str) -> Result<Image> {
        let config = if self.is_podman() {
            // Only its own API finds a short name as its command does.
            let name = utf8_percent_encode(image, NON_ALPHANUMERIC);
            let inspected = self.get(&format!("/libpod/images/{name}/json")).await;
            inspected.and_then(|mut image| Ok(serde_json::from_value(image["Config"].take())?))
        } else {
            self.api.inspect_image(image).await.map(|image| image.config)
        };
        match config.map(Option::unwrap_or_default) {
            Ok(config) => Ok(Image {
                uid: config.user.and_then(|user| user.split(':').next()?.parse().ok()),
                env: config.env.unwrap_or_default(),
            }),
            Err(error) if status(&error) == Some(404) => {
                let command = self.command();
                Err(Error::plain(format!(
                    "Image '{image}' not found locally. Build it with `sandcastle {command} build-image` \
                     or `{command} build -t {image} .sandcastle`, or pass another imageName."
                )))
            }
            Err(error) => Err(self.failure(&format!("inspect image '{image}'"), &error)),
        }
    }

    pub fn record(&self, container: &str, mount_points: Option<MountPoints>) -> ContainerRecord {
        ContainerRecord {
            container: container.into(),
            endpoint: self.endpoint.clone(),
            mount_points,
        }
    }

    /// Kills and removes a container, and says whether it was there.
    pub async fn remove(&self, container: &str) -> Result<bool> {
        let was_there = self.force_remove(container).await?;
        if self.is_podman() {
            podman::end_monitors(container).await;
        }
        Ok(was_there)
    }

    async fn force_remove(&self, container: &str) -> Result<bool> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let mut attempts = 0;
        loop {
            attempts += 1;
            match self.api.remove_container(container, Some(options.clone())).await {
                Ok(()) => return Ok(true),
                Err(error) if status(&error) == Some(404) => return Ok(false),
                // Someone else is removing it.
                Err(error) if status(&error) == Some(409) && attempts < 100 => {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
                Err(error) => {
                    let failure = self.failure("remove a container", &error);
                    let command = self.command();
                    return Err(Error::plain(format!(
                        "{command} rm failed: {failure}\nTo remove it: {command} rm -f {container}"
                    )));
                }
            }
        }
    }

    /// Tells an engine that refused from one that can't be reached.
    pub fn failure(&self, action: &str, error: &ApiError) -> Error {
        let root =
            std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        let cause = root.last().map(ToString::to_string).unwrap_or_default();
        let name = self.name();
        match error {
            ApiError::DockerResponseServerError { message, .. } => {
                Error::plain(format!("{name} could not {action}: {}", message.trim()))
            }
            ApiError::HyperLegacyError { .. }
            | ApiError::HyperResponseError { .. }
            | ApiError::RequestTimeoutError => {
                let complaint = self.service.as_ref().map(|service| &service.complaint);
                let cause = complaint.unwrap_or(&self.dialer.complaint).last().unwrap_or(cause);
                let cause = cause.trim_end_matches('.');
                Error::plain(match &self.endpoint.address {
                    Address::Podman(_) => format!(
                        "Cannot reach Podman: {cause}. Check that `podman info` works, and \
                         CONTAINER_HOST or CONTAINER_CONNECTION if you set one."
                    ),
                    address => format!(
                        "Cannot reach the Docker engine at {address}: {cause}. Check that it is running \
                         and that you may use it (`docker info`), or set DOCKER_HOST."
                    ),
                })
            }
            _ => Error::plain(format!("{name} could not {action}: {cause}")),
        }
    }
}

pub fn status(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

/// Adds the host, API version and headers. bollard leaves the version out of its paths.
fn address(
    request: &mut BollardRequest,
    endpoint: &Endpoint,
    version: Option<&String>,
) -> Result<(), hyper::http::Error> {
    let base = match &endpoint.address {
        Address::Tcp { host, port, base_path, .. } if host.contains(':') => {
            format!("[{host}]:{port}{base_path}")
        }
        Address::Tcp { host, port, base_path, .. } => format!("{host}:{port}{base_path}"),
        Address::Unix(_) | Address::Ssh { .. } | Address::Podman(_) => "docker".into(),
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
fn agreed_version(theirs: &str) -> String {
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
        assert_eq!(agreed_version("1.9"), "1.9");
        assert_eq!(agreed_version("1.100"), API_DEFAULT_VERSION.to_string());
    }
}
