//! A connected engine, and its errors in the user's terms.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bollard::errors::Error as ApiError;
use bollard::query_parameters::RemoveContainerOptions;
use bollard::{API_DEFAULT_VERSION, BollardRequest};
use hyper::header::{HeaderName, HeaderValue};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use serde::{Deserialize, Serialize};

use super::endpoint::{Address, Endpoint};
use super::transport::Dialer;
use crate::error::{Error, Result};
use crate::process::Host;

/// For the engine to begin its answer. A command's output may take as long as it likes.
const REQUEST_SECONDS: u64 = 120;

#[derive(Clone)]
pub struct Engine {
    pub api: bollard::Docker,
    endpoint: Endpoint,
    dialer: Dialer,
}

/// What the sweeper needs to remove a container.
#[derive(Serialize, Deserialize)]
pub struct ContainerRecord {
    container: String,
    endpoint: Endpoint,
}

impl ContainerRecord {
    pub async fn sweep(self, host: &Arc<Host>) -> Result<()> {
        let engine = Engine::connect(host, self.endpoint).await?;
        // If it isn't there, its owner may have died while the engine was creating it.
        for _ in 0..5 {
            if engine.remove(&self.container).await? {
                break;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    }
}

impl Engine {
    pub async fn connect(host: &Arc<Host>, endpoint: Endpoint) -> Result<Self> {
        let dialer = Dialer::new(Arc::clone(host), endpoint.address.clone());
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
        };
        let api = bollard::Docker::connect_with_custom_transport(
            send,
            Some("http://docker"),
            REQUEST_SECONDS,
            API_DEFAULT_VERSION,
        );
        let engine =
            Self { api: api.map_err(|error| Error::plain(error.to_string()))?, endpoint, dialer };
        if let Err(error) = engine.api.ping().await {
            if matches!(engine.endpoint.address, Address::Ssh { .. }) {
                // Its last words travel on another pipe than the connection that it dropped.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            return Err(engine.failure("answer", &error));
        }
        Ok(engine)
    }

    /// Checks that `image` is there and suits `uid`, and returns its variables.
    pub async fn check_image(&self, image: &str, uid: u32) -> Result<Vec<String>> {
        let config = match self.api.inspect_image(image).await {
            Ok(inspected) => inspected.config.unwrap_or_default(),
            Err(error) if status(&error) == Some(404) => {
                return Err(Error::plain(format!(
                    "Image '{image}' not found locally. Build it with `sandcastle docker build-image` \
                     or `docker build -t {image} .sandcastle`, or pass another imageName."
                )));
            }
            Err(error) => return Err(self.failure(&format!("inspect image '{image}'"), &error)),
        };
        let built_for =
            config.user.as_deref().and_then(|user| user.split(':').next()?.parse::<u32>().ok());
        match built_for.filter(|built_for| *built_for != uid) {
            Some(built_for) => Err(Error::plain(format!(
                "UID mismatch: image '{image}' was built for uid {built_for}, but the container would \
                 run as {uid}. Rebuild the image, or pass containerUid: {built_for}."
            ))),
            None => Ok(config.env.unwrap_or_default()),
        }
    }

    pub fn record(&self, container: &str) -> ContainerRecord {
        ContainerRecord { container: container.into(), endpoint: self.endpoint.clone() }
    }

    /// Kills and removes a container, and says whether it was there.
    pub async fn remove(&self, container: &str) -> Result<bool> {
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
                    return Err(Error::plain(format!(
                        "{failure}\nTo remove it: docker rm -f {container}"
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
        match error {
            ApiError::DockerResponseServerError { message, .. } => {
                Error::plain(format!("Docker could not {action}: {}", message.trim()))
            }
            ApiError::HyperLegacyError { .. }
            | ApiError::HyperResponseError { .. }
            | ApiError::RequestTimeoutError => {
                let complaint = Some(self.dialer.complaint()).filter(|text| !text.is_empty());
                Error::plain(format!(
                    "Cannot reach the Docker engine at {}: {}. Check that it is running and that you may \
                     use it (`docker info`), or set DOCKER_HOST.",
                    self.endpoint.address,
                    complaint.unwrap_or(cause).trim_end_matches('.')
                ))
            }
            _ => Error::plain(format!("Docker could not {action}: {cause}")),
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
        Address::Unix(_) | Address::Ssh { .. } => "docker".into(),
    };
    let version = version.map(|version| format!("/v{version}")).unwrap_or_default();
    let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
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
