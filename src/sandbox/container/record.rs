//! What another process needs to remove a container whose owner has died.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::endpoint::Endpoint;
use super::engine::Engine;
use super::private::MountPoints;
use crate::error::Result;
use crate::process::Host;
use crate::sandbox::remove_orphan;

#[derive(Serialize, Deserialize)]
pub struct ContainerRecord {
    container: String,
    endpoint: Endpoint,
    mount_points: Option<MountPoints>,
}

impl ContainerRecord {
    pub(super) fn new(engine: &Engine, container: &str, mount_points: Option<MountPoints>) -> Self {
        Self { container: container.into(), endpoint: engine.endpoint.clone(), mount_points }
    }

    pub fn without_secrets(self) -> Self {
        Self { endpoint: self.endpoint.without_secrets(), ..self }
    }

    pub async fn sweep(self, host: &Arc<Host>) -> Result<()> {
        let engine = Engine::connect(host, self.endpoint.with_secrets_of(host)).await?;
        remove_orphan(|| engine.remove(&self.container)).await?;
        self.mount_points.iter().for_each(MountPoints::tidy);
        engine.release().await;
        Ok(())
    }
}
