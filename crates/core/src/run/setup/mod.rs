//! What comes before the agent: its prompt, branches, worktree, sandbox and hooks.

mod branches;
mod cached_hook;
mod egress;
mod hooks;
mod prompt;
mod sandbox;
mod worktree;

pub use branches::{BranchPlan, recover_killed_runs};
pub use hooks::{prepare_sandbox, prepare_worktree};
pub use prompt::{LoadedPrompt, load_interactive, load_unattended, provider_env, read_dotenv};
pub use sandbox::{ActiveSandbox, SandboxSpec};
pub use worktree::{KeptWorktree, OpenMode, PRESERVED, WorkingTree};
