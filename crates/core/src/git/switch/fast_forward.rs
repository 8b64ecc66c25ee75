//! Fast-forwards or switches a checkout, and undoes the change if git stops halfway.

use super::backup::CheckoutBackup;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::git::{Git, GitError, Head, Repo};

/// The merge strategy configured for every branch but the expected one. No such strategy exists, so
/// git refuses if the user has switched branch, and it checks that atomically with reading HEAD.
const OTHER_BRANCH: &str = "sandcastle-other-branch";

/// Git's words when it refuses before writing anything. Its exit code does not tell.
const REFUSALS: [&str; 2] = ["\nAborting", "Not possible to fast-forward"];

/// `git switch`, which also refuses to overwrite an ignored file.
pub const SWITCH: [&str; 3] = ["switch", "--quiet", "--no-overwrite-ignore"];

/// Keeps staged, modified and ignored files. Fails if one is in the way, or if the checkout is no
/// longer at `from`.
pub async fn fast_forward(repo: &Repo, git: &Git, from: &Head, to: &str) -> Result<()> {
    if git.contains(&from.commit, to).await? {
        return Ok(());
    }
    let options = format!("branch.{}.mergeoptions", from.name());
    let guarded =
        git.with_config(&[("pull.twohead", OTHER_BRANCH), (&options, "--strategy=resolve")]);
    let merge = ["merge", "--quiet", "--ff-only", "--no-overwrite-ignore", "--", to];
    run_or_restore(repo, &guarded, &merge, from, to).await?;

    // Git writes the files first and then moves whichever branch HEAD names, so a switch or reset
    // in between makes it move the wrong one. Detect that, and undo it.
    let git = git.with_cancel(&Cancel::new());
    let (head, previous) = (git.head().await?, git.resolve("ORIG_HEAD").await?);
    let Some(previous) = previous.filter(|_| head.commit == to) else { return Ok(()) };
    let is_right_branch = head.branch == from.branch
        || match &from.branch {
            Some(branch) => git.tip(branch).await?.is_some_and(|tip| tip == to),
            None => false,
        };
    if is_right_branch && git.contains(&previous, &from.commit).await? {
        return Ok(());
    }
    git.run(&["read-tree", "-m", "-u", to, &previous]).await?;
    git.run(&["update-ref", "-m", "reset: undo the merge", "HEAD", &previous, to]).await?;
    Err(changed_meanwhile())
}

/// Runs `git switch` with `args`, which lead from `from` to `to`.
pub async fn switch(repo: &Repo, git: &Git, args: &[&str], from: &Head, to: &str) -> Result<()> {
    run_or_restore(repo, git, &[&SWITCH, args].concat(), from, to).await
}

/// Runs `command`, which takes the checkout from `from` to `to`. Git stops halfway if it can't write
/// a file or is killed, and the files that it had changed are then restored.
async fn run_or_restore(
    repo: &Repo,
    git: &Git,
    command: &[&str],
    from: &Head,
    to: &str,
) -> Result<()> {
    // On Ctrl-C too, the files are restored before the process exits.
    let _exit = repo.host.cleanup.delay_exit();
    let backup = CheckoutBackup::take(repo, git, &from.commit, to).await?;
    let outcome = match git.run(command).await {
        Ok(_) => Ok(()),
        Err(error) => recover(&git.with_cancel(&Cancel::new()), &backup, error).await,
    };
    backup.discard().await;
    outcome
}

async fn recover(git: &Git, backup: &CheckoutBackup, mut error: Error) -> Result<()> {
    if let Some(cause) = GitError::of(&error) {
        if cause.stderr.contains(OTHER_BRANCH) {
            return Err(changed_meanwhile());
        }
        if cause.is_index_locked() || REFUSALS.iter().any(|words| cause.stderr.contains(words)) {
            return Err(error);
        }
    }
    let head = git.head().await?;
    if head.commit == backup.to {
        // Git was killed after its last step.
        return Ok(());
    }
    if head.commit == backup.from
        && let Err(failure) = backup.restore(git).await
    {
        error.message += &format!("\nThe checkout could not be put back as it was: {failure}");
    }
    Err(error)
}

fn changed_meanwhile() -> Error {
    Error::plain("the checkout was switched or reset meanwhile")
}
