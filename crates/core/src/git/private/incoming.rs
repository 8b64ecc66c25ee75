//! The first half of a sync out: imports the objects that a snapshot names, and takes out of the
//! snapshot whatever must not be acted on.

use std::collections::BTreeSet;

use tempfile::NamedTempFile;

use super::index::{self, Staged};
use super::objects::{ImportFailure, ObjectImport};
use super::policy::{branch_of, is_hostile};
use super::report::SyncReport;
use super::rescue::{Refusal, describe};
use super::snapshot::Snapshot;
use super::state::RepoState;
use crate::cancel::blocking;
use crate::error::{AtPath, Result};
use crate::events::abbreviated_list;

/// How many refs a sandbox may create or move between two syncs.
const MAX_CHANGED_REFS: usize = 20_000;

const MAX_INDEX_BYTES: u64 = 1 << 30;

pub struct Incoming<'a> {
    pub objects: &'a ObjectImport,
    pub last: &'a RepoState,
    pub seen: &'a mut Snapshot,
    pub report: &'a mut SyncReport,
}

fn commit(id: &str) -> String {
    format!("{id}^{{commit}}")
}

/// A tag, or a tool's own ref, may name any kind of object.
fn revision(name: &str, id: &str) -> String {
    let needs_commit =
        ["refs/heads/", "refs/notes/", "refs/remotes/"].iter().any(|it| name.starts_with(it));
    if needs_commit { commit(id) } else { id.into() }
}

impl Incoming<'_> {
    /// Returns the refs that it took out, if they need a notice or their commits a rescue.
    pub async fn import_refs(&mut self) -> Result<Vec<Refusal>> {
        let (last, place) = (self.last, self.last.place());
        let mut changed = self.seen.changed_since(last);
        if changed.len() > MAX_CHANGED_REFS {
            self.report.fail(format!("the sandbox changed over {MAX_CHANGED_REFS} refs{place}"));
            let head = self.seen.head.as_ref().and_then(|head| head.branch.clone());
            let is_needed = |name: &str| {
                branch_of(name).is_some_and(|it| {
                    [&head, &last.branch].iter().any(|own| own.as_deref() == Some(it))
                })
            };
            changed
                .extract_if(.., |(name, _)| !is_needed(name))
                .for_each(|(name, _)| self.seen.revert(&name, last));
        }
        let mut refused = self.refuse_shallow(&mut changed).await?;
        let failed = self.import_changes(&changed).await;

        let (seen, mut hostile) = (&mut *self.seen, Vec::new());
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
            seen.revert(&name, last);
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

    /// Takes out of `changed` the tags that `git fetch --depth` brought without their history. They
    /// hold no work, so they are no error.
    async fn refuse_shallow(
        &mut self,
        changed: &mut Vec<(String, String)>,
    ) -> Result<Vec<Refusal>> {
        let may_be_cut = |(name, id): &(String, String)| {
            branch_of(name).is_none() && !is_hostile(name) && revision(name, id) == *id
        };
        let ids =
            Vec::from_iter(changed.iter().filter(|it| may_be_cut(it)).map(|(_, id)| id.clone()));
        if ids.is_empty() || self.objects.new_cuts().await?.is_empty() {
            return Ok(Vec::new());
        }
        let failed = self.objects.run(&ids).await.err().map(|it| it.revisions).unwrap_or_default();
        let cut =
            Vec::from_iter(changed.extract_if(.., |it| may_be_cut(it) && failed.contains(&it.1)));
        self.seen.unimported.extend(cut.iter().map(|(name, _)| name.clone()));
        let reason = Some("it was fetched without its history");
        Ok(cut.into_iter().map(|(name, id)| Refusal { name, new: Some(id), reason }).collect())
    }

    /// Imports HEAD, the `changed` refs and whatever else is new. Returns the revisions that failed.
    async fn import_changes(&mut self, changed: &[(String, String)]) -> BTreeSet<String> {
        let (last, seen) = (self.last, &*self.seen);
        let head =
            seen.head.as_ref().map(|it| it.commit.clone()).filter(|it| *it != last.head.commit);
        let mut revisions = Vec::from_iter(head.as_deref().map(commit));
        revisions.extend(changed.iter().map(|(name, id)| revision(name, id)));
        revisions.extend(seen.leftovers.difference(&last.leftovers).map(|it| commit(&it.commit)));
        if seen.operation.digest() != last.operation {
            revisions.extend(seen.operation.commits().map(|(id, _)| commit(id)));
        }
        let mut listed = BTreeSet::new();
        revisions.retain(|revision| listed.insert(revision.clone()));

        let mut failed = self.import(&revisions).await;
        // A few trees can nest into billions of paths, which a diff would hold in memory. This
        // listing is cut off at the limit on any command's output.
        if let Some(head) = head.filter(|head| !failed.contains(&commit(head)))
            && self.objects.git.run_bytes(&["ls-tree", "-r", "--name-only", &head]).await.is_err()
        {
            self.report
                .fail(format!("the commit {head}{} has too many files to list", last.place()));
            failed.insert(commit(&head));
        }
        if let Err(error) = self.objects.copy_lfs().await {
            self.report.fail(error.message);
        }
        failed
    }

    /// Returns those that failed.
    async fn import(&mut self, revisions: &[String]) -> BTreeSet<String> {
        let Err(ImportFailure { revisions, error }) = self.objects.run(revisions).await else {
            return BTreeSet::new();
        };
        let place = self.last.place();
        self.report.fail(format!("its objects{place} are corrupt, missing or too large ({error})"));
        revisions
    }

    /// What the sandbox has staged, with its blobs imported. Nothing, if its index is unreadable.
    pub async fn import_staged(&mut self) -> Result<Staged> {
        let (last, ObjectImport { git, volume, .. }) = (self.last, self.objects);
        let is_new = self.seen.index_version != last.index_version;
        let Some(head) = self.seen.head.as_ref().filter(|head| is_new || **head != last.head)
        else {
            return Ok(last.staged.clone());
        };
        let (volume, index) = (volume.clone(), last.location.git_dir.join("index"));
        let mut copy = NamedTempFile::new_in(&self.objects.folder).at("copy", &index)?;
        let copy = blocking(move || {
            Ok(volume.copy_to(&index, copy.as_file_mut(), MAX_INDEX_BYTES)?.map(|_| copy))
        });
        let Ok(Some(copy)) = copy.await else { return Ok(Staged::new()) };
        let git = git.with_env("GIT_INDEX_FILE", copy.path()).with_env("GIT_ALLOW_PROTOCOL", "");
        let Ok(staged) = index::staged(&git, &head.commit).await else { return Ok(Staged::new()) };
        let new = Vec::from_iter(&index::blobs(&staged) - &index::blobs(&last.staged));
        if self.import(&new).await.is_empty() {
            return Ok(staged);
        }
        // So that the next sync tries again.
        self.seen.index_version.clear();
        Ok(Staged::new())
    }
}
