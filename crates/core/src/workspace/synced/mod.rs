//! Keeping a worktree and its copy in an isolated sandbox in step.

mod lfs;
mod sync_out;

use std::path::Path;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::cancel::{Cancel, Timeout, with_grace};
use crate::error::{AtPath, Error, Result};
use crate::git::{RefMap, Worktree, WorktreeState};
use crate::process::Host;
use crate::process::shell::quote;
use crate::sandbox::{Exec, History, Sandbox};

const SYNC_ON: &str =
    concat!(include_str!("scripts/clear_index_flags.sh"), include_str!("scripts/update.sh"));

const MOVE_LIMIT: Timeout = Timeout::seconds(120.0);

/// What an aborted call still waits for the workspace to finish moving.
const ABORTED_MOVE_LIMIT: Duration = Duration::from_secs(5);

/// Well within Linux's 128 KiB for one argument, which a provider passes the whole script as.
const MAX_INLINE_BYTES: usize = 16 << 10;

pub struct SyncedWorkspace(Mutex<SyncState>);

struct SyncState {
    /// What both sides last had.
    state: WorktreeState,
    /// The commits at which the sandbox's history stops.
    shallow: String,
    /// The host's refs that have their own names there.
    named: RefMap,
}

impl SyncedWorkspace {
    /// Replaces the sandbox's workspace with a copy of `worktree`, its uncommitted work included.
    pub async fn sync_in(
        host: &Host,
        worktree: &Worktree,
        target: Option<&str>,
        sandbox: &dyn Sandbox,
        cancel: &Cancel,
    ) -> Result<Self> {
        let staging = host.private_temp_dir()?;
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
        // Not on stdin, which a custom provider may never pass on.
        let mut shallow = export.shallow.clone();
        if shallow.len() > MAX_INLINE_BYTES {
            let file = staging.path().join("shallow");
            tokio::fs::write(&file, std::mem::take(&mut shallow)).await.at("write", &file)?;
            sandbox.copy_file_in(&file, &format!("{inside}.shallow"), cancel).await?;
        }

        let WorktreeState { commit, tree: files } = &export.state;
        let args = [
            &sandbox.info().workspace,
            &inside,
            &export.object_format,
            &worktree.branch,
            commit,
            files,
            &export.excludes,
            &shallow,
        ];
        let steps = format!("{}{}", include_str!("scripts/clone.sh"), naming(&export.refs));
        check_head(&sandbox.exec(script(&steps, &args), cancel).await?.checked()?, commit)?;
        let (state, shallow, named) = (export.state, export.shallow, export.refs);
        Ok(Self(Mutex::new(SyncState { state, shallow, named })))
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
        let SyncState { state, shallow, named } = &mut *self.0.lock().await;
        let mut refs = worktree.other_refs().await?;
        refs.retain(|name, id| {
            named.get(name) != Some(id) && name.splitn(3, '/').last().is_some_and(&is_wanted)
        });
        if refs.is_empty() {
            return Ok(());
        }
        let staging = host.private_temp_dir()?;
        let outside = staging.path().join("repo.bundle");
        let tips: Vec<_> = refs.values().map(String::as_str).collect();
        let boundary = worktree.export_tips(state, shallow, &tips, &outside, cancel).await?;
        let inside = send_news(sandbox, &outside, cancel).await?;
        let steps = format!("{}{}", include_str!("scripts/add_history.sh"), naming(&refs));
        let passed = shallow.lines().filter(|commit| !boundary.contains(commit));
        let passed: Vec<_> = passed.map(String::from).collect();
        let args: Vec<_> = [&inside].into_iter().chain(&passed).collect();
        sandbox.exec(in_workspace(sandbox, script(&steps, &args)), cancel).await?.checked()?;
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
        let SyncState { state: synced, shallow, .. } = &mut *self.0.lock().await;
        let staging = host.private_temp_dir()?;
        let outside = staging.path().join("repo.bundle");
        let exported = worktree.export_since(synced, shallow, also.as_slice(), &outside, cancel);
        let Some(state) = exported.await? else { return Ok(()) };
        let inside = send_news(sandbox, &outside, cancel).await?;
        let args = [&inside, &synced.commit, &synced.tree, &state.commit, &state.tree];
        let exec = in_workspace(sandbox, script(SYNC_ON, &args));
        // Given time to finish: a workspace left half moved would read as the agent's own changes.
        let moved = with_grace(cancel, ABORTED_MOVE_LIMIT, |cancel| async move {
            MOVE_LIMIT.run(&cancel, |cancel| async move { sandbox.exec(exec, &cancel).await }).await
        })
        .await?;
        let moved = moved.ok_or_else(|| Error::plain(format!("timed out after {MOVE_LIMIT}")))?;
        check_head(&moved.checked()?, &state.commit)?;
        *synced = state;
        Ok(())
    }
}

/// Copies `bundle` to a sandbox that has the repository already, and returns its path there.
async fn send_news(sandbox: &dyn Sandbox, bundle: &Path, cancel: &Cancel) -> Result<String> {
    let inside = format!("{}/.git/sandcastle-news.bundle", sandbox.info().workspace);
    sandbox.copy_file_in(bundle, &inside, cancel).await?;
    Ok(inside)
}

fn check_head(printed: &str, commit: &str) -> Result<()> {
    if printed.lines().any(|line| line.trim() == commit) {
        return Ok(());
    }
    Err(Error::plain(format!("HEAD mismatch after sync-in: the sandbox is not at {commit}")))
}

fn naming(refs: &RefMap) -> String {
    if refs.is_empty() {
        return String::new();
    }
    let args: Vec<_> = refs.iter().flat_map(|(name, id)| [id, name]).collect();
    script(include_str!("scripts/name_refs.sh"), &args).command
}

fn script(text: &str, args: &[&String]) -> Exec {
    let args: Vec<_> = args.iter().map(|arg| quote(arg)).collect();
    Exec::new(format!("set -- {}\n{text}", args.join(" ")))
}

/// Said outright, since a custom provider's own default may be another folder.
fn in_workspace(sandbox: &dyn Sandbox, exec: Exec) -> Exec {
    Exec { cwd: Some(sandbox.info().workspace.clone()), ..exec }
}
