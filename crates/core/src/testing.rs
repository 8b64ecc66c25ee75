//! Helpers for unit tests.
#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use proptest::test_runner::{Config, RngSeed};

use crate::git::Repo;
use crate::process::{CleanupRegistry, Env, Host, os};

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0x5a9d),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn path_only() -> Env {
    Env::from([("PATH".into(), std::env::var("PATH").unwrap())])
}

pub fn host(cwd: &Path, variables: &[(&str, &str)]) -> Arc<Host> {
    let mut env = path_only();
    env.extend(variables.iter().map(|(key, value)| ((*key).into(), (*value).into())));
    Arc::new(Host::new(env, cwd.into(), CleanupRegistry::new(None)))
}

/// The stdout of a script that must succeed.
pub fn sh(script: &str) -> String {
    run(script, &host(Path::new("/"), &[]))
}

fn run(script: &str, host: &Host) -> String {
    let mut command = Command::new("sh");
    let output = command
        // In a variable, since Git for Windows's `sh` splits its command line by rules of its own.
        .args(["-c", "eval \"$SCRIPT\""])
        .current_dir(&host.cwd)
        .env_clear()
        .envs(&host.env)
        .env("SCRIPT", script)
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// A repository with one commit on `main`, out of reach of the developer's git configuration.
pub struct Scratch {
    _dir: tempfile::TempDir,
    host: Arc<Host>,
}

impl Scratch {
    pub fn new(init_flags: &str) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let root = os::canonicalize(dir.path()).unwrap();
        let host = host(&root, &[("HOME", "/nonexistent"), ("GIT_CONFIG_NOSYSTEM", "1")]);
        let scratch = Self { _dir: dir, host };
        scratch.sh(&format!(
            "git init -qb main {init_flags} && git config user.name Test \
             && git config user.email test@example.invalid && git commit -qm initial --allow-empty"
        ));
        scratch
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.host.cwd.join(relative)
    }

    pub fn sh(&self, script: &str) -> String {
        run(script, &self.host)
    }

    pub async fn open(&self) -> Arc<Repo> {
        Repo::open(Arc::clone(&self.host), self.host.cwd.clone(), false).await.unwrap()
    }
}
