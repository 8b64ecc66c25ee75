//! Whether a program that the scripts need runs where they would start it.

use std::path::Path;
use std::sync::Arc;

use sandcastle_core::agent::catalog::{CatalogEntry, InstallSource};
use sandcastle_core::agent::failure::ROOT_ADVICE;
use sandcastle_core::cancel::{Cancel, Timeout};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::{Env, Output, os};
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::{Exec, FileSharing, LaunchRequest, Provider};

use crate::diagnostic::{Diagnostic, Severity};
use crate::sandboxes::BuiltinSandbox;
use crate::scripts::Scripts;

const PROBE_TIMEOUT: Timeout = Timeout::seconds(120.0);

/// What a shell exits with.
const EXIT_NOT_FOUND: i32 = 127;

/// What the check exits with, before it starts the program.
const EXIT_NO_GIT: i32 = 111;
const EXIT_IS_ROOT: i32 = 112;

/// Each tracker's program, and the command that gives it away in a script.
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
        kind: &dyn BuiltinSandbox,
        provider: &Provider,
        home: &Path,
        allows_root: bool,
    ) -> Diagnostic {
        let ((name, program), place) = (self.names(), format!("{}()", kind.factory()));
        let is_agent = matches!(self, Self::Agent(_));
        let mut command = format!("command -v {program} >/dev/null || exit {EXIT_NOT_FOUND}; ");
        if is_agent && provider.files != FileSharing::Host {
            command += &format!("command -v git >/dev/null || exit {EXIT_NO_GIT}; ");
        }
        if program == "claude" && !allows_root {
            let uid = if provider.files == FileSharing::Host {
                os::user_ids().0.to_string()
            } else {
                "$(id -u)".into()
            };
            command +=
                &format!(r#"[ "{uid}" != 0 ] || [ "$IS_SANDBOX" = 1 ] || exit {EXIT_IS_ROOT}; "#);
        }
        command += &format!("{program} --version");
        let ask = |cancel| run_in_sandbox(caller, command, provider, home, cancel);
        let answer = PROBE_TIMEOUT.run(&caller.cancel, ask).await.and_then(|output| {
            output.ok_or_else(|| {
                Error::plain(format!("`{program} --version` did not end in {place}"))
            })
        });
        let first_line = |text: &str| text.trim().lines().next().unwrap_or_default().to_owned();
        let check = match answer {
            Ok(Output { exit_code: 0, stdout, .. }) => {
                return Diagnostic::ok(
                    name,
                    format!("`{program}` runs in {place}: {}", first_line(&stdout)),
                );
            }
            Ok(Output { exit_code: EXIT_NOT_FOUND, stderr, .. }) if stderr.is_empty() => {
                Diagnostic::failed(
                    name,
                    format!("`{program}` is not on PATH in {place}"),
                    self.fix(kind),
                )
            }
            Ok(Output { exit_code: EXIT_NO_GIT, .. }) => Diagnostic::failed(
                name,
                format!("`git` is not on PATH in {place}, so the agent can't commit"),
                kind.how_to_install("apt-get install -y git"),
            ),
            Ok(Output { exit_code: EXIT_IS_ROOT, .. }) => Diagnostic::failed(
                name,
                format!(
                    "`{program}` would run as root in {place}, where it refuses to work unattended"
                ),
                ROOT_ADVICE,
            ),
            Ok(Output { exit_code, stderr, .. }) => {
                let why = first_line(&stderr);
                let detail =
                    format!("`{program} --version` exits with {exit_code} in {place}: {why}");
                Diagnostic::failed(name, detail, self.fix(kind))
            }
            Err(error) => {
                let fix = format!(
                    "Check that {place} starts, and stays up: an image needs a lasting entrypoint."
                );
                Diagnostic::from_error(name, &error, fix)
            }
        };
        // A script may run a tracker's program on the host instead.
        if is_agent { check } else { Diagnostic { status: Severity::Warning, ..check } }
    }

    fn fix(self, kind: &dyn BuiltinSandbox) -> String {
        let Self::Agent(agent) = self else {
            return "Install it there: the templates list and close issues from a sandbox.".into();
        };
        kind.how_to_install(&match agent.source {
            InstallSource::Npm { package } => {
                format!("npm install -g {package} --allow-scripts={package}")
            }
            InstallSource::Script { url } => format!("curl -fsSL {url} | bash"),
        })
    }
}

/// In a sandbox that gets neither the repository nor any key.
async fn run_in_sandbox(
    caller: &Caller,
    command: String,
    provider: &Provider,
    home: &Path,
    cancel: Cancel,
) -> Result<Output> {
    let folder = caller.host.private_temp_dir()?;
    let request = LaunchRequest {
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
    let output = sandbox.exec(Exec::new(command), &cancel).await;
    sandbox.close().await.and(output)
}
