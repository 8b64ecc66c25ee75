//! A run's events, and what is made from them.
//!
//! The pipeline emits each [`RunEvent`] through its [`Reporter`], which redacts it and feeds the
//! log file or the terminal (`render.rs`), the status that `ps` reads (`registry.rs`) and
//! `onAgentStreamEvent`. The agent's output is first batched by an [`EventBuffer`].

mod buffer;
mod console;
mod event;
mod log;
mod registry;
mod render;
mod reporter;
pub mod sanitize;
pub mod tail;
#[cfg(test)]
mod tests;

pub use self::buffer::EventBuffer;
pub use self::console::{Console, Style, abbreviated_list, plural};
pub use self::event::{EventKind, Level, RetryReason, RunEvent, RunId, RunInfo, StreamEvent};
pub use self::registry::{Phase, RegisteredRun, RunRegistry, RunStatus};
pub use self::render::DisplayOptions;
pub use self::reporter::{Reporter, StreamObserver};
