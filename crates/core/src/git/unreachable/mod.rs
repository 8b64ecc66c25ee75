//! Rescues what becomes unreachable while a sandbox works in the host's own git folder.
//!
//! The refs are noted, and compared from time to time. Git does not record who changed
//! a ref, so what the user drops meanwhile is rescued too. Where every ref only moved forward, no
//! process is spawned.

mod save;
mod search;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::search::{FormerTip, Holder};
use super::query::refs::{ReflogEntry, reflog};
use super::query::snapshot::{RefSnapshot, StashEntry};
use super::{Checkout, Git, Head, Repo};
use crate::cancel::{self, Cancel, blocking};
use crate::error::Result;

/// Up to this many moved refs are each tested for a fast-forward. More go to one search.
const MAX_SINGLE_TESTS: usize = 8;

/// One sandbox's record of the refs. Serialisable, so that the sweeper can make the comparison.
#[derive(Serialize, Deserialize)]
pub struct RefWatch {
    checkout: Checkout,
    /// The worktree's branch. `None` in the user's own checkout.
    own_branch: Option<String>,
    noted: Noted,
    /// The commits and stashes that the sandbox's commands made.
    made: BTreeSet<String>,
    /// How many commands are running. While none is, Sandcastle may reset the worktree.
    pub commands: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Noted {
    snapshot: RefSnapshot,
    /// The branches that other runs have locked, and since when. Those runs may rewrite and delete
    /// them.
    in_use: BTreeMap<String, i64>,
    /// The checkout's HEAD, unless it is unborn or unreadable.
    head: Option<Head>,
    reflog_len: usize,
}

impl RefWatch {
    pub fn new(checkout: &Checkout, own_branch: Option<&str>) -> Self {
        let (checkout, own_branch) = (checkout.clone(), own_branch.map(Into::into));
        Self { checkout, own_branch, noted: Noted::default(), made: BTreeSet::new(), commands: 0 }
    }

    /// Notes the refs as they are, whatever has happened to them since the last time.
    pub async fn note(&mut self, repo: &Arc<Repo>) -> Result<()> {
        self.noted = self.read(repo, &repo.reader(&repo.checkout)?).await?.0;
        Ok(())
    }

    /// Saves what has become unreachable since the refs were noted, and notes them again. Returns
    /// the notice for the user, if there is one.
    pub async fn rescue(&mut self, repo: &Arc<Repo>) -> Result<Option<String>> {
        let git = repo.reader(&repo.checkout)?;
        let (now, entries) = self.read(repo, &git).await?;
        self.add_made(&now, &entries);
        let mut tips = self.former_tips(&now);
        tips.retain(|tip| self.commands > 0 || !tip.is_own || self.own_branch.is_none());
        let tips = without_fast_forwards(&git, tips).await;
        let notice = if tips.is_empty() { None } else { Box::pin(self.save(repo, tips)).await? };
        self.noted = now;
        Ok(notice)
    }

    /// Also returns the reflog of the checkout's HEAD.
    async fn read(&self, repo: &Arc<Repo>, git: &Git) -> Result<(Noted, Vec<ReflogEntry>)> {
        let refs = async {
            let snapshot = RefSnapshot::take(git, &self.checkout, &self.noted.snapshot).await?;
            let (repo, own) = (Arc::clone(repo), self.own_branch.clone());
            blocking(move || {
                let others = snapshot.branches().filter(|it| Some(*it) != own.as_deref());
                let locked = |it: &str| Some((it.to_owned(), repo.branch_locked_since(it)?));
                Ok((others.filter_map(locked).collect(), snapshot))
            })
            .await
        };
        // A command may have wrecked its worktree, and the refs must be rescued all the same.
        let head = async {
            let git = repo.reader(&self.checkout).ok()?;
            Some((git.head().await.ok()?, reflog(&git, "HEAD").await.unwrap_or_default()))
        };
        let (refs, head) = tokio::join!(refs, head);
        let ((in_use, snapshot), (head, entries)) = (refs?, head.unzip());
        let entries = entries.unwrap_or_default();
        Ok((Noted { snapshot, in_use, head, reflog_len: entries.len() }, entries))
    }

    fn add_made(&mut self, now: &Noted, entries: &[ReflogEntry]) {
        if self.noted.head.is_some() {
            let new = entries.iter().take(entries.len().saturating_sub(self.noted.reflog_len));
            self.made.extend(new.filter(|it| !it.is_jump()).map(|it| it.commit.clone()));
        }
        // In the user's own checkout, a new stash may well be theirs.
        if let Some(branch) = &self.own_branch {
            let old = self.noted.snapshot.stashed_commits();
            let new = now.snapshot.stashes.iter().filter(|it| !old.contains(&*it.commit));
            self.made.extend(new.filter(|it| it.was_made_on(branch)).map(|it| it.commit.clone()));
        }
    }

    /// What the refs, the stash and the detached HEADs held when they were noted, and don't `now`.
    fn former_tips(&self, now: &Noted) -> Vec<FormerTip> {
        let (Noted { snapshot: before, in_use, head, .. }, after) = (&self.noted, &now.snapshot);
        let mut tips = Vec::new();
        let mut add = |holder, old: &String, new: Option<&String>, is_own| {
            if new != Some(old) {
                tips.push(FormerTip { holder, old: old.clone(), new: new.cloned(), is_own });
            }
        };
        let own_branch =
            self.own_branch.as_ref().or(head.as_ref().and_then(|it| it.branch.as_ref()));
        let own_ref = own_branch.map(|branch| format!("refs/heads/{branch}"));
        let has_changed = before.refs != after.refs;
        for (name, old) in before.lasting_refs().filter(|_| has_changed) {
            let new = after.refs.get(name);
            let is_in_use =
                name.strip_prefix("refs/heads/").is_some_and(|it| in_use.contains_key(it));
            // A run never deletes its branch while its worktree is on it.
            if !is_in_use || (new.is_none() && after.is_checked_out(name)) {
                add(Holder::Ref(name.clone()), old, new, own_ref.as_ref() == Some(name));
            }
        }
        if let Some(Head { branch: None, commit }) = head {
            let new = now.head.as_ref().map(|it| &it.commit);
            add(Holder::Head("HEAD".into()), commit, new, true);
        }
        for (name, old) in before.detached_heads() {
            let new = after.heads.get(name).filter(|text| !text.starts_with("ref:"));
            add(Holder::Head(name.clone()), old, new, false);
        }
        let stashed = after.stashed_commits();
        let is_gone =
            |it: &StashEntry| !stashed.contains(&*it.commit) && !self.made.contains(&it.commit);
        let is_another_runs = |it: &StashEntry| {
            in_use.iter().any(|(branch, since)| it.was_made_on(branch) && it.time >= *since)
        };
        let gone: Vec<_> = before.stashes.iter().enumerate().filter(|it| is_gone(it.1)).collect();
        // Other runs pop their own stashes. If more than those are gone, the stash was cleared.
        if !gone.iter().all(|it| is_another_runs(it.1)) {
            for (index, entry) in gone {
                let holder = Holder::Stash { index, message: entry.message.clone() };
                add(holder, &entry.commit, None, false);
            }
        }
        tips
    }

    async fn save(&mut self, repo: &Repo, tips: Vec<FormerTip>) -> Result<Option<String>> {
        // With the lock, parallel runs see each other's rescue refs. Without, they save twice.
        let never = Cancel::new();
        let _lock = tokio::select! {
            lock = repo.locks.exclusive("rescue", &never) => lock.ok(),
            () = cancel::cancelled_after_grace() => None,
        };
        // In a partial clone, looking for a pruned object would start a fetch.
        let git = repo.git().await?.with_env("GIT_ALLOW_PROTOCOL", "");
        let now = RefSnapshot::take(&git, &self.checkout, &RefSnapshot::default()).await?;
        let (mut losses, is_worktree) = (Vec::new(), self.own_branch.is_some());
        for loss in search::losses(&git, tips, &now).await? {
            if !search::is_own_rewrite(&git, &loss, &mut self.made, is_worktree).await? {
                losses.push(loss);
            }
        }
        save::save(repo, &git, &losses).await
    }
}

async fn without_fast_forwards(git: &Git, tips: Vec<FormerTip>) -> Vec<FormerTip> {
    let (is_few, mut rest) = (tips.len() <= MAX_SINGLE_TESTS, Vec::new());
    for tip in tips {
        // A tag that moves forward leaves its annotation behind. The search knows no detached HEAD.
        let is_tested = matches!(tip.holder, Holder::Head(_)) || (is_few && !tip.holder.is_tag());
        match tip.new.as_ref().filter(|_| is_tested) {
            Some(new) if git.contains(new, &tip.old).await.unwrap_or(false) => {}
            _ => rest.push(tip),
        }
    }
    rest
}
