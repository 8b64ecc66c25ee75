//! Installing an agent's CLI in a sandbox that lacks it.

use crate::agent::Agent;
use crate::agent::catalog::{self, InstallSource};
use crate::cancel::{Cancel, Timeout};
use crate::error::{Error, Result};
use crate::events::tail;
use crate::process::Env;
use crate::process::shell::quote;
use crate::sandbox::{Exec, Sandbox};

const INSTALL_TIMEOUT: Timeout = Timeout::seconds(600.0);

/// Returns the `PATH` that the agent's command needs to find the CLI, if that has changed.
pub async fn install(agent: &Agent, sandbox: &dyn Sandbox, cancel: &Cancel) -> Result<Env> {
    let entry = catalog::find(&agent.name).filter(|_| sandbox.info().has_own_programs);
    let Some(entry) = entry else { return Ok(Env::new()) };
    let url = if let InstallSource::Script { url } = entry.source { url } else { "" };
    let arguments = [entry.program, entry.pinned.unwrap_or_default(), url].map(quote).join(" ");
    let script = format!("set -- {arguments}\n{}", include_str!("bootstrap.sh"));
    let exec =
        Exec { env: path_env(agent.env.get("PATH").map(String::as_str)), ..Exec::new(script) };
    let run = |cancel| async move { sandbox.exec(exec, &cancel).await };
    let why = match INSTALL_TIMEOUT.run(cancel, run).await? {
        Some(output) if output.exit_code == 0 => {
            return Ok(path_env(
                output.stdout.lines().rev().find_map(|it| it.strip_prefix("PATH=")),
            ));
        }
        Some(output) => tail::with_output("", &output),
        None => format!("It timed out after {INSTALL_TIMEOUT}."),
    };
    Err(Error::plain(format!(
        "bootstrap could not install `{}`. Add it to the sandbox's image.\n{}",
        entry.program,
        why.trim_end()
    )))
}

fn path_env(path: Option<&str>) -> Env {
    path.map(|path| ("PATH".into(), path.into())).into_iter().collect()
}
