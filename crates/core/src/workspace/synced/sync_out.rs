//! Bringing an isolated sandbox's work home.

use std::path::Path;
use std::time::Duration;

use super::{SyncedWorkspace, in_workspace, lfs, script};
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Level, Reporter, plural};
use crate::git::{SyncManifest, Worktree, WorktreeState, names};
use crate::process::Host;
use crate::sandbox::Sandbox;

const SYNC_OUT: &str =
    concat!(include_str!("scripts/clear_index_flags.sh"), include_str!("scripts/export.sh"));

impl SyncedWorkspace {
    /// Brings the sandbox's new commits and uncommitted work into `worktree`.
    pub async fn sync_out(
        &self,
        host: &Host,
        worktree: &Worktree,
        sandbox: &dyn Sandbox,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        let synced = &mut self.0.lock().await.state;
        // The sandbox has the only copy, so a dropped connection is worth a few more tries.
        let mut pauses = [200, 1000, 3000].map(Duration::from_millis).into_iter();
        let (delivery, count, left_behind) = loop {
            match fetch(host, worktree, sandbox, synced, cancel).await {
                Ok(fetched) => break fetched,
                Err(error) if matches!(*error.kind, ErrorKind::SyncOutPath { .. }) => {
                    return Err(error);
                }
                Err(error) => match pauses.next() {
                    Some(pause) => unless_cancelled(cancel, tokio::time::sleep(pause)).await?,
                    None => {
                        return Err(
                            error.context(ErrorKind::Sync, "Could not fetch the sandbox's work")
                        );
                    }
                },
            }
        };

        let accept = async {
            if delivery.has_changes(synced) {
                worktree.accept(synced, &delivery, report).await
            } else {
                Ok(())
            }
        };
        if count == 0 {
            report.status(Level::Info, "No commits to sync out");
            accept.await?;
        } else {
            let commits = plural(count, "commit");
            report.task(&format!("Syncing {commits} to host"), accept).await?;
        }
        *synced = delivery.state;
        left_behind.map_or(Ok(()), |why| {
            let path = worktree.path.display();
            let message = format!(
                "Some uncommitted files could not be read in the sandbox. \
                 All else is in {path}.\n{why}"
            );
            Err(Error::new(ErrorKind::Sync, message.trim_end()))
        })
    }
}

/// What the sandbox holds, how many of its commits are new, and why any file was left behind.
async fn fetch(
    host: &Host,
    worktree: &Worktree,
    sandbox: &dyn Sandbox,
    synced: &WorktreeState,
    cancel: &Cancel,
) -> Result<(SyncManifest, usize, Option<String>)> {
    let inside = format!("{}/.git/sandcastle.bundle", sandbox.info().workspace);
    let args = [&worktree.branch, &synced.commit, &synced.tree, &inside];
    let exec = in_workspace(sandbox, script(SYNC_OUT, &args));
    let output = sandbox.exec(exec, cancel).await?;
    let complaints = output.stderr.clone();
    let printed = output.checked()?;
    let (delivery, is_whole) =
        parse(&printed).ok_or_else(|| Error::plain("its answer made no sense"))?;
    let mut count = 0;
    if delivery.has_changes(synced) {
        let staging = host.private_temp_dir()?;
        let outside = staging.path().join("repo.bundle");
        sandbox.copy_file_out(&inside, &outside, cancel).await?;
        check_regular(&outside, &inside)?;
        lfs::fetch(worktree, sandbox, &printed, cancel).await?;
        count = worktree.receive(&outside, synced, &delivery).await?;
    }
    Ok((delivery, count, (!is_whole).then_some(complaints)))
}

/// A provider that copies links as links would have git read any file of the host's.
pub(super) fn check_regular(file: &Path, name: &str) -> Result<()> {
    if std::fs::symlink_metadata(file)?.is_file() {
        return Ok(());
    }
    let message = format!("Refusing to sync {name:?} out of the sandbox: it is not a regular file");
    Err(Error::new(ErrorKind::SyncOutPath { path: name.into() }, message))
}

/// The last line of `out.sh`, and whether every file could be read. Some providers mix in stderr.
fn parse(printed: &str) -> Option<(SyncManifest, bool)> {
    let line = printed.lines().rfind(|line| line.starts_with("yes ") || line.starts_with("no "))?;
    let words: Vec<_> = line.split_whitespace().collect();
    let [is_whole, is_on_branch, ids @ ..] = &words[..] else { return None };
    let [commit, files, snapshot, strays @ ..] =
        Some(ids).filter(|ids| ids.iter().all(|id| names::is_object_id(id)))?
    else {
        return None;
    };
    let delivery = SyncManifest {
        state: WorktreeState { commit: (*commit).into(), tree: (*files).into() },
        snapshot: (*snapshot).into(),
        is_on_branch: *is_on_branch == "yes",
        other_commits: strays.iter().map(|id| (*id).into()).collect(),
    };
    Some((delivery, *is_whole == "yes"))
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
            let line = |last: &str| format!("warning: noise\nyes no {id} {id} {id} {last}\n");
            prop_assert_eq!(parse(&line(&id)).unwrap().0.other_commits, std::slice::from_ref(&id));
            prop_assert!(parse(&line(&odd)).is_none());
        }
    }
}
