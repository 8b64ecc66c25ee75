//! Telling a command that failed from a container that has died.

use std::time::Duration;

use bollard::errors::Error as ApiError;
use serde_json::Value;

use super::Container;
use super::engine::status;
use crate::error::Error;
use crate::sandbox::closed;

/// How long the engine may take to notice that a container has died.
const DEATH_PATIENCE: Duration = Duration::from_secs(5);

impl Container {
    pub(super) async fn failure(&self, error: ApiError) -> Error {
        match status(&error) {
            Some(404 | 409) => self.gone(),
            // Podman has no status for a container that has stopped.
            Some(500) if self.is_gone().await => self.gone(),
            _ if self.engine.released.is_cancelled() => self.gone(),
            _ => self.engine.failure("run a command", &error),
        }
    }

    fn gone(&self) -> Error {
        if self.closed.is_cancelled() {
            return closed();
        }
        Error::plain(format!(
            "container {} is not running. It was stopped or removed from outside, or the image's \
             entrypoint exited; that must stay alive, as `sleep infinity` does.",
            self.name
        ))
    }

    async fn inspect(&self) -> Result<Value, ApiError> {
        self.engine.get(&format!("/containers/{}/json", self.name)).await
    }

    /// Why a container that was running a command has died.
    pub(super) async fn death(&self) -> Error {
        let inspected = self.inspect().await;
        if inspected.is_ok_and(|it| it["State"]["OOMKilled"] == true) && !self.closed.is_cancelled()
        {
            return Error::plain(format!(
                "container {} is not running. {}",
                self.name, self.out_of_memory
            ));
        }
        self.gone()
    }

    /// The engine may report a command's death before its container's. So a container that is
    /// said to be running is believed only if it can start a command, or is still said to be later.
    pub(super) async fn has_died(&self) -> bool {
        if self.takes_commands().await {
            return false;
        }
        let noticed = async {
            while !self.is_gone().await {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::time::timeout(DEATH_PATIENCE, noticed).await.is_ok()
    }

    async fn is_gone(&self) -> bool {
        match self.inspect().await {
            Ok(inspected) => inspected["State"]["Running"] == false,
            Err(error) => status(&error) == Some(404) || self.engine.released.is_cancelled(),
        }
    }
}
