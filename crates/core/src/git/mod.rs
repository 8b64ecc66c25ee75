//! Everything that Sandcastle does to a git repository on the host.
//!
//! | Module | Job |
//! |---|---|
//! | `remote.rs` | fetches and pushes, for pull requests |
//! | `task_branch.rs` | keeps a backlog task's branch between its runs |
//! | `merge/` | lands a worktree's commits on the target branch |
//! | `clean_checkout/` | makes a worktree hold exactly one commit while a check runs |
//! | `bundle/` | syncs a worktree with an isolated sandbox |
//! | `copy/` | `copyToWorktree` |
//! | `unreachable/` | rescues what a sandbox that shares the git folder made unreachable |
//! | `private/` | gives a mounted sandbox a git folder of its own, and syncs it |
//! | `guard.rs` | disarms the repositories that a sandbox nests among the mounted files |
//! | `worktree/` | creates, reuses and removes worktrees |
//! | `changes/` | finds the work that removing a worktree would lose |
//! | `switch.rs` | moves a checkout to another commit, completely or not at all |
//! | `query/` | reads refs, the index and the status |
//! | `command/` | runs `git`, with the repository's own programs disabled |
//!
//! Each module uses only those below it. Start at [`Repo`].

mod bundle;
mod changes;
mod checkout;
mod clean_checkout;
mod command;
mod copy;
mod files;
mod filters;
mod guard;
mod merge;
pub mod names;
mod nested;
pub mod private;
mod protected;
mod quarantine;
mod query;
mod racy_index;
mod remote;
mod repo;
mod rescue;
mod staging;
mod switch;
mod task_branch;
mod trash;
mod unreachable;
mod user_files;
mod worktree;

pub use bundle::backups::BackupBranches;
pub use bundle::export::{
    RefMap, WorktreeState, export_bundle, export_since, export_tips, other_refs,
};
pub use bundle::import::{IncomingWork, SyncManifest, keep_refused_pack, receive_pack};
pub use changes::{KeepReason, is_clean};
pub use checkout::Checkout;
pub use clean_checkout::CleanCheckout;
pub use command::config::quote_value;
pub use command::{Git, GitError, git_version};
pub use copy::copier::CopiedFiles;
pub use copy::planner::plan_copy;
pub use copy::{CopyPlan, CopySource, check_copy_path, copy_failed, embedded_paths};
pub use files::{fingerprint, list_dir};
pub use filters::{FilterAttributes, GitFilter, filter_attributes, filters, lfs_object};
pub use merge::land::{Merge, MergeResult};
pub use merge::merge_tree::MergeConflict;
pub use merge::recovery::merge_command;
pub use merge::target::TargetBranch;
pub use nested::submodule_checkouts;
pub use protected::{ProtectedPaths, check_protected_pattern};
pub use quarantine::MAX_PACK_BYTES;
pub use query::branches::UnmergedBranches;
pub use query::commits::{CommitInfo, FileChange};
pub use query::refs::Head;
pub use remote::{Remote, RemoteAddress};
pub use repo::{GitIdentity, Repo, sandcastle_dir};
pub use task_branch::{TaskBranch, task_branch_name};
pub use trash::{TrashDir, delete as delete_tree, empty_trash, list_trash};
pub use unreachable::RefWatch;
pub use worktree::create::{WorktreeRequest, starting_commit};
pub use worktree::leftovers::{
    LeftoverWorktree, RemovalOptions, Reservation, SkipReason, drop_temporary_branch, is_left_over,
    leftover_worktrees, project_dir_of, temporary_branches,
};
pub use worktree::open::open_worktree;
pub use worktree::setup::{SetupBaseline, unchanged_setup_files};
pub use worktree::submodules::{empty_submodules, fill_submodules};
pub use worktree::{ReleaseOutcome, Worktree, release_worktree};
