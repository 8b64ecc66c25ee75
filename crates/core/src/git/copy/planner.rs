//! Working out how `copyToWorktree`'s files must differ from the originals, so that none points at
//! the user's checkout, or at nothing.
//!
//! A link whose target the worktree has too becomes relative, which holds wherever that is mounted.
//! A target that only the checkout has is copied along. A link out of the repository becomes
//! absolute, and is followed only if the user named the link itself.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Component, Path, PathBuf};

use super::copy::{copy_failed, normalized};
use super::copy_scan::scan;
use super::embedded_paths::{is_python_environment, read_script, relocated};
use super::{Git, Worktree, fingerprint};
use crate::cancel::{self, Cancel, blocking};
use crate::error::{AtPath, Result};

/// Something to copy.
#[derive(Clone)]
pub struct CopySource {
    /// The entry of `copyToWorktree` that led to it.
    pub name: String,
    /// With no link among its folders.
    pub from: PathBuf,
    /// From the top of the worktree.
    pub to: PathBuf,
}

/// Every relative path in it starts at the top of the worktree.
#[derive(Default)]
pub struct CopyPlan {
    pub sources: Vec<CopySource>,
    /// The links that need another target, and that target.
    pub(super) links: Vec<(PathBuf, PathBuf)>,
    /// The files that hold the path of one of `moves`.
    pub(super) scripts: Vec<PathBuf>,
    /// Folders on the host, and where their counterparts are.
    pub(super) moves: Vec<(PathBuf, PathBuf)>,
    /// Links out of the repository that a sandbox may be unable to follow.
    pub(super) outward: Vec<CopySource>,
    /// Git's and our own folders in the checkout.
    pub(super) skipped: Vec<PathBuf>,
    /// The links in the checkout whose content is copied in their place.
    pub(super) replaced: Vec<PathBuf>,
}

impl CopyPlan {
    /// Whether the originals will do as they are.
    pub fn is_verbatim(&self) -> bool {
        let is_nested = self.outermost().len() < self.sources.len();
        self.links.is_empty() && self.scripts.is_empty() && !is_nested
    }

    /// The sources that don't go inside another.
    pub fn outermost(&self) -> Vec<CopySource> {
        let is_nested = |one: &CopySource| {
            self.sources.iter().any(|other| one.to != other.to && one.to.starts_with(&other.to))
        };
        self.sources.iter().filter(|source| !is_nested(source)).cloned().collect()
    }

    /// `moves`, for a worktree that is at `top`.
    pub(super) fn moves_to(&self, top: &str) -> Vec<(String, String)> {
        let text = |(from, to): &(PathBuf, PathBuf)| {
            let steps = to.iter().map(|step| format!("/{}", step.display()));
            (from.display().to_string(), format!("{top}{}", steps.collect::<String>()))
        };
        self.moves.iter().map(text).collect()
    }
}

struct CopyPlanner<'a> {
    worktree: &'a Worktree,
    cancel: &'a Cancel,
    plan: CopyPlan,
    git: Option<Git>,
    ignored: HashMap<PathBuf, bool>,
}

impl Worktree {
    /// With `follows_links`, each of `paths` that is a link is replaced by its content.
    pub async fn plan_copy(
        &self,
        paths: &[String],
        follows_links: bool,
        cancel: &Cancel,
    ) -> Result<CopyPlan> {
        let root = &self.repo.checkout.root;
        let own = root.join(&self.repo.prefix).join(".sandcastle/worktrees");
        let skipped = vec![root.join(".git"), self.checkout.common_dir.clone(), own];
        let plan = CopyPlan { skipped, ..CopyPlan::default() };
        let mut planner =
            CopyPlanner { worktree: self, cancel, plan, git: None, ignored: HashMap::new() };
        paths.iter().for_each(|path| planner.add_named(path, follows_links));
        let (mut next, mut candidates) = (0, Vec::new());
        // Planning a link may add a source.
        while let Some(source) = planner.plan.sources.get(next).cloned() {
            next += 1;
            let planned = planner.add_contents(&source).await;
            candidates.extend(planned.map_err(|error| copy_failed(&source.name, error))?);
        }
        planner.finish(candidates).await
    }
}

impl CopyPlanner<'_> {
    fn root(&self) -> &Path {
        &self.worktree.repo.checkout.root
    }

    fn is_skipped(&self, path: &Path) -> bool {
        self.plan.skipped.iter().any(|skipped| path.starts_with(skipped))
    }

    fn add_named(&mut self, name: &str, follows_links: bool) {
        let to = self.worktree.repo.prefix.join(normalized(name));
        let path = self.root().join(&to);
        let Ok(real) = dunce::canonicalize(&path) else { return };
        let from = with_real_folder(&path).unwrap_or(real.clone());
        if self.is_skipped(&from) {
            return;
        }
        // The repository may itself keep a link among the folders, which is fine if it stays inside.
        let top = &self.worktree.checkout.root;
        let inside = |real: PathBuf| Some(real.strip_prefix(top).ok()?.to_owned());
        let to = with_real_folder(&top.join(&to)).and_then(inside).unwrap_or(to);
        let mut source = CopySource { name: name.into(), from, to };
        if let Ok(target) = fs::read_link(&source.from) {
            let is_outward = !real.starts_with(self.root()) && !self.is_checked_out(&source);
            // An absolute link to a folder works as it is, and may lead to more than can be copied.
            let is_shared = target.is_absolute() && real.is_dir() && !is_python_environment(&real);
            if (follows_links || (is_outward && !is_shared)) && !self.root().starts_with(&real) {
                source.from = real;
            }
        }
        self.plan.sources.push(source);
    }

    /// Plans the links in `source`, and returns the files that may hold a path.
    async fn add_contents(&mut self, source: &CopySource) -> Result<Vec<CopySource>> {
        let (top, skipped, cancel) =
            (source.clone(), self.plan.skipped.clone(), self.cancel.clone());
        let (links, scripts) = blocking(move || scan(top, &skipped, &cancel)).await?;
        for link in links {
            cancel::check(self.cancel)?;
            if !self.is_checked_out(&link) {
                let is_named = link.to == source.to;
                self.add_link(link, is_named).await?;
            }
        }
        Ok(scripts)
    }

    /// Whether the worktree has the very same already, as it has whatever is tracked.
    fn is_checked_out(&self, CopySource { from, to, .. }: &CopySource) -> bool {
        let there = self.worktree.checkout.root.join(to);
        there.symlink_metadata().is_ok_and(|it| !it.is_dir()) && fingerprint::is_same(from, &there)
    }

    async fn add_link(&mut self, link: CopySource, is_named: bool) -> Result<()> {
        let written = fs::read_link(&link.from).at("read", &link.from)?;
        let target = lexical(&link.from.with_file_name(&written));
        let real = || dunce::canonicalize(&target).ok();
        let mut place = self.counterpart(&target).or_else(|| self.counterpart(&real()?));
        if let Some(missing) = place.clone().filter(|place| self.is_missing(place)) {
            match real().filter(|real| self.can_copy_for(&link, real)) {
                None if real().is_none() => {}
                None => place = None,
                Some(from) if self.is_ignored(&missing, from.is_dir()).await? => {
                    self.plan.sources.push(CopySource {
                        name: link.name.clone(),
                        from,
                        to: missing,
                    });
                }
                // In its own place, the agent could commit it.
                Some(from) => {
                    self.plan.replaced.push(link.from.clone());
                    self.plan.sources.push(CopySource { from, ..link });
                    return Ok(());
                }
            }
        }
        let wanted = place.as_ref().map_or(target, |place| relative(&link.to, place));
        if place.is_none() && (is_named || written.is_relative()) && link.from.exists() {
            self.plan.outward.push(link.clone());
        }
        if wanted != written {
            self.plan.links.push((link.to, wanted));
        }
        Ok(())
    }

    /// Where the worktree has, or would have, what is at `path` on the host.
    fn counterpart(&self, path: &Path) -> Option<PathBuf> {
        let copied = self.plan.sources.iter().map(|source| (&*source.from, &*source.to));
        let tops = [self.root(), self.root_as_given()].map(|top| (top, Path::new("")));
        let mut places = copied.chain(tops).filter(|_| !self.is_skipped(path));
        places.find_map(|(from, to)| Some(to.iter().chain(path.strip_prefix(from).ok()?).collect()))
    }

    /// The top of the checkout as the caller reached it, links and all.
    fn root_as_given(&self) -> &Path {
        let repo = &self.worktree.repo;
        let top = repo.dir.ancestors().nth(repo.prefix.iter().count());
        top.filter(|top| dunce::canonicalize(top).is_ok_and(|real| real == self.root()))
            .unwrap_or(self.root())
    }

    fn is_missing(&self, place: &Path) -> bool {
        let is_copied = |it: &CopySource| place.starts_with(&it.to) || it.to.starts_with(place);
        !self.plan.sources.iter().any(is_copied)
            && !self.worktree.checkout.root.join(place).exists()
    }

    /// Not our own `.env`, nor an environment's interpreter, which is of no use without its library.
    fn can_copy_for(&self, link: &CopySource, real: &Path) -> bool {
        let is_interpreter = link.from.ancestors().nth(2).is_some_and(is_python_environment);
        let is_own = |inside: &Path| inside.iter().any(|folder| folder == ".sandcastle");
        real.strip_prefix(self.root()).is_ok_and(|inside| !is_own(inside))
            && !self.is_skipped(real)
            && !is_interpreter
    }

    /// Asks about the outermost folders first, since many links lead into few of those.
    async fn is_ignored(&mut self, place: &Path, is_folder: bool) -> Result<bool> {
        let git = match &mut self.git {
            Some(git) => git,
            none => none.insert(self.worktree.repo.git_in(&self.worktree.checkout).await?),
        };
        let mut path = PathBuf::new();
        for step in place {
            path.push(step);
            if !self.ignored.contains_key(&path) {
                // Git refuses a path in a submodule or behind a link.
                let answer = if is_folder || path != place {
                    git.ignores_folder(&path.to_string_lossy()).await
                } else {
                    git.ignores(&Path::new(".").join(&path)).await
                };
                self.ignored.insert(path.clone(), answer.unwrap_or(false));
            }
            if self.ignored.get(&path) == Some(&true) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn finish(self, mut candidates: Vec<CopySource>) -> Result<CopyPlan> {
        candidates.retain(|file| !self.is_checked_out(file));
        let is_displaced =
            |it: &&CopySource| it.from != self.root().join(&it.to) && it.from.is_dir();
        let displaced = self.plan.sources.iter().filter(is_displaced);
        let mut moves: Vec<_> = displaced.map(|it| (it.from.clone(), it.to.clone())).collect();
        moves.extend([self.root(), self.root_as_given()].map(|top| (top.into(), PathBuf::new())));
        let mut plan = CopyPlan { moves, ..self.plan };
        blocking(move || {
            let moves = plan.moves_to("");
            for CopySource { from, to, .. } in candidates {
                // If it can't be read, copying it will say so.
                let text = File::open(from).and_then(read_script).ok().flatten();
                if text.is_some_and(|text| relocated(&text, &moves) != text) {
                    plan.scripts.push(to);
                }
            }
            Ok(plan)
        })
        .await
    }
}

/// `path`, with the links resolved in all but its last part.
fn with_real_folder(path: &Path) -> Option<PathBuf> {
    Some(dunce::canonicalize(path.parent()?).ok()?.join(path.file_name()?))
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

/// What a link at `link` must say to reach `target`.
fn relative(link: &Path, target: &Path) -> PathBuf {
    let folder = link.parent().unwrap_or(link);
    let shared = folder.iter().zip(target).take_while(|(one, other)| one == other).count();
    let up = folder.iter().skip(shared).map(|_| Component::ParentDir.as_os_str());
    let path: PathBuf = up.chain(target.iter().skip(shared)).collect();
    if path.as_os_str().is_empty() { ".".into() } else { path }
}
