//! Copies files and folders into a worktree, in parallel and with reflinks where possible.
//!
//! A reused worktree holds whatever a sandbox left there, so a symlink in it is replaced, never
//! written through.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use reflink_copy::reflink;

use super::embedded_paths::{read_script, relocated};
use super::{CopyPlan, CopySource, copy_failed};
use crate::cancel::{self, Cancel, blocking};
use crate::error::{AtPath, Result};
use crate::git::checkout::git_dir_of;
use crate::process::{os, parallel_walk};
use crate::state::atomic;

/// The files that a plan has put in a folder.
pub struct CopiedFiles {
    plan: CopyPlan,
    folder: PathBuf,
    /// The path of `folder` that the scripts contain at present.
    seen_at: Mutex<String>,
}

impl CopiedFiles {
    /// Copies into `folder`, which the users of the copies will see at the path `seen_at`.
    pub async fn create(
        plan: CopyPlan,
        folder: &Path,
        seen_at: &str,
        cancel: &Cancel,
    ) -> Result<Arc<Self>> {
        let folder = os::canonicalize(folder).at("open", folder)?;
        let (seen_at, cancel) = (seen_at.to_owned(), cancel.clone());
        blocking(move || {
            let copier = Copier::new([&plan.skipped[..], &plan.replaced].concat(), cancel);
            for CopySource { name, from, to } in &plan.sources {
                copier.copy(from, &folder, to).map_err(|error| copy_failed(name, error))?;
            }
            let failed = |path: &Path, error| copy_failed(&path.to_string_lossy(), error);
            for (link, target) in &plan.links {
                let path = folder.join(link);
                let made = os::remove_file(&path).and_then(|()| os::symlink(target, &path));
                made.at("link", &path).map_err(|error| failed(link, error))?;
            }
            let moves = plan.moves_to(&seen_at);
            for script in &plan.scripts {
                let path = folder.join(script);
                rewrite(&path, &moves).at("write", &path).map_err(|error| failed(script, error))?;
            }
            Ok(Arc::new(Self { plan, folder, seen_at: Mutex::new(seen_at) }))
        })
        .await
    }

    pub fn sources(&self) -> &[CopySource] {
        &self.plan.sources
    }

    /// The symlinks out of the repository, which a sandbox may be unable to follow.
    pub fn outward_links(&self) -> &[CopySource] {
        &self.plan.outward
    }

    /// Whether the scripts work in a sandbox that has the folder at `path`.
    pub fn are_valid_at(&self, path: &str) -> bool {
        self.plan.scripts.is_empty() || *self.seen_at.lock() == path
    }

    /// Rewrites the scripts for a sandbox that has the folder at `path`.
    pub async fn relocate_to(self: Arc<Self>, path: String) -> Result<()> {
        blocking(move || {
            let mut seen_at = self.seen_at.lock();
            let moves = [(std::mem::replace(&mut *seen_at, path.clone()), path)];
            for script in self.plan.scripts.iter().map(|script| self.folder.join(script)) {
                // An agent may have deleted the script, or put a symlink in its path.
                if script.is_file() && os::canonicalize(&script).is_ok_and(|it| it == script) {
                    rewrite(&script, &moves).at("write", &script)?;
                }
            }
            Ok(())
        })
        .await
    }
}

fn rewrite(script: &Path, moves: &[(String, String)]) -> io::Result<()> {
    let file = os::open_regular(File::options().read(true), script)?;
    let permissions = file.metadata()?.permissions();
    let Some(text) = read_script(file)? else { return Ok(()) };
    atomic::write_with(script, |draft| {
        draft.write_all(&relocated(&text, moves))?;
        draft.set_permissions(permissions)
    })
}

struct Copier {
    cancel: Cancel,
    skipped: Vec<PathBuf>,
    may_reflink: AtomicBool,
}

struct CopyJob {
    source: PathBuf,
    target: PathBuf,
    kind: fs::FileType,
    /// If so, nothing can be at `target` yet.
    is_in_new_folder: bool,
}

impl Copier {
    fn new(skipped: Vec<PathBuf>, cancel: Cancel) -> Self {
        Self { cancel, skipped, may_reflink: AtomicBool::new(true) }
    }

    /// Copies `source` to `relative` in `root`, which is canonical. Blocks.
    fn copy(&self, source: &Path, root: &Path, relative: &Path) -> Result<()> {
        if self.is_skipped(source) {
            return Ok(());
        }
        let mut target = root.to_owned();
        for folder in relative.parent().into_iter().flatten() {
            target.push(folder);
            // The repository may itself track a symlink here, which is fine if it stays inside.
            match os::canonicalize(&target) {
                Ok(real) if real.starts_with(root) && real.is_dir() => target = real,
                _ => drop(make_folder(&target).at("create", &target)?),
            }
        }
        target.extend(relative.file_name());
        let kind = fs::symlink_metadata(source).at("read", source)?.file_type();
        let job = CopyJob { source: source.into(), target, kind, is_in_new_folder: false };
        if kind.is_dir() {
            parallel_walk(job, |folder| self.copy_folder(&folder))
        } else {
            self.copy_file(&job)
        }
    }

    /// A submodule's `.git` is skipped too: it leads into the user's git folder, or nowhere.
    fn is_skipped(&self, source: &Path) -> bool {
        let is_inside = |dir: PathBuf| self.skipped.iter().any(|skipped| dir.starts_with(skipped));
        let leads_to_skipped = |folder| git_dir_of(folder).is_ok_and(is_inside);
        self.skipped.iter().any(|skipped| skipped.as_os_str() == source)
            || (source.ends_with(".git") && source.parent().is_some_and(leads_to_skipped))
    }

    /// Copies the files, and returns the subfolders.
    fn copy_folder(&self, CopyJob { source, target, .. }: &CopyJob) -> Result<Vec<CopyJob>> {
        let is_in_new_folder = make_folder(target).at("create", target)?;
        let mut subfolders = Vec::new();
        for entry in fs::read_dir(source).at("read", source)? {
            cancel::check(&self.cancel)?;
            let entry = entry.at("read", source)?;
            let kind = entry.file_type().at("read", source)?;
            let (source, target) = (entry.path(), target.join(entry.file_name()));
            match (CopyJob { source, target, kind, is_in_new_folder }) {
                job if self.is_skipped(&job.source) => {}
                job if kind.is_dir() => subfolders.push(job),
                job => self.copy_file(&job)?,
            }
        }
        Ok(subfolders)
    }

    fn copy_file(&self, job: &CopyJob) -> Result<()> {
        let CopyJob { source, target, kind, is_in_new_folder } = job;
        // Sockets and FIFOs mean nothing without the process that made them.
        if !kind.is_file() && !kind.is_symlink() {
            return Ok(());
        }
        if !is_in_new_folder
            && let Err(error) = os::remove_file(target)
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error).at("replace", target);
        }
        if kind.is_symlink() {
            return os::copy_link(source, target).at("copy", source);
        }
        if !self.may_reflink.load(Ordering::Relaxed) || reflink(source, target).is_err() {
            self.may_reflink.store(false, Ordering::Relaxed);
            fs::copy(source, target).at("copy", source)?;
        }
        Ok(())
    }
}

/// Replaces a symlink at `path`. Returns whether the folder is new.
fn make_folder(path: &Path) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Ok(meta) if meta.is_dir() => return Ok(false),
        Ok(meta) if meta.is_symlink() => os::remove_file(path)?,
        _ => {}
    }
    fs::create_dir(path).map(|()| true)
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;
    use crate::git::files::normalized;
    use crate::testing::Scratch;

    #[test]
    fn folders_merge_and_links_in_the_worktree_are_not_followed() {
        let scratch = Scratch::new("");
        scratch.sh(
            "mkdir -p from/a/b from/c to/a outside && echo new | tee from/a/b/f from/a/g from/c/h
            chmod +x from/a/g && ln -s b/f from/a/link && echo mine | tee to/a/mine outside/g
            ln -s ../../outside/g to/a/g && ln -s ../../outside to/a/b && ln -s ../outside to/c",
        );
        let copier = Copier::new(Vec::new(), Cancel::new());
        for path in ["a/", "./c/h"].map(normalized) {
            copier.copy(&scratch.path("from").join(&path), &scratch.path("to"), &path).unwrap();
        }
        assert_eq!(scratch.sh("ls outside; cat outside/g"), "g\nmine\n");
        let copied = scratch.sh("cd to; test -x a/g && cat a/mine a/g a/link c/h; readlink a/link");
        assert_eq!(copied, "mine\nnew\nnew\nnew\nb/f\n");
    }
}
