//! Whether an agent's CLI runs where a run would start it.

use std::path::Path;
use std::sync::Arc;

use super::Check;
use crate::agent::catalog::{Listing, Source};
use crate::cancel::{Cancel, Limit};
use crate::cli::sandboxes::Kind;
use crate::error::{Error, Result};
use crate::process::{Env, Output};
use crate::run::Caller;
use crate::sandbox::{Exec, Provider, Request};

const PATIENCE: Limit = Limit::seconds(120.0);

/// What a shell exits with.
const NOT_FOUND: i32 = 127;

pub async fn check(
    caller: &Caller,
    agent: &Listing,
    kind: &dyn Kind,
    provider: &Provider,
    home: &Path,
) -> Check {
    let (program, place) = (agent.program, format!("{}()", kind.factory()));
    let fix = kind.how_to_install(&match agent.source {
        Source::Npm { package } => format!("npm install -g {package}"),
        Source::Script { url } => format!("curl -fsSL {url} | bash"),
    });
    let ask = |cancel| ask_version(caller, program, provider, home, cancel);
    let answer = PATIENCE.run(&caller.cancel, ask).await.and_then(|output| {
        output.ok_or_else(|| Error::plain(format!("`{program} --version` did not end in {place}")))
    });
    let first_line = |text: &str| text.trim().lines().next().unwrap_or_default().to_owned();
    match answer {
        Ok(Output { exit_code: 0, stdout, .. }) => {
            Check::ok("agent", format!("`{program}` runs in {place}: {}", first_line(&stdout)))
        }
        Ok(Output { exit_code: NOT_FOUND, stderr, .. }) if stderr.is_empty() => {
            Check::failed("agent", format!("`{program}` is not on PATH in {place}"), fix)
        }
        Ok(Output { exit_code, stderr, .. }) => {
            let why = first_line(&stderr);
            let detail = format!("`{program} --version` exits with {exit_code} in {place}: {why}");
            Check::failed("agent", detail, fix)
        }
        Err(error) => Check::from_error(
            "agent",
            &error,
            format!(
                "Check that {place} starts, and stays up: an image needs a lasting entrypoint."
            ),
        ),
    }
}

/// In a sandbox that gets neither the repository nor any key.
async fn ask_version(
    caller: &Caller,
    program: &str,
    provider: &Provider,
    home: &Path,
    cancel: Cancel,
) -> Result<Output> {
    let folder = caller.host.private_folder()?;
    let request = Request {
        repo: None,
        notices: tokio::sync::mpsc::unbounded_channel().0,
        host: Arc::clone(&caller.host),
        worktree_path: folder.path().into(),
        host_repo_path: home.into(),
        mounts: Vec::new(),
        env: Env::new(),
        git: None,
        interactive: false,
    };
    let sandbox = provider.launcher.launch(request, &cancel).await?;
    let command =
        format!("command -v {program} >/dev/null || exit {NOT_FOUND}; {program} --version");
    let output = sandbox.exec(Exec::new(command), &cancel).await;
    sandbox.close().await.and(output)
}
