//! Keeping a worktree and its copy in an isolated sandbox in step.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use tokio::sync::Mutex;

use super::{Exec, History, Sandbox};
use crate::cancel::{Cancel, Limit, unless_cancelled};
use crate::error::{Error, Kind, Result};
use crate::process::Host;
use crate::process::shell::quote;
use crate::repo::{Delivery, State, Worktree, names};
use crate::report::{Reporter, Tone, plural};

const MOVE_LIMIT: Limit = Limit::seconds(120.0);

/// Commits, by the full names of their refs.
type Refs = BTreeMap<String, String>;

pub struct Mirror {
    /// What both sides last had.
    synced: Mutex<State>,
    /// The commits at which the sandbox's history stops.
    shallow: Mutex<String>,
    /// The host's refs that have their own names there.
    named: Mutex<Refs>,
}

impl Mirror {
    /// Replaces the sandbox's workspace with a copy of `worktree`, its uncommitted work included.
    pub async fn sync_in(
        host: &Host,
        worktree: &Worktree,
        target: Option<&str>,
        sandbox: &dyn Sandbox,
        cancel: &Cancel,
    ) -> Result<Self> {
        let staging = host.private_folder()?;
        let outside = staging.path().join("repo.bundle");
        let make_folder = async { sandbox.exec(Exec::new("mktemp -d"), cancel).await?.checked() };
        let history = sandbox.info().history;
        let target = target.filter(|_| history != History::Cloned);
        let export = worktree.export(target, history == History::Recent, &outside, cancel);
        let (export, folder) = tokio::join!(export, make_folder);
        let (export, folder) = (export?, folder?);
        // The script deletes this folder.
        let folder = folder
            .trim()
            .lines()
            .last()
            .filter(|folder| folder.starts_with('/') && folder.len() > 1);
        let inside =
            format!("{}/repo.bundle", folder.ok_or_else(|| Error::plain("mktemp gave no folder"))?);
        sandbox.copy_file_in(&outside, &inside, cancel).await?;

        let State { commit, files } = &export.state;
        let args = [
            &sandbox.info().workspace,
            &inside,
            &export.object_format,
            &worktree.branch,
            commit,
            files,
            &export.excludes,
        ];
        let steps = format!("{}{}", include_str!("in.sh"), naming(&export.named));
        let exec = Exec { stdin: Some(export.shallow.clone().into()), ..script(&steps, &args) };
        check_head(&sandbox.exec(exec, cancel).await?.checked()?, commit)?;
        let (synced, named) = (Mutex::new(export.state), Mutex::new(export.named));
        Ok(Self { synced, named, shallow: Mutex::new(export.shallow) })
    }

    /// Sends the branches and tags that `is_wanted` by their short names, as they are now.
    pub async fn share(
        &self,
        host: &Host,
        worktree: &Worktree,
        is_wanted: impl Fn(&str) -> bool,
        sandbox: &dyn Sandbox,
        cancel: &Cancel,
    ) -> Result<()> {
        if sandbox.info().history == History::Cloned {
            return Ok(());
        }
        let (synced, mut named) = (self.synced.lock().await, self.named.lock().await);
        let mut refs = worktree.other_refs().await?;
        refs.retain(|name, id| {
            named.get(name) != Some(id) && name.splitn(3, '/').last().is_some_and(&is_wanted)
        });
        if refs.is_empty() {
            return Ok(());
        }
        let staging = host.private_folder()?;
        let outside = staging.path().join("repo.bundle");
        let tips: Vec<_> = refs.values().map(String::as_str).collect();
        let mut shallow = self.shallow.lock().await;
        let boundary = worktree.export_tips(&synced, &shallow, &tips, &outside, cancel).await?;
        let workspace = &sandbox.info().workspace;
        let inside = format!("{workspace}/.git/sandcastle-news.bundle");
        sandbox.copy_file_in(&outside, &inside, cancel).await?;
        let steps = format!("{}{}", include_str!("share.sh"), naming(&refs));
        let passed = shallow.lines().filter(|commit| !boundary.contains(commit));
        let passed: Vec<_> = passed.map(String::from).collect();
        let args: Vec<_> = [&inside].into_iter().chain(&passed).collect();
        let exec = Exec { cwd: Some(workspace.clone()), ..script(&steps, &args) };
        sandbox.exec(exec, cancel).await?.checked()?;
        *shallow = boundary;
        named.extend(refs);
        Ok(())
    }

    /// Sends what has changed in `worktree`, and the commit `also`. It overwrites what the sandbox
    /// has not [synced out](Self::sync_out).
    pub async fn sync_on(
        &self,
        host: &Host,
        worktree: &Worktree,
        also: Option<&str>,
        sandbox: &dyn Sandbox,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut synced = self.synced.lock().await;
        let staging = host.private_folder()?;
        let outside = staging.path().join("repo.bundle");
        let shallow = self.shallow.lock().await;
        let state =
            worktree.export_since(&synced, &shallow, also.as_slice(), &outside, cancel).await?;
        if state == *synced && also.is_none() {
            return Ok(());
        }
        let workspace = &sandbox.info().workspace;
        let inside = format!("{workspace}/.git/sandcastle-news.bundle");
        sandbox.copy_file_in(&outside, &inside, cancel).await?;
        let args = [&inside, &synced.commit, &synced.files, &state.commit, &state.files];
        let exec = Exec { cwd: Some(workspace.clone()), ..script(include_str!("on.sh"), &args) };
        // Not cancelled: a workspace left half moved would read as the agent's own changes.
        let moved = MOVE_LIMIT
            .run(&Cancel::new(), |cancel| async move { sandbox.exec(exec, &cancel).await })
            .await?;
        let moved = moved.ok_or_else(|| Error::plain(format!("timed out after {MOVE_LIMIT}")))?;
        check_head(&moved.checked()?, &state.commit)?;
        *synced = state;
        Ok(())
    }

    /// Brings the sandbox's new commits and uncommitted work into `worktree`.
    pub async fn sync_out(
        &self,
        host: &Host,
        worktree: &Worktree,
        sandbox: &dyn Sandbox,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut synced = self.synced.lock().await;
        // The sandbox has the only copy, so a dropped connection is worth a few more tries.
        let mut pauses = [200, 1000, 3000].map(Duration::from_millis).into_iter();
        let (delivery, count, left_behind) = loop {
            match fetch(host, worktree, sandbox, &synced, cancel).await {
                Ok(fetched) => break fetched,
                Err(error) if matches!(*error.kind, Kind::SyncOutPath { .. }) => return Err(error),
                Err(error) => match pauses.next() {
                    Some(pause) => unless_cancelled(cancel, tokio::time::sleep(pause)).await?,
                    None => {
                        return Err(error.during(Kind::Sync, "Could not fetch the sandbox's work"));
                    }
                },
            }
        };

        let accept = async {
            if delivery.is_news(&synced) {
                worktree.accept(&synced, &delivery, report).await
            } else {
                Ok(())
            }
        };
        if count == 0 {
            report.status(Tone::Info, "No commits to sync out");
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
            Err(Error::new(Kind::Sync, message.trim_end()))
        })
    }
}

/// What the sandbox holds, how many of its commits are new, and why any file was left behind.
async fn fetch(
    host: &Host,
    worktree: &Worktree,
    sandbox: &dyn Sandbox,
    synced: &State,
    cancel: &Cancel,
) -> Result<(Delivery, usize, Option<String>)> {
    let workspace = &sandbox.info().workspace;
    let inside = format!("{workspace}/.git/sandcastle.bundle");
    let args = [&worktree.branch, &synced.commit, &synced.files, &inside];
    let exec = Exec { cwd: Some(workspace.clone()), ..script(include_str!("out.sh"), &args) };
    let output = sandbox.exec(exec, cancel).await?;
    let complaints = output.stderr.clone();
    let (delivery, is_whole) =
        parse(&output.checked()?).ok_or_else(|| Error::plain("its answer made no sense"))?;
    let mut count = 0;
    if delivery.is_news(synced) {
        let staging = host.private_folder()?;
        let outside = staging.path().join("repo.bundle");
        sandbox.copy_file_out(&inside, &outside, cancel).await?;
        check_regular(&outside, &inside)?;
        count = worktree.receive(&outside, synced, &delivery).await?;
    }
    Ok((delivery, count, (!is_whole).then_some(complaints)))
}

fn check_head(printed: &str, commit: &str) -> Result<()> {
    if printed.lines().any(|line| line.trim() == commit) {
        return Ok(());
    }
    Err(Error::plain(format!("HEAD mismatch after sync-in: the sandbox is not at {commit}")))
}

fn naming(refs: &Refs) -> String {
    if refs.is_empty() {
        return String::new();
    }
    let args: Vec<_> = refs.iter().flat_map(|(name, id)| [id, name]).collect();
    script(include_str!("name.sh"), &args).command
}

fn script(text: &str, args: &[&String]) -> Exec {
    let args: Vec<_> = args.iter().map(|arg| quote(arg)).collect();
    Exec::new(format!("set -- {}\n{text}", args.join(" ")))
}

/// A provider that copies links as links would have git read any file of the host's.
fn check_regular(file: &Path, name: &str) -> Result<()> {
    if std::fs::symlink_metadata(file)?.is_file() {
        return Ok(());
    }
    let message = format!("Refusing to sync {name:?} out of the sandbox: it is not a regular file");
    Err(Error::new(Kind::SyncOutPath { path: name.into() }, message))
}

/// The last line of `out.sh`, and whether every file could be read. Some providers mix in stderr.
fn parse(printed: &str) -> Option<(Delivery, bool)> {
    let line = printed.lines().rfind(|line| line.starts_with("yes ") || line.starts_with("no "))?;
    let words: Vec<_> = line.split_whitespace().collect();
    let [is_whole, is_on_branch, ids @ ..] = &words[..] else { return None };
    let [commit, files, snapshot, strays @ ..] =
        Some(ids).filter(|ids| ids.iter().all(|id| names::is_object_id(id)))?
    else {
        return None;
    };
    let delivery = Delivery {
        state: State { commit: (*commit).into(), files: (*files).into() },
        snapshot: (*snapshot).into(),
        is_on_branch: *is_on_branch == "yes",
        strays: strays.iter().map(|id| (*id).into()).collect(),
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
            prop_assert_eq!(parse(&line(&id)).unwrap().0.strays, std::slice::from_ref(&id));
            prop_assert!(parse(&line(&odd)).is_none());
        }
    }
}
