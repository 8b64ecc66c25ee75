//! The `sandcastle` command.

mod choices;
mod commands;
mod dashboard;
mod diagnostic;
mod external;
mod image;
mod progress;
mod project;
mod prompt;
mod report;
mod requests;
mod runs;
mod sandboxes;
mod scripts;
mod text;

use clap::{CommandFactory, Parser, Subcommand};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::run::Caller;

use self::commands::image::{Containerfile, Dockerfile, ImageCommand};
use self::commands::{
    backlog, clean, doctor, init, interactive, logs, ps, questions, steer, stop, ui,
};
pub use self::dashboard::DashboardFiles;
use self::image::EngineCli::{Docker, Podman};

/// What the dashboard is sent, for generating its TypeScript types.
#[cfg(feature = "testing")]
pub mod api_types {
    pub use crate::dashboard::Overview;
    pub use crate::report::{
        CheckResult, PhaseSpan, RescuedBranch, RunDetail, RunReport, Step, TaskReport, Totals,
    };
}

const VERSION: &str = env!("CARGO_PKG_VERSION");
const GETTING_STARTED: &str = "Start with `sandcastle init`, or see `sandcastle --help`.";
const NO_WIZARD: &str = "There is no wizard. `sandcastle init` and `sandcastle interactive` ask \
    for what they need, and `sandcastle --help` lists the other commands.";

/// What a shell reports for a program that SIGPIPE killed.
const EXIT_BROKEN_PIPE: i32 = 141;

/// Runs AI coding agents in sandboxes on git worktrees, and brings their commits home.
#[derive(Parser)]
#[command(name = "sandcastle")]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print the version
    #[arg(long, global = true, display_order = 1000)]
    version: bool,
    /// Print a script that completes commands and flags in this shell
    #[arg(long, value_name = "SHELL")]
    completions: Option<Shell>,
    /// Ignored: the command has no log of its own
    #[arg(long, global = true, hide = true, value_name = "LEVEL")]
    log_level: Option<String>,
    /// Ignored: commands always prompt for what is missing
    #[arg(long, global = true, hide = true)]
    wizard: bool,
}

#[derive(Subcommand)]
enum Command {
    Init(init::InitCommand),
    Backlog(Box<backlog::BacklogCommand>),
    Retry(backlog::RetryCommand),
    Interactive(interactive::InteractiveCommand),
    Doctor(doctor::DoctorCommand),
    Report(commands::report::ReportCommand),
    Ui(ui::UiCommand),
    Ps(ps::PsCommand),
    Logs(logs::LogsCommand),
    Steer(steer::SteerCommand),
    Stop(stop::StopCommand),
    Clean(clean::CleanCommand),
    Questions(questions::QuestionsCommand),
    Answer(questions::AnswerCommand),
    /// Manage the Docker image: `docker build-image`, `docker remove-image`
    Docker(ImageCommand<Dockerfile>),
    /// Manage the Podman image: `podman build-image`, `podman remove-image`
    Podman(ImageCommand<Containerfile>),
}

/// Returns the exit code.
pub async fn main(caller: &Caller, argv: Vec<String>, files: &dyn DashboardFiles) -> i32 {
    let code = parse_and_run(caller, argv, files).await.unwrap_or_else(|error| {
        // Stdout was closed. A signal cancels too, but then the facade sets the exit code.
        if error.is_aborted() && caller.cancel.is_cancelled() {
            return EXIT_BROKEN_PIPE;
        }
        // The message may quote a sandbox's output.
        caller.console.err(text::lines(&error.message) + "\n");
        1
    });
    caller.console.flush().await;
    code
}

async fn parse_and_run(
    caller: &Caller,
    argv: Vec<String>,
    files: &dyn DashboardFiles,
) -> Result<i32> {
    questions::check_flags(Cli::command(), &argv)?;
    let text = match Cli::try_parse_from(std::iter::once("sandcastle".into()).chain(argv)) {
        Ok(Cli { version: true, .. }) => format!("{VERSION}\n"),
        Ok(Cli { completions: Some(shell), .. }) => shell.script(),
        Ok(Cli { command: Some(command), .. }) => {
            return Box::pin(command.run(caller, files)).await;
        }
        Ok(Cli { wizard: true, .. }) => return Err(Error::plain(NO_WIZARD)),
        Ok(_) => format!("Sandcastle v{VERSION}\n{GETTING_STARTED}\n"),
        Err(usage) if usage.use_stderr() => return Err(Error::plain(usage.to_string().trim_end())),
        Err(help) if caller.console.has_colour() => help.render().ansi().to_string(),
        Err(help) => help.render().to_string(),
    };
    caller.console.out(text);
    Ok(0)
}

impl Command {
    async fn run(self, caller: &Caller, files: &dyn DashboardFiles) -> Result<i32> {
        match self {
            Self::Init(command) => command.run(caller).await,
            Self::Backlog(command) => Box::pin(command.run(caller)).await,
            Self::Retry(command) => command.run(caller).await,
            Self::Interactive(command) => command.run(caller).await,
            Self::Doctor(command) => command.run(caller).await,
            Self::Report(command) => command.run(caller).await,
            Self::Ui(command) => command.run(caller, files).await,
            Self::Steer(command) => command.run(caller).await,
            Self::Ps(command) => command.run(caller).await,
            Self::Logs(command) => command.run(caller).await,
            Self::Stop(command) => command.run(caller).await,
            Self::Clean(command) => command.run(caller).await,
            Self::Questions(command) => command.run(caller).await,
            Self::Answer(command) => command.run(caller).await,
            Self::Docker(command) => command.run(caller, Docker, |it| it.dockerfile).await,
            Self::Podman(command) => command.run(caller, Podman, |it| it.containerfile).await,
        }
    }
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Shell {
    Sh,
    Bash,
    Fish,
    Zsh,
}

impl Shell {
    fn script(self) -> String {
        let generator = match self {
            // POSIX has no completion, and a shell such as dash can't even parse Bash's.
            Self::Sh => {
                let eval = text::command(["eval", &Self::Bash.script()]);
                return format!("if [ -n \"${{BASH_VERSION-}}\" ]; then {eval}; fi\n");
            }
            Self::Bash => clap_complete::Shell::Bash,
            Self::Fish => clap_complete::Shell::Fish,
            Self::Zsh => clap_complete::Shell::Zsh,
        };
        let mut script = Vec::new();
        clap_complete::generate(generator, &mut Cli::command(), "sandcastle", &mut script);
        String::from_utf8_lossy(&script).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_flags_clash() {
        Cli::command().debug_assert();
    }
}
