//! The commit that a repository records for a submodule, and putting the submodule there.

use std::ffi::OsStr;
use std::path::Path;

use bstr::ByteSlice;

use super::{Checkout, Git, Head, Repo};
use crate::error::{Error, Result};

impl Git {
    /// The commit that `commit` records for the submodule at `path`.
    pub(super) async fn submodule_commit(
        &self,
        commit: &str,
        path: &Path,
    ) -> Result<Option<String>> {
        let list = ["--literal-pathspecs", "ls-tree", commit, "--"].map(OsStr::new);
        let entry = self.run_bytes(&[&list[..], &[path.as_os_str()]].concat()).await?;
        let id = entry.strip_prefix(b"160000 commit ").and_then(|rest| rest.split_str("\t").next());
        Ok(id.map(|id| id.to_str_lossy().into()))
    }

    /// Takes a commit that is missing from `users`, the user's own copy, or else from `origin`.
    pub(super) async fn check_out_submodule(
        &self,
        repo: &Repo,
        from: &Head,
        commit: &str,
        users: &Path,
    ) -> Result<()> {
        let object = format!("{commit}^{{commit}}");
        // Under refs/remotes, it counts as a commit that exists elsewhere, and not as work.
        let refspec = format!("{commit}:refs/remotes/sandcastle/{commit}");
        let fetch = ["fetch", "--quiet", "--no-tags", "--upload-pack=git-upload-pack", "--"];
        let copy = Checkout::nested(users)
            .ok()
            .map(|it| (self.clone(), it.git_dir.to_string_lossy().into_owned()));
        for (git, source) in copy.into_iter().chain([(self.as_submodule(), "origin".into())]) {
            if self.rev_parse(&object).await?.is_none() {
                git.run_detached(&[&fetch[..], &[&source, &refspec]].concat(), self.cancel())
                    .await
                    .ok();
            }
        }
        if self.rev_parse(&object).await?.is_none() {
            return Err(Error::worktree(format!(
                "The check needs commit {commit} of the submodule at {}, which neither your copy nor its remote has.",
                users.display()
            )));
        }
        let switch = ["switch", "--quiet", "--no-overwrite-ignore", "--detach", commit];
        self.move_checkout(repo, &switch, from, commit).await
    }
}
