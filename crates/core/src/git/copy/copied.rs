//! Carrying out a [`CopyPlan`], and keeping the copies true to where a sandbox sees them.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::copy::{Copier, copy_failed};
use super::embedded_paths::{read_script, relocated};
use super::{CopyPlan, CopySource};
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Result};
use crate::process::os;
use crate::state::atomic;

/// The files that a plan has put in a folder.
pub struct CopiedFiles {
    plan: CopyPlan,
    folder: PathBuf,
    /// What its scripts call `folder` at present.
    seen_at: Mutex<String>,
}

impl CopyPlan {
    /// Copies into `folder`, which those who use the copies know as `seen_at`.
    pub async fn copy_into(
        self,
        folder: &Path,
        seen_at: &str,
        cancel: &Cancel,
    ) -> Result<Arc<CopiedFiles>> {
        let folder = dunce::canonicalize(folder).at("open", folder)?;
        let (seen_at, cancel) = (seen_at.to_owned(), cancel.clone());
        blocking(move || {
            let copier = Copier::new([&self.skipped[..], &self.replaced].concat(), cancel);
            for CopySource { name, from, to } in &self.sources {
                copier.copy(from, &folder, to).map_err(|error| copy_failed(name, error))?;
            }
            let failed = |path: &Path, error| copy_failed(&path.to_string_lossy(), error);
            for (link, target) in &self.links {
                let path = folder.join(link);
                let made = os::remove_file(&path).and_then(|()| os::symlink(target, &path));
                made.at("link", &path).map_err(|error| failed(link, error))?;
            }
            let moves = self.moves_to(&seen_at);
            for script in &self.scripts {
                let path = folder.join(script);
                rewrite(&path, &moves).at("write", &path).map_err(|error| failed(script, error))?;
            }
            Ok(Arc::new(CopiedFiles { plan: self, folder, seen_at: Mutex::new(seen_at) }))
        })
        .await
    }
}

impl CopiedFiles {
    pub fn sources(&self) -> &[CopySource] {
        &self.plan.sources
    }

    /// The links out of the repository, which a sandbox may be unable to follow.
    pub fn outward_links(&self) -> &[CopySource] {
        &self.plan.outward
    }

    /// Whether the scripts suit a sandbox that has the folder at `path`.
    pub fn are_valid_at(&self, path: &str) -> bool {
        self.plan.scripts.is_empty() || *self.seen_at.lock() == path
    }

    /// Makes the scripts suit a sandbox that has the folder at `path`.
    pub async fn relocate_to(self: Arc<Self>, path: String) -> Result<()> {
        blocking(move || {
            let mut seen_at = self.seen_at.lock();
            let moves = [(std::mem::replace(&mut *seen_at, path.clone()), path)];
            for script in self.plan.scripts.iter().map(|script| self.folder.join(script)) {
                // An agent may have deleted it since, or put a link in its way.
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
