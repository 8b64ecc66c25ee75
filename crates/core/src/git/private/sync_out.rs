//! Brings one private repository's changes home: objects, index, refs, HEAD, then any operation.
//!
//! Each step can be repeated, so a sync that is killed is finished by the next.

use std::path::Path;

use super::host_checkout::HostCheckout;
use super::host_repo::{HostRepo, null_id};
use super::incoming::Incoming;
use super::index::Staged;
use super::objects::ObjectImport;
use super::policy::{RefPolicy, Verdict, branch_of};
use super::report::SyncReport;
use super::rescue::{Refusal, Rescuer, describe};
use super::snapshot::Snapshot;
use super::state::RepoState;
use super::volume::Volume;
use crate::cancel::blocking;
use crate::error::Result;
use crate::events::abbreviated_list;
use crate::git::quarantine::lines;
use crate::git::{Git, GitError, Head, Repo, racy_index};

/// After a transaction fails, this many of its updates are tried one by one.
const MAX_RETRIED: usize = 100;

const INDEX_LOCKED: &str = "another git process has locked the index";
const UPDATE_FAILED: &str =
    "git could not update it, as when it has just changed or its name clashes with another";

/// A ref and its new value, which is `None` for a deletion.
type RefChange = (String, Option<String>);

/// Syncs the repository that `state` describes, whose volume is in `folder`. If the host's index is
/// locked, this fails, unless it is the `last_try`.
pub async fn sync_out(
    repo: &Repo,
    folder: &Path,
    state: &mut RepoState,
    report: &mut SyncReport,
    last_try: bool,
) -> Result<()> {
    let volume = Volume::of(folder, &state.location)?;
    let last = state.clone();
    let mut seen = blocking(move || Snapshot::read(&volume, &last)).await?;
    let place = state.place();
    if seen.is_destroyed {
        report.problems.push(format!("the sandbox destroyed its git folder{place}"));
        seen.leftovers.extend(state.leftovers.clone());
    } else if !seen.damaged.is_empty() {
        let names = Vec::from_iter(seen.damaged.iter().map(|name| describe(name)));
        report
            .problems
            .push(format!("these refs{place} are corrupt: {}", abbreviated_list(&names, 5)));
    }
    let is_unchanged = seen.refs == state.refs
        && seen.head.as_ref().is_none_or(|head| *head == state.head)
        && seen.leftovers == state.leftovers
        && seen.index_version == state.index_version
        && seen.operation.digest() == state.operation;
    if is_unchanged {
        return Ok(());
    }
    let (git, last) = (&HostRepo::open(repo, state).await?.git, &state.clone());
    let objects = &ObjectImport::new(repo, folder, state, git)?;
    let mut incoming = Incoming { objects, last, seen: &mut seen, report };
    let checkout = last.checkout.clone();
    let settling = blocking(move || Ok(racy_index::settle(&checkout)));
    let refused = tokio::join!(Box::pin(incoming.import_refs()), settling).0?;
    let staged = Box::pin(incoming.import_staged()).await?;
    let mut sync = SyncOut { repo, git, last, state, report, seen, last_try };
    let outcome = Box::pin(sync.run(refused, staged)).await;
    if outcome.is_err() {
        *state = last.clone();
    }
    outcome
}

struct SyncOut<'a> {
    repo: &'a Repo,
    git: &'a Git,
    /// The state before this sync.
    last: &'a RepoState,
    state: &'a mut RepoState,
    report: &'a mut SyncReport,
    seen: Snapshot,
    last_try: bool,
}

impl SyncOut<'_> {
    async fn run(&mut self, mut refused: Vec<Refusal>, staged: Staged) -> Result<()> {
        let (repo, last, git) = (self.repo, self.last, self.git);
        let changed = self.seen.changed_since(last);
        let deleted =
            Vec::from_iter(last.refs.keys().filter(|name| !self.seen.refs.contains_key(*name)));
        let names =
            Vec::from_iter(changed.iter().map(|(name, _)| name).chain(deleted.iter().copied()));
        // Read only now, since the import may have taken long.
        let host_head = git.head().await.ok().filter(|_| last.checkout.validate().is_ok());
        let attached = host_head.as_ref().filter(|head| last.is_attached(head));
        let policy = RefPolicy::new(repo, git, last, attached, &names).await?;
        changed
            .iter()
            .for_each(|(name, _)| self.note_host_change(name, policy.host_refs.get(name)));

        let mut updates = Vec::new();
        for (name, new) in changed.iter().cloned() {
            let verdict = policy.judge_update(&name, &new).await?;
            self.sort(verdict, (name, Some(new)), &mut updates, &mut refused);
        }
        let mut new_head = self.next_host_head(&policy, attached, &updates).await?;

        // The index goes first. In between, the user's next commit would otherwise undo the agent's.
        if let Some((from, to)) = attached.zip(new_head.as_ref()) {
            match self.checkout().index(&from.commit, &to.commit, &staged).await {
                Err(error)
                    if self.last_try
                        && GitError::of(&error).is_some_and(GitError::is_index_locked) =>
                {
                    let checked_out =
                        |(name, _): &mut RefChange| branch_of(name) == from.branch.as_deref();
                    let held = updates.extract_if(.., checked_out);
                    refused.extend(held.map(|(name, new)| Refusal {
                        name,
                        new,
                        reason: Some(INDEX_LOCKED),
                    }));
                    new_head = None;
                }
                outcome => outcome?,
            }
        }
        self.state.staged = staged;

        for (name, new) in &updates {
            if let Some((old, new)) = policy.host_refs.get(name).zip(new.as_ref()) {
                self.rescuer().dropped(name, old, new).await?;
            }
        }
        let failed = self.update_refs(&policy, updates).await?;
        let has_failed = |head: &Head| {
            failed
                .iter()
                .any(|it| head.branch.is_some() && branch_of(&it.name) == head.branch.as_deref())
        };
        new_head = new_head.filter(|head| !has_failed(head));
        refused.extend(failed);

        match (attached.zip(new_head.as_ref()), self.seen.head.clone()) {
            (Some((from, to)), _) => {
                let (message, operation) =
                    (self.reflog_message(), std::mem::take(&mut self.seen.operation));
                self.checkout().head(from, to, message).await?;
                self.checkout().operation(operation).await?;
            }
            (None, Some(head))
                if head.branch.is_none()
                    && head != last.head
                    && host_head.as_ref() != Some(&head) =>
            {
                let reason = Some("the checkout was changed on the host meanwhile");
                refused.push(Refusal { name: "HEAD".into(), new: Some(head.commit), reason });
            }
            _ => {}
        }

        let merged_into = new_head.filter(|head| head.branch.is_some()).map(|head| head.commit);
        let mut deletions = Vec::new();
        for name in deleted.into_iter().cloned() {
            let verdict = policy.judge_deletion(&name, merged_into.as_deref()).await?;
            self.sort(verdict, (name, None), &mut deletions, &mut refused);
        }
        refused.extend(self.update_refs(&policy, deletions).await?);
        if !refused.is_empty() {
            self.rescuer().refused(refused).await?;
        }

        let (state, seen) = (&mut *self.state, &mut self.seen);
        state.head = seen.head.take().unwrap_or_else(|| last.head.clone());
        (state.refs, state.leftovers) =
            (std::mem::take(&mut seen.refs), std::mem::take(&mut seen.leftovers));
        state.host_index_version = None;
        state.index_version = std::mem::take(&mut seen.index_version);
        Ok(())
    }

    /// What the host has put on a ref since the last sync is not the sandbox's to undo.
    fn note_host_change(&mut self, name: &str, host: Option<&String>) {
        if host != self.last.refs.get(name) {
            self.state.moved.remove(name);
            let is_own =
                self.last.branch.is_some() && branch_of(name) == self.last.branch.as_deref();
            self.state.protected.extend(host.filter(|_| is_own).cloned());
        }
    }

    fn sort(
        &mut self,
        verdict: Verdict,
        (name, new): RefChange,
        accepted: &mut Vec<RefChange>,
        refused: &mut Vec<Refusal>,
    ) {
        match verdict {
            Verdict::Accept => accepted.push((name, new)),
            Verdict::Ignore => {}
            Verdict::Defer => {
                self.report.merged.extend(self.last.refs.get(&name).map(|tip| (name, tip.clone())))
            }
            Verdict::Refuse(why) => refused.push(Refusal { name, new, reason: Some(why) }),
        }
    }

    /// Where the host's HEAD must go to describe the files, or `None` if it can't follow.
    async fn next_host_head(
        &self,
        policy: &RefPolicy<'_>,
        host: Option<&Head>,
        updates: &[RefChange],
    ) -> Result<Option<Head>> {
        let Some((host, head)) = host.zip(self.seen.head.as_ref()) else { return Ok(None) };
        let detached = Head { branch: None, commit: head.commit.clone() };
        let Some(branch) = &head.branch else { return Ok(Some(detached)) };
        let is_updated = updates.iter().any(|(name, _)| branch_of(name) == Some(branch));
        let is_home = is_updated || self.git.tip(branch).await?.as_ref() == Some(&head.commit);
        Ok(if host.branch == head.branch {
            is_home.then(|| head.clone())
        } else if is_home && policy.holder_of(branch).await?.is_none() {
            Some(head.clone())
        } else {
            Some(detached)
        })
    }

    /// Applies `changes` if the host's refs are still as `policy` saw them. Returns those that failed.
    async fn update_refs(
        &mut self,
        policy: &RefPolicy<'_>,
        changes: Vec<RefChange>,
    ) -> Result<Vec<Refusal>> {
        let (git, null) = (self.git, null_id(self.last));
        let command = |(name, new): &RefChange| {
            let [new, old] =
                [new.as_ref(), policy.host_refs.get(name)].map(|id| id.unwrap_or(&null));
            format!("update {name} {new} {old}")
        };
        let args = ["update-ref", "--no-deref", "-m", self.reflog_message(), "--stdin"];
        let commands = Vec::from_iter(changes.iter().map(command));
        let are_applied =
            changes.is_empty() || git.run_with_stdin(&args, lines(&commands)).await.is_ok();
        let (mut failed, count) = (Vec::new(), changes.len());
        for (at, ((name, new), command)) in changes.into_iter().zip(commands).enumerate() {
            let is_retried =
                count > 1 && (at < MAX_RETRIED || branch_of(&name) == self.last.branch.as_deref());
            let old = policy.host_refs.get(&name).cloned();
            if !(are_applied
                || (is_retried && git.run_with_stdin(&args, lines([command])).await.is_ok()))
            {
                failed.push(Refusal { name, new, reason: Some(UPDATE_FAILED) });
            } else if new.is_some() {
                self.state.moved.entry(name).or_insert(old);
            } else if self.state.moved.remove(&name) != Some(None) && branch_of(&name).is_some() {
                self.state.protected.extend(old);
            }
        }
        Ok(failed)
    }

    /// Landing reads the reflog, to tell the agent's own commits from those that it merely fetched.
    fn reflog_message(&self) -> &'static str {
        if self.seen.has_made_head { "commit: in the sandbox" } else { "reset: in the sandbox" }
    }

    fn rescuer(&mut self) -> Rescuer<'_> {
        Rescuer {
            repo: self.repo,
            git: self.git,
            state: self.state,
            notices: &mut self.report.notices,
        }
    }

    fn checkout(&mut self) -> HostCheckout<'_> {
        HostCheckout { repo: self.repo, git: self.git, state: self.state, report: self.report }
    }
}
