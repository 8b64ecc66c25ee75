//! Distinguishing a failed command from a dead container.

use std::time::Duration;

use bollard::errors::Error as ApiError;
use serde_json::Value;

use super::engine::status;
use super::sandbox::Container;
use crate::error::{Error, Result};
use crate::sandbox::closed_error;

/// How long the engine may take to notice that a container has died.
const DEATH_TIMEOUT: Duration = Duration::from_secs(5);

impl Container {
    /// Fails with the user's version of an API error about a command.
    pub async fn explain<T>(&self, error: ApiError) -> Result<T> {
        Err(match status(&error) {
            Some(404 | 409) => self.not_running_error(),
            // Podman has no specific HTTP status for a stopped container.
            Some(500) if self.has_stopped().await => self.not_running_error(),
            _ if self.engine.disconnected.is_cancelled() => self.not_running_error(),
            _ => self.engine.explain("run a command", error),
        })
    }

    fn not_running_error(&self) -> Error {
        if self.closed.is_cancelled() {
            return closed_error();
        }
        Error::plain(format!(
            "container {} is not running. It was stopped or removed from outside, or the image's \
             entrypoint exited; that must stay alive, as `sleep infinity` does.",
            self.name
        ))
    }

    async fn inspect(&self) -> Result<Value, ApiError> {
        self.engine.client.get(&format!("/containers/{}/json", self.name)).await
    }

    /// The error for a container that died while it ran a command.
    pub async fn death_error(&self) -> Error {
        let was_oom = self.inspect().await.is_ok_and(|it| it["State"]["OOMKilled"] == true);
        if was_oom && !self.closed.is_cancelled() {
            let Self { name, oom_message, .. } = self;
            return Error::plain(format!("container {name} is not running. {oom_message}"));
        }
        self.not_running_error()
    }

    /// The engine may report a command's death before its container's. So the container counts as
    /// alive only if it can start a command, or is still reported as running after a wait.
    pub async fn has_died(&self) -> bool {
        if self.accepts_commands().await {
            return false;
        }
        let noticed = async {
            while !self.has_stopped().await {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(DEATH_TIMEOUT, noticed).await.is_ok()
    }

    async fn has_stopped(&self) -> bool {
        match self.inspect().await {
            Ok(inspected) => inspected["State"]["Running"] == false,
            Err(error) => status(&error) == Some(404) || self.engine.disconnected.is_cancelled(),
        }
    }
}
