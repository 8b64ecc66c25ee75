//! The two ways in which agents lay out session files. The path follows from the id and the working
//! directory, or it includes a timestamp, so that the file must be searched for.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::rewrite::FieldPath;
use super::transfer::{is_file_name, is_id, read_bytes, read_text, write_file};
use super::{SessionDirs, SessionLookup, SessionStore, SessionTransfer};
use crate::cancel::blocking;
use crate::error::{Error, Result};
use crate::process::shell::quote;
use crate::process::{Host, lossy_text};

/// `~/<root>/[<folder>/]<id><suffix>`
pub struct SessionLayout {
    pub root: &'static str,
    /// The folder for a working directory, if the agent keeps one for each.
    pub folder: Option<fn(&str) -> String>,
    pub suffix: &'static str,
    /// The fields that hold the working directory. If there are none, the file may be binary.
    pub cwd_fields: &'static [FieldPath],
}

impl SessionLayout {
    /// The path below the root.
    pub fn file(&self, cwd: &str, id: &str) -> String {
        let folder = self.folder.map(|name| name(cwd) + "/").unwrap_or_default();
        format!("{folder}{id}{}", self.suffix)
    }
}

pub struct FixedPathStore {
    pub layout: &'static SessionLayout,
    pub dirs: SessionDirs,
}

impl FixedPathStore {
    fn host_path(&self, host: &Host, cwd: &Path, id: &str) -> PathBuf {
        let file = self.layout.file(&cwd.to_string_lossy(), id);
        self.dirs.on_host(host, self.layout.root).join(file.trim_start_matches('/'))
    }

    /// The session's file on the host, and in the sandbox.
    pub fn paths(&self, transfer: &SessionTransfer<'_>) -> Result<(PathBuf, String)> {
        transfer.check_id()?;
        let root = self.dirs.in_sandbox(transfer, self.layout.root);
        let in_sandbox = format!("{root}/{}", self.layout.file(transfer.sandbox_cwd, transfer.id));
        Ok((self.host_path(transfer.host, transfer.host_cwd, transfer.id), in_sandbox))
    }

    pub async fn download(&self, transfer: &SessionTransfer<'_>, from: &str) -> Result<Vec<u8>> {
        let content = transfer.download(from).await?;
        Ok(match self.layout.cwd_fields {
            [] => content,
            fields => transfer.for_host(&lossy_text(content), fields).into(),
        })
    }
}

#[async_trait]
impl SessionStore for FixedPathStore {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (on_host, in_sandbox) = self.paths(transfer)?;
        write_file(on_host, self.download(transfer, &in_sandbox).await?).await
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (on_host, in_sandbox) = self.paths(transfer)?;
        let mut content = read_bytes(&on_host).await?;
        if !self.layout.cwd_fields.is_empty() {
            content = transfer.for_sandbox(&lossy_text(content), self.layout.cwd_fields).into();
        }
        transfer.upload(content, &in_sandbox).await
    }

    fn known_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf> {
        Some(self.host_path(host, cwd, id))
    }

    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        let (layout, searched_root) = (self.layout, self.dirs.on_host(host, self.layout.root));
        let file = is_id(id).then(|| format!("{id}{}", layout.suffix));
        blocking(move || {
            let folders = match layout.folder {
                Some(_) => list(&searched_root).0,
                None => vec![searched_root.clone()],
            };
            let path = file.and_then(|file| newest(folders.iter().map(|at| at.join(&file))));
            Ok(SessionLookup { path, searched_root })
        })
        .await
    }
}

/// `~/<root>/**/<prefix>*<joiner><id>.jsonl`
pub struct TimestampedFiles {
    dirs: SessionDirs,
    root: &'static str,
    prefix: &'static str,
    joiner: char,
    saved: Mutex<HashMap<String, PathBuf>>,
}

impl TimestampedFiles {
    pub fn new(dirs: SessionDirs, root: &'static str, prefix: &'static str, joiner: char) -> Self {
        Self { dirs, root, prefix, joiner, saved: Mutex::default() }
    }

    pub fn host_root(&self, host: &Host) -> PathBuf {
        self.dirs.on_host(host, self.root)
    }

    pub fn sandbox_root(&self, transfer: &SessionTransfer<'_>) -> String {
        self.dirs.in_sandbox(transfer, self.root)
    }

    fn suffix(&self, id: &str) -> String {
        format!("{}{id}.jsonl", self.joiner)
    }

    pub async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        let (searched_root, prefix, suffix) = (self.host_root(host), self.prefix, self.suffix(id));
        let mut pending = Vec::from_iter(is_id(id).then(|| searched_root.clone()));
        blocking(move || {
            let mut found = Vec::new();
            while let Some(folder) = pending.pop() {
                let (folders, files) = list(&folder);
                pending.extend(folders);
                found.extend(files.into_iter().filter(|file| is_named(file, prefix, &suffix)));
            }
            Ok(SessionLookup { path: newest(found), searched_root })
        })
        .await
    }

    /// The session's path on the host, and its text.
    pub async fn read(&self, transfer: &SessionTransfer<'_>) -> Result<(PathBuf, String)> {
        transfer.check_id()?;
        let SessionLookup { path, searched_root } = self.find(transfer.host, transfer.id).await?;
        let path = path.ok_or_else(|| not_found(transfer.id, searched_root.display()))?;
        read_text(&path).await.map(|text| (path, text))
    }

    /// The session's path below the sandbox's root, and its text.
    pub async fn download(&self, transfer: &SessionTransfer<'_>) -> Result<(String, String)> {
        transfer.check_id()?;
        let (root, suffix) = (self.sandbox_root(transfer), self.suffix(transfer.id));
        let glob = format!("{}*{suffix}", self.prefix);
        let find = format!("find -H {} -type f -name {} -print -quit", quote(&root), quote(&glob));
        let output = transfer.exec(&find).await?;
        let Some(file) = output.stdout.lines().next() else {
            let problem = format!("{} {}", not_found(&glob, &root), output.stderr);
            return Err(Error::plain(problem.trim_end()));
        };
        // The sandbox controls `find`, and its output becomes a path on the host.
        let below = below(&root, file).filter(|_| is_named(Path::new(file), self.prefix, &suffix));
        let refused = || Error::plain(format!("{file:?} is not a session file in {root}"));
        Ok((below.ok_or_else(refused)?.into(), lossy_text(transfer.download(file).await?)))
    }

    pub async fn save(&self, id: &str, path: PathBuf, text: String) -> Result<()> {
        write_file(path.clone(), text).await?;
        self.saved.lock().insert(id.into(), path);
        Ok(())
    }

    /// Where [`Self::save`] last wrote the session.
    pub fn saved_path(&self, id: &str) -> Option<PathBuf> {
        self.saved.lock().get(id).cloned()
    }
}

fn not_found(what: &str, root: impl std::fmt::Display) -> Error {
    Error::plain(format!("session {what} not found in {root}"))
}

fn is_named(file: &Path, prefix: &str, suffix: &str) -> bool {
    let rest = file.file_name().and_then(|name| name.to_str()?.strip_prefix(prefix));
    rest.is_some_and(|rest| rest.ends_with(suffix))
}

/// `file` relative to `root`, unless it is or could lead outside it.
fn below<'a>(root: &str, file: &'a str) -> Option<&'a str> {
    let rest = file.strip_prefix(root)?.strip_prefix('/')?;
    rest.split('/').all(is_file_name).then_some(rest)
}

/// The last file written, since a session that changed folders may have left a copy behind.
fn newest(files: impl IntoIterator<Item = PathBuf>) -> Option<PathBuf> {
    let dated = files.into_iter().filter_map(|path| {
        let meta = fs::metadata(&path).ok().filter(fs::Metadata::is_file)?;
        Some((meta.modified().ok(), path))
    });
    dated.max().map(|(_, path)| path)
}

/// The subfolders of `folder` (not symlinks), and its other entries. Errors are ignored.
fn list(folder: &Path) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let (mut folders, mut others) = (Vec::new(), Vec::new());
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let is_folder = entry.file_type().is_ok_and(|kind| kind.is_dir());
        if is_folder { &mut folders } else { &mut others }.push(entry.path());
    }
    (folders, others)
}

#[cfg(test)]
mod tests {
    use std::path::Component;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn a_path_from_the_sandbox_stays_below_the_root(rest in r"(/|/a|/\.\.|\.|\\){0,5}") {
            let file = format!("/root{rest}");
            let mut parts = below("/root", &file).into_iter().flat_map(|at| Path::new(at).components());
            prop_assert!(parts.all(|part| matches!(part, Component::Normal(_))));
            prop_assert_eq!(below("/root", "/root/a/b"), Some("a/b"));
        }
    }
}
