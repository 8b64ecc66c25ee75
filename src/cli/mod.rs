//! The `sandcastle` command.

mod answer;
pub mod ask;
mod clean;
mod doctor;
mod image;
mod init;
mod interactive;
mod logs;
mod ps;
mod questions;
mod stop;

use clap::{Parser, Subcommand};

use crate::error::Result;
use crate::run::Caller;

/// Runs AI coding agents in sandboxes on git worktrees, and brings their commits home.
#[derive(Parser)]
#[command(name = "sandcastle", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Init(init::Init),
    Interactive(interactive::Interactive),
    Doctor(doctor::Doctor),
    Ps(ps::Ps),
    Logs(logs::Logs),
    Stop(stop::Stop),
    Clean(clean::Clean),
    Questions(questions::Questions),
    Answer(answer::Answer),
    Docker(image::Docker),
    Podman(image::Podman),
}

/// Returns the exit code.
pub async fn main(caller: &Caller, argv: Vec<String>) -> i32 {
    let cli = match Cli::try_parse_from(std::iter::once("sandcastle".into()).chain(argv)) {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => {
            caller.console.err(error.to_string());
            return 1;
        }
        Err(help) => {
            caller.console.out(help.to_string());
            return 0;
        }
    };
    cli.command.run(caller).await.unwrap_or_else(|error| {
        caller.console.err(format!("{error}\n"));
        1
    })
}

impl Command {
    async fn run(self, caller: &Caller) -> Result<i32> {
        match self {
            Self::Init(command) => command.run(caller).await,
            Self::Interactive(command) => command.run(caller).await,
            Self::Doctor(command) => command.run(caller).await,
            Self::Ps(command) => command.run(caller).await,
            Self::Logs(command) => command.run(caller).await,
            Self::Stop(command) => command.run(caller).await,
            Self::Clean(command) => command.run(caller).await,
            Self::Questions(command) => command.run(caller).await,
            Self::Answer(command) => command.run(caller).await,
            Self::Docker(command) => command.run(caller).await,
            Self::Podman(command) => command.run(caller).await,
        }
    }
}
