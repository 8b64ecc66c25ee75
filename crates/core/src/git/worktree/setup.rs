//! Tells the files that a step of set-up wrote from those that were there before it.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::SystemTime;

use super::Worktree;
use crate::cancel::blocking;
use crate::error::Result;
use crate::events::Reporter;
use crate::git::changes::{Change, ChangeState, scan, setup_record};
use crate::git::files::{is_same, normalized};

/// The changed paths that a worktree had before a step of set-up, which are not that step's.
#[derive(Default)]
pub struct SetupBaseline {
    work: Vec<Change>,
    ignored: Vec<Change>,
}

impl SetupBaseline {
    pub async fn take(Worktree { repo, checkout, is_new, .. }: &Worktree) -> Result<Self> {
        if *is_new {
            return Ok(Self::default());
        }
        let (_, earlier) = setup_record::partition(&scan(repo, checkout).await?, |_| true).await?;
        let (ignored, work) = earlier.into_iter().partition(|it| it.state == ChangeState::Ignored);
        Ok(Self { work, ignored })
    }

    pub fn is_empty(&self) -> bool {
        self.work.is_empty() && self.ignored.is_empty()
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
        let is_overwritten = move |Change { path, .. }: &Change| {
            let (source, target) = (from.join(path), to.join(path));
            copied.iter().any(|top| path.starts_with(top))
                && source.is_file()
                && target.is_file()
                && !is_same(&source, &target)
        };
        let work = self.work.clone();
        let (overwritten, kept): (Vec<Change>, _) =
            blocking(move || Ok(work.into_iter().partition(is_overwritten))).await?;
        let description = "Edits that copyToWorktree is about to overwrite";
        let paths: Vec<_> = overwritten.into_iter().map(|change| change.path).collect();
        worktree.save_files(&paths, description, report).await?;
        self.work = kept;
        Ok(())
    }

    /// Records everything that has changed since the baseline as made by set-up.
    pub async fn record(self, Worktree { repo, checkout, .. }: &Worktree) -> Result<()> {
        let now = SystemTime::now();
        let mut changes = scan(repo, checkout).await?.all;
        let listed: HashSet<_> = changes.iter().map(|change| &change.path).collect();
        // If earlier work is gone, a hook may have moved it, and any new file could be that work.
        if self.work.iter().any(|change| !listed.contains(&change.path)) {
            return Ok(());
        }
        let earlier: HashSet<_> = self.work.iter().chain(&self.ignored).map(|c| &*c.path).collect();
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
    let changes = scan(&worktree.repo, &worktree.checkout).await?;
    let (unchanged, _) = setup_record::partition(&changes, |s| s == ChangeState::Untracked).await?;
    Ok(unchanged.into_iter().map(|change| change.path).collect())
}
