//! Brings one private repository's changes home: objects, index, refs, HEAD, then any operation.
//!
//! Each step can be repeated, so a sync that is killed is finished by the next.

use std::collections::BTreeSet;
use std::path::Path;

use super::host_checkout::HostCheckout;
use super::index::{self, Staged};
use super::objects::{ImportFailure, ObjectImport};
use super::policy::{RefPolicy, Verdict, branch_of, is_hostile};
use super::rescue::{Refusal, Rescuer, describe};
use super::snapshot::Snapshot;
use super::state::{RepoState, Role};
use super::transfer::{HostRepo, SyncReport, null_id};
use super::volume::Volume;
use crate::cancel::blocking;
use crate::error::{AtPath, Error, Result};
use crate::events::abbreviated_list;
use crate::git::quarantine::lines;
use crate::git::{Git, GitError, Head, Repo};
use crate::state::digest;

/// How many refs a sandbox may create or move between two syncs.
const MAX_CHANGED_REFS: usize = 20_000;

/// After a transaction fails, this many of its updates are tried one by one.
const MAX_RETRIED: usize = 100;

const MAX_INDEX_BYTES: u64 = 1 << 30;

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
    let volume = Volume::open(&folder.join(&state.location.volume))?;
    let (reading, last) = (volume.clone(), state.clone());
    let mut seen = blocking(move || Snapshot::read(&reading, &last)).await?;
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
    let host = HostRepo::open(repo, state).await?;
    let objects = object_import(folder, state, &host.git, volume);
    let last = state.clone();
    let mut sync =
        SyncOut { repo, host: &host, objects, last: &last, state, report, seen, last_try };
    let outcome = Box::pin(sync.run()).await;
    if outcome.is_err() {
        *state = last;
    }
    outcome
}

pub fn object_import(folder: &Path, state: &RepoState, git: &Git, volume: Volume) -> ObjectImport {
    let name = digest(state.checkout.common_dir.as_os_str().as_encoded_bytes());
    ObjectImport {
        git: git.clone(),
        volume,
        common_dir: state.location.common_dir.clone(),
        copies: folder.join("copies").join(&name[..16]),
        may_become_shallow: state.role == Role::OwnSubmodule,
    }
}

struct SyncOut<'a> {
    repo: &'a Repo,
    host: &'a HostRepo,
    objects: ObjectImport,
    /// The state before this sync.
    last: &'a RepoState,
    state: &'a mut RepoState,
    report: &'a mut SyncReport,
    seen: Snapshot,
    last_try: bool,
}

impl SyncOut<'_> {
    async fn run(&mut self) -> Result<()> {
        let (repo, last, git) = (self.repo, self.last, &self.host.git);
        let mut refused = self.import().await?;
        let changed = self.seen.refs.iter().filter(|(name, id)| last.refs.get(*name) != Some(id));
        let changed = Vec::from_iter(changed.map(|(name, id)| (name.clone(), id.clone())));
        let deleted =
            Vec::from_iter(last.refs.keys().filter(|name| !self.seen.refs.contains_key(*name)));
        let names =
            Vec::from_iter(changed.iter().map(|(name, _)| name).chain(deleted.iter().copied()));
        let attached = self.host.head.as_ref().filter(|head| last.is_attached(head));
        let policy = RefPolicy::new(repo, git, last, attached, &names).await?;

        let mut updates = Vec::new();
        for (name, new) in changed.iter().cloned() {
            match policy.judge_update(&name, &new).await? {
                Verdict::Accept => updates.push((name, Some(new))),
                Verdict::Ignore => {}
                Verdict::Refuse(why) => {
                    refused.push(Refusal { name, new: Some(new), reason: Some(why) })
                }
            }
        }
        let mut new_head = self.next_host_head(&policy, attached, &updates).await?;

        // The index goes first. In between, the user's next commit would otherwise undo the agent's.
        let staged = self.read_staged().await?;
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
            (None, Some(head)) if head.branch.is_none() && head != last.head => {
                let reason = Some("the checkout was changed on the host meanwhile");
                refused.push(Refusal { name: "HEAD".into(), new: Some(head.commit), reason });
            }
            _ => {}
        }

        let merged_into = new_head.filter(|head| head.branch.is_some()).map(|head| head.commit);
        let mut deletions = Vec::new();
        for name in deleted.into_iter().cloned() {
            match policy.judge_deletion(&name, merged_into.as_deref()).await? {
                Verdict::Accept => deletions.push((name, None)),
                Verdict::Ignore => {}
                Verdict::Refuse(why) => {
                    refused.push(Refusal { name, new: None, reason: Some(why) })
                }
            }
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

    /// Imports the objects of all that has changed. Takes out of the snapshot whatever must not be
    /// acted on, and returns the refs among that whose commits can be rescued.
    async fn import(&mut self) -> Result<Vec<Refusal>> {
        let (last, seen, place) = (self.last, &self.seen, self.last.place());
        let commit = |id: &str| format!("{id}^{{commit}}");
        let revision = |name: &str, id: &str| {
            if name.starts_with("refs/tags/") { id.into() } else { commit(id) }
        };
        let changed = seen.refs.iter().filter(|(name, id)| last.refs.get(*name) != Some(id));
        let changed = Vec::from_iter(changed.map(|(name, id)| (name.clone(), id.clone())));
        if changed.len() > MAX_CHANGED_REFS {
            return Err(Error::plain(format!(
                "the sandbox changed over {MAX_CHANGED_REFS} refs{place}"
            )));
        }
        let head = seen
            .head
            .as_ref()
            .filter(|head| head.commit != last.head.commit)
            .map(|it| it.commit.clone());
        let mut revisions = Vec::from_iter(head.as_deref().map(commit));
        revisions.extend(changed.iter().map(|(name, id)| revision(name, id)));
        revisions.extend(seen.leftovers.difference(&last.leftovers).map(|it| commit(&it.commit)));
        if seen.operation.digest() != last.operation {
            revisions.extend(seen.operation.commits().map(|(id, _)| commit(id)));
        }
        let mut listed = BTreeSet::new();
        revisions.retain(|revision| listed.insert(revision.clone()));

        let mut failed = self.import_revisions(&revisions).await;
        // A few trees can nest into billions of paths, which a diff would hold in memory. This
        // listing is cut off at the limit on any command's output.
        if let Some(head) = head.filter(|head| !failed.contains(&commit(head)))
            && self.host.git.run_bytes(&["ls-tree", "-r", "--name-only", &head]).await.is_err()
        {
            self.report.fail(format!("the commit {head}{place} has too many files to list"));
            failed.insert(commit(&head));
        }
        if let Err(error) = self.objects.copy_lfs().await {
            self.report.fail(error.message);
        }

        let (seen, mut refused, mut hostile) = (&mut self.seen, Vec::new(), Vec::new());
        seen.leftovers.retain(|it| !failed.contains(&commit(&it.commit)));
        if seen.operation.commits().any(|(id, _)| failed.contains(&commit(id))) {
            seen.operation = Default::default();
        }
        for (name, id) in changed {
            let (is_imported, is_hostile) =
                (!failed.contains(&revision(&name, &id)), is_hostile(&name));
            if is_imported && !is_hostile && !seen.is_destroyed {
                continue;
            }
            seen.refs.remove(&name);
            seen.refs.extend(last.refs.get(&name).map(|id| (name.clone(), id.clone())));
            seen.head.take_if(|head| {
                head.branch.is_some() && head.branch.as_deref() == branch_of(&name)
            });
            hostile.extend(is_hostile.then(|| describe(&name)));
            refused.extend(is_imported.then_some(Refusal { name, new: Some(id), reason: None }));
        }
        seen.head.take_if(|head| failed.contains(&commit(&head.commit)));
        if seen.is_destroyed {
            (seen.refs, seen.head) = (last.refs.clone(), None);
        }
        if !hostile.is_empty() {
            let names = abbreviated_list(&hostile, 5);
            self.report
                .problems
                .push(format!("these ref names{place} are invalid or misleading: {names}"));
        }
        Ok(refused)
    }

    /// Returns those that failed.
    async fn import_revisions(&mut self, revisions: &[String]) -> BTreeSet<String> {
        let Err(ImportFailure { revisions, error }) = self.objects.run(revisions).await else {
            return BTreeSet::new();
        };
        self.report.fail(format!(
            "its objects{} are corrupt, missing or too large ({error})",
            self.last.place()
        ));
        revisions
    }

    /// What the sandbox has staged, with its blobs imported. Nothing, if its index is unreadable.
    async fn read_staged(&mut self) -> Result<Staged> {
        let is_new = |head: &&Head| {
            **head != self.last.head || self.seen.index_version != self.last.index_version
        };
        let Some(head) = self.seen.head.as_ref().filter(is_new) else {
            return Ok(self.last.staged.clone());
        };
        let (volume, index) =
            (self.objects.volume.clone(), self.last.location.git_dir.join("index"));
        let mut copy =
            tempfile::NamedTempFile::new_in(self.repo.checkout.state_dir()).at("copy", &index)?;
        let copy = blocking(move || {
            Ok(volume.copy_to(&index, copy.as_file_mut(), MAX_INDEX_BYTES)?.map(|_| copy))
        });
        let Ok(Some(copy)) = copy.await else { return Ok(Staged::new()) };
        let git = self
            .host
            .git
            .with_env("GIT_INDEX_FILE", copy.path())
            .with_env("GIT_ALLOW_PROTOCOL", "");
        let Ok(staged) = index::staged(&git, &head.commit).await else { return Ok(Staged::new()) };
        let new = Vec::from_iter(&index::blobs(&staged) - &index::blobs(&self.last.staged));
        if self.import_revisions(&new).await.is_empty() {
            return Ok(staged);
        }
        // So that the next sync tries again.
        self.seen.index_version.clear();
        Ok(Staged::new())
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
        let is_home = is_updated || self.host.git.tip(branch).await?.as_ref() == Some(&head.commit);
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
        let (git, null) = (&self.host.git, null_id(self.last));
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
            git: &self.host.git,
            state: self.state,
            notices: &mut self.report.notices,
        }
    }

    fn checkout(&mut self) -> HostCheckout<'_> {
        HostCheckout {
            repo: self.repo,
            git: &self.host.git,
            state: self.state,
            report: self.report,
        }
    }
}
