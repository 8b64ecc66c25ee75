//! `sandcastle logs`: print or follow a run's log.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sandcastle_core::cancel::{self, unless_cancelled};
use sandcastle_core::error::{AtPath, Error, Result};
use sandcastle_core::events::history::Record;
use sandcastle_core::events::{Phase, RegisteredRun, Renderer, RunId};
use sandcastle_core::git::{Repo, names, project_dir_of};
use sandcastle_core::process::os;
use sandcastle_core::run::Caller;
use sandcastle_core::run::reporting::run_history;

use crate::project::{self, Project};
use crate::{progress, runs, text};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Print a run's log
///
/// A finished run is found by its id, or in .sandcastle/logs by its name or branch.
/// Control codes are left out.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct LogsCommand {
    /// The run's id or name [default: the one live run, or else the latest log]
    run: Option<String>,
    /// Keep printing until the run ends
    #[arg(short, long)]
    follow: bool,
    /// Start this many lines from the end
    #[arg(short = 'n', long, value_name = "COUNT")]
    lines: Option<usize>,
}

impl LogsCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let repo = project::open_repo(caller).await?;
        let mut run = match &self.run {
            Some(wanted) => runs::find(&repo, wanted).await?,
            None => runs::at_most_one(runs::live(&repo).await.collect(), "")?,
        };
        // A log file may be shared, rotated or absent, but a record is the run's own.
        if let Some(id) = self.run.as_deref().and_then(RunId::parse)
            && !run.as_ref().is_some_and(|run| run.is_alive)
            && let Some(record) = run_history(&repo)?.record(id)
        {
            return self.print_record(caller, record).await.map(|()| 0);
        }
        // A dead run that was found by name may have a successor with a newer log.
        let finished_log = match &run {
            Some(run) if run.is_alive || self.run.as_ref() == Some(&run.status.id) => None,
            _ => latest_log(&repo, self.run.as_deref()).await?,
        };
        let path = match (finished_log, &mut run) {
            (Some(path), _) => {
                caller.console.err(format!("{}:\n", text::path(caller, &path)));
                run = runs::live(&repo).await.find(|run| run.status.log.as_ref() == Some(&path));
                path
            }
            (None, Some(run)) => self.log_of(caller, &repo, run).await?,
            (None, None) => return Err(not_found(self.run.as_deref())),
        };

        let mut log = LogReader::open(&path, self.lines).at("read", &path)?;
        let mut followed = run.filter(|run| self.follow && run.is_alive);
        loop {
            // Checked before reading, so that the last read comes after the run's last write.
            if let Some(run) = &mut followed {
                run.refresh().await;
            }
            let is_last = !followed.as_ref().is_some_and(|run| run.is_alive);
            while let Some(chunk) = log.next(is_last).at("read", &path)? {
                caller.console.out(text::lines(&chunk));
                caller.console.flush().await;
                cancel::check(&caller.cancel)?;
            }
            if is_last {
                return Ok(0);
            }
            unless_cancelled(&caller.cancel, tokio::time::sleep(POLL_INTERVAL)).await?;
        }
    }

    async fn print_record(&self, caller: &Caller, record: Record) -> Result<()> {
        let mut renderer = Renderer::for_log(&caller.host);
        let render = move || {
            let (mut log, mut page) = (String::new(), record.page_after(0));
            while page.end > page.start {
                page.events.iter().for_each(|event| renderer.render(&event.kind, &mut log));
                page = record.page_after(page.end);
            }
            renderer.layout.end_line(&mut log);
            Ok(log)
        };
        let log = cancel::blocking(render).await?;
        caller.console.out(text::lines(self.lines.map_or(&log, |it| text::last_lines(&log, it))));
        Ok(())
    }

    /// With `--follow`, waits for a queued run to open its log.
    async fn log_of(
        &self,
        caller: &Caller,
        repo: &Repo,
        run: &mut RegisteredRun,
    ) -> Result<PathBuf> {
        let title = runs::title(run);
        let start = runs::wait_while(run, |status| self.follow && status.phase == Phase::Queued);
        let start = unless_cancelled(&caller.cancel, start);
        progress::show(caller, &format!("Waiting for {title} to start"), start).await?;
        // A short run can start and end between two reads of its status.
        if !run.is_alive && run.status.phase == Phase::Queued {
            let wanted = run.status.name.as_deref().unwrap_or(&run.status.branch);
            let is_new = |path: &PathBuf| {
                let written = fs::metadata(path).and_then(|meta| meta.modified());
                written.is_ok_and(|at| at >= std::time::SystemTime::from(run.status.started_at))
            };
            if let Some(path) = latest_log(repo, Some(wanted)).await?.filter(is_new) {
                return Ok(path);
            }
        }
        let reason = match (&run.status.log, &run.status.phase) {
            (Some(path), _) => return Ok(path.clone()),
            (_, Phase::Queued) if run.is_alive => "is queued, and has no log yet. -f waits for it",
            (_, Phase::Queued) => "ended while it was queued",
            (_, Phase::Interactive) => "is an interactive session, which has no log",
            _ => &format!(
                "logs to the stdout of its own process, {}. Look there, or remove \
                 `logging: {{ type: \"stdout\" }}` from the script to have it write a file",
                run.status.pid
            ),
        };
        Err(Error::plain(format!("Run {title} {reason}.")))
    }
}

fn not_found(wanted: Option<&str>) -> Error {
    Error::plain(match wanted.map(text::line) {
        None => "No run is live, and .sandcastle/logs has no log.".into(),
        Some(wanted) => format!(
            "No live run has the id or name \"{wanted}\", and no log in .sandcastle/logs is named \
             after it. `sandcastle report` lists the runs, with their ids."
        ),
    })
}

/// The project's best-matching, newest log, in any of the user's working trees.
async fn latest_log(repo: &Repo, wanted: Option<&str>) -> Result<Option<PathBuf>> {
    let (project, roots) = (Project::find(repo).await?, repo.checkout_roots().await?);
    let prefix = project.dir.strip_prefix(&repo.checkout.root).unwrap_or(Path::new(""));
    let checkouts = roots.iter().filter(|root| project_dir_of(root).is_none());
    let dirs = checkouts.map(|root| root.join(prefix)).chain([project.config_root.clone()]);
    let folders = dirs.map(|dir| dir.join(".sandcastle").join("logs"));
    let entries = folders.flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
    let logs = entries.filter_map(|entry| {
        let name = entry.file_name().into_string().ok().filter(|name| name.ends_with(".log"))?;
        let score = wanted.map_or(Some(0), |wanted| match_score(&name, wanted))?;
        let meta = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((score, meta.modified().ok(), entry.path()))
    });
    Ok(logs.max().map(|(_, _, path)| path))
}

/// How well `file` matches a run whose name or branch is `wanted`: the higher the better.
fn match_score(file: &str, wanted: &str) -> Option<u8> {
    let (as_branch, as_name) =
        (names::log_file(None, wanted, None), names::log_file(None, "", Some(wanted)));
    if file == wanted || file == as_branch || (!wanted.is_empty() && file.ends_with(&as_name)) {
        return Some(1);
    }
    // A log is named `[<target branch>-]<branch>[-<run name>].log`.
    let (stem, branch) = (file.strip_suffix(".log")?, as_branch.strip_suffix(".log")?);
    let is_temporary = names::is_temporary(wanted) && stem.contains(branch);
    (is_temporary || stem.starts_with(&format!("{branch}-"))).then_some(0)
}

const CHUNK_BYTES: u64 = 256 * 1024;

/// Reads a log file that may still be growing.
struct LogReader {
    file: File,
    /// The start of a character whose end has not been read.
    pending: Vec<u8>,
}

impl LogReader {
    fn open(path: &Path, last_lines: Option<usize>) -> io::Result<Self> {
        // An agent could have replaced the log with a symlink to one of the user's secrets.
        let mut file = os::open_regular(OpenOptions::new().read(true), path)?;
        if let Some(wanted) = last_lines {
            let (mut reader, mut at, mut starts) = (BufReader::new(&file), 0, vec![0]);
            while let length @ 1.. = reader.skip_until(b'\n')? {
                at += length as u64;
                starts.push(at);
            }
            file.seek(SeekFrom::Start(starts[(starts.len() - 1).saturating_sub(wanted)]))?;
        }
        Ok(Self { file, pending: Vec::new() })
    }

    /// `None` at the end of the file so far. With `is_last`, an incomplete character is returned too.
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
    use sandcastle_core::testing::seeded;

    use super::*;

    #[test]
    fn a_runs_name_matches_better_than_its_branch() {
        let file = names::log_file(None, "feat/x", Some("My Task"));
        let scores =
            ["My Task", &file, "feat/x", "ask", ""].map(|wanted| match_score(&file, wanted));
        assert_eq!(scores, [Some(1), Some(1), Some(0), None, None]);
        let branch =
            names::temporary_branch(&sandcastle_core::testing::host("/".as_ref(), &[]), Some("a"));
        assert_eq!(
            match_score(&names::log_file(Some("main"), &branch, Some("a")), &branch),
            Some(0)
        );
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn text_is_whole_wherever_a_write_ends(text in "[a\né🏰]{1,12}", cut: prop::sample::Index) {
            let mut file = tempfile::NamedTempFile::new().unwrap();
            let (mut log, mut read) = (LogReader::open(file.path(), None).unwrap(), String::new());
            let (first, second) = text.as_bytes().split_at(cut.index(text.len()));
            for (part, is_last) in [(first, false), (second, true)] {
                file.write_all(part).unwrap();
                read.extend(std::iter::from_fn(|| log.next(is_last).unwrap()));
            }
            prop_assert_eq!(read, text);
        }
    }
}
