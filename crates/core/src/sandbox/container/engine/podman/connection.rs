//! Connecting to a remote Podman. `podman system dial-stdio` uses only a connection's address, and
//! ignores its SSH key and whether it is a Podman machine, so its environment supplies both.

use std::sync::Arc;

use serde::Deserialize;

use super::PodmanCli;
use crate::error::Result;
use crate::process::Host;

/// An entry of `podman system connection list`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct SystemConnection {
    name: String,
    #[serde(rename = "URI")]
    uri: String,
    identity: String,
    default: bool,
    is_machine: bool,
}

impl PodmanCli {
    /// Returns the command, configured so that [`Self::dial`] logs in as other subcommands do.
    pub async fn for_dialing(&self, host: &Host) -> Result<Self> {
        let mut podman = self.clone();
        let Some(connection) = self.connection().await else { return Ok(podman) };
        podman.env.insert("CONTAINER_SSHKEY".into(), connection.identity);
        if connection.is_machine {
            // Podman does not check a machine's host key, which changes whenever the machine is
            // recreated. With a temporary home, dialing neither reads nor writes `known_hosts`.
            let home = host.private_temp_dir()?;
            let path = home.path().to_string_lossy();
            podman.env.extend(["HOME", "USERPROFILE"].map(|name| (name.into(), path.to_string())));
            podman.env.remove("CONTAINER_CONNECTION");
            podman.env.insert("CONTAINER_HOST".into(), connection.uri);
            podman._home = Some(Arc::new(home));
        }
        Ok(podman)
    }

    /// The active connection, if it has an SSH key. If listing fails, dialing will report why.
    async fn connection(&self) -> Option<SystemConnection> {
        let variable = |name| self.env.get(name).filter(|value| !value.is_empty());
        if variable("CONTAINER_HOST").is_some() {
            return None;
        }
        let list = self.output(["system", "connection", "list", "--format", "json"]).await.ok()?;
        let named = variable("CONTAINER_CONNECTION");
        let mut list = serde_json::from_str::<Vec<SystemConnection>>(&list).ok()?.into_iter();
        let chosen = list.find(|it| named.map_or(it.default, |name| *name == it.name));
        chosen.filter(|it| !it.identity.is_empty())
    }
}
