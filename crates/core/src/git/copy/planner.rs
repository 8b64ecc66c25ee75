//! Plans the copies, so that no symlink or script points at the user's checkout, or at nothing.
//!
//! A symlink whose target the worktree also has becomes relative, so it works wherever the worktree
//! is mounted. A target that only the checkout has is copied along. A symlink out of the repository
//! becomes absolute, and is followed only if the user named the symlink itself.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::embedded_paths::{is_python_environment, may_hold_path, read_script, relocated};
use super::{CopyPlan, CopySource, copy_failed};
use crate::cancel::{self, Cancel, blocking};
use crate::error::{AtPath, Result};
use crate::git::files::{is_same, normalized};
use crate::git::{Checkout, Git, Repo, Worktree};
use crate::process::{os, parallel_walk};

/// With `follows_links`, each of `paths` that is a symlink is replaced by its content.
pub async fn plan_copy(
    Worktree { repo, checkout, .. }: &Worktree,
    paths: &[String],
    follows_links: bool,
    cancel: &Cancel,
) -> Result<CopyPlan> {
    let root = &repo.checkout.root;
    let worktrees = root.join(&repo.prefix).join(".sandcastle/worktrees");
    let skipped = vec![root.join(".git"), checkout.common_dir.clone(), worktrees];
    let plan = CopyPlan { skipped, ..CopyPlan::default() };
    let (repo, worktree, cancel) = (Arc::clone(repo), checkout.clone(), cancel.clone());
    let mut planner = CopyPlanner { repo, worktree, cancel, plan, git: None, ignored: [].into() };
    let paths = paths.to_vec();
    blocking(move || {
        paths.iter().for_each(|path| planner.add_named(path, follows_links));
        let (mut next, mut candidates) = (0, Vec::new());
        // Planning a symlink may add a source.
        while let Some(source) = planner.plan.sources.get(next).cloned() {
            next += 1;
            let scripts = planner.add_contents(&source);
            candidates.extend(scripts.map_err(|error| copy_failed(&source.name, error))?);
        }
        Ok(planner.finish(candidates))
    })
    .await
}

/// Its methods block.
struct CopyPlanner {
    repo: Arc<Repo>,
    worktree: Checkout,
    cancel: Cancel,
    plan: CopyPlan,
    /// Opened on first use, since most plans need no git.
    git: Option<Git>,
    /// Git's answers so far.
    ignored: HashMap<PathBuf, bool>,
}

impl CopyPlanner {
    /// The top of the user's checkout.
    fn root(&self) -> &Path {
        &self.repo.checkout.root
    }

    fn is_skipped(&self, path: &Path) -> bool {
        self.plan.skipped.iter().any(|skipped| path.starts_with(skipped))
    }

    /// Adds the entry `name` of `copyToWorktree`.
    fn add_named(&mut self, name: &str, follows_links: bool) {
        let to = self.repo.prefix.join(normalized(name));
        let path = self.root().join(&to);
        let Ok(real) = os::canonicalize(&path) else { return };
        let from = with_real_folder(&path).unwrap_or(real.clone());
        if self.is_skipped(&from) {
            return;
        }
        // The repository may itself track a symlink among the folders, which is fine if it stays inside.
        let top = &self.worktree.root;
        let inside = |real: PathBuf| Some(real.strip_prefix(top).ok()?.to_owned());
        let to = with_real_folder(&top.join(&to)).and_then(inside).unwrap_or(to);
        let mut source = CopySource { name: name.into(), from, to };
        if let Ok(target) = fs::read_link(&source.from) {
            let is_outward = !real.starts_with(self.root()) && !self.is_checked_out(&source);
            // An absolute symlink to a folder works as it is, and the folder may be too large to copy.
            let is_shared = target.is_absolute() && real.is_dir() && !is_python_environment(&real);
            if (follows_links || (is_outward && !is_shared)) && !self.root().starts_with(&real) {
                source.from = real;
            }
        }
        self.plan.sources.push(source);
    }

    /// Plans the symlinks in `source`, and returns the files that may contain a host path.
    fn add_contents(&mut self, source: &CopySource) -> Result<Vec<CopySource>> {
        let [links, scripts] = scan(source.clone(), &self.plan.skipped, &self.cancel)?;
        for link in links {
            cancel::check(&self.cancel)?;
            if !self.is_checked_out(&link) {
                let is_named = link.to == source.to;
                self.add_link(link, is_named)?;
            }
        }
        Ok(scripts)
    }

    /// Whether the worktree has an identical file already, as it does for a tracked one.
    fn is_checked_out(&self, CopySource { from, to, .. }: &CopySource) -> bool {
        let there = self.worktree.root.join(to);
        there.symlink_metadata().is_ok_and(|it| !it.is_dir()) && is_same(from, &there)
    }

    fn add_link(&mut self, link: CopySource, is_named: bool) -> Result<()> {
        let written = fs::read_link(&link.from).at("read", &link.from)?;
        let target = lexical(&link.from.with_file_name(&written));
        let real = || os::canonicalize(&target).ok();
        let mut inside = self.counterpart(&target).or_else(|| self.counterpart(&real()?));
        if let Some(to) = inside.clone().filter(|path| self.is_missing(path))
            && let Some(from) = real()
        {
            if !self.can_copy_for(&link, &from) {
                inside = None;
            } else if self.is_ignored(&to, from.is_dir())? {
                self.plan.sources.push(CopySource { name: link.name.clone(), from, to });
            } else {
                // At its own path the agent could commit the target, so it replaces the symlink.
                self.plan.replaced.push(link.from.clone());
                self.plan.sources.push(CopySource { from, ..link });
                return Ok(());
            }
        }
        let wanted = inside.as_ref().map_or(target, |path| relative(&link.to, path));
        if inside.is_none() && (is_named || written.is_relative()) && link.from.exists() {
            self.plan.outward.push(link.clone());
        }
        if wanted != written {
            self.plan.links.push((link.to, wanted));
        }
        Ok(())
    }

    /// The path within the worktree that corresponds to `path` on the host.
    fn counterpart(&self, path: &Path) -> Option<PathBuf> {
        let copied = self.plan.sources.iter().map(|source| (&*source.from, &*source.to));
        let tops = [self.root(), self.root_as_given()].map(|top| (top, Path::new("")));
        let mut moves = copied.chain(tops).filter(|_| !self.is_skipped(path));
        moves.find_map(|(from, to)| Some(to.iter().chain(path.strip_prefix(from).ok()?).collect()))
    }

    /// The top of the checkout as the caller spelled it, with symlinks unresolved.
    fn root_as_given(&self) -> &Path {
        let top = self.repo.dir.ancestors().nth(self.repo.prefix.iter().count());
        top.filter(|top| os::canonicalize(top).is_ok_and(|real| real == self.root()))
            .unwrap_or(self.root())
    }

    fn is_missing(&self, path: &Path) -> bool {
        let is_copied = |it: &CopySource| path.starts_with(&it.to) || it.to.starts_with(path);
        !self.plan.sources.iter().any(is_copied) && !self.worktree.root.join(path).exists()
    }

    /// Whether `real`, the target of `link`, may be copied along. That excludes `.sandcastle/.env`,
    /// and a Python environment's interpreter, which is useless without its library.
    fn can_copy_for(&self, link: &CopySource, real: &Path) -> bool {
        let is_interpreter = link.from.ancestors().nth(2).is_some_and(is_python_environment);
        let is_own = |inside: &Path| inside.iter().any(|folder| folder == ".sandcastle");
        real.strip_prefix(self.root()).is_ok_and(|inside| !is_own(inside))
            && !self.is_skipped(real)
            && !is_interpreter
    }

    /// Asks about the outermost folders first, since many symlinks lead into a few of those.
    fn is_ignored(&mut self, target: &Path, is_folder: bool) -> Result<bool> {
        let cancel = self.cancel.clone();
        tokio::runtime::Handle::current().block_on(cancel::scope(&cancel, async {
            let git = match &mut self.git {
                Some(git) => git,
                none => none.insert(self.repo.git_in(&self.worktree).await?),
            };
            let mut path = PathBuf::new();
            for step in target {
                path.push(step);
                if !self.ignored.contains_key(&path) {
                    let answer = if is_folder || path != target {
                        git.ignores_folder(&path.to_string_lossy()).await
                    } else {
                        git.ignores(&Path::new(".").join(&path)).await
                    };
                    // Git fails on a path in a submodule or behind a symlink.
                    self.ignored.insert(path.clone(), answer.unwrap_or(false));
                }
                if self.ignored.get(&path) == Some(&true) {
                    return Ok(true);
                }
            }
            Ok(false)
        }))
    }

    /// Picks from `candidates` the files that do contain a host path.
    fn finish(self, mut candidates: Vec<CopySource>) -> CopyPlan {
        candidates.retain(|file| !self.is_checked_out(file));
        let folders = self.plan.sources.iter().filter(|source| source.from.is_dir());
        let displaced = folders.filter(|source| source.from != self.root().join(&source.to));
        let mut moves: Vec<_> = displaced.map(|it| (it.from.clone(), it.to.clone())).collect();
        moves.extend([self.root(), self.root_as_given()].map(|top| (top.into(), PathBuf::new())));
        let mut plan = CopyPlan { moves, ..self.plan };
        let moves = plan.moves_to("");
        for CopySource { from, to, .. } in candidates {
            // An unreadable file fails later, when it is copied.
            let text = File::open(from).and_then(read_script).ok().flatten();
            if text.is_some_and(|text| relocated(&text, &moves) != text) {
                plan.scripts.push(to);
            }
        }
        plan
    }
}

/// `path`, with the symlinks resolved in all but its last component.
fn with_real_folder(path: &Path) -> Option<PathBuf> {
    Some(os::canonicalize(path.parent()?).ok()?.join(path.file_name()?))
}

/// `path` without `.` and `..`. It need not exist.
fn lexical(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            part => plain.push(part),
        }
    }
    plain
}

/// The relative path by which a symlink at `link` reaches `target`.
fn relative(link: &Path, target: &Path) -> PathBuf {
    let folder = link.parent().unwrap_or(link);
    let shared = folder.iter().zip(target).take_while(|(one, other)| one == other).count();
    let up = folder.iter().skip(shared).map(|_| Component::ParentDir.as_os_str());
    let path: PathBuf = up.chain(target.iter().skip(shared)).collect();
    if path.as_os_str().is_empty() { ".".into() } else { path }
}

/// The symlinks in `top`, and the files that may contain a host path. Opens no file, but blocks.
fn scan(top: CopySource, skipped: &[PathBuf], cancel: &Cancel) -> Result<[Vec<CopySource>; 2]> {
    if top.from.is_symlink() {
        return Ok([vec![top], Vec::new()]);
    }
    let found = Mutex::new((Vec::new(), Vec::new()));
    let list = |folder: CopySource| {
        cancel::check(cancel)?;
        let mut subfolders = Vec::new();
        for entry in fs::read_dir(&folder.from).at("read", &folder.from)? {
            let entry = entry.at("read", &folder.from)?;
            let (name, kind) = (entry.file_name(), entry.file_type().at("read", &folder.from)?);
            let to = || folder.to.join(&name);
            let source = || CopySource { name: folder.name.clone(), from: entry.path(), to: to() };
            if kind.is_file() && may_hold_path(&folder.from, &name.to_string_lossy()) {
                found.lock().1.push(source());
            } else if kind.is_symlink() {
                found.lock().0.push(source());
            } else if kind.is_dir() && !skipped.contains(&entry.path()) {
                subfolders.push(source());
            }
        }
        Ok(subfolders)
    };
    if top.from.is_dir() {
        parallel_walk(top, list)?;
    }
    let (mut links, scripts) = std::mem::take(&mut *found.lock());
    links.sort_by(|one, other| one.to.cmp(&other.to));
    Ok([links, scripts])
}
