//! Checks that an agent's or a tracker's program runs in the sandbox.

use std::path::Path;
use std::sync::Arc;

use sandcastle_core::agent::catalog::{CatalogEntry, InstallSource};
use sandcastle_core::agent::failure::ROOT_ADVICE;
use sandcastle_core::cancel::Timeout;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::{Env, Output, os};
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::egress::SandboxEgress;
use sandcastle_core::sandbox::{Exec, LaunchRequest, Provider};

use crate::diagnostic::{Diagnostic, Severity};
use crate::sandboxes::SandboxRef;
use crate::scripts::Scripts;

const PROBE_TIMEOUT: Timeout = Timeout::seconds(120.0);

/// A shell's exit code for a missing command.
const EXIT_NOT_FOUND: i32 = 127;

/// The probe's own exit codes.
const EXIT_NO_GIT: i32 = 111;
const EXIT_IS_ROOT: i32 = 112;

/// Each tracker's program, and a command that shows that a script uses it.
const TRACKERS: [(&str, &str); 2] = [("gh", "gh issue "), ("bd", "bd ready")];

#[derive(Clone, Copy)]
pub struct RequiredProgram {
    pub name: &'static str,
    /// `None` for a tracker's program.
    pub agent: Option<&'static CatalogEntry>,
}

impl RequiredProgram {
    pub fn all(agents: &[&'static CatalogEntry], scripts: &Scripts) -> Vec<Self> {
        let agents = agents.iter().map(|agent| Self { name: agent.program, agent: Some(agent) });
        let trackers = TRACKERS.into_iter().filter(|(_, command)| scripts.contains(command));
        agents.chain(trackers.map(|(name, _)| Self { name, agent: None })).collect()
    }

    fn check_name(self) -> &'static str {
        if self.agent.is_some() { "agent" } else { "tracker" }
    }

    pub fn not_checked(self, sandbox: SandboxRef) -> Diagnostic {
        let text = format!("`{}` is not checked, since {} can't start", self.name, sandbox.name());
        let fix = "Fix that, then run `sandcastle doctor` again.";
        Diagnostic::warning(self.check_name(), text, fix)
    }

    /// A shell command that checks what the program needs, and then prints its version.
    pub fn probe(self, is_confined: bool, allows_root: bool) -> String {
        let program = self.name;
        let mut command = format!("command -v {program} >/dev/null || exit {EXIT_NOT_FOUND}; ");
        if self.agent.is_some() && is_confined {
            command += &format!("command -v git >/dev/null || exit {EXIT_NO_GIT}; ");
        }
        if program == "claude" && !allows_root {
            let uid = if is_confined { "$(id -u)".into() } else { os::user_ids().0.to_string() };
            command +=
                &format!(r#"[ "{uid}" != 0 ] || [ "$IS_SANDBOX" = 1 ] || exit {EXIT_IS_ROOT}; "#);
        }
        format!("{command}{program} --version")
    }

    /// Explains the result of the [probe](Self::probe), which is `None` if it timed out.
    pub fn diagnose(self, builtin: SandboxRef, probe: Result<Option<Output>>) -> Diagnostic {
        let (name, program) = (self.check_name(), self.name);
        let place = format!("{}()", builtin.factory());
        let failed = |detail: String, fix: String| Diagnostic::failed(name, detail, fix);
        let timed_out = || Error::plain(format!("`{program} --version` did not end in {place}"));
        let check = match probe.and_then(|output| output.ok_or_else(timed_out)) {
            Ok(Output { exit_code: 0, stdout, .. }) => {
                let version = first_line(&stdout);
                return Diagnostic::ok(name, format!("`{program}` runs in {place}: {version}"));
            }
            Ok(Output { exit_code: EXIT_NOT_FOUND, stderr, .. }) if stderr.is_empty() => {
                failed(format!("`{program}` is not on PATH in {place}"), self.fix(builtin))
            }
            Ok(Output { exit_code: EXIT_NO_GIT, .. }) => failed(
                format!("`git` is not on PATH in {place}, so the agent can't commit"),
                builtin.how_to_install("apt-get install -y git"),
            ),
            Ok(Output { exit_code: EXIT_IS_ROOT, .. }) => {
                let problem = format!("`{program}` would run as root in {place}");
                failed(problem + ", where it refuses to work unattended", ROOT_ADVICE.into())
            }
            Ok(Output { exit_code, stderr, .. }) => {
                let problem = format!("`{program} --version` exits with {exit_code} in {place}");
                failed(format!("{problem}: {}", first_line(&stderr)), self.fix(builtin))
            }
            Err(error) => {
                let fix =
                    format!("Check that {place} starts, and that its entrypoint keeps running.");
                Diagnostic::from_error(name, &error, fix)
            }
        };
        // A script may run a tracker's program on the host instead.
        let status = if self.agent.is_some() { check.status } else { Severity::Warning };
        Diagnostic { status, ..check }
    }

    fn fix(self, builtin: SandboxRef) -> String {
        let Some(agent) = self.agent else {
            return "Install it there: the templates list and close issues from a sandbox.".into();
        };
        builtin.how_to_install(&match agent.source {
            InstallSource::Npm { package } => {
                format!("npm install -g {package} --allow-scripts={package}")
            }
            InstallSource::Script { url } => format!("curl -fsSL {url} | bash"),
        })
    }
}

fn first_line(text: &str) -> &str {
    text.trim().lines().next().unwrap_or_default()
}

/// The sandbox gets neither the repository nor any key. `None` if it times out.
pub async fn run_in_sandbox(
    caller: &Caller,
    provider: &Provider,
    root: &Path,
    command: String,
) -> Result<Option<Output>> {
    let folder = caller.host.private_temp_dir()?;
    let mut egress = None;
    if let Some(options) = provider.egress() {
        egress =
            Some(Arc::new(SandboxEgress::new(options, &caller.host, None, Env::new()).await?.0));
    }
    let _proxy = egress.as_ref().map(|egress| egress.proxy.closed.clone().drop_guard());
    let request = LaunchRequest {
        repo: None,
        notices: tokio::sync::mpsc::unbounded_channel().0,
        host: Arc::clone(&caller.host),
        worktree_path: folder.path().into(),
        host_repo_path: root.into(),
        mounts: Vec::new(),
        env: Env::new(),
        git: None,
        interactive: false,
        egress: egress.clone(),
    };
    let run = |cancel| async move {
        let sandbox = provider.launcher.launch(request, &cancel).await?;
        let output = async {
            if let Some(egress) = &egress {
                egress.connect(&provider.name, &sandbox, &cancel).await?;
            }
            sandbox.exec(Exec::new(command), &cancel).await
        };
        let output = Box::pin(output).await;
        sandbox.close().await.and(output)
    };
    PROBE_TIMEOUT.run(&caller.cancel, run).await
}
