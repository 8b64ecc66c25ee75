//! Reaching Podman, which has no daemon: through a private service, or through its own command.

mod connection;
mod monitors;
mod service;

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;

pub use self::monitors::kill_monitors;
pub use self::service::PodmanService;

use super::endpoint::{Endpoint, EngineAddress};
use crate::cancel::{Cancel, Timeout};
use crate::error::{Error, Result};
use crate::process::{Capture, Env, Host, Spawn};

/// The uid and gid for which `sandcastle init` builds images.
pub const AGENT_IDS: (u32, u32) = (1000, 1000);

const COMMAND_TIMEOUT: Timeout = Timeout::seconds(30.0);

/// The `podman` command. Its environment locates its storage, so the sweeper needs that too.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PodmanCli {
    program: PathBuf,
    pub env: Env,
    /// Keeps the temporary home alive, if `env` names one.
    #[serde(skip)]
    _home: Option<Arc<TempDir>>,
}

impl PartialEq for PodmanCli {
    fn eq(&self, other: &Self) -> bool {
        self.program == other.program && self.env == other.env
    }
}

impl PodmanCli {
    pub fn find(host: &Host) -> Result<Endpoint> {
        let program = host.which("podman").ok_or_else(|| {
            Error::plain("podman is not on PATH. Install Podman 4.3 or later, or use docker().")
        })?;
        let mut env = host.env.clone();
        // What systemd meant for this process, Podman would take as meant for itself.
        env.retain(|name, _| !name.starts_with("LISTEN_") && name != "NOTIFY_SOCKET");
        let address = EngineAddress::Podman(Self { program, env, _home: None });
        Ok(Endpoint { address, headers: Default::default(), api_version: None })
    }

    /// Starts a private service, unless the command is a client of a remote one.
    pub async fn serve(&self) -> Result<Option<PodmanService>> {
        if self.has_connection() || !cfg!(target_os = "linux") {
            return Ok(None);
        }
        match PodmanService::start(self).await {
            Err(_) if self.is_only_a_client().await => Ok(None),
            started => started.map(Some),
        }
    }

    /// A command whose stdin and stdout carry one connection to the engine.
    pub fn dial(&self) -> Spawn {
        self.command(["system", "dial-stdio"])
    }

    /// Fails with advice if Podman's virtual machine is not running.
    pub async fn check_machine(&self) -> Result<()> {
        if self.has_connection() || cfg!(target_os = "linux") {
            return Ok(());
        }
        if self
            .output(["machine", "list", "--format", "json"])
            .await
            .is_ok_and(|it| none_running(&it))
        {
            return Err(Error::plain(
                "Podman Machine is not running. Start it with `podman machine start`, after \
                 `podman machine init` if there is none.",
            ));
        }
        Ok(())
    }

    /// A remote-only `podman`, by its build or by `remote = true`, hides the `service` subcommand.
    async fn is_only_a_client(&self) -> bool {
        let help = self.output(["system", "--help"]).await;
        help.is_ok_and(|help| !help.lines().any(|line| line.trim_start().starts_with("service ")))
    }

    fn has_connection(&self) -> bool {
        ["CONTAINER_HOST", "CONTAINER_CONNECTION"].iter().any(|name| self.env.contains_key(*name))
    }

    /// Returns the command's stdout.
    async fn output<const N: usize>(&self, args: [&str; N]) -> Result<String> {
        // In a task of its own, so that the command is killed even if this future is dropped.
        let (command, cancel) = (self.command(args), Cancel::new());
        let _when_dropped = cancel.clone().drop_guard();
        let run = |cancel| async move { command.run(Capture::default(), &cancel).await };
        let output = tokio::spawn(async move { COMMAND_TIMEOUT.run(&cancel, run).await }).await??;
        output.ok_or_else(|| Error::plain(format!("podman took over {COMMAND_TIMEOUT}")))?.checked()
    }

    fn command<const N: usize>(&self, args: [&str; N]) -> Spawn {
        Spawn::new(&self.program, "/", self.env.clone()).args(args)
    }
}

fn none_running(machines: &str) -> bool {
    serde_json::from_str::<Vec<Value>>(machines)
        .is_ok_and(|machines| machines.iter().all(|machine| machine["Running"] != true))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_readable_list_can_say_that_no_machine_runs() {
        let lists = ["[]", r#"[{"Running":false}]"#, r#"[{},{"Running":true}]"#, "oops"];
        assert_eq!(lists.map(none_running), [true, true, false, false]);
    }
}
