//! What a private git folder hands on to the rest of its call, which may outlast it.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;
use parking_lot::Mutex;

use super::policy::{branch_of, is_hostile};
use super::seed::Settings;
use super::snapshot::remote_refs;
use super::state::{RepoState, Role};
use super::volume::Volume;
use crate::cancel::{Cancel, blocking};
use crate::error::Result;
use crate::events::Reporter;
use crate::git::query::worktrees::{checked_out_at, is_rebasing_or_bisecting};
use crate::git::{Git, Head, RefMap, Repo};

/// A fetch may move thousands, but their commits stay in the sandbox anyway.
const MAX_PUSHED_REFS: usize = 50;

#[derive(Default)]
pub struct CarryOver {
    /// The branches' upstreams, as `git push -u` set them.
    pub(super) upstreams: Mutex<Settings>,
    /// The remote-tracking refs that a push has moved: each one's value on the host, and inside.
    pushed: Mutex<BTreeMap<String, (Option<String>, String)>>,
    /// Where the user's checkout was before they switched branch.
    switched_from: Mutex<Option<Head>>,
    /// The branches that are to be deleted if their commits land, with their tips.
    pub(super) merged: Mutex<RefMap>,
}

impl CarryOver {
    /// Notes whether the user has left the branch that the sandbox `top` was on.
    pub(super) async fn note_switch(&self, git: &Git, top: &RepoState) {
        if top.role == Role::UserCheckout
            && top.host_head.is_some()
            && let Ok(head) = git.head().await
        {
            *self.switched_from.lock() = top.host_head.clone().filter(|_| !top.is_attached(&head));
        }
    }

    /// Keeps a new sandbox's commits off the branch that the user has switched to.
    pub(super) fn apply_switch(&self, top: &mut RepoState) {
        if let Some(earlier) = &*self.switched_from.lock() {
            top.host_head.take_if(|now| {
                now != earlier && (now.branch.is_none() || now.branch != earlier.branch)
            });
        }
    }

    /// Notes the upstreams in a sandbox's `config` file.
    pub(super) async fn note_upstreams(&self, git: &Git, config: Vec<u8>) {
        let keys = r"^branch\..*\.(remote|merge)$";
        let list = ["config", "--file=-", "--no-includes", "-z", "--get-regexp", keys];
        let listing = git.run_with_stdin(&list, config).await.unwrap_or_default();
        let listing = listing.to_str_lossy();
        let entries = listing.split('\0').filter_map(|entry| entry.split_once('\n'));
        *self.upstreams.lock() = entries.map(|(key, value)| (key.into(), value.into())).collect();
    }

    /// Notes the remote-tracking refs that the sandbox has moved to commits which the host has.
    pub(super) async fn note_pushes(
        &self,
        git: &Git,
        volume: Volume,
        top: &RepoState,
    ) -> Result<()> {
        let state = top.clone();
        let mut refs = blocking(move || remote_refs(&volume, &state)).await?;

        refs.retain(|name, id| top.remote_refs.get(name) != Some(id) && !is_hostile(name));
        let (mut refs, tips) = (Vec::from_iter(refs), BTreeSet::from_iter(top.refs.values()));
        // What was pushed is most likely the tip of a branch.
        refs.sort_by_key(|(_, id)| !tips.contains(id));
        let (mut pushed, offline) = (BTreeMap::new(), git.with_env("GIT_ALLOW_PROTOCOL", ""));
        for (name, id) in refs.into_iter().take(MAX_PUSHED_REFS) {
            if offline.has_commit(&id).await? {
                pushed.insert(name.clone(), (top.remote_refs.get(&name).cloned(), id));
            }
        }
        *self.pushed.lock() = pushed;
        Ok(())
    }

    /// Gives them to a new sandbox, unless the host has fetched since. Blocks.
    pub(super) fn apply_pushes(&self, volume: &Volume, top: &RepoState) {
        for (name, (on_host, id)) in &*self.pushed.lock() {
            if top.remote_refs.get(name) == on_host.as_ref() {
                volume
                    .write(&top.location.common_dir.join(name), format!("{id}\n").as_bytes())
                    .ok();
            }
        }
    }

    pub fn has_merged_branches(&self) -> bool {
        !self.merged.lock().is_empty()
    }

    /// Deletes the branches that the agent merged and deleted, if the commit `target` has them.
    pub async fn delete_merged_branches(
        &self,
        repo: &Repo,
        target: &str,
        report: &Reporter,
    ) -> Result<()> {
        let (git, merged) = (repo.git().await?, std::mem::take(&mut *self.merged.lock()));
        for (name, tip) in merged {
            let Some(branch) = branch_of(&name) else { continue };
            let _list = repo.lock_worktree_list(&Cancel::new()).await?;
            let is_used = repo.is_branch_locked(branch)
                || is_rebasing_or_bisecting(&git.checkout, branch)
                || checked_out_at(&git, branch).await?.is_some();
            let reason = match git.tip(branch).await? {
                None => continue,
                Some(_) if !git.contains(target, &tip).await? => "its commits have not landed",
                Some(_) if !is_used && git.delete_branch(branch, &tip).await.is_ok() => continue,
                Some(_) => "it has been used on the host since",
            };
            report.notice(&format!(
                "The sandbox's deletion of '{branch}' did not come home: {reason}."
            ));
        }
        Ok(())
    }
}
