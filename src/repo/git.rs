//! The gate: every git command on the host is built here.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::config::Config;
use super::{Checkout, drivers, index};
use crate::cancel::Cancel;
use crate::error::{Error, Kind, Result};
use crate::process::{Apart, Capture, Env, Host, Output, Spawn, os};

/// Set when the script itself runs under git, in a hook for instance. They would misdirect ours.
const LOCATION_VARIABLES: &[&str] =
    &["GIT_DIR", "GIT_COMMON_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_CONFIG"];

const PROTOCOLS: &str = "file:git:http:https:ssh";

/// The git executable, and the environment that it always gets.
#[derive(Clone)]
pub(super) struct Program {
    path: PathBuf,
    env: Env,
    /// `PATH`, less the folders that an agent can write to.
    pub search_path: Vec<PathBuf>,
}

impl Program {
    pub fn find(host: &Host, dir: &Path) -> Result<Self> {
        let root = dir.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(dir);
        let mut search_path = host.search_path();
        search_path
            .retain(|entry| dunce::canonicalize(entry).is_ok_and(|real| !real.starts_with(root)));
        let path = os::find_program("git", &search_path).ok_or_else(|| {
            Error::worktree("git was not found on PATH. Install git 2.31 or later.")
        })?;

        let mut env = host.env.clone();
        env.retain(|key, _| !LOCATION_VARIABLES.contains(&key.as_str()));
        let joined = std::env::join_paths(&search_path).unwrap_or_default();
        env.insert("PATH".into(), joined.to_string_lossy().into());
        for (key, value) in
            [("LC_ALL", "C"), ("GIT_TERMINAL_PROMPT", "0"), ("GIT_NO_REPLACE_OBJECTS", "1")]
        {
            env.insert(key.into(), value.into());
        }
        env.entry("GIT_ALLOW_PROTOCOL".into()).or_insert(PROTOCOLS.into());
        Ok(Self { path, env, search_path })
    }

    pub async fn discover(&self, dir: &Path) -> Result<Checkout> {
        let args = ["rev-parse", "--show-toplevel", "--git-dir", "--git-common-dir"];
        let found = checked(self.run(dir, &args, Apart::Group, &Cancel::new()).await?)?;
        let mut paths = found.lines().filter_map(|line| dunce::canonicalize(dir.join(line)).ok());
        match (paths.next(), paths.next(), paths.next()) {
            (Some(root), Some(git_dir), Some(common_dir)) => {
                Ok(Checkout { root, git_dir, common_dir })
            }
            _ => Err(Error::worktree(format!("Cannot locate the repository of {}", dir.display()))),
        }
    }

    pub async fn config(&self, checkout: &Checkout) -> Result<Config> {
        let args = ["config", "--list", "--show-scope", "--null"];
        let pinned = self.pinned(checkout);
        let listing = pinned.run(&checkout.root, &args, Apart::Group, &Cancel::new()).await?;
        Ok(Config::parse(&checked(listing)?))
    }

    /// The index of a checkout that may have been tampered with.
    pub async fn index(&self, checkout: &Checkout) -> Result<String> {
        let quiet = ["-c", "core.fsmonitor=false"];
        let mut pinned = self.pinned(checkout);
        // In a partial clone, reading a sparse index could start a fetch.
        pinned.env.insert("GIT_ALLOW_PROTOCOL".into(), String::new());
        let args = [&quiet[..], &index::LIST].concat();
        checked(pinned.run(&checkout.root, &args, Apart::Group, &Cancel::new()).await?)
    }

    /// `git config` on one file, outside any repository.
    pub async fn edit_config(&self, file: &Path, args: &[&str]) -> Result<String> {
        let file = file.to_string_lossy();
        let args = [&["config", "--file", &file], args].concat();
        checked(self.run(Path::new("/"), &args, Apart::Group, &Cancel::new()).await?)
    }

    /// With the checked paths fixed, git doesn't follow the pointers again.
    fn pinned(&self, checkout: &Checkout) -> Self {
        let mut pinned = self.clone();
        for (key, path) in [
            ("GIT_WORK_TREE", &checkout.root),
            ("GIT_DIR", &checkout.git_dir),
            ("GIT_COMMON_DIR", &checkout.common_dir),
        ] {
            pinned.env.insert(key.into(), path.to_string_lossy().into());
        }
        pinned
    }

    async fn run(
        &self,
        dir: &Path,
        args: &[impl AsRef<OsStr>],
        apart: Apart,
        cancel: &Cancel,
    ) -> Result<Output> {
        let spawn =
            Spawn::new(&self.path, dir, self.env.clone()).args(args.iter().map(AsRef::as_ref));
        let ran = Spawn { apart, ..spawn }.run(Capture::default(), cancel).await;
        ran.map_err(|error| error.during(Kind::Worktree, "git"))
    }
}

/// The version of the git that would be used, such as `2.47.3`.
pub async fn git_version(host: &Host) -> Result<String> {
    let program = Program::find(host, &host.cwd)?;
    let said = program.run(&host.cwd, &["--version"], Apart::Group, &Cancel::new()).await?;
    Ok(checked(said)?.trim_start_matches("git version ").trim().to_owned())
}

/// Git in one checkout, unable to run programs that the repository names.
#[derive(Clone)]
pub struct Git {
    program: Program,
    pub(super) checkout: Checkout,
    pub(super) config: Config,
}

impl Git {
    pub(super) fn new(
        program: &Program,
        checkout: &Checkout,
        config: Config,
        overrides: Vec<(String, String)>,
    ) -> Self {
        let mut program = program.pinned(checkout);
        let env = &mut program.env;
        let inherited = env.get("GIT_CONFIG_COUNT").and_then(|n| n.parse().ok()).unwrap_or(0_u16);
        let inherited = usize::from(inherited);
        env.insert("GIT_CONFIG_COUNT".into(), (inherited + overrides.len()).to_string());
        for (at, (key, value)) in (inherited..).zip(overrides) {
            env.insert(format!("GIT_CONFIG_KEY_{at}"), key);
            env.insert(format!("GIT_CONFIG_VALUE_{at}"), value);
        }
        Self { program, checkout: checkout.clone(), config }
    }

    /// With git's own caution about a submodule's URL, which can't name a local path by default.
    pub(super) fn as_submodule(&self) -> Self {
        let mut git = self.clone();
        git.program.env.retain(|key, value| key != "GIT_ALLOW_PROTOCOL" || value != PROTOCOLS);
        git.program.env.insert("GIT_PROTOCOL_FROM_USER".into(), "0".into());
        git
    }

    /// Clones without checking out. `is_users` says that `source` is the user's own copy.
    pub(super) async fn clone_to(
        &self,
        source: &str,
        to: &Path,
        is_users: bool,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut git = if is_users { self.clone() } else { self.as_submodule() };
        git.program.env.retain(|key, _| !LOCATION_VARIABLES.contains(&key.as_str()));
        let args = [
            "clone",
            "--quiet",
            "--no-checkout",
            "--origin=origin",
            "--",
            source,
            &to.to_string_lossy(),
        ];
        git.run_until(&args, cancel).await.map(drop)
    }

    pub(super) fn with_index(&self, index: &Path) -> Self {
        self.with_file("GIT_INDEX_FILE", index)
    }

    pub(super) fn with_file(&self, variable: &str, file: &Path) -> Self {
        let mut git = self.clone();
        git.program.env.insert(variable.into(), file.to_string_lossy().into());
        git
    }

    /// Runs to the end, whatever else happens, and returns stdout without its last line feed.
    pub(super) async fn run(&self, args: &[&str]) -> Result<String> {
        checked(self.output(args).await?)
    }

    /// Like [`Self::run`], where exit code 1 means "no such thing".
    pub(super) async fn find(&self, args: &[&str]) -> Result<Option<String>> {
        let output = self.output(args).await?;
        if output.exit_code == 1 { Ok(None) } else { checked(output).map(Some) }
    }

    pub(super) async fn output(&self, args: &[&str]) -> Result<Output> {
        self.execute(args, Apart::Group, &Cancel::new()).await
    }

    /// For slow commands that are safe to kill.
    pub(super) async fn run_until(&self, args: &[&str], cancel: &Cancel) -> Result<String> {
        checked(self.execute(args, Apart::Session, cancel).await?)
    }

    /// For commands that may ask the user for a passphrase.
    pub(super) async fn run_attended(&self, args: &[&str]) -> Result<String> {
        checked(self.execute(args, Apart::No, &Cancel::new()).await?)
    }

    async fn execute(&self, args: &[&str], apart: Apart, cancel: &Cancel) -> Result<Output> {
        let output = self.program.run(&self.checkout.root, args, apart, cancel).await?;
        drivers::tripped(&output.stderr).map_or(Ok(output), Err)
    }
}

pub(super) fn checked(output: Output) -> Result<String> {
    let mut stdout = output.checked().map_err(|error| Error::worktree(error.message))?;
    if stdout.ends_with('\n') {
        stdout.pop();
    }
    Ok(stdout)
}
