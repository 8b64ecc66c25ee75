//! Opening a run's log, and wording its failures for it.

use std::fs::{self, File, OpenOptions};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Caller;
use super::options::LogTarget;
use super::scope::RunScope;
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::events::{Event, Reporter, Style};
use crate::git::names;
use crate::process::{os, shell};

/// The reporter, and its file as the result gives it.
pub fn open(
    caller: &Caller,
    venue: &RunScope,
    name: Option<&str>,
    target: &LogTarget,
) -> Result<(Reporter, Option<PathBuf>)> {
    let (site, console) = (&venue.site, Arc::clone(&caller.console));
    let (path, file) = match target {
        LogTarget::Terminal => return Ok((Reporter::to_terminal(console, name), None)),
        LogTarget::File(path) => (path.clone(), open_named(caller, path)?),
        LogTarget::DefaultFile => {
            let target = (site.merges() && venue.is_fresh()).then(|| site.origin.name());
            let path =
                site.repo.sandcastle_dir("logs")?.join(names::log_file(target, &site.branch, name));
            // Under the head strategy, an earlier agent could have left a link here.
            let file = os::open_regular(OpenOptions::new().append(true).create(true), &path);
            let file = file.at("open the log file", &path)?;
            (path, file)
        }
    };

    let colour = console.has_colour();
    let label = Style::Bold.paint(&format!("[{}]", name.unwrap_or("Agent")), colour);
    let shown = path
        .strip_prefix(&caller.host.cwd)
        .ok()
        .filter(|_| site.repo.dir == caller.host.cwd)
        .unwrap_or(&path);
    let hint = Style::Dim
        .paint(&format!("  tail -f {}", shell::quote_if_needed(&shown.to_string_lossy())), colour);
    console.log(format!("{label} Started on branch {}", site.branch));
    console.log(hint);
    Ok((Reporter::to_file(console, file), Some(path)))
}

fn open_named(caller: &Caller, path: &Path) -> Result<File> {
    let resolved = caller.host.resolve(path);
    let folder = resolved.parent().unwrap_or(&resolved);
    fs::create_dir_all(folder).at("create the log folder", folder)?;
    OpenOptions::new().append(true).create(true).open(&resolved).at("open the log file", path)
}

/// Logs why a run was refused its branch. The default log is a branch's, so only a named one can.
pub fn record_refusal(caller: &Caller, target: &LogTarget, error: &Error) {
    if let LogTarget::File(path) = target
        && !error.is_aborted()
        && let Ok(file) = open_named(caller, path)
    {
        Reporter::to_file(Arc::clone(&caller.console), file).emit(Event::Failure(&describe(error)));
    }
}

pub fn describe(error: &Error) -> String {
    let step = match &*error.kind {
        ErrorKind::Agent { .. } => "Agent invocation failed".into(),
        ErrorKind::Exec { command, .. } => format!("Command failed in sandbox ({command})"),
        ErrorKind::Worktree => "Git worktree operation failed".into(),
        ErrorKind::SandboxStart => "Sandbox start failed".into(),
        ErrorKind::Sync => "Git sync failed".into(),
        ErrorKind::Prompt { .. } => "Failed to resolve prompt".into(),
        _ => return error.message.clone(),
    };
    format!("{step}: {error}")
}
