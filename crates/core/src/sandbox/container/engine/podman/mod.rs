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

use crate::cancel::Timeout;
use crate::error::{Error, Result};
use crate::process::{Env, Host, Spawn};
use crate::sandbox::run_host_helper;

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
    pub fn find(host: &Host) -> Result<Self> {
        let program = host.which("podman").ok_or_else(|| {
            Error::plain("podman is not on PATH. Install Podman 4.3 or later, or use docker().")
        })?;
        let mut env = host.env.clone();
        // Podman would act on the systemd variables that are meant for this process.
        env.retain(|name, _| !name.starts_with("LISTEN_") && name != "NOTIFY_SOCKET");
        Ok(Self { program, env, _home: None })
    }

    /// Starts a private service, unless the command is a client of a remote one.
    pub async fn serve(&self) -> Result<Option<PodmanService>> {
        if self.has_connection() || !cfg!(target_os = "linux") {
            return Ok(None);
        }
        match PodmanService::start(&self.program, &self.env).await {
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
        let machines = self.output(["machine", "list", "--format", "json"]).await;
        if machines.is_ok_and(|machines| none_running(&machines)) {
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
        let stdout = run_host_helper(self.command(args), COMMAND_TIMEOUT).await?;
        stdout.ok_or_else(|| Error::plain(format!("podman took over {COMMAND_TIMEOUT}")))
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
