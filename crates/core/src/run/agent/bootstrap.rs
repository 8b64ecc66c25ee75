//! Installing an agent's CLI in a sandbox that lacks it.

use crate::agent::Agent;
use crate::agent::catalog::{self, InstallSource};
use crate::cancel::{Cancel, Timeout};
use crate::error::{Error, Result};
use crate::events::tail;
use crate::process::Env;
use crate::sandbox::Sandbox;
use crate::workspace::script;

const INSTALL_TIMEOUT: Timeout = Timeout::seconds(600.0);

/// Returns the `PATH` that the agent's command needs to find the CLI, if that has changed.
pub async fn install(agent: &Agent, sandbox: &dyn Sandbox, cancel: &Cancel) -> Result<Env> {
    let entry = catalog::find(&agent.name).filter(|_| sandbox.info().has_own_programs);
    let Some(entry) = entry else { return Ok(Env::new()) };
    let url = if let InstallSource::Script { url } = entry.source { url } else { "" };
    let args = [entry.program, entry.pinned.unwrap_or_default(), url];
    let mut exec = script::exec(include_str!("bootstrap.sh"), args);
    exec.env = path_env(agent.env.get("PATH").map(String::as_str));
    let run = |cancel| async move { sandbox.exec(exec, &cancel).await };
    let why = match INSTALL_TIMEOUT.run(cancel, run).await? {
        Some(output) if output.exit_code == 0 => {
            let path = output.stdout.lines().rev().find_map(|line| line.strip_prefix("PATH="));
            return Ok(path_env(path));
        }
        Some(output) => tail::with_output("", &output),
        None => format!("It timed out after {INSTALL_TIMEOUT}."),
    };
    let headline = format!("bootstrap could not install `{}`", entry.program);
    Err(Error::plain(format!("{headline}. Add it to the sandbox's image.\n{}", why.trim_end())))
}

fn path_env(path: Option<&str>) -> Env {
    path.map(|path| ("PATH".into(), path.into())).into_iter().collect()
}
