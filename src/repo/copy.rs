//! `copyToWorktree`.
//!
//! A reused worktree holds whatever a sandbox left there, so a link in it is replaced, never
//! written through.

use std::fs;
use std::io;
use std::path::{Component, Path, PathBuf};

use crate::cancel::{self, Cancel};
use crate::error::{AtPath, Error, Kind, Result};
use crate::process::os;

pub fn check_copy_path(path: &str) -> Result<()> {
    if Path::new(path).components().any(|part| part == Component::ParentDir) {
        return Err(Error::plain(format!(
            "copyToWorktree paths must stay inside the repository. Received: \"{path}\". \
             Use a mount or a hook for anything outside it."
        )));
    }
    Ok(())
}

/// Copies each of `paths` that exists under `from` to the same place under `to`.
pub async fn copy_into(
    from: PathBuf,
    to: PathBuf,
    paths: Vec<String>,
    cancel: Cancel,
) -> Result<()> {
    cancel::blocking(move || {
        // The worktree has its own `.git`, and must not be copied into itself.
        let skipped = [from.join(".git"), from.join(".sandcastle/worktrees")];
        let mut copier = Copier { cancel, skipped, may_reflink: true };
        paths.iter().try_for_each(|path| {
            copier.copy_path(&from, &to, path).map_err(|error| {
                let kind = Kind::CopyToWorktree {
                    path: path.clone(),
                    stderr: error.message.clone(),
                    exit_code: 1,
                };
                error.during(kind, format!("Failed to copy {path} to worktree"))
            })
        })
    })
    .await
}

struct Copier {
    cancel: Cancel,
    skipped: [PathBuf; 2],
    may_reflink: bool,
}

impl Copier {
    fn copy_path(&mut self, from: &Path, to: &Path, path: &str) -> Result<()> {
        let relative: PathBuf =
            Path::new(path).components().filter(|c| matches!(c, Component::Normal(_))).collect();
        let source = from.join(&relative);
        if !source.exists() || self.skipped.iter().any(|skipped| source.starts_with(skipped)) {
            return Ok(());
        }
        let root = dunce::canonicalize(to).at("open", to)?;
        let mut target = root.clone();
        for folder in relative.parent().into_iter().flatten() {
            target.push(folder);
            // The repository may itself keep a link here, which is fine while it stays inside.
            match dunce::canonicalize(&target) {
                Ok(real) if real.starts_with(&root) && real.is_dir() => target = real,
                _ => make_folder(&target).at("create", &target)?,
            }
        }
        target.extend(relative.file_name());
        self.copy(&source, &target, fs::symlink_metadata(&source).at("read", &source)?.file_type())
    }

    fn copy(&mut self, source: &Path, target: &Path, kind: fs::FileType) -> Result<()> {
        cancel::check(&self.cancel)?;
        if kind.is_dir() {
            make_folder(target).at("create", target)?;
            for entry in fs::read_dir(source).at("read", source)? {
                let entry = entry.at("read", source)?;
                let (path, kind) = (entry.path(), entry.file_type().at("read", source)?);
                if !self.skipped.contains(&path) {
                    self.copy(&path, &target.join(entry.file_name()), kind)?;
                }
            }
            return Ok(());
        }
        // Sockets and FIFOs mean nothing without the process that made them.
        if !kind.is_file() && !kind.is_symlink() {
            return Ok(());
        }
        match os::remove_file(target) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(error).at("replace", target);
            }
            _ => {}
        }
        if kind.is_symlink() {
            return os::copy_link(source, target).at("copy", source);
        }
        self.may_reflink = self.may_reflink && reflink_copy::reflink(source, target).is_ok();
        if !self.may_reflink {
            fs::copy(source, target).at("copy", source)?;
        }
        Ok(())
    }
}

fn make_folder(path: &Path) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(meta) if meta.is_dir() => return Ok(()),
        Ok(meta) if meta.is_symlink() => os::remove_file(path)?,
        _ => {}
    }
    fs::create_dir(path)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Scratch;

    #[tokio::test]
    async fn folders_merge_and_links_in_the_worktree_are_not_followed() {
        let scratch = Scratch::new("");
        scratch.sh(
            "mkdir -p from/a/b from/c to/a outside && echo new | tee from/a/b/f from/a/g from/c/h
            chmod +x from/a/g && ln -s b/f from/a/link && echo mine | tee to/a/mine outside/g
            ln -s ../../outside/g to/a/g && ln -s ../../outside to/a/b && ln -s ../outside to/c",
        );
        let paths = ["a/", "absent", "./c/h"].map(String::from).to_vec();
        copy_into(scratch.path("from"), scratch.path("to"), paths, Cancel::new()).await.unwrap();
        assert_eq!(scratch.sh("ls outside; cat outside/g"), "g\nmine\n");
        let copied = scratch.sh("cd to; test -x a/g && cat a/mine a/g a/link c/h; readlink a/link");
        assert_eq!(copied, "mine\nnew\nnew\nnew\nb/f\n");
    }
}
