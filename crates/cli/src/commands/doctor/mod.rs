//! `sandcastle doctor`: check that agents can run here.

mod config;
mod program;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::NonEmptyStringValueParser;
use sandcastle_core::error::Result;
use sandcastle_core::events::plural;
use sandcastle_core::git;
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::Provider;
use serde_json::json;

use self::config::Keys;
use self::program::RequiredProgram;
use crate::diagnostic::{Diagnostic, Severity};
use crate::project::{self, Project};
use crate::prompt::{BuiltinAgent, by_name};
use crate::sandboxes::{self, SandboxRef, SandboxSettings};
use crate::scripts::Scripts;
use crate::{progress, text};

const MIN_GIT_VERSION: (u32, u32) = (2, 31);

/// For an engine to report its version and inspect the image.
const ENGINE_TIMEOUT: Duration = Duration::from_secs(60);

/// Check that agents can run here, and say how to fix what is wrong
///
/// Checks git, the repository, the engine, the image and its uid, the agent's CLI,
/// the tracker's, and which keys are set. No key's value is ever shown. The agent and
/// sandbox are those that the scripts in .sandcastle/ use. Exits with 1 if a check
/// fails.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct DoctorCommand {
    /// Check this agent
    #[arg(long, value_parser = by_name::<BuiltinAgent>())]
    agent: Option<BuiltinAgent>,
    /// Check this sandbox
    #[arg(long, value_parser = sandboxes::parser())]
    sandbox: Option<SandboxRef>,
    /// Check this image
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    image_name: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl DoctorCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let mut diagnosis =
            Diagnosis { caller, is_json: self.json, allows_root: false, checks: Vec::new() };
        let root = diagnosis.repository().await;
        let scripts = Scripts::read(&root);
        let agents = self.agent.map_or_else(|| scripts.agents(), |agent| vec![agent]);
        let builtins = self.sandbox.map_or_else(|| scripts.sandboxes(), |builtin| vec![builtin]);
        for (what, is_unknown) in [("sandbox", builtins.is_empty()), ("agent", agents.is_empty())] {
            if is_unknown {
                diagnosis.add(Diagnostic::warning(
                    what,
                    format!("not checked: no script in .sandcastle/ uses a built-in {what}"),
                    format!("Pass --{what}, or set the project up with `sandcastle init`."),
                ));
            }
        }
        let settings = scripts.settings(&root, self.image_name);
        let programs = agents.iter().copied().map(RequiredProgram::Agent);
        let programs: Vec<_> = programs.chain(RequiredProgram::trackers(&scripts)).collect();
        diagnosis.add_all(config::check_files(&caller.host, &root, &scripts));
        let keys = Keys::read(&caller.host, &root).await;
        diagnosis.allows_root = keys.as_ref().is_ok_and(|keys| keys.is_set("IS_SANDBOX"))
            || scripts.contains("IS_SANDBOX")
            || (scripts.contains("permissionMode") && !scripts.contains("bypassPermissions"));
        let mut is_on_host = !builtins.is_empty();
        for builtin in builtins {
            let provider = diagnosis.sandbox(builtin, &settings, &programs, &root).await?;
            is_on_host &= provider.is_some_and(|provider| !provider.capabilities().is_confined);
        }
        diagnosis.add_all(match keys {
            Ok(keys) => keys.check(&agents, is_on_host, &scripts),
            Err(error) => vec![Diagnostic::from_error("key", &error, "Make it a readable file.")],
        });

        let failures =
            diagnosis.checks.iter().filter(|check| check.status == Severity::Failed).count();
        if self.json {
            let report = json!({ "version": 1, "ok": failures == 0, "checks": diagnosis.checks });
            caller.console.out(text::json(&report)?);
        }
        if failures > 0 {
            caller.console.err(format!("{} failed.\n", plural(failures, "check")));
        }
        Ok(i32::from(failures > 0))
    }
}

struct Diagnosis<'a> {
    caller: &'a Caller,
    is_json: bool,
    /// Whether the project's settings let Claude Code run as root.
    allows_root: bool,
    checks: Vec<Diagnostic>,
}

impl Diagnosis<'_> {
    fn add(&mut self, check: Diagnostic) {
        if !self.is_json {
            self.caller.console.out(check.render(self.caller.console.has_colour()));
        }
        self.checks.push(check);
    }

    fn add_all(&mut self, checks: Vec<Diagnostic>) {
        checks.into_iter().for_each(|check| self.add(check));
    }

    /// Checks git and the repository. Returns the folder with `.sandcastle/`, or else the cwd.
    async fn repository(&mut self) -> PathBuf {
        let (caller, mut root) = (self.caller, self.caller.host.cwd.clone());
        let upgrade = format!("Install git {}.{} or later.", MIN_GIT_VERSION.0, MIN_GIT_VERSION.1);
        match git::git_version(&caller.host).await {
            Ok(version) if is_supported_git(&version) => self.add(Diagnostic::ok("git", version)),
            Ok(version) => {
                self.add(Diagnostic::failed("git", format!("{version} is too old"), upgrade))
            }
            Err(error) => {
                self.add(Diagnostic::from_error("git", &error, upgrade));
                return root;
            }
        }
        let opened = async {
            let repo = project::open_repo(caller).await?;
            root = Project::find(&repo).await?.config_root;
            let git = repo.reader(&repo.checkout)?;
            Ok((git.head().await?, git.tip("sandcastle").await?, repo))
        };
        match opened.await {
            Ok((head, clashing_branch, repo)) => {
                let checkout = repo.checkout.root.display();
                self.add(Diagnostic::ok("repository", format!("{checkout}, on {}", head.name())));
                if clashing_branch.is_some() {
                    self.add(Diagnostic::warning(
                        "branch",
                        "a branch is named 'sandcastle', so no run can make one under sandcastle/",
                        "Rename it: git branch -m sandcastle sandcastle-old",
                    ));
                }
                if repo.identity().settings().count() < 2 {
                    self.add(Diagnostic::warning(
                        "identity",
                        "git has no name or no email to give a sandbox, so commits there may fail",
                        "Set them with `git config --global user.name ...` and `user.email ...`.",
                    ));
                }
            }
            Err(error) => {
                let fix = "Check that `git status` works.";
                self.add(Diagnostic::from_error("repository", &error, fix));
            }
        }
        root
    }

    /// Checks a sandbox and the programs in it. Returns its provider, if it can start.
    async fn sandbox(
        &mut self,
        builtin: SandboxRef,
        settings: &SandboxSettings,
        programs: &[RequiredProgram],
        root: &Path,
    ) -> Result<Option<Provider>> {
        let (caller, name) = (self.caller, builtin.name());
        let checks = builtin.diagnose(&caller.host, settings);
        let checks =
            progress::timeout(caller, &format!("Asking {name}"), ENGINE_TIMEOUT, checks).await?;
        let checks = checks.unwrap_or_else(|| {
            vec![Diagnostic::failed("engine", format!("{name} did not answer"), "Restart it.")]
        });
        let can_start = checks.iter().all(|check| check.status != Severity::Failed);
        self.add_all(checks);
        let provider = builtin.provider(&caller.host, settings).ok().filter(|_| can_start);
        for program in programs {
            let check = if let Some(provider) = &provider {
                let check = program.check(caller, builtin, provider, root, self.allows_root);
                progress::show(caller, &format!("Starting {}", program.title()), check).await
            } else {
                let (check, program) = program.names();
                let detail = format!("`{program}` is not checked, since {name} can't start");
                Diagnostic::warning(check, detail, "Fix that, then run `sandcastle doctor` again.")
            };
            self.add(check);
        }
        Ok(provider)
    }
}

fn is_supported_git(version: &str) -> bool {
    let mut numbers = version.split(['.', ' ']).map(|number| number.parse().ok());
    numbers.next().flatten().zip(numbers.next().flatten()).is_some_and(|it| it >= MIN_GIT_VERSION)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn git_versions_compare_as_numbers() {
        let versions = ["2.31.0", "2.39.5 (Apple Git-154)", "3.0.0.windows.1", "2.9.5", "junk"];
        assert_eq!(versions.map(is_supported_git), [true, true, true, false, false]);
    }
}
