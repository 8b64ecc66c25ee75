//! Whether a program that the scripts need runs where they would start it.

use std::path::Path;
use std::sync::Arc;

use sandcastle_core::agent::catalog::{Listing, Source};
use sandcastle_core::agent::trouble::ROOT_ADVICE;
use sandcastle_core::cancel::{Cancel, Limit};
use crate::check::{Check, Status};
use crate::sandboxes::Kind;
use crate::scripts::Scripts;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::{Env, Output, os};
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::{Exec, Provider, Request, Tag};

const PATIENCE: Limit = Limit::seconds(120.0);

/// What a shell exits with.
const NOT_FOUND: i32 = 127;

/// What the check exits with, before it starts the program.
const NO_GIT: i32 = 111;
const IS_ROOT: i32 = 112;

/// Each tracker's program, and the command that gives it away in a script.
const TRACKERS: [(&str, &str); 2] = [("gh", "gh issue "), ("bd", "bd ready")];

#[derive(Clone, Copy)]
pub enum Program {
    Agent(&'static Listing),
    Tracker(&'static str),
}

impl Program {
    pub fn trackers(scripts: &Scripts) -> impl Iterator<Item = Self> {
        let used = TRACKERS.into_iter().filter(|(_, command)| scripts.mention(command));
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
        kind: &dyn Kind,
        provider: &Provider,
        home: &Path,
        allows_root: bool,
    ) -> Check {
        let ((name, program), place) = (self.names(), format!("{}()", kind.factory()));
        let is_agent = matches!(self, Self::Agent(_));
        let mut command = format!("command -v {program} >/dev/null || exit {NOT_FOUND}; ");
        if is_agent && provider.tag != Tag::None {
            command += &format!("command -v git >/dev/null || exit {NO_GIT}; ");
        }
        if program == "claude" && !allows_root {
            let uid = if provider.tag == Tag::None {
                os::user_ids().0.to_string()
            } else {
                "$(id -u)".into()
            };
            command += &format!(r#"[ "{uid}" != 0 ] || [ "$IS_SANDBOX" = 1 ] || exit {IS_ROOT}; "#);
        }
        command += &format!("{program} --version");
        let ask = |cancel| run_in_sandbox(caller, command, provider, home, cancel);
        let answer = PATIENCE.run(&caller.cancel, ask).await.and_then(|output| {
            output.ok_or_else(|| {
                Error::plain(format!("`{program} --version` did not end in {place}"))
            })
        });
        let first_line = |text: &str| text.trim().lines().next().unwrap_or_default().to_owned();
        let check = match answer {
            Ok(Output { exit_code: 0, stdout, .. }) => {
                return Check::ok(
                    name,
                    format!("`{program}` runs in {place}: {}", first_line(&stdout)),
                );
            }
            Ok(Output { exit_code: NOT_FOUND, stderr, .. }) if stderr.is_empty() => Check::failed(
                name,
                format!("`{program}` is not on PATH in {place}"),
                self.fix(kind),
            ),
            Ok(Output { exit_code: NO_GIT, .. }) => Check::failed(
                name,
                format!("`git` is not on PATH in {place}, so the agent can't commit"),
                kind.how_to_install("apt-get install -y git"),
            ),
            Ok(Output { exit_code: IS_ROOT, .. }) => Check::failed(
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
                Check::failed(name, detail, self.fix(kind))
            }
            Err(error) => {
                let fix = format!(
                    "Check that {place} starts, and stays up: an image needs a lasting entrypoint."
                );
                Check::from_error(name, &error, fix)
            }
        };
        // A script may run a tracker's program on the host instead.
        if is_agent { check } else { Check { status: Status::Warning, ..check } }
    }

    fn fix(self, kind: &dyn Kind) -> String {
        let Self::Agent(agent) = self else {
            return "Install it there: the templates list and close issues from a sandbox.".into();
        };
        kind.how_to_install(&match agent.source {
            Source::Npm { package } => {
                format!("npm install -g {package} --allow-scripts={package}")
            }
            Source::Script { url } => format!("curl -fsSL {url} | bash"),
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
    let output = sandbox.exec(Exec::new(command), &cancel).await;
    sandbox.close().await.and(output)
}
