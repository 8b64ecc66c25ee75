//! Sessions whose file name includes a timestamp, so that the file must be searched for.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::files::{is_file_name, is_id, list, newest, read_text, write_file};
use super::store::SessionLookup;
use super::transfer::{SessionDirs, SessionTransfer};
use crate::cancel::blocking;
use crate::error::{Error, Result};
use crate::process::shell::quote;
use crate::process::{Host, lossy_text};

/// `~/<root>/**/<prefix>*<separator><id>.jsonl`
pub struct TimestampedFiles {
    dirs: SessionDirs,
    root: &'static str,
    prefix: &'static str,
    separator: char,
    saved: Mutex<HashMap<String, PathBuf>>,
}

impl TimestampedFiles {
    pub fn new(
        dirs: SessionDirs,
        root: &'static str,
        prefix: &'static str,
        separator: char,
    ) -> Self {
        Self { dirs, root, prefix, separator, saved: Mutex::default() }
    }

    pub fn host_root(&self, host: &Host) -> PathBuf {
        self.dirs.on_host(host, self.root)
    }

    pub fn sandbox_root(&self, transfer: &SessionTransfer<'_>) -> String {
        self.dirs.in_sandbox(&**transfer.sandbox, self.root)
    }

    fn suffix(&self, id: &str) -> String {
        format!("{}{id}.jsonl", self.separator)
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
        let below = below
            .ok_or_else(|| Error::plain(format!("{file:?} is not a session file in {root}")))?;
        Ok((below.into(), lossy_text(transfer.download(file).await?)))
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
