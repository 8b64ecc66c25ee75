//! `sandcastle logs`

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::project::{self, Project};
use super::text;
use crate::cancel::{self, unless_cancelled};
use crate::error::{AtPath, Error, Result};
use crate::process::os;
use crate::repo::{Repo, maker_of, names};
use crate::run::Caller;
use crate::run::roster::{Listed, Phase};

const POLL: Duration = Duration::from_millis(100);
const CHUNK_BYTES: u64 = 256 * 1024;

/// Print a run's log
///
/// A finished run's log is found in .sandcastle/logs, by the run's name or branch.
/// Control codes are left out.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct Logs {
    /// The run's id or name [default: the one live run, or else the latest log]
    run: Option<String>,
    /// Keep printing until the run ends
    #[arg(short, long)]
    follow: bool,
    /// Start this many lines from the end
    #[arg(short = 'n', long, value_name = "COUNT")]
    lines: Option<usize>,
}

impl Logs {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let repo = project::open_repo(caller).await?;
        let live = || Listed::all(&repo).into_iter().filter(|run| run.is_alive);
        let mut run = match &self.run {
            Some(wanted) => project::find_run(&repo, wanted)?,
            None => project::at_most_one(live().collect(), "")?,
        };
        // If it is dead, a run of the same name may have come since.
        let stored = match &run {
            Some(run) if run.is_alive || self.run.as_ref() == Some(&run.card.id) => None,
            _ => latest_log(&repo, self.run.as_deref()).await?,
        };
        let path = match (stored, &mut run) {
            (Some(path), _) => {
                caller.console.err(format!("{}:\n", text::path(caller, &path)));
                run = live().find(|run| run.card.log.as_ref() == Some(&path));
                path
            }
            (None, Some(run)) => self.log_of(caller, &repo, run).await?,
            (None, None) => return Err(self.not_found()),
        };

        let mut log = Log::open(&path, self.lines).at("read", &path)?;
        let mut followed = run.filter(|run| self.follow && run.is_alive);
        loop {
            // Asked first, so that a run's last words are read after it has ended.
            followed.iter_mut().for_each(|run| run.refresh(&repo));
            let is_last = !followed.as_ref().is_some_and(|run| run.is_alive);
            while let Some(chunk) = log.next(is_last).at("read", &path)? {
                caller.console.out(text::lines(&chunk));
                caller.console.flush().await;
                cancel::check(&caller.cancel)?;
            }
            if is_last {
                return Ok(0);
            }
            unless_cancelled(&caller.cancel, tokio::time::sleep(POLL)).await?;
        }
    }

    /// A queued run has yet to open its log.
    async fn log_of(&self, caller: &Caller, repo: &Repo, run: &mut Listed) -> Result<PathBuf> {
        let title = project::title(run);
        let wait = async {
            while self.follow && run.is_alive && run.card.phase == Phase::Queued {
                tokio::time::sleep(POLL).await;
                run.refresh(repo);
            }
        };
        let wait = unless_cancelled(&caller.cancel, wait);
        text::if_slow(caller, &format!("Waiting for {title} to start"), wait).await?;
        // A short run can start and end between two looks at its card.
        if !run.is_alive && run.card.phase == Phase::Queued {
            let wanted = run.card.name.as_deref().unwrap_or(&run.card.branch);
            let is_new = |path: &PathBuf| {
                let written = fs::metadata(path).and_then(|meta| meta.modified());
                written.is_ok_and(|at| at >= run.card.started_at.into())
            };
            if let Some(path) = latest_log(repo, Some(wanted)).await?.filter(is_new) {
                return Ok(path);
            }
        }
        let why = match (&run.card.log, &run.card.phase) {
            (Some(path), _) => return Ok(path.clone()),
            (_, Phase::Queued) if run.is_alive => "is queued, and has no log yet. -f waits for it",
            (_, Phase::Queued) => "ended while it was queued",
            (_, Phase::Interactive) => "is an interactive session, which has no log",
            _ => &format!(
                "logs to the stdout of its own process, {}. Look there, or remove \
                 `logging: {{ type: \"stdout\" }}` from the script to have it write a file",
                run.card.pid
            ),
        };
        Err(Error::plain(format!("Run {title} {why}.")))
    }

    fn not_found(&self) -> Error {
        Error::plain(match &self.run {
            None => "No run is live, and .sandcastle/logs has no log.".into(),
            Some(wanted) => format!(
                "No live run has the id or name \"{}\", and no log in .sandcastle/logs is named \
                 after it. `sandcastle ps` lists the live runs; a finished one goes by its name or branch.",
                text::line(wanted)
            ),
        })
    }
}

/// Among those of this project in any of the user's working trees.
async fn latest_log(repo: &Repo, wanted: Option<&str>) -> Result<Option<PathBuf>> {
    let (project, roots) = (Project::find(repo).await?, repo.checkout_roots().await?);
    let prefix = project.dir.strip_prefix(&repo.checkout.root).unwrap_or(Path::new(""));
    let dirs = roots.iter().filter(|root| maker_of(root).is_none()).map(|root| root.join(prefix));
    let folders =
        dirs.chain([project.home.clone()]).map(|dir| dir.join(".sandcastle").join("logs"));
    let entries = folders.flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
    let logs = entries.filter_map(|entry| {
        let name = entry.file_name().into_string().ok().filter(|name| name.ends_with(".log"))?;
        let fit = wanted.map_or(Some(0), |wanted| fit(&name, wanted))?;
        let meta = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((fit, meta.modified().ok(), entry.path()))
    });
    Ok(logs.max().map(|(_, _, path)| path))
}

/// How well `file` suits a run whose name or branch is `wanted`: the higher the better.
fn fit(file: &str, wanted: &str) -> Option<u8> {
    let (as_branch, as_name) =
        (names::log_file(None, wanted, None), names::log_file(None, "", Some(wanted)));
    if file == wanted || file == as_branch || (!wanted.is_empty() && file.ends_with(&as_name)) {
        return Some(1);
    }
    // A branch comes after the one that it was to be merged into, and before the run's name.
    let (stem, branch) = (file.strip_suffix(".log")?, as_branch.strip_suffix(".log")?);
    let is_temporary = names::is_temporary(wanted) && stem.contains(branch);
    (is_temporary || stem.starts_with(&format!("{branch}-"))).then_some(0)
}

/// A file that may still be growing.
struct Log {
    file: File,
    /// The start of a character whose end has not been read.
    pending: Vec<u8>,
}

impl Log {
    fn open(path: &Path, last_lines: Option<usize>) -> io::Result<Self> {
        // An agent could have left a link to one of the user's secrets in its place.
        let mut file = os::open_regular(OpenOptions::new().read(true), path)?;
        if let Some(wanted) = last_lines {
            let (mut reader, mut starts) = (BufReader::new(&file), vec![0]);
            let mut at = 0;
            while let length @ 1.. = reader.skip_until(b'\n')? {
                at += length as u64;
                starts.push(at);
            }
            file.seek(SeekFrom::Start(starts[(starts.len() - 1).saturating_sub(wanted)]))?;
        }
        Ok(Self { file, pending: Vec::new() })
    }

    /// `None` at the present end. With `is_last`, nothing is held back.
    fn next(&mut self, is_last: bool) -> io::Result<Option<String>> {
        let count = (&self.file).take(CHUNK_BYTES).read_to_end(&mut self.pending)?;
        let unfinished = match self.pending.utf8_chunks().last() {
            Some(chunk) if count > 0 || !is_last => chunk.invalid().len(),
            _ => 0,
        };
        let ready: Vec<_> = self.pending.drain(..self.pending.len() - unfinished).collect();
        Ok((count > 0 || !ready.is_empty()).then(|| String::from_utf8_lossy(&ready).into()))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_log_goes_by_its_runs_name_before_its_branch() {
        let file = names::log_file(None, "feat/x", Some("My Task"));
        let fits = ["My Task", &file, "feat/x", "ask", ""].map(|wanted| fit(&file, wanted));
        assert_eq!(fits, [Some(1), Some(1), Some(0), None, None]);
        let branch = names::temporary_branch(Some("a"));
        assert_eq!(fit(&names::log_file(Some("main"), &branch, Some("a")), &branch), Some(0));
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn text_is_whole_wherever_a_write_ends(text in "[a\né🏰]{1,12}", cut: prop::sample::Index) {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            let (mut log, mut read) = (Log::open(file.path(), None).unwrap(), String::new());
            let (first, second) = text.as_bytes().split_at(cut.index(text.len()));
            for (part, is_last) in [(first, false), (second, true)] {
                file.write_all(part).unwrap();
                read.extend(std::iter::from_fn(|| log.next(is_last).unwrap()));
            }
            prop_assert_eq!(read, text);
        }
    }
}
