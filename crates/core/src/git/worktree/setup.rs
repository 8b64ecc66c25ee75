//! Tells the files that a step of set-up wrote from those that were there before it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::SystemTime;

use super::{Worktree, save_files};
use crate::cancel::blocking;
use crate::error::Result;
use crate::events::Reporter;
use crate::git::changes::{ChangeState, scan, setup_record};
use crate::git::files::{is_same, normalized};

/// The changed paths that a worktree had before a step of set-up, which are not that step's.
#[derive(Default)]
pub struct SetupBaseline {
    work: Vec<PathBuf>,
    ignored: Vec<PathBuf>,
}

impl SetupBaseline {
    pub async fn take(Worktree { repo, checkout, is_new, .. }: &Worktree) -> Result<Self> {
        let mut baseline = Self::default();
        if !is_new {
            let changes = scan(repo, checkout).await?.all;
            for change in setup_record::partition(checkout, changes).await?.1 {
                match change.state {
                    ChangeState::Ignored => baseline.ignored.push(change.path),
                    _ => baseline.work.push(change.path),
                }
            }
        }
        Ok(baseline)
    }

    /// Saves on a rescue branch the work that copying `paths` into the worktree would overwrite.
    pub async fn save_overwritten(
        &mut self,
        worktree: &Worktree,
        paths: &[String],
        report: &Reporter,
    ) -> Result<()> {
        let repo = &worktree.repo;
        let copied: Vec<_> = paths.iter().map(|path| repo.prefix.join(normalized(path))).collect();
        let (from, to) = (repo.checkout.root.clone(), worktree.checkout.root.clone());
        let is_overwritten = move |path: &PathBuf| {
            let (source, target) = (from.join(path), to.join(path));
            copied.iter().any(|top| path.starts_with(top))
                && source.is_file()
                && target.is_file()
                && !is_same(&source, &target)
        };
        let work = self.work.clone();
        let (overwritten, kept) =
            blocking(move || Ok(work.into_iter().partition(is_overwritten))).await?;
        let description = "Edits that copyToWorktree is about to overwrite";
        save_files(worktree, overwritten, description, report).await?;
        self.work = kept;
        Ok(())
    }

    /// Records everything that has changed since the baseline as made by set-up.
    pub async fn record(self, Worktree { repo, checkout, .. }: &Worktree) -> Result<()> {
        let now = SystemTime::now();
        let mut changes = scan(repo, checkout).await?.all;
        let listed: HashSet<_> = changes.iter().map(|change| &change.path).collect();
        // If earlier work is gone, a hook may have moved it, and any new file could be that work.
        if self.work.iter().any(|path| !listed.contains(path)) {
            return Ok(());
        }
        let earlier: HashSet<_> = self.work.iter().chain(&self.ignored).map(|it| &**it).collect();
        changes.retain(|change| {
            change.state != ChangeState::Staged
                && !change.path.ancestors().any(|top| earlier.contains(top))
        });
        setup_record::write(checkout, changes, now).await
    }
}

/// The untracked files that set-up made and nobody has changed since.
pub async fn unchanged_setup_files(worktree: &Worktree) -> Result<HashSet<PathBuf>> {
    if !setup_record::file(&worktree.checkout).exists() {
        return Ok(HashSet::new());
    }
    let mut changes = scan(&worktree.repo, &worktree.checkout).await?.all;
    changes.retain(|change| change.state == ChangeState::Untracked);
    let (unchanged, _) = setup_record::partition(&worktree.checkout, changes).await?;
    Ok(unchanged.into_iter().map(|change| change.path).collect())
}
