//! Bringing an isolated sandbox's commits and uncommitted work into the worktree.

use std::time::Duration;
use std::{fs, io};

use sha2::{Digest, Sha256};

use super::transfer::RepoTransfer;
use crate::cancel::{Cancel, blocking, unless_cancelled};
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::events::{Level, Reporter, plural};
use crate::git::{self, SyncManifest, WorktreeState, names};
use crate::process::os;
use crate::workspace::script;

const EXPORT_SCRIPT: &str =
    concat!(include_str!("scripts/clear_index_flags.sh"), include_str!("scripts/export.sh"));

/// The sandbox has the only copy, so a dropped connection is worth a few more tries.
const RETRY_DELAYS_MS: [u64; 3] = [200, 1000, 3000];

/// The sandbox's work, imported into the host's repository but not yet applied to the worktree.
struct FetchedWork {
    manifest: SyncManifest,
    new_commits: usize,
    /// The script's stderr, if it had to leave some file behind.
    unread_files: Option<String>,
}

impl RepoTransfer<'_> {
    pub async fn receive_work(&mut self, report: &Reporter, cancel: &Cancel) -> Result<()> {
        let is_refusal = |error: &Error| matches!(*error.kind, ErrorKind::SyncOutPath { .. });
        let mut delays = RETRY_DELAYS_MS.map(Duration::from_millis).into_iter();
        let FetchedWork { manifest, new_commits, unread_files } = loop {
            let error = match self.fetch(cancel).await {
                Ok(work) => break work,
                Err(error) if is_refusal(&error) => return Err(error),
                Err(error) => error.context(ErrorKind::Sync, "Could not fetch the sandbox's work"),
            };
            unless_cancelled(cancel, tokio::time::sleep(delays.next().ok_or(error)?)).await?;
        };

        let apply = async {
            if manifest.has_changes(&self.state.last) {
                git::apply_bundle(self.worktree, &self.state.last, &manifest, report).await?;
            }
            Ok(())
        };
        if new_commits == 0 {
            report.status(Level::Info, "No commits to sync out");
            apply.await?;
        } else {
            let title = format!("Syncing {} to host", plural(new_commits, "commit"));
            report.task(&title, apply).await?;
        }
        self.state.last = manifest.state;

        let Some(stderr) = unread_files else { return Ok(()) };
        let message = format!(
            "Some uncommitted files could not be read in the sandbox. All else is in {}.\n{stderr}",
            self.worktree.path.display()
        );
        Err(Error::new(ErrorKind::Sync, message.trim_end()))
    }

    async fn fetch(&self, cancel: &Cancel) -> Result<FetchedWork> {
        let (last, made_bundle) = (&self.state.last, self.git_path("sandcastle.bundle"));
        let args = [&self.worktree.branch, &last.commit, &last.tree, &made_bundle];
        let output = self.exec(script::exec(EXPORT_SCRIPT, args), cancel).await?;
        let stderr = output.stderr.clone();
        let stdout = output.checked()?;
        let manifest =
            parse_manifest(&stdout).ok_or_else(|| Error::plain("its answer made no sense"))?;
        let mut new_commits = 0;
        if manifest.has_changes(last) {
            let staging = self.host.private_temp_dir()?;
            let bundle = staging.path().join("repo.bundle");
            self.download(&made_bundle, &bundle, cancel).await?;
            for oid in Vec::from_iter(script::values(&stdout, "lfs")) {
                fetch_lfs(self, oid, cancel).await?;
            }
            new_commits = git::receive_bundle(self.worktree, &bundle, last, &manifest).await?;
        }
        let is_complete = script::value(&stdout, "complete") == Some("yes");
        Ok(FetchedWork { manifest, new_commits, unread_files: (!is_complete).then_some(stderr) })
    }
}

/// Fetches an LFS object, since a bundle has only its pointer. Skips an invalid or known `oid`.
async fn fetch_lfs(transfer: &RepoTransfer<'_>, oid: &str, cancel: &Cancel) -> Result<()> {
    let object = git::lfs_object(transfer.worktree, oid);
    let Some(object) = object.filter(|object| !object.exists()) else { return Ok(()) };
    let folder = object.parent().unwrap_or(&object);
    let staging = fs::create_dir_all(folder).and_then(|()| tempfile::tempdir_in(folder));
    let staging = staging.at("write in", folder)?;
    let download = staging.path().join(oid);
    let source = transfer.git_path(&format!("lfs/objects/{}/{}/{oid}", &oid[..2], &oid[2..4]));
    transfer.download(&source, &download, cancel).await?;
    let oid = oid.to_owned();
    blocking(move || {
        let mut hasher = Sha256::new();
        let read = fs::File::open(&download).and_then(|mut file| io::copy(&mut file, &mut hasher));
        read.at("read", &download)?;
        if format!("{:x}", hasher.finalize()) != oid {
            return Err(Error::plain(format!("its Git LFS object {oid} is damaged")));
        }
        os::rename(&download, &object).at("write", &object)
    })
    .await
}

/// The reply of `export.sh`. The sandbox is untrusted, and these values become git's arguments.
fn parse_manifest(stdout: &str) -> Option<SyncManifest> {
    let object_id = |value: &str| names::is_object_id(value).then(|| value.to_owned());
    let field = |name| object_id(script::value(stdout, name)?);
    Some(SyncManifest {
        state: WorktreeState { commit: field("commit")?, tree: field("tree")? },
        snapshot: field("snapshot")?,
        is_on_branch: script::value(stdout, "on_branch")? == "yes",
        other_commits: script::values(stdout, "other").map(object_id).collect::<Option<_>>()?,
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn only_object_ids_get_through_to_git(id in "[0-9a-f]{40}", odd in "(--all|HEAD|[0-9a-f]{1,39}|\\^[0-9a-f]{39})") {
            let reply = |last_field: &str, value: &str| format!(
                "warning: noise\nsandcastle-reply on_branch=no commit={id} tree={id} snapshot={id} {last_field}={value}\n"
            );
            let manifest = parse_manifest(&reply("other", &id)).unwrap();
            prop_assert_eq!(manifest.other_commits, std::slice::from_ref(&id));
            for field in ["commit", "tree", "snapshot", "other"] {
                prop_assert!(parse_manifest(&reply(field, &odd)).is_none());
            }
        }
    }
}
