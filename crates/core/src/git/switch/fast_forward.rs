//! Moving a checkout to another commit, completely or not at all.

use super::backup::CheckoutBackup;
use super::{Git, Head, Repo, Worktree};
use crate::cancel::Cancel;
use crate::error::{Error, Result};

/// The merge strategy of every branch but the expected one. Git has none of this name, so it
/// refuses if the user has switched branch, and it finds out in the same instant as it reads HEAD.
const OTHER_BRANCH: &str = "sandcastle-other-branch";

/// What git says when it refuses before writing anything.
const REFUSALS: [&str; 4] =
    [OTHER_BRANCH, "index.lock':", "\nAborting", "Not possible to fast-forward"];

impl Git {
    /// Git keeps staged, modified and ignored files, and refuses if one is in the way. This also
    /// refuses if the checkout is no longer at `from`.
    pub(super) async fn fast_forward(&self, repo: &Repo, from: &Head, to: &str) -> Result<()> {
        if self.contains(&from.commit, to).await? {
            return Ok(());
        }
        let options = format!("branch.{}.mergeoptions", from.name());
        let guarded =
            self.with_settings(&[("pull.twohead", OTHER_BRANCH), (&options, "--strategy=resolve")]);
        let merge = ["merge", "--quiet", "--ff-only", "--no-overwrite-ignore", "--", to];
        guarded.move_checkout(repo, &merge, from, to).await?;

        // Git moves whatever HEAD names once the files are written, from wherever it found it.
        let git = self.with_cancel(&Cancel::new());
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

    /// Runs `command`, which takes the checkout from `from` to `to`. Git stops wherever it is when
    /// it can't write a file or is killed, so this then puts back what it had changed.
    pub(super) async fn move_checkout(
        &self,
        repo: &Repo,
        command: &[&str],
        from: &Head,
        to: &str,
    ) -> Result<()> {
        // On Ctrl-C too, the files go back before the process ends.
        let _exit = repo.host.cleanup.delay_exit();
        let backup = CheckoutBackup::take(repo, self, &from.commit, to).await?;
        let Err(mut error) = self.run(command).await else { return Ok(()) };
        if error.message.contains(OTHER_BRANCH) {
            return Err(changed_meanwhile());
        }
        if REFUSALS.iter().any(|refusal| error.message.contains(refusal)) {
            return Err(error);
        }
        let git = self.with_cancel(&Cancel::new());
        let head = git.head().await?;
        if head.commit == to {
            // It was killed after its last step.
            return Ok(());
        }
        if head.commit == from.commit
            && let Err(failure) = backup.restore(&git).await
        {
            error.message += &format!("\nThe checkout could not be put back as it was: {failure}");
        }
        Err(error)
    }
}

fn changed_meanwhile() -> Error {
    Error::plain("the checkout was switched or reset meanwhile")
}

impl Worktree {
    /// Moves the branch and the files to `to`, which need not follow from `from`. Returns false if
    /// the worktree is at neither.
    pub async fn move_branch(&self, from: &str, to: &str) -> Result<bool> {
        let git = self.repo.git_in(&self.checkout).await?;
        let head = git.head().await?;
        if head.commit == from && from != to && head.branch.as_ref() == Some(&self.branch) {
            let switch = ["switch", "--quiet", "--no-overwrite-ignore", "--no-track"];
            let command = [&switch[..], &["--force-create", &self.branch, to]].concat();
            git.move_checkout(&self.repo, &command, &head, to).await?;
            return Ok(true);
        }
        Ok(head.commit == to)
    }
}
