//! A connection to a Docker or Podman engine.

mod client;
pub mod endpoint;
mod podman;
mod stderr;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use bollard::errors::Error as ApiError;
use bollard::models::ImageConfig;
use bollard::query_parameters::{CreateImageOptions, RemoveContainerOptions};
use futures_util::{FutureExt, TryStreamExt};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use tokio::sync::Mutex;

pub use self::client::ApiResult;
use self::client::{EngineClient, EngineDialer};
use self::endpoint::{Endpoint, EngineAddress};
use self::podman::PodmanService;
use self::stderr::LastStderrLine;
use crate::cancel::{Cancel, timeout};
use crate::error::{Error, Result};
use crate::process::{Host, os};
use crate::sandbox::{NoticeSender, root_cause};

const PING_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Engine {
    pub api: bollard::Docker,
    pub client: EngineClient,
    pub endpoint: Endpoint,
    stderr_line: LastStderrLine,
    service: Option<Arc<PodmanService>>,
    /// Orders a container's creation before its removal, which would miss one still being created.
    creation: Arc<Mutex<Creation>>,
    pub disconnected: Cancel,
}

#[derive(PartialEq)]
enum Creation {
    Allowed,
    Requested,
    Forbidden,
}

pub struct Image {
    pub id: String,
    pub config: ImageConfig,
}

impl Engine {
    pub async fn connect(host: &Arc<Host>, endpoint: Endpoint) -> Result<Self> {
        let (address, service) = match &endpoint.address {
            EngineAddress::Podman(podman) => match podman.serve().await?.map(Arc::new) {
                Some(service) => (EngineAddress::Unix(service.socket.clone()), Some(service)),
                None => (EngineAddress::Podman(podman.for_dialing(host).await?), None),
            },
            address => (address.clone(), None),
        };
        let stderr_line = service.as_ref().map(|it| it.stderr_line.clone()).unwrap_or_default();
        let dialer = EngineDialer { host: host.clone(), address, stderr_line: stderr_line.clone() };
        let client = EngineClient::new(dialer, endpoint.clone());
        let api = client.for_bollard().map_err(|error| Error::plain(error.to_string()))?;
        let (creation, disconnected) = (Arc::new(Creation::Allowed.into()), Cancel::new());
        let engine = Self { api, client, endpoint, stderr_line, service, creation, disconnected };
        let Err(error) = engine.api.ping().await else { return Ok(engine) };

        let address = &engine.endpoint.address;
        if matches!(address, EngineAddress::Ssh { .. } | EngineAddress::Podman(_)) {
            // Give the tunnel's stderr, which says why the connection dropped, time to arrive.
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        engine.disconnect().await;
        if let EngineAddress::Podman(podman) = address {
            podman.check_machine().await?;
        }
        Err(engine.explain("answer", error))
    }

    /// Stops the Podman service, if one was started for this connection.
    pub async fn disconnect(&self) {
        self.disconnected.cancel();
        if let Some(service) = &self.service {
            service.stop().await;
        }
    }

    /// Resolves once the engine has answered no ping for `duration`. Race it against a slow
    /// request, to tell an engine that is down from one that is busy.
    pub async fn unresponsive_for(&self, duration: Duration) {
        let next_pong = async || loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            if let Ok(Ok(_)) = timeout(PING_TIMEOUT, self.api.ping()).await {
                break;
            }
        };
        while timeout(duration, next_pong()).await.is_ok() {}
    }

    pub fn is_podman(&self) -> bool {
        matches!(self.endpoint.address, EngineAddress::Podman(_))
    }

    /// The engine's command, for messages.
    pub fn command(&self) -> &'static str {
        if self.is_podman() { "podman" } else { "docker" }
    }

    pub fn name(&self) -> &'static str {
        if self.is_podman() { "Podman" } else { "Docker" }
    }

    /// Whether the engine runs as an ordinary user. Its info request is slow, so that comes last.
    pub async fn is_rootless(&self) -> Result<bool> {
        match &self.endpoint.address {
            EngineAddress::Podman(_) if self.service.is_some() => Ok(os::user_ids().0 != 0),
            EngineAddress::Podman(_) => {
                let info = self.client.get("/libpod/info").await;
                let info = info.map_err(|error| self.explain("describe itself", error))?;
                Ok(info["host"]["security"]["rootless"] == true)
            }
            // Docker on Windows has no rootless mode.
            EngineAddress::Unix(path) if cfg!(windows) || os::is_owned_by_root(path) => Ok(false),
            // A proxy in front of the engine may forbid this request.
            _ => Ok(self.client.get("/info").await.is_ok_and(|info| {
                let options = info["SecurityOptions"].as_array();
                options.into_iter().flatten().any(|option| option == "name=rootless")
            })),
        }
    }

    pub async fn image(&self, image: &str) -> Result<Image> {
        let command = self.command();
        self.find_image(image).await?.ok_or_else(|| {
            Error::plain(format!(
                "Image '{image}' not found locally. Build it with `sandcastle {command} build-image` \
                 or `{command} build -t {image} .sandcastle`, or pass another imageName."
            ))
        })
    }

    /// Like [`Self::image`], but pulls a missing one, with no credentials.
    pub async fn pulled_image(&self, image: &str, notices: &NoticeSender) -> Result<Image> {
        if let Some(found) = self.find_image(image).await? {
            return Ok(found);
        }
        notices.send(format!("Pulling the image {image}")).ok();
        // With no tag, the engine would pull them all.
        let has_tag = image.rsplit('/').next().is_some_and(|name| name.contains(':'));
        let from_image = Some(format!("{image}{}", if has_tag { "" } else { ":latest" }));
        let options = CreateImageOptions { from_image, ..CreateImageOptions::default() };
        let pull = self.api.create_image(Some(options), None, None).try_for_each(async |_| Ok(()));
        pull.await.map_err(|error| {
            let error = self.explain(&format!("pull '{image}'"), error);
            Error::plain(format!(
                "{error}\nIf it needs a login, pull it first: {} pull {image}",
                self.command()
            ))
        })?;
        self.image(image).await
    }

    async fn find_image(&self, image: &str) -> Result<Option<Image>> {
        let found = if self.is_podman() {
            // Only Podman's own API resolves a short image name as the `podman` command does.
            let name = utf8_percent_encode(image, NON_ALPHANUMERIC);
            let inspected = self.client.get(&format!("/libpod/images/{name}/json")).await;
            inspected.and_then(|mut it| {
                Ok(serde_json::from_value(json!([it["Id"].take(), it["Config"].take()]))?)
            })
        } else {
            self.api.inspect_image(image).await.map(|it| (it.id, it.config))
        };
        match found {
            Ok((id, config)) => {
                Ok(Some(Image { id: id.unwrap_or_default(), config: config.unwrap_or_default() }))
            }
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => Err(self.explain(&format!("inspect image '{image}'"), error)),
        }
    }

    /// Sends a request to create a container, which runs to its end even if the caller is dropped.
    pub async fn create(&self, path: &str, body: Value) -> Result<ApiResult<Value>> {
        let mut creation = Arc::clone(&self.creation).lock_owned().await;
        if *creation == Creation::Forbidden {
            return Err(Error::aborted());
        }
        *creation = Creation::Requested;
        let (client, path) = (self.client.clone(), path.to_owned());
        let request = async move { client.post(&path, &body).await };
        Ok(tokio::spawn(request.inspect(move |_| drop(creation))).await?)
    }

    /// Waits for a pending [`Self::create`] and forbids further ones. Returns whether any was sent.
    pub async fn forbid_creation(&self) -> bool {
        let mut creation = self.creation.lock().await;
        std::mem::replace(&mut *creation, Creation::Forbidden) == Creation::Requested
    }

    /// Kills and removes a container. Returns whether it existed.
    pub async fn remove(&self, container: &str) -> Result<bool> {
        // Forced, since PID 1 would ignore a request to stop for 10 s.
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        let remove = || self.api.remove_container(container, Some(options.clone()));
        let pause = ConstantBuilder::new().with_delay(Duration::from_millis(50)).with_max_times(99);
        // A conflict means that another client is removing the container.
        let existed = match remove.retry(pause).when(|error| status(error) == Some(409)).await {
            Ok(()) => true,
            Err(error) if status(&error) == Some(404) => false,
            Err(error) => return Err(self.explain("remove a container", error)),
        };
        if self.is_podman() {
            podman::kill_monitors(container).await;
        }
        Ok(existed)
    }

    /// Turns an API error into one that says whether the engine refused or is unreachable.
    pub fn explain(&self, action: &str, error: ApiError) -> Error {
        let (name, cause) = (self.name(), root_cause(&error));
        let message = match &error {
            ApiError::DockerResponseServerError { message, .. } => {
                format!("{name} could not {action}: {}", message.trim())
            }
            ApiError::HyperLegacyError { .. }
            | ApiError::HyperResponseError { .. }
            | ApiError::RequestTimeoutError => {
                let cause = self.stderr_line.last().unwrap_or(cause);
                let cause = cause.trim_end_matches('.');
                match &self.endpoint.address {
                    EngineAddress::Podman(_) => format!(
                        "Cannot reach Podman: {cause}. Check that `podman info` works, and \
                         CONTAINER_HOST or CONTAINER_CONNECTION if you set one."
                    ),
                    address => format!(
                        "Cannot reach the Docker engine at {address}: {cause}. Check that it is running \
                         and that you may use it (`docker info`), or set DOCKER_HOST."
                    ),
                }
            }
            _ => format!("{name} could not {action}: {cause}"),
        };
        Error::plain(message).caused_by(error)
    }
}

/// The image's `USER`, if that is a number.
pub fn image_uid(config: &ImageConfig) -> Option<u32> {
    config.user.as_ref()?.split(':').next()?.parse().ok()
}

/// The HTTP status of an error that the engine returned.
pub fn status(error: &ApiError) -> Option<u16> {
    match error {
        ApiError::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}
