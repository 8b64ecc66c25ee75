//! Sending the repository, and later changes to it, into an isolated sandbox.

use std::path::Path;
use std::time::Duration;

use tokio::task::spawn_blocking;

use super::transfer::{RepoTransfer, SyncState};
use crate::cancel::{Cancel, Timeout, with_grace};
use crate::error::{AtPath, Error, Result};
use crate::git::{self, CopiedFiles, RefMap, WorktreeState, copy_failed};
use crate::process::shell::quote;
use crate::sandbox::{Exec, History};
use crate::workspace::interface::RefFilter;
use crate::workspace::script;

const UPDATE_SCRIPT: &str =
    concat!(include_str!("scripts/clear_index_flags.sh"), include_str!("scripts/update.sh"));

const FIRST_EXPORT: &str =
    concat!(include_str!("scripts/probe.sh"), include_str!("scripts/first_export.sh"));

const UPDATE_TIMEOUT: Timeout = Timeout::seconds(120.0);

/// How long an aborted call still waits for an update. Files that are only half updated would be
/// synced out as the agent's own changes.
const UPDATE_GRACE: Duration = Duration::from_secs(5);

/// Well within Linux's 128 KiB for one argument, which a provider passes the whole script as.
const MAX_INLINE_BYTES: usize = 16 << 10;

impl RepoTransfer<'_> {
    /// Makes the sandbox's workspace a copy of the worktree, uncommitted work included.
    pub async fn clone_repo(
        &mut self,
        cwd: &str,
        target_branch: Option<&str>,
        cancel: &Cancel,
    ) -> Result<()> {
        let (sandbox, info) = (self.sandbox, self.sandbox.info());
        let staging = self.host.private_temp_dir()?;
        let bundle = staging.path().join("repo.bundle");
        let target = target_branch.filter(|_| info.history != History::Cloned);
        let only_recent = info.history == History::Recent;
        let export = git::export_bundle(self.worktree, target, only_recent, &bundle, cancel);
        let (export, temp_dir) = tokio::join!(export, self.make_temp_dir(cancel));
        let (export, sent_bundle) = (export?, format!("{}/repo.bundle", temp_dir?));
        sandbox.copy_file_in(&bundle, &sent_bundle, cancel).await?;
        let mut inline_shallow = export.shallow.as_str();
        if inline_shallow.len() > MAX_INLINE_BYTES {
            // In a file, since a custom provider may never pass stdin on.
            let file = staging.path().join("shallow");
            tokio::fs::write(&file, inline_shallow).await.at("write", &file)?;
            inline_shallow = "";
            sandbox.copy_file_in(&file, &format!("{sent_bundle}.shallow"), cancel).await?;
        }

        let WorktreeState { commit, tree } = &export.state;
        let args: [&str; 9] = [
            &info.workspace,
            &self.worktree.checkout.root.to_string_lossy(),
            &sent_bundle,
            &export.object_format,
            &self.worktree.branch,
            commit,
            tree,
            &export.excludes,
            inline_shallow,
        ];
        let steps = with_ref_names(include_str!("scripts/clone.sh"), &export.refs) + FIRST_EXPORT;
        check_head(&sandbox.exec(script::exec(&steps, args), cancel).await?.checked()?, commit)?;
        // A subfolder that holds no tracked file is not checked out.
        if cwd != info.workspace {
            sandbox.exec(Exec::new(format!("mkdir -p {}", quote(cwd))), cancel).await?.checked()?;
        }
        (self.state.shallow, self.state.refs) = (export.shallow, export.refs);
        self.state.record_sent(export.state);
        Ok(())
    }

    /// Sends `paths` from the user's checkout.
    pub async fn send_copies(&self, paths: &[String], cancel: &Cancel) -> Result<()> {
        let plan = git::plan_copy(self.worktree, paths, true, cancel).await?;
        let mut sources = plan.outermost();
        let mut staging = None;
        if !plan.is_verbatim() {
            let folder = staging.insert(self.host.private_temp_dir()?).path();
            CopiedFiles::create(plan, folder, &self.sandbox.info().workspace, cancel).await?;
            sources.iter_mut().for_each(|source| source.from = folder.join(&source.to));
        }
        for source in &sources {
            let to = script::path_in(self.sandbox, &source.to);
            let sent = self.sandbox.copy_file_in(&source.from, &to, cancel).await;
            sent.map_err(|error| copy_failed(&source.name, error))?;
        }
        // The staged tree may be large.
        Ok(spawn_blocking(|| drop(staging)).await?)
    }

    /// Sends the wanted branches and tags that have moved, or that the sandbox lacks.
    pub async fn send_refs(&mut self, is_wanted: RefFilter<'_>, cancel: &Cancel) -> Result<()> {
        if self.sandbox.info().history == History::Cloned {
            return Ok(());
        }
        let SyncState { last, shallow, refs: known, .. } = &*self.state;
        let mut refs = git::other_refs(self.worktree).await?;
        refs.retain(|name, id| {
            known.get(name) != Some(id) && name.splitn(3, '/').last().is_some_and(is_wanted)
        });
        if refs.is_empty() {
            return Ok(());
        }
        let staging = self.host.private_temp_dir()?;
        let bundle = staging.path().join("repo.bundle");
        let tips: Vec<_> = refs.values().map(String::as_str).collect();
        let new_shallow =
            git::export_tips(self.worktree, last, shallow, &tips, &bundle, cancel).await?;
        let sent_bundle = self.upload(&bundle, cancel).await?;
        let mut args = vec![sent_bundle.as_str()];
        args.extend(shallow.lines().filter(|commit| !new_shallow.contains(commit)));
        let steps = with_ref_names(include_str!("scripts/add_history.sh"), &refs);
        self.exec(script::exec(&steps, args), cancel).await?.checked()?;
        self.state.shallow = new_shallow;
        self.state.refs.extend(refs);
        Ok(())
    }

    /// Sends what has changed in the worktree since the last sync, and the `extra` commits.
    pub async fn send_changes(&mut self, extra: &[&str], cancel: &Cancel) -> Result<()> {
        let SyncState { last, shallow, .. } = &*self.state;
        let staging = self.host.private_temp_dir()?;
        let bundle = staging.path().join("repo.bundle");
        let export = git::export_since(self.worktree, last, shallow, extra, &bundle, cancel);
        let Some(new) = export.await? else { return Ok(()) };
        let sent_bundle = self.upload(&bundle, cancel).await?;
        let args = [&sent_bundle, &last.commit, &last.tree, &new.commit, &new.tree];
        let (this, exec) = (&*self, script::exec(UPDATE_SCRIPT, args));
        let update = |cancel| async move { this.exec(exec, &cancel).await };
        let timed = |cancel| async move { UPDATE_TIMEOUT.run(&cancel, update).await };
        let output = with_grace(cancel, UPDATE_GRACE, timed).await?;
        let timed_out = || Error::plain(format!("timed out after {UPDATE_TIMEOUT}"));
        check_head(&output.ok_or_else(timed_out)?.checked()?, &new.commit)?;
        self.state.record_sent(new);
        Ok(())
    }

    async fn make_temp_dir(&self, cancel: &Cancel) -> Result<String> {
        let stdout = self.sandbox.exec(Exec::new("mktemp -d"), cancel).await?.checked()?;
        let path = stdout.trim().lines().last().filter(|it| it.starts_with('/') && it.len() > 1);
        path.map(String::from).ok_or_else(|| Error::plain("mktemp gave no folder"))
    }

    /// Copies `bundle` to a sandbox that has the repository already, and returns its path there.
    async fn upload(&self, bundle: &Path, cancel: &Cancel) -> Result<String> {
        let path = self.git_path("sandcastle-in.bundle");
        self.sandbox.copy_file_in(bundle, &path, cancel).await.map(|()| path)
    }
}

fn check_head(stdout: &str, commit: &str) -> Result<()> {
    if script::value(stdout, "head") == Some(commit) {
        return Ok(());
    }
    Err(Error::plain(format!("HEAD mismatch after sync-in: the sandbox is not at {commit}")))
}

/// `steps`, followed by the script that gives `refs` their names.
fn with_ref_names(steps: &str, refs: &RefMap) -> String {
    if refs.is_empty() {
        return steps.into();
    }
    let args = refs.iter().flat_map(|(name, id)| [id, name]);
    format!("{steps}{}", script::exec(include_str!("scripts/name_refs.sh"), args).command)
}
