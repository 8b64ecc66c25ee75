//! Claude Code's sessions: `~/.claude/projects/<encoded cwd>/<id>.jsonl`.

use std::fs;
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use crate::agent::session::{self, Lookup, SessionStore, Transfer, is_file_name, rewrite_cwd};
use crate::cancel::blocking;
use crate::error::Result;
use crate::process::{Host, shell};
use crate::repo::names;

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
    format!("{}/{}/{id}.jsonl", projects_dir.trim_end_matches('/'), encode_project_path(cwd))
}

#[derive(Default)]
pub struct Sessions {
    pub host_dir: Option<PathBuf>,
    pub sandbox_dir: Option<String>,
}

impl Sessions {
    fn host_root(&self, host: &Host) -> PathBuf {
        self.host_dir.clone().unwrap_or_else(|| host.home().join(".claude/projects"))
    }

    pub fn host_path(&self, host: &Host, cwd: &Path, id: &str) -> PathBuf {
        self.host_root(host)
            .join(encode_project_path(&cwd.to_string_lossy()))
            .join(format!("{id}.jsonl"))
    }

    /// The session's file on the host, and in the sandbox.
    fn paths(&self, transfer: &Transfer<'_>) -> Result<(PathBuf, String)> {
        transfer.check_id()?;
        let root = self
            .sandbox_dir
            .clone()
            .unwrap_or_else(|| format!("{}/.claude/projects", transfer.sandbox_home()));
        let inside = sandbox_session_path(transfer.sandbox_cwd, transfer.id, &root);
        Ok((self.host_path(transfer.host, transfer.host_cwd, transfer.id), inside))
    }
}

#[async_trait]
impl SessionStore for Sessions {
    async fn capture(&self, transfer: &Transfer<'_>) -> Result<()> {
        let (outside, inside) = self.paths(transfer)?;
        let folder = format!("{}/subagents", inside.trim_end_matches(".jsonl"));
        let list =
            format!("find {} -type f -name 'agent-*.jsonl' 2>/dev/null", shell::quote(&folder));
        let (main, subagents) =
            tokio::join!(bring_home(transfer, &inside, outside.clone()), transfer.run(list));
        main?;
        for file in subagents.unwrap_or_default().lines() {
            let Some(name) = file.rsplit('/').next().filter(|name| is_file_name(name)) else {
                continue;
            };
            let to = outside.with_extension("").join("subagents").join(name);
            if let Err(error) = bring_home(transfer, file, to).await {
                transfer
                    .console
                    .err(format!("Could not capture the subagent transcript {name:?}: {error}\n"));
            }
        }
        Ok(())
    }

    async fn resume(&self, transfer: &Transfer<'_>) -> Result<()> {
        let (outside, inside) = self.paths(transfer)?;
        let text = session::read_text(&outside).await?;
        transfer
            .upload(
                rewrite_cwd(&text, &transfer.host_cwd.to_string_lossy(), transfer.sandbox_cwd),
                &inside,
            )
            .await
    }

    async fn path(&self, host: &Host, cwd: &Path, id: &str) -> Result<Option<PathBuf>> {
        Ok(Some(self.host_path(host, cwd, id)))
    }

    async fn find(&self, host: &Host, id: &str) -> Result<Lookup> {
        let (searched_root, name) = (self.host_root(host), format!("{id}.jsonl"));
        blocking(move || {
            let entries = fs::read_dir(&searched_root).into_iter().flatten().flatten();
            let projects =
                entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            let path = projects
                .map(|project| project.path().join(&name))
                .filter(|path| path.is_file())
                .min();
            Ok(Lookup { path, searched_root })
        })
        .await
    }
}

async fn bring_home(transfer: &Transfer<'_>, from: &str, to: PathBuf) -> Result<()> {
    let text = transfer.download(from).await?;
    session::store(
        to,
        rewrite_cwd(&text, transfer.sandbox_cwd, &transfer.host_cwd.to_string_lossy()),
    )
    .await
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
