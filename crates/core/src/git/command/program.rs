//! The git executable. Every git command on the host is started here.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::config::GitConfig;
use super::{Checkout, index, layout};
use crate::cancel::{self, Cancel};
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Capture, Detach, Env, Host, Output, Spawn, Stdin, lossy_text, os};

/// What ties a command to one checkout.
const LOCATION_VARIABLES: [&str; 4] =
    ["GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"];

const PROTOCOLS: &str = "file:git:http:https:ssh";

/// Cheap to copy and adjust, since most copies never run.
#[derive(Clone)]
pub(super) struct GitProgram {
    found: Arc<Executable>,
    /// Applied in order to the environment. `None` unsets.
    changes: Vec<(String, Option<String>)>,
    /// How many settings the environment holds.
    settings: usize,
}

/// Like [`Output`], for a command that prints file names, which need not be UTF-8.
pub(super) struct RawOutput {
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub exit_code: i32,
}

impl RawOutput {
    pub fn text(self) -> Output {
        Output { stdout: lossy_text(self.stdout), stderr: self.stderr, exit_code: self.exit_code }
    }

    /// Stdout, or an error with git's own words.
    pub fn checked(mut self) -> Result<Vec<u8>> {
        let stdout = std::mem::take(&mut self.stdout);
        checked(self.text()).map(|_| stdout)
    }
}

struct Executable {
    path: PathBuf,
    env: Env,
    search_path: Vec<PathBuf>,
}

impl GitProgram {
    pub fn find(host: &Host, dir: &Path) -> Result<Self> {
        let root = dir.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(dir);
        let mut search_path = host.search_path();
        search_path
            .retain(|entry| dunce::canonicalize(entry).is_ok_and(|real| !real.starts_with(root)));
        let path = os::find_program("git", &search_path).ok_or_else(|| {
            Error::worktree("git was not found on PATH. Install git 2.31 or later.")
        })?;

        let mut env = host.env.clone();
        let joined = std::env::join_paths(&search_path).unwrap_or_default();
        env.insert("PATH".into(), joined.to_string_lossy().into());
        for (key, value) in
            [("LC_ALL", "C"), ("GIT_TERMINAL_PROMPT", "0"), ("GIT_NO_REPLACE_OBJECTS", "1")]
        {
            env.insert(key.into(), value.into());
        }
        env.entry("GIT_ALLOW_PROTOCOL".into()).or_insert(PROTOCOLS.into());
        let inherited = env.get("GIT_CONFIG_COUNT").and_then(|count| count.parse::<u16>().ok());
        let found = Arc::new(Executable { path, env, search_path });
        Ok(Self { found, changes: Vec::new(), settings: inherited.unwrap_or(0).into() })
    }

    /// `PATH`, less the folders that an agent can write to.
    pub fn search_path(&self) -> &[PathBuf] {
        &self.found.search_path
    }

    pub fn with(mut self, variable: impl Into<String>, value: impl Into<String>) -> Self {
        self.changes.push((variable.into(), Some(value.into())));
        self
    }

    /// With the checked paths fixed, git doesn't follow the pointers again.
    pub fn pinned(&self, checkout: &Checkout) -> Self {
        self.clone()
            .with("GIT_WORK_TREE", checkout.root.to_string_lossy())
            .with("GIT_DIR", checkout.git_dir.to_string_lossy())
            .with("GIT_COMMON_DIR", checkout.common_dir.to_string_lossy())
    }

    pub fn unpinned(mut self) -> Self {
        self.changes.retain(|(variable, _)| !LOCATION_VARIABLES.contains(&variable.as_str()));
        self
    }

    /// With `settings` above all others, those that the user's environment sets included.
    pub fn overriding(mut self, settings: Vec<(String, String)>) -> Self {
        for (key, value) in settings {
            let number = self.settings;
            self = self
                .with(format!("GIT_CONFIG_KEY_{number}"), key)
                .with(format!("GIT_CONFIG_VALUE_{number}"), value);
            self.settings += 1;
        }
        let count = self.settings;
        self.with("GIT_CONFIG_COUNT", count.to_string())
    }

    /// With git's own caution about a submodule's URL, which can't name a local path by default.
    pub fn distrusting_urls(mut self) -> Self {
        if self.found.env.get("GIT_ALLOW_PROTOCOL").is_some_and(|list| list == PROTOCOLS) {
            self.changes.push(("GIT_ALLOW_PROTOCOL".into(), None));
        }
        self.with("GIT_PROTOCOL_FROM_USER", "0")
    }

    pub async fn discover(&self, dir: &Path) -> Result<Checkout> {
        let args = ["rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir"];
        let found = self.read(dir, &args).await.map_err(|error| layout::explain(dir, error))?;
        let mut paths = found.lines().filter_map(|line| dunce::canonicalize(dir.join(line)).ok());
        match (paths.next(), paths.next(), paths.next()) {
            (Some(root), Some(git_dir), Some(common_dir)) => {
                Ok(Checkout { root, git_dir, common_dir })
            }
            _ => Err(layout::unreadable_path(dir)),
        }
    }

    pub async fn config(&self, checkout: &Checkout) -> Result<GitConfig> {
        let args = ["config", "--list", "--show-scope", "--null"];
        Ok(GitConfig::parse(&self.pinned(checkout).read(&checkout.root, &args).await?))
    }

    /// The index of a checkout that may have been tampered with.
    pub async fn index(&self, checkout: &Checkout) -> Result<Vec<u8>> {
        // In a partial clone, reading a sparse index could start a fetch.
        let offline = self.pinned(checkout).with("GIT_ALLOW_PROTOCOL", "");
        let args = [&["-c", "core.fsmonitor=false"], &index::LIST[..]].concat();
        offline.run(&checkout.root, &args, None, Detach::Group, &Cancel::new()).await?.checked()
    }

    /// `git config` on one file, outside any repository.
    pub async fn edit_config(&self, file: &Path, args: &[&str]) -> Result<String> {
        let file = file.to_string_lossy();
        self.read(Path::new("/"), &[&["config", "--file", &file], args].concat()).await
    }

    async fn read(&self, dir: &Path, args: &[&str]) -> Result<String> {
        checked(self.run(dir, args, None, Detach::Group, &Cancel::new()).await?.text())
    }

    /// `cancel` kills git at once. The call's abort or a time limit kills it once it is
    /// [overdue](cancel::overdue), since a filter, a hook or the network can make any command hang.
    pub async fn run(
        &self,
        dir: &Path,
        args: &[impl AsRef<OsStr>],
        stdin: Option<Vec<u8>>,
        apart: Detach,
        cancel: &Cancel,
    ) -> Result<RawOutput> {
        let mut env = self.found.env.clone();
        for (variable, value) in &self.changes {
            match value {
                Some(value) => env.insert(variable.clone(), value.clone()),
                None => env.remove(variable),
            };
        }
        let spawn = Spawn::new(&self.found.path, dir, env).args(args);
        let spawn =
            Spawn { detach: apart, stdin: stdin.map_or(Stdin::Closed, Stdin::bytes), ..spawn };
        let (mut capture, kill) = (Capture::default(), cancel.child_token());
        let ran = {
            let mut ran = Box::pin(spawn.run_into(&mut capture, &kill));
            tokio::select! {
                ran = &mut ran => ran,
                () = cancel::cancelled_after_grace() => {
                    kill.cancel();
                    ran.await
                }
            }
        };
        let exit_code = ran.map_err(|error| error.context(ErrorKind::Worktree, "git"))?;
        let stdout = capture.take_stdout();
        Ok(RawOutput { stdout, stderr: capture.finish(exit_code).await.stderr, exit_code })
    }
}

/// The version of the git that would be used, such as `2.47.3`.
pub async fn git_version(host: &Host) -> Result<String> {
    let said = GitProgram::find(host, &host.cwd)?.read(&host.cwd, &["--version"]).await?;
    Ok(said.trim_start_matches("git version ").trim().to_owned())
}

/// Stdout without its last line feed, or an error with git's own words.
pub(super) fn checked(output: Output) -> Result<String> {
    let mut stdout = output.checked().map_err(|error| Error::worktree(error.message))?;
    if stdout.ends_with('\n') {
        stdout.pop();
    }
    Ok(stdout)
}
