//! Everything that keeps a repository's commits reachable, at one moment.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::ref_files::RefFiles;
use super::ref_list::RefList;
use super::refs::{ReflogEntry, reflog};
use crate::cancel::blocking;
use crate::error::Result;
use crate::git::checkout::SPECULATIVE_MARKER;
use crate::git::files::list_dir;
use crate::git::{Checkout, Git, names};
use crate::state::read_line;

/// Git moves and deletes these by itself, in a fetch, a bisection or a rebase.
const TRANSIENT: [&str; 4] = ["refs/remotes/", "refs/prefetch/", "refs/bisect/", "refs/rewritten/"];

const STASH: &str = "refs/stash";

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct RefSnapshot {
    /// The object of each ref, by full name. Symbolic refs and the stash are left out.
    pub refs: BTreeMap<String, String>,
    /// Newest first.
    pub stashes: Vec<StashEntry>,
    /// What each checkout's `HEAD` file holds, by the name that git has for that HEAD.
    pub heads: BTreeMap<String, String>,
    #[serde(skip)]
    stash_tip: Option<String>,
    /// As they were just before the refs were read.
    #[serde(skip)]
    files: Option<RefFiles>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StashEntry {
    pub commit: String,
    /// In seconds since 1970.
    pub time: i64,
    pub message: String,
}

impl StashEntry {
    pub fn was_made_on(&self, branch: &str) -> bool {
        ["WIP on", "On"].iter().any(|on| self.message.starts_with(&format!("{on} {branch}:")))
    }
}

impl RefSnapshot {
    /// Reads the HEAD of every checkout but `except`. Reuses the refs of `earlier` if none has changed.
    pub async fn take(git: &Git, except: &Checkout, earlier: &Self) -> Result<Self> {
        let (checkout, except) = (git.checkout.clone(), except.clone());
        let (files, heads) =
            blocking(move || Ok((RefFiles::read(&checkout), other_heads(&except)))).await?;
        let (stash_tip, refs) = if files.is_some() && files == earlier.files {
            (earlier.stash_tip.clone(), earlier.refs.clone())
        } else {
            let mut refs = RefList::read(git).await?.direct;
            (refs.remove(STASH), refs)
        };
        let mut stashes = Vec::new();
        if let Some(commit) = stash_tip.clone() {
            let entries = reflog(git, STASH).await?.into_iter();
            let entry =
                |ReflogEntry { commit, time, message }| StashEntry { commit, time, message };
            stashes.extend(entries.map(entry));
            if stashes.is_empty() {
                stashes.push(StashEntry { commit, ..StashEntry::default() });
            }
        }
        Ok(Self { refs, stashes, heads, stash_tip, files })
    }

    /// The refs that someone set on purpose, with their objects.
    pub fn lasting_refs(&self) -> impl Iterator<Item = (&String, &String)> {
        self.refs.iter().filter(|(name, _)| !TRANSIENT.iter().any(|it| name.starts_with(it)))
    }

    pub fn branches(&self) -> impl Iterator<Item = &str> {
        self.refs.keys().filter_map(|name| name.strip_prefix("refs/heads/"))
    }

    pub fn detached_heads(&self) -> impl Iterator<Item = (&String, &String)> {
        self.heads.iter().filter(|(_, text)| names::is_object_id(text))
    }

    pub fn is_checked_out(&self, reference: &str) -> bool {
        self.heads.values().any(|text| text.strip_prefix("ref: ") == Some(reference))
    }

    pub fn stashed_commits(&self) -> BTreeSet<&str> {
        self.stashes.iter().map(|entry| entry.commit.as_str()).collect()
    }
}

fn other_heads(Checkout { git_dir: own, common_dir, .. }: &Checkout) -> BTreeMap<String, String> {
    let head = |git_dir: &Path| {
        let name = match git_dir == common_dir {
            true => "main-worktree/HEAD".into(),
            false => format!("worktrees/{}/HEAD", git_dir.file_name()?.to_string_lossy()),
        };
        Some((name, read_line(&git_dir.join("HEAD"))?))
    };
    // A rebase and a speculative check detach HEAD at commits that they may drop again.
    let signs = ["rebase-merge", "rebase-apply", SPECULATIVE_MARKER];
    let is_transient = |it: &Path| signs.iter().any(|name| it.join(name).exists());
    let git_dirs = list_dir(&common_dir.join("worktrees")).chain([common_dir.clone()]);
    git_dirs.filter(|it| it != own && !is_transient(it)).filter_map(|it| head(&it)).collect()
}
