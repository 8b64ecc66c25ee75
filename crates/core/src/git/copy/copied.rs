//! Carries out a [`CopyPlan`], and rewrites the copies when a sandbox mounts them at another path.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::copier::Copier;
use super::embedded_paths::{read_script, relocated};
use super::plan::{CopyPlan, CopySource, copy_failed};
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Result};
use crate::process::os;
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
        let folder = dunce::canonicalize(folder).at("open", folder)?;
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
                if script.is_file() && dunce::canonicalize(&script).is_ok_and(|it| it == script) {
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
