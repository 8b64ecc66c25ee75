//! Claude Code's sessions: `~/.claude/projects/<encoded cwd>/<id>.jsonl`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use crate::agent::session::files::{is_file_name, write_file};
use crate::agent::session::rewrite::CWD;
use crate::agent::session::{
    FixedPathStore, SessionDirs, SessionLayout, SessionLookup, SessionStore, SessionTransfer,
};
use crate::error::Result;
use crate::git::names;
use crate::process::{Host, shell};

const LAYOUT: SessionLayout = SessionLayout {
    root: ".claude/projects",
    folder: Some(encode_project_path),
    suffix: ".jsonl",
    cwd_fields: CWD,
};

const MAX_FOLDER_CHARS: usize = 200;

/// The name of the folder in which Claude Code keeps the sessions of `cwd`.
pub fn encode_project_path(cwd: &str) -> String {
    let is_root = cwd == "/"
        || matches!(cwd.as_bytes(), [drive, b':', b'/' | b'\\'] if drive.is_ascii_alphabetic());
    let cwd = if is_root { cwd } else { cwd.trim_end_matches(['/', '\\']) };
    let encoded = names::dashed(cwd, "");
    if encoded.len() <= MAX_FOLDER_CHARS {
        return encoded;
    }
    // The CLI shortens a long name with a base-36 hash of the path.
    let hash = cwd
        .encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    let places = std::iter::successors(Some(hash.unsigned_abs()), |rest| {
        Some(rest / 36).filter(|rest| *rest > 0)
    });
    let digits: Vec<_> = places.filter_map(|place| char::from_digit(place % 36, 36)).collect();
    format!("{}-{}", &encoded[..MAX_FOLDER_CHARS], digits.iter().rev().collect::<String>())
}

pub fn sandbox_session_path(cwd: &str, id: &str, projects_dir: &str) -> String {
    format!("{}/{}", projects_dir.trim_end_matches('/'), LAYOUT.file(cwd, id))
}

/// Also captures the transcripts of a session's subagents.
struct ClaudeSessions(FixedPathStore);

pub fn sessions(dirs: SessionDirs) -> Arc<dyn SessionStore> {
    Arc::new(ClaudeSessions(FixedPathStore { layout: &LAYOUT, dirs }))
}

#[async_trait]
impl SessionStore for ClaudeSessions {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (on_host, in_sandbox) = self.0.paths(transfer)?;
        let folder = format!("{}/subagents", in_sandbox.trim_end_matches(".jsonl"));
        let list =
            format!("find {} -type f -name 'agent-*.jsonl' 2>/dev/null", shell::quote(&folder));
        let (main, subagents) = tokio::join!(self.0.capture(transfer), transfer.run(&list));
        main?;
        for file in subagents.unwrap_or_default().lines() {
            let name = file.rsplit('/').next().filter(|name| is_file_name(name));
            let Some(name) = name else { continue };
            let to = on_host.with_extension("").join("subagents").join(name);
            let copy = async { write_file(to, self.0.download(transfer, file).await?).await };
            if let Err(error) = copy.await {
                let line = format!("Could not capture the subagent transcript {name:?}: {error}\n");
                transfer.console.err(line);
            }
        }
        Ok(())
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        self.0.resume(transfer).await
    }

    fn known_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf> {
        self.0.known_path(host, cwd, id)
    }

    /// Scripts for 0.13.0 expect `usage` only from a captured session.
    async fn read_in_place(&self, _host: &Host, _id: &str) -> Result<Option<String>> {
        Ok(None)
    }

    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        self.0.find(host, id).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_encoded_as_the_cli_encodes_them() {
        assert_eq!(encode_project_path("/a/my_repo.v1/"), "-a-my-repo-v1");
        assert_eq!(encode_project_path(r"C:\"), "C--");
        assert_eq!(encode_project_path("/🏰"), "---");
        assert_eq!(
            encode_project_path(&format!("/{}", "a".repeat(200))),
            format!("-{}-b6ymvl", "a".repeat(199))
        );
    }
}
