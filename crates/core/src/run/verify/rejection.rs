//! Why work was not accepted, as the agent and the user are told.

use crate::error::{Error, ErrorKind};
use crate::run::setup::{BranchPlan, WorkingTree};

pub enum Rejection {
    /// `how` is such as "`npm test` exited with code 1".
    CheckFailed { how: String, output: String },
    /// The branch conflicts with `commit` of the target.
    Conflict { commit: String, output: String },
    /// The worktree has left its branch, or is in the middle of a rebase or the like.
    OffBranch(String),
}

impl Rejection {
    /// What went wrong, as a clause, and the output that shows it.
    pub fn describe(&self, branches: &BranchPlan) -> (String, &str) {
        let (branch, target) = (&branches.branch, branches.origin.name());
        match self {
            Self::CheckFailed { how, output } if branches.merges() => {
                (format!("on '{branch}' with the latest '{target}', the check {how}"), output)
            }
            Self::CheckFailed { how, output } => {
                (format!("on '{branch}', the check {how}"), output)
            }
            Self::Conflict { output, .. } => {
                (format!("'{branch}' conflicts with the latest '{target}'"), output)
            }
            Self::OffBranch(how) => (format!("the worktree of '{branch}' {how}"), ""),
        }
    }

    /// The prompt for a repair.
    pub fn instructions(&self, branches: &BranchPlan) -> String {
        let branch = &branches.branch;
        let task = match self {
            Self::CheckFailed { .. } => format!(
                "Fix the cause, without weakening the check, and commit the fix on '{branch}'. \
                 Only committed files are checked."
            ),
            Self::Conflict { commit, .. } => format!(
                "The merge should be in progress here; if `git status` shows none, commit your \
                 changes and run `git merge --no-ff {commit}`. Resolve the conflicts so that both \
                 sides' changes keep working, and commit the merge."
            ),
            Self::OffBranch(_) => {
                format!("Put that right, and leave your work committed on '{branch}'.")
            }
        };
        let (why, output) = self.describe(branches);
        let output =
            if output.is_empty() { "" } else { &format!("<output>\n{output}\n</output>\n\n") };
        format!("Your work is not accepted yet: {why}.\n\n{output}{task}")
    }
}

/// The run's error, which says where the rejected work is.
pub async fn failure(tree: &WorkingTree, why: &str, output: &str) -> Error {
    let branches = &tree.branches;
    let (branch, target) = (&branches.branch, branches.origin.name());
    let is_in_target = async {
        branches.reader()?.contains(&branches.origin_tip().await?, &tree.tip().await?).await
    };
    let location = if !branches.merges() {
        format!("The work is safe on branch '{branch}'.")
    } else if is_in_target.await.unwrap_or(false) {
        format!("The work is on '{target}' all the same: it was merged there before the check.")
    } else {
        format!("The work is safe on branch '{branch}', and '{target}' is untouched.")
    };
    let reason = format!("Verification failed: {why}.\n{output}");
    let message = format!("{}\n\n{location}", reason.trim_end());
    Error::new(ErrorKind::Verification { output: output.into() }, message)
}
