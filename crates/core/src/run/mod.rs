//! Running an agent. [`pipeline`] has the steps, and each entry point is a composition of them.

pub mod agent;
mod caller;
mod dialogue;
mod exec;
mod handles;
mod handover;
mod interactive;
mod iteration;
mod land;
pub mod options;
mod pipeline;
pub mod pull_request;
pub mod reporting;
mod result;
mod scope;
mod setup;
mod sweep;
mod task;
mod template;
mod unattended;
mod verify;

pub use caller::Caller;
pub use dialogue::{DialogueOpenError, DialogueTurn, DialogueTurnResult, DialogueWorktree};
pub use handles::{OpenSandbox, OpenWorktree};
pub use interactive::interactive;
pub use result::{GitOutcome, HandleInfo, InteractiveResult, PartialResult, RunFailure, RunResult};
pub use setup::recover_killed_runs;
pub use sweep::{open_journal, recover_from_journal, sweep_until_done};
pub use template::{RunTemplate, TaskRun};
pub use unattended::run;
