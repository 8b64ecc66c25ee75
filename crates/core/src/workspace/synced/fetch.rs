//! Importing an isolated sandbox's commits and uncommitted work. No ref or file changes yet.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{fs, io};

use sha2::{Digest, Sha256};

use super::transfer::{RepoTransfer, SyncState};
use crate::cancel::{Cancel, blocking, unless_cancelled};
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::git::{self, MAX_PACK_BYTES, SyncManifest, WorktreeState, names};
use crate::process::os;
use crate::sandbox::Exec;
use crate::workspace::script;

const EXPORT_SCRIPT: &str = concat!(
    include_str!("scripts/clear_index_flags.sh"),
    include_str!("scripts/probe.sh"),
    include_str!("scripts/stage.sh"),
    include_str!("scripts/export.sh"),
);

/// The sandbox has the only copy, so a dropped connection is worth a few more tries.
const RETRY_DELAYS_MS: [u64; 3] = [200, 1000, 3000];

/// The outcome of a fetch. The work itself is in [`SyncState::received`].
pub struct Fetched {
    /// The size of the pack, or `None` if the sandbox had nothing new.
    pub bytes: Option<u64>,
    /// Why some uncommitted files were left behind, and the script's stderr, which names them.
    pub left_behind: Option<(&'static str, String)>,
}

impl RepoTransfer<'_> {
    pub async fn fetch_with_retries(&mut self, cancel: &Cancel) -> Result<Fetched> {
        let mut delays = RETRY_DELAYS_MS.map(Duration::from_millis).into_iter();
        loop {
            let delay = delays.next();
            let error = match self.fetch(delay.is_none(), cancel).await {
                Ok(fetched) => return Ok(fetched),
                Err(error) => error,
            };
            match (&*error.kind, delay) {
                (ErrorKind::SyncOutPath { .. } | ErrorKind::Sync, _) => return Err(error),
                (_, Some(delay)) => unless_cancelled(cancel, tokio::time::sleep(delay)).await?,
                _ => {
                    return Err(
                        error.context(ErrorKind::Sync, "Could not fetch the sandbox's work")
                    );
                }
            }
        }
    }

    /// Trying again won't cure an error of the kind `Sync` or `SyncOutPath`.
    pub async fn fetch(&mut self, is_last_try: bool, cancel: &Cancel) -> Result<Fetched> {
        self.state.exports += 1;
        let output = self.exec(self.export_command(), cancel).await?;
        let stderr = output.stderr.clone();
        let stdout = output.checked()?;
        let nonsense = || Error::plain("its answer made no sense");
        let manifest = parse_manifest(&stdout).ok_or_else(nonsense)?;
        let bytes = script::value(&stdout, "bytes").map(str::parse::<u64>).transpose();
        let bytes = bytes.map_err(|_| nonsense())?;
        if let Some(bytes) = bytes {
            let staging = self.host.private_temp_dir()?;
            let pack = staging.path().join("work.pack");
            self.download_pack(bytes, &pack, cancel).await?;
            for oid in Vec::from_iter(script::values(&stdout, "lfs")) {
                fetch_lfs(self, oid, cancel).await?;
            }
            self.import(&pack, &manifest, is_last_try).await?;
        } else if summary(&manifest) != summary(&self.state.received) {
            return Err(nonsense());
        }
        self.state.received = manifest;
        self.last_export.store(self.state.exports, Ordering::Relaxed);
        let reason = match script::value(&stdout, "complete") {
            Some("yes") => None,
            Some("too-large") => Some("are too large to fetch"),
            _ => Some("could not be read in the sandbox"),
        };
        Ok(Fetched { bytes, left_behind: reason.map(|reason| (reason, stderr)) })
    }

    fn export_command(&self) -> Exec {
        let SyncState { last, received, settled, exports, resends, .. } = &*self.state;
        let mut known = vec![last.commit.as_str(), &settled.state.commit];
        if !resends {
            known.extend([&*last.tree, &received.state.commit, &received.state.tree]);
            known.extend(received.other_commits.iter().map(String::as_str));
        }
        let args: [&str; 6] = [
            &exports.to_string(),
            &self.worktree.branch,
            &summary(received),
            &known.join("\n"),
            if *resends { &last.tree } else { "" },
            &MAX_PACK_BYTES.to_string(),
        ];
        script::exec(EXPORT_SCRIPT, args)
    }

    async fn download_pack(&self, claimed_bytes: u64, to: &Path, cancel: &Cancel) -> Result<()> {
        check_size(claimed_bytes)?;
        let from = self.git_path(&format!("sandcastle-exports/{}/pack", self.state.exports));
        self.download(&from, to, cancel).await?;
        let bytes = tokio::fs::metadata(to).await.at("read", to)?.len();
        check_size(bytes)?;
        if bytes == claimed_bytes {
            return Ok(());
        }
        Err(Error::plain(format!("its pack has {claimed_bytes} bytes, but {bytes} arrived")))
    }

    async fn import(&mut self, pack: &Path, work: &SyncManifest, is_last_try: bool) -> Result<()> {
        let SyncState { last, resends, .. } = &mut *self.state;
        // Updating the worktree needs its old tree too, which the user's `git gc` may have pruned.
        let old_tree = Some(last.tree.as_str()).filter(|_| !*resends);
        let imported = git::receive_pack(self.worktree, pack, work, old_tree).await;
        *resends = imported.is_err() && !*resends;
        let Err(error) = imported else { return Ok(()) };
        let mut error = error.context(ErrorKind::Plain, "git refused its objects");
        if is_last_try && let Ok(advice) = git::keep_refused_pack(self.worktree, pack, work).await {
            error.message += &advice;
        }
        Err(error)
    }
}

fn check_size(bytes: u64) -> Result<()> {
    if bytes <= MAX_PACK_BYTES {
        return Ok(());
    }
    let message = format!(
        "Refusing to fetch the sandbox's work: it takes {} MiB, and the limit is {} MiB. \
         Have the agent keep large files out of its commits.",
        bytes.div_ceil(1 << 20),
        MAX_PACK_BYTES >> 20
    );
    Err(Error::new(ErrorKind::Sync, message))
}

/// The ids in `manifest`, as `export.sh` compares them.
fn summary(SyncManifest { state, other_commits, .. }: &SyncManifest) -> String {
    format!("{} {} {}", state.commit, state.tree, other_commits.join("\n"))
}

/// Fetches an LFS object, since a pack has only its pointer. Skips an invalid or known `oid`.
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
                "warning: noise\nsandcastle-reply on_branch=no commit={id} tree={id} {last_field}={value}\n"
            );
            let manifest = parse_manifest(&reply("other", &id)).unwrap();
            prop_assert_eq!(manifest.other_commits, std::slice::from_ref(&id));
            for field in ["commit", "tree", "other"] {
                prop_assert!(parse_manifest(&reply(field, &odd)).is_none());
            }
        }
    }
}
