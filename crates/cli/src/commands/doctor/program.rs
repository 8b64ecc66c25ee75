//! Checks that an agent's or a tracker's program runs in the sandbox.

use std::path::Path;
use std::sync::Arc;

use sandcastle_core::agent::catalog::{CatalogEntry, InstallSource};
use sandcastle_core::agent::failure::ROOT_ADVICE;
use sandcastle_core::cancel::{Cancel, Timeout};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::{Env, Output, os};
use sandcastle_core::run::Caller;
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
pub enum RequiredProgram {
    Agent(&'static CatalogEntry),
    Tracker(&'static str),
}

impl RequiredProgram {
    pub fn trackers(scripts: &Scripts) -> impl Iterator<Item = Self> {
        let used = TRACKERS.into_iter().filter(|(_, command)| scripts.contains(command));
        used.map(|(program, _)| Self::Tracker(program))
    }

    /// The check's name, and the program's.
    pub fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Agent(agent) => ("agent", agent.program),
            Self::Tracker(program) => ("tracker", program),
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Agent(agent) => agent.title,
            Self::Tracker(program) => program,
        }
    }

    pub async fn check(
        self,
        caller: &Caller,
        builtin: SandboxRef,
        provider: &Provider,
        root: &Path,
        allows_root: bool,
    ) -> Diagnostic {
        let ((name, program), place) = (self.names(), format!("{}()", builtin.factory()));
        let command = self.probe(provider.capabilities().is_confined, allows_root);
        let probe = |cancel| run_in_sandbox(caller, command, provider, root, cancel);
        let timed_out = || Error::plain(format!("`{program} --version` did not end in {place}"));
        let output = PROBE_TIMEOUT.run(&caller.cancel, probe).await;
        let check = match output.and_then(|output| output.ok_or_else(timed_out)) {
            Ok(Output { exit_code: 0, stdout, .. }) => {
                let version = first_line(&stdout);
                return Diagnostic::ok(name, format!("`{program}` runs in {place}: {version}"));
            }
            Ok(output) => {
                let (detail, fix) = self.explain_failure(&output, builtin, &place);
                Diagnostic::failed(name, detail, fix)
            }
            Err(error) => {
                let fix =
                    format!("Check that {place} starts, and that its entrypoint keeps running.");
                Diagnostic::from_error(name, &error, fix)
            }
        };
        match self {
            Self::Agent(_) => check,
            // A script may run a tracker's program on the host instead.
            Self::Tracker(_) => Diagnostic { status: Severity::Warning, ..check },
        }
    }

    /// A shell command that checks what the program needs, and then prints its version.
    fn probe(self, is_confined: bool, allows_root: bool) -> String {
        let (_, program) = self.names();
        let mut command = format!("command -v {program} >/dev/null || exit {EXIT_NOT_FOUND}; ");
        if matches!(self, Self::Agent(_)) && is_confined {
            command += &format!("command -v git >/dev/null || exit {EXIT_NO_GIT}; ");
        }
        if program == "claude" && !allows_root {
            let uid = if is_confined { "$(id -u)".into() } else { os::user_ids().0.to_string() };
            command +=
                &format!(r#"[ "{uid}" != 0 ] || [ "$IS_SANDBOX" = 1 ] || exit {EXIT_IS_ROOT}; "#);
        }
        format!("{command}{program} --version")
    }

    /// Returns the problem and its fix.
    fn explain_failure(self, probe: &Output, builtin: SandboxRef, place: &str) -> (String, String) {
        let ((_, program), stderr) = (self.names(), first_line(&probe.stderr));
        match probe.exit_code {
            EXIT_NOT_FOUND if probe.stderr.is_empty() => {
                (format!("`{program}` is not on PATH in {place}"), self.fix(builtin))
            }
            EXIT_NO_GIT => (
                format!("`git` is not on PATH in {place}, so the agent can't commit"),
                builtin.how_to_install("apt-get install -y git"),
            ),
            EXIT_IS_ROOT => (
                format!(
                    "`{program}` would run as root in {place}, where it refuses to work unattended"
                ),
                ROOT_ADVICE.into(),
            ),
            code => (
                format!("`{program} --version` exits with {code} in {place}: {stderr}"),
                self.fix(builtin),
            ),
        }
    }

    fn fix(self, builtin: SandboxRef) -> String {
        let Self::Agent(agent) = self else {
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

/// The sandbox gets neither the repository nor any key.
async fn run_in_sandbox(
    caller: &Caller,
    command: String,
    provider: &Provider,
    root: &Path,
    cancel: Cancel,
) -> Result<Output> {
    let folder = caller.host.private_temp_dir()?;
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
    };
    let sandbox = provider.launcher.launch(request, &cancel).await?;
    let output = sandbox.exec(Exec::new(command), &cancel).await;
    sandbox.close().await.and(output)
}
