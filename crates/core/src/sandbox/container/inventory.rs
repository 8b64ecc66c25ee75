//! What the CLI asks an engine: its version, its images, and the containers that Sandcastle made.

use std::collections::HashMap;
use std::sync::Arc;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::EngineKind;
use super::engine::endpoint::Endpoint;
use super::engine::{Engine, image_uid};
use crate::error::{Error, Result};
use crate::process::Host;
use crate::sandbox::labels::{self, LabelledSandbox};

/// Dropping it stops any Podman service that was started for it.
pub struct Inventory(Engine);

impl Inventory {
    pub async fn open(host: &Arc<Host>, engine_kind: EngineKind) -> Result<Self> {
        Engine::connect(host, Endpoint::of(engine_kind, host)?.0).await.map(Self)
    }

    pub async fn close(self) {
        self.0.disconnect().await;
    }

    pub async fn version(&self) -> Result<String> {
        let about = self.0.client.get("/version").await;
        let about = about.map_err(|error| self.0.explain("give its version", error))?;
        Ok(about["Version"].as_str().unwrap_or_default().into())
    }

    pub async fn is_rootless(&self) -> Result<bool> {
        self.0.is_rootless().await
    }

    /// The image's `USER`, if that is a number. A missing image is an error.
    pub async fn uid_of(&self, image: &str) -> Result<Option<u32>> {
        Ok(image_uid(&self.0.image(image).await?.config))
    }

    /// The containers of every repository, including stopped ones.
    pub async fn containers(&self) -> Result<Vec<LabelledSandbox>> {
        // Not bollard's type, which refuses the states that only Podman has.
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Summary {
            names: Vec<String>,
            labels: HashMap<String, String>,
        }
        let filters = format!(r#"{{"label":["{}"]}}"#, labels::OWNER);
        let filters = utf8_percent_encode(&filters, NON_ALPHANUMERIC);
        let path = format!("/containers/json?all=true&filters={filters}");
        let listed = self.0.client.get(&path).await;
        let listed = listed.and_then(|list| Ok(serde_json::from_value::<Vec<Summary>>(list)?));
        let listed = listed.map_err(|error| self.0.explain("list its containers", error))?;
        let labelled = |Summary { names, labels }| {
            let name = names.first()?.trim_start_matches('/');
            LabelledSandbox::read(name, |key| labels.get(key).cloned())
        };
        let mut all = Vec::from_iter(listed.into_iter().filter_map(labelled));
        // A service's name extends its sandbox's, and Podman must remove the service first.
        all.sort_by(|a, b| b.id.cmp(&a.id));
        Ok(all)
    }

    pub async fn remove(&self, container: &str) -> Result<()> {
        let Err(error) = self.0.remove(container).await else { return Ok(()) };
        let rm = format!("{} rm", self.0.command());
        Err(Error::plain(format!("{rm} failed: {error}\nTo remove it: {rm} -f {container}")))
    }
}
