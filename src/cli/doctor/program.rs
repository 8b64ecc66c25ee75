//! Whether a program that the scripts need runs where they would start it.

use std::path::Path;
use std::sync::Arc;

use crate::agent::catalog::{Listing, Source};
use crate::cancel::{Cancel, Limit};
use crate::cli::check::{Check, Status};
use crate::cli::sandboxes::Kind;
use crate::cli::scripts::Scripts;
use crate::error::{Error, Result};
use crate::process::{Env, Output};
use crate::run::Caller;
use crate::sandbox::{Exec, Provider, Request};

const PATIENCE: Limit = Limit::seconds(120.0);

/// What a shell exits with.
const NOT_FOUND: i32 = 127;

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
    ) -> Check {
        let ((name, program), place) = (self.names(), format!("{}()", kind.factory()));
        let ask = |cancel| ask_version(caller, program, provider, home, cancel);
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
        match self {
            Self::Agent(_) => check,
            // A script may run it on the host instead.
            Self::Tracker(_) => Check { status: Status::Warning, ..check },
        }
    }

    fn fix(self, kind: &dyn Kind) -> String {
        let Self::Agent(agent) = self else {
            return "Install it there: the templates list and close issues from a sandbox.".into();
        };
        kind.how_to_install(&match agent.source {
            Source::Npm { package } => format!("npm install -g {package}"),
            Source::Script { url } => format!("curl -fsSL {url} | bash"),
        })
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
