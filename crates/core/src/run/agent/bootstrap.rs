//! Installing an agent's CLI in a sandbox that lacks it.

use crate::agent::Agent;
use crate::agent::catalog::{self, InstallSource};
use crate::cancel::{Cancel, Timeout};
use crate::error::{Error, Result};
use crate::events::tail;
use crate::process::Env;
use crate::process::shell::quote;
use crate::run::setup::sandbox::ActiveSandbox;
use crate::sandbox::{Exec, FileSharing, Provider};

const INSTALL_TIMEOUT: Timeout = Timeout::seconds(600.0);

/// Any other provider that mounts the worktree may be using the host's own programs and home.
const CONTAINERS: [&str; 2] = ["docker", "podman"];

/// Returns the variables with which the agent's command finds what was installed.
pub async fn install(
    agent: &Agent,
    provider: &Provider,
    station: &ActiveSandbox,
    cancel: &Cancel,
) -> Result<Env> {
    let is_apart = match provider.files {
        FileSharing::Host => false,
        FileSharing::Mounted => CONTAINERS.contains(&&*provider.name),
        FileSharing::Synced => true,
    };
    let Some(entry) = catalog::find(&agent.name).filter(|_| is_apart) else {
        return Ok(Env::new());
    };
    let (program, url) = match entry.source {
        InstallSource::Script { url } => (entry.program, url),
        InstallSource::Npm { .. } => (entry.program, ""),
    };
    let arguments = [program, entry.pinned.unwrap_or_default(), url].map(quote).join(" ");
    let exec = Exec {
        env: agent
            .env
            .iter()
            .filter(|(key, _)| *key == "PATH")
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect(),
        ..Exec::new(format!("set -- {arguments}\n{}", include_str!("bootstrap.sh")))
    };
    let run = |cancel| async move { station.inner.exec(exec, &cancel).await };
    let why = match INSTALL_TIMEOUT.run(cancel, run).await? {
        Some(output) if output.exit_code == 0 => {
            let path = output.stdout.lines().rev().find_map(|line| line.strip_prefix("PATH="));
            return Ok(path.map(|path| ("PATH".into(), path.into())).into_iter().collect());
        }
        Some(output) => tail::with_output("", &output),
        None => format!("It timed out after {INSTALL_TIMEOUT}."),
    };
    Err(Error::plain(format!(
        "bootstrap could not install `{program}`. Add it to the sandbox's image.\n{}",
        why.trim_end()
    )))
}
