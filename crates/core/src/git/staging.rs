//! Recording a checkout's files as git objects, with its own index left alone.

use std::ffi::OsStr;
use std::path::Path;

use bstr::ByteSlice;
use tempfile::TempDir;

use super::{Git, index};
use crate::error::{AtPath, Result};

/// The sandbox has the whole tree, so its work may lie outside a sparse checkout.
const WHOLE: [&str; 2] = ["-c", "core.sparseCheckout=false"];

/// Keeps a command line well within every system's limit.
pub(super) const PATHS_PER_COMMAND: usize = 100;

impl Git {
    /// A commit of uncommitted work, which needs no identity of the user's.
    pub(super) async fn snapshot(&self, files: &str, parents: &[&str]) -> Result<String> {
        let mut args = vec!["-c", "user.name=Sandcastle", "-c", "user.email=sandcastle@localhost"];
        args.extend(["commit-tree", files, "-m", "Uncommitted work"]);
        args.extend(parents.iter().flat_map(|parent| ["-p", parent]));
        self.run(&args).await
    }

    /// Like [`Self::with_index_of`], with the files as they are now: ignored ones only if they are
    /// in `tree`.
    pub(super) async fn stage_everything(&self, tree: &str) -> Result<(TempDir, Self)> {
        let (folder, staged) = self.with_index_of(tree).await?;
        staged.run(&[&WHOLE[..], &["add", "--all"]].concat()).await?;
        Ok((folder, staged))
    }

    /// Git with an index of its own that holds `tree`. The index lasts as long as the guard.
    pub(super) async fn with_index_of(&self, tree: &str) -> Result<(TempDir, Self)> {
        let git_dir = &self.checkout.git_dir;
        let folder = tempfile::tempdir_in(git_dir).at("write in", git_dir)?;
        let index = folder.path().join("index");
        let staged = self.with_file("GIT_INDEX_FILE", &index);
        // Starting from the real index spares git from reading every file.
        self.run(&["read-tree", "--reset", &format!("--index-output={}", index.display()), tree])
            .await?;
        Ok((folder, staged))
    }

    pub(super) async fn update_index(
        &self,
        action: &str,
        paths: &[impl AsRef<Path>],
    ) -> Result<()> {
        if paths.is_empty() {
            return Ok(());
        }
        self.run_with_stdin(&["update-index", action, "-z", "--stdin"], index::path_list(paths))
            .await
            .map(drop)
    }

    /// The id of each file's blob.
    pub(super) async fn hash_objects(
        &self,
        flags: &[&str],
        paths: &[&OsStr],
    ) -> Result<Vec<String>> {
        let mut ids = Vec::new();
        for some in paths.chunks(PATHS_PER_COMMAND) {
            let command = ["hash-object"].iter().chain(flags).chain(&["--"]).map(OsStr::new);
            let command: Vec<_> = command.collect();
            let printed = self.run_bytes(&[&command[..], some].concat()).await?;
            ids.extend(printed.lines().map(|id| id.to_str_lossy().into_owned()));
        }
        Ok(ids)
    }

    /// Changes the files that differ between two trees. Git refuses if one has changed from `from`.
    pub(super) async fn move_files(&self, from: &str, to: &str) -> Result<()> {
        self.run(&[&WHOLE[..], &["read-tree", "-m", "-u", from, to]].concat()).await.map(drop)
    }
}
