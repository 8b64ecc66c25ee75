//! A run's events, and what is made from them.
//!
//! The pipeline emits each [`RunEvent`] through its [`Reporter`], which redacts it and feeds the
//! log file or the terminal (`render.rs`), the status that `ps` reads (`registry.rs`), the history
//! (`history/`), `onEvent` and `onAgentStreamEvent`. The agent's output is first batched by an
//! [`EventBuffer`]. Messages for the agent come the other way, through `steering.rs`.

mod buffer;
mod console;
mod event;
pub mod history;
mod log;
pub mod markdown;
mod registry;
mod render;
mod reporter;
pub mod sanitize;
mod status;
mod steering;
pub mod tail;
#[cfg(test)]
mod tests;
mod usage;

pub use self::buffer::EventBuffer;
pub use self::console::{Console, Style, abbreviated_list, plural};
pub use self::event::{
    AgentWork, Commit, Delivery, EventKind, Level, PullRequestLink, Refusal, RetryReason, RunEnd,
    RunEvent, RunId, RunInfo, StreamEvent, Target,
};
pub use self::registry::{RegisteredRun, RunRegistry};
pub use self::render::{DisplayOptions, Renderer};
pub use self::reporter::{EventListener, Reporter, StreamObserver};
pub use self::status::{Phase, RunStatus};
pub use self::steering::{SentMessage, SteeringInbox};
pub use self::usage::{Spend, Usage, dollars};
