//! Where Podman differs from Docker: it has no daemon, and options of its own.

mod monitors;
mod service;
mod spec;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::monitors::end_monitors;
pub use self::service::Service;
pub use self::spec::spec;
use super::endpoint::{Address, Endpoint};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::process::{Capture, Env, Host, Output, Spawn};

/// The user that the images of `sandcastle init` are made for.
pub const AGENT_IDS: (u32, u32) = (1000, 1000);

/// The `podman` command. Its environment says where its storage is, so the sweeper needs that too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Podman {
    program: PathBuf,
    pub(super) env: Env,
}

impl Podman {
    pub fn find(host: &Host) -> Result<Endpoint> {
        let program = host.which("podman").ok_or_else(|| {
            Error::plain("podman is not on PATH. Install Podman 4.3 or later, or use docker().")
        })?;
        let mut env = host.env.clone();
        // What systemd meant for this process, Podman would take as meant for itself.
        env.retain(|name, _| !name.starts_with("LISTEN_") && name != "NOTIFY_SOCKET");
        let address = Address::Podman(Self { program, env });
        Ok(Endpoint { address, headers: Default::default(), api_version: None })
    }

    /// A service of our own, unless the command is the client of one elsewhere.
    pub async fn serve(&self) -> Result<Option<Service>> {
        if self.has_connection() || !cfg!(target_os = "linux") {
            return Ok(None);
        }
        match Service::start(self).await {
            Err(_) if self.is_only_a_client().await => Ok(None),
            started => started.map(Some),
        }
    }

    /// Carries one connection to wherever the command's own would go.
    pub fn dial(&self) -> Spawn {
        self.command(["system", "dial-stdio"])
    }

    /// Fails if what keeps Podman from answering is that its virtual machine is off.
    pub async fn check_machine(&self) -> Result<()> {
        if self.has_connection() || cfg!(target_os = "linux") {
            return Ok(());
        }
        let list = self.command(["machine", "list", "--format", "json"]);
        if none_running(&list.run(Capture::default(), &Cancel::new()).await?.stdout) {
            return Err(Error::plain(
                "Podman Machine is not running. Start it with `podman machine start`, after \
                 `podman machine init` if there is none.",
            ));
        }
        Ok(())
    }

    /// By `remote = true` in containers.conf, or by its build. It then hides the command to serve.
    async fn is_only_a_client(&self) -> bool {
        let help = self.command(["system", "--help"]).run(Capture::default(), &Cancel::new()).await;
        help.and_then(Output::checked)
            .is_ok_and(|help| !help.lines().any(|line| line.trim_start().starts_with("service ")))
    }

    fn has_connection(&self) -> bool {
        ["CONTAINER_HOST", "CONTAINER_CONNECTION"].iter().any(|name| self.env.contains_key(*name))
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
