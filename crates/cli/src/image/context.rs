//! A build context with no secrets in it.
//!
//! No flag makes every builder leave a file out: Docker's classic one reads only the context's own
//! `.dockerignore`, which is the user's. So the engine gets a hard-linked copy of the folder
//! without the secrets, and applies the user's ignore rules to the copy.

use std::fs;
use std::io;
use std::io::ErrorKind::{NotFound, PermissionDenied};
use std::path::{Path, PathBuf};

use sandcastle_core::cancel::{self, Cancel};
use sandcastle_core::error::{AtPath, Result};
use sandcastle_core::process::{CleanupGuard, os};
use sandcastle_core::run::Caller;

use crate::project::GENERATED_FOLDERS;

const CONTEXT_PREFIX: &str = ".build-";

pub struct BuildContext {
    pub path: PathBuf,
    pub removal: CleanupGuard,
}

impl BuildContext {
    /// Copies `root`, for building `file`.
    pub async fn stage(caller: &Caller, root: PathBuf, file: PathBuf) -> Result<Self> {
        let config_dir = caller.host.cwd.join(".sandcastle");
        // Hard links need the same file system, which the temporary folder is often not on.
        let folder = tempfile::Builder::new().prefix(CONTEXT_PREFIX).tempdir_in(&config_dir);
        let folder = folder.or_else(|_| caller.host.private_temp_dir())?;
        let (path, ignore) = (folder.path().join("context"), folder.path().join(".gitignore"));
        fs::write(&ignore, "*\n").at("write", &ignore)?;

        // Removal waits for the copy to stop, or the copy would leave files behind.
        let (copying, copy_ended) = tokio::sync::oneshot::channel::<()>();
        let removal = caller.host.cleanup.register(async move {
            copy_ended.await.ok();
            cancel::blocking(move || Ok(folder.close()?)).await.ok().and(None)
        });
        let (context, cancel) = (Self { path: path.clone(), removal }, caller.cancel.clone());
        let copied = cancel::blocking(move || {
            let _copying = copying;
            let copier = ContextCopier::new(&root, &config_dir, &file, cancel)?;
            copier.copy_dir(&copier.root, &path).at("make a build context of", &root)?;
            cancel::check(&copier.cancel)
        });
        if let Err(error) = copied.await {
            context.removal.run().await;
            return Err(error);
        }
        Ok(context)
    }
}

struct ContextCopier {
    root: PathBuf,
    config_dir: PathBuf,
    /// The real paths of the `.env` files, which may be symlinks.
    secrets: Vec<PathBuf>,
    rules: String,
    cancel: Cancel,
}

impl ContextCopier {
    fn new(root: &Path, config_dir: &Path, file: &Path, cancel: Cancel) -> Result<Self> {
        let real = |path: &Path| os::canonicalize(path).at("open", path);
        let secrets = [root, config_dir].iter().flat_map(|dir| real(&dir.join(".env"))).collect();
        // Builders differ on which ignore file they read, so with several, no rule is certain.
        let beside = |suffix| PathBuf::from(format!("{}.{suffix}", file.display()));
        let others =
            [root.join(".containerignore"), beside("dockerignore"), beside("containerignore")];
        let rules = fs::read_to_string(root.join(".dockerignore")).ok();
        let rules = rules.filter(|_| !others.iter().any(|it| it.exists())).unwrap_or_default();
        Ok(Self { root: real(root)?, config_dir: real(config_dir)?, secrets, rules, cancel })
    }

    fn copy_dir(&self, from: &Path, to: &Path) -> io::Result<()> {
        let entries = fs::read_dir(from)?;
        fs::create_dir(to)?;
        // The copy must be writable, to be filled and removed.
        os::set_mode(to, os::mode(&fs::metadata(from)?) | 0o700)?;
        for entry in entries.take_while(|_| !self.cancel.is_cancelled()) {
            let entry = entry?;
            match self.copy_entry(&entry, &to.join(entry.file_name())) {
                // An unreadable entry, such as a database's folder, may be one that a rule ignores.
                Err(error) if matches!(error.kind(), PermissionDenied | NotFound) => {}
                copied => copied?,
            }
        }
        Ok(())
    }

    fn copy_entry(&self, entry: &fs::DirEntry, target: &Path) -> io::Result<()> {
        let (source, kind) = (entry.path(), entry.file_type()?);
        let relative = source.strip_prefix(&self.root).unwrap_or(&source);
        if self.is_private(&source, kind) {
            Ok(())
        } else if kind.is_dir() && !is_surely_ignored(&self.rules, relative) {
            self.copy_dir(&source, target)
        } else if kind.is_symlink() {
            os::copy_link(&source, target)
        } else if kind.is_file() {
            fs::hard_link(&source, target).or_else(|_| fs::copy(&source, target).map(drop))
        } else {
            Ok(())
        }
    }

    fn is_private(&self, path: &Path, kind: fs::FileType) -> bool {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_generated = GENERATED_FOLDERS.contains(&&*name)
            || name.starts_with(CONTEXT_PREFIX)
            || (name.starts_with(".env.") && name != ".env.example");
        (name == ".env" && !kind.is_dir())
            || (is_generated && path.parent() == Some(&self.config_dir))
            || self.secrets.iter().any(|secret| secret == path && !kind.is_dir())
    }
}

/// Whether `rules` ignore `folder` by name, and no `!` rule could include anything in it. This
/// avoids copying `node_modules`. All other rules are left to the engine.
fn is_surely_ignored(rules: &str, folder: &Path) -> bool {
    fn path(rule: &str) -> &Path {
        Path::new(rule.trim().trim_start_matches("./").trim_start_matches('/'))
    }
    let rules = || rules.lines().map(str::trim).filter(|rule| !rule.starts_with('#'));
    let is_named = rules().any(|rule| match rule.strip_prefix("**/") {
        Some(name) => !name.is_empty() && folder.ends_with(name),
        None => path(rule) == folder,
    });
    let may_reinclude = |rule: &str| {
        // A wildcard may match anything, so only a literal component can exclude a match.
        let is_literal = |part: &str| !part.contains(['*', '?', '[', '\\']) && !part.ends_with('.');
        let parts = path(rule).iter().zip(folder);
        let mut known = parts.take_while(|(part, _)| is_literal(&part.to_string_lossy()));
        rule.contains("..") || known.all(|(part, name)| part == name)
    };
    is_named && !rules().filter_map(|rule| rule.strip_prefix('!')).any(may_reinclude)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_is_skipped_only_if_nothing_in_it_can_be_wanted() {
        let cases = [
            ("node_modules", "node_modules", true),
            ("/target/\r\n", "target", true),
            ("**/node_modules", "web/node_modules", true),
            ("dist\n!README.md", "dist", true),
            ("node_modules", "web/node_modules", false),
            ("# dist", "dist", false),
            ("dist\n!dist/keep", "dist", false),
            ("dist\n! /dist", "dist", false),
            ("dist\n!**/*.md", "dist", false),
            ("dist\n!a/../dist/keep", "dist", false),
            ("a/b\n!a", "a/b", false),
            ("", "dist", false),
        ];
        for (rules, folder, expected) in cases {
            assert_eq!(is_surely_ignored(rules, Path::new(folder)), expected, "{rules:?} {folder}");
        }
    }
}
