//! Finds the work that removing a worktree would lose.

mod hidden_edits;
mod keep_reason;
mod scan;
pub mod setup_record;

pub use keep_reason::{KeepReason, is_clean, keep_reason, keep_reason_given, uncommitted_work};
pub use scan::{ChangeState, Changes, scan};
