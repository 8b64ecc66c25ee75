//! `files(dir)`: a task in each Markdown file of a folder. Closing one moves it to `done/`.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde::Deserialize;

use super::{Listing, Task, Tracker, TrackerInfo};
use crate::cancel::blocking;
use crate::error::{AtPath, Error, Result};
use crate::git::Repo;
use crate::process::os;
use crate::prompt::decode;

pub const DEFAULT_TASK_FOLDER: &str = ".sandcastle/tasks";
const DONE: &str = "done";
const MAX_FILE_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub struct TaskFiles {
    pub folder: PathBuf,
}

#[derive(Deserialize)]
struct FrontMatter<T> {
    title: Option<String>,
    #[serde(
        rename = "blockedBy",
        alias = "blocked-by",
        alias = "blocked_by",
        alias = "blocked by"
    )]
    #[serde(alias = "blockedby", alias = "Blocked by", alias = "BlockedBy")]
    blocked_by: Option<T>,
}

impl TaskFiles {
    /// With their ids, and `2` before `10`.
    fn files_in(folder: &Path) -> io::Result<Vec<(String, PathBuf)>> {
        let mut files = Vec::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let is_markdown = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("md"));
            let id = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            if is_markdown && !id.starts_with('.') && !id.eq_ignore_ascii_case("readme") {
                files.push((id, path));
            }
        }
        files.sort_by_cached_key(|(id, _)| {
            let digits = id.split(|c: char| !c.is_ascii_digit()).next().unwrap_or_default();
            (digits.parse().unwrap_or(u64::MAX), id.clone())
        });
        Ok(files)
    }

    fn find(&self, id: &str) -> Result<Option<PathBuf>> {
        let files = Self::files_in(&self.folder).at("read the tasks in", &self.folder)?;
        Ok(files.into_iter().find_map(|(other, path)| (other == id).then_some(path)))
    }

    fn read_all(&self) -> Result<Listing> {
        let files = Self::files_in(&self.folder).at("read the tasks in", &self.folder)?;
        let done = Self::files_in(&self.folder.join(DONE)).unwrap_or_default();
        let known: HashSet<_> = files.iter().chain(&done).map(|it| &it.0).collect();
        let mut listing = Listing::default();
        for (id, path) in &files {
            let task = read(path).and_then(|text| parse(id, &text)).unwrap_or_else(|why| {
                let on_hold = Some(format!("{} can't be read: {why}", path.display()));
                Task { id: id.clone(), title: id.clone(), on_hold, ..Task::default() }
            });
            for blocker in task.blocked_by.iter().filter(|it| !known.contains(it)) {
                let problem =
                    format!("{} is blocked by {blocker:?}, which has no file", path.display());
                listing.warnings.push(format!("{problem}, and so counts as done."));
            }
            listing.tasks.push(task);
        }
        Ok(listing)
    }
}

/// An agent's commit could have left a link to one of the user's secrets here, so none is followed.
fn read(path: &Path) -> Result<String, String> {
    let read = || {
        let (file, mut bytes) = (os::open_regular(File::options().read(true), path)?, Vec::new());
        if file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64 > MAX_FILE_BYTES {
            return Err(io::Error::other("it is larger than 1 MiB"));
        }
        decode(&bytes)
    };
    read().map_err(|error| error.to_string())
}

fn parse(id: &str, text: &str) -> Result<Task, String> {
    let (yaml, body) = split_front_matter(text.trim_start());
    // A list, or else ids with commas. An untagged enum would take the id `01` for the number 1.
    let as_list = serde_saphyr::from_str::<Option<FrontMatter<Vec<String>>>>(yaml);
    let as_list =
        as_list.map(|front| front.map(|it| (it.title, it.blocked_by.unwrap_or_default())));
    let front = as_list.or_else(|_| {
        let front = serde_saphyr::from_str::<FrontMatter<String>>(yaml)?;
        let ids =
            front.blocked_by.iter().flat_map(|list| list.split(',')).map(Into::into).collect();
        Ok(Some((front.title, ids)))
    });
    let invalid = |error: serde_saphyr::Error| format!("its front matter is not valid: {error}");
    let (title, blockers) = front.map_err(invalid)?.unwrap_or_default();
    let ids = blockers.iter().map(|it| it.trim().trim_end_matches(".md"));
    let blocked_by = ids.filter(|it| !it.is_empty()).map(Into::into).collect();
    let body = body.trim();
    let (first, rest) = body.split_once('\n').unwrap_or((body, ""));
    let (title, body) = match (title, first.strip_prefix('#')) {
        (Some(title), _) => (title, body),
        (None, Some(heading)) => (heading.trim_start_matches('#').trim().into(), rest.trim()),
        (None, None) => (id.into(), body),
    };
    Ok(Task { id: id.into(), title, body: body.into(), blocked_by, on_hold: None })
}

fn split_front_matter(text: &str) -> (&str, &str) {
    let mut at = 0;
    let lines = text.split_inclusive('\n').map(|line| {
        at += line.len();
        (at - line.len()..at, line.trim_end() == "---")
    });
    let mut rules = lines.filter_map(|(span, is_rule)| is_rule.then_some(span));
    match (rules.next(), rules.next()) {
        (Some(open), Some(close)) if open.start == 0 => {
            (&text[open.end..close.start], &text[close.end..])
        }
        _ => ("", text),
    }
}

#[async_trait]
impl Tracker for TaskFiles {
    async fn connect(&self, repo: &Arc<Repo>) -> Result<TrackerInfo> {
        let folder = os::canonicalize(&self.folder).at("read the tasks in", &self.folder)?;
        // Relative, so that the progress survives moving the repository.
        let folder = folder.strip_prefix(&repo.checkout.root).unwrap_or(&folder);
        Ok(TrackerInfo::local(format!("files {}", folder.display())))
    }

    async fn list(&self) -> Result<Listing> {
        let files = self.clone();
        blocking(move || files.read_all()).await
    }

    async fn is_open(&self, id: &str) -> Result<bool> {
        let (files, id) = (self.clone(), id.to_owned());
        blocking(move || Ok(files.find(&id)?.is_some())).await
    }

    async fn close(&self, id: &str) -> Result<()> {
        let (files, id) = (self.clone(), id.to_owned());
        blocking(move || {
            let (Some(path), done) = (files.find(&id)?, files.folder.join(DONE)) else {
                return Ok(());
            };
            if done.is_symlink() {
                return Err(Error::plain(format!(
                    "{} is a symbolic link. Remove it.",
                    done.display()
                )));
            }
            fs::create_dir_all(&done).at("create", &done)?;
            // An earlier task may have had the same name.
            let names =
                [format!("{id}.md")].into_iter().chain((2..).map(|n| format!("{id}-{n}.md")));
            let free = names.map(|name| done.join(name)).find(|it| it.symlink_metadata().is_err());
            os::rename(&path, &free.unwrap_or_default()).at("move", &path)
        })
        .await
    }

    /// The user's files are only ever moved. `sandcastle report` has what a comment would say.
    async fn comment(&self, _id: &str, _text: &str) -> Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn blockers_are_read_however_they_are_listed() {
        for yaml in [
            "blockedBy: [01, b]",
            "blocked-by: 01, b.md",
            "labels: [x]\nblocked_by:\n  - \"01\"\n  - b # the other",
        ] {
            let task =
                parse("t", &format!("---  \n{yaml}\n---\n\n# Title\n\nBody\n---\n")).unwrap();
            assert_eq!(task.blocked_by, ["01", "b"], "{yaml}");
            assert_eq!([task.title, task.body], ["Title", "Body\n---"]);
        }
        assert_eq!(parse("t", "---\nblockedBy: 07\n---").unwrap().blocked_by, ["07"]);
        assert_eq!(parse("t", "---\nblockedBy:\n---\nText").unwrap().title, "t");
        assert!(parse("t", "---\nblockedBy: [a\n---\n").unwrap_err().contains("front matter"));
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_body_is_read_back(body in "a(---|\n|#|é|: |\\[){0,12}z", has_front_matter: bool) {
            let front = if has_front_matter { "---\nblockedBy: b\n---\n" } else { "" };
            prop_assert_eq!(parse("t", &format!("{front}# T\n{body}\n")).unwrap().body, body);
        }
    }
}
