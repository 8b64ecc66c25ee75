//! `sandcastle doctor`: check that agents can run here.

mod config;
mod egress;
mod program;

use std::path::PathBuf;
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
const TIMEOUT: Duration = Duration::from_secs(60);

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
        let (host, checks) = (&caller.host, Vec::new());
        let mut doctor = Doctor { caller, is_json: self.json, root: host.cwd.clone(), checks };
        doctor.check_git().await;
        let scripts = Scripts::read(&doctor.root);
        let agents = self.agent.map_or_else(|| scripts.agents(), |agent| vec![agent]);
        let builtins = self.sandbox.map_or_else(|| scripts.sandboxes(), |builtin| vec![builtin]);
        let counts = [("sandbox", builtins.len()), ("agent", agents.len())];
        for (what, _) in counts.into_iter().filter(|(_, count)| *count == 0) {
            let detail = format!("not checked: no script in .sandcastle/ uses a built-in {what}");
            let fix = format!("Pass --{what}, or set the project up with `sandcastle init`.");
            doctor.add(Diagnostic::warning(what, detail, fix));
        }
        doctor.add_all(config::check_files(host, &doctor.root, &scripts));

        let settings = scripts.settings(&doctor.root, self.image_name);
        let keys = Keys::read(host, &doctor.root).await;
        // Whether the project's settings let Claude Code run as root.
        let allows_root = keys.as_ref().is_ok_and(|keys| keys.set.contains("IS_SANDBOX"))
            || scripts.contains("IS_SANDBOX")
            || (scripts.contains("permissionMode") && !scripts.contains("bypassPermissions"));
        let mut is_on_host = !builtins.is_empty();
        for builtin in builtins {
            let provider = doctor.check_sandbox(builtin, &settings).await?;
            for program in RequiredProgram::all(&agents, &scripts) {
                let Some(provider) = &provider else {
                    doctor.add(program.not_checked(builtin));
                    continue;
                };
                let probe = program.probe(provider.capabilities().is_confined, allows_root);
                let output = program::run_in_sandbox(caller, provider, &doctor.root, probe);
                let title = program.agent.map_or(program.name, |agent| agent.title);
                let output = progress::show(caller, &format!("Starting {title}"), output).await;
                doctor.add(program.diagnose(builtin, output));
            }
            if let Some(provider) = &provider
                && let Some(options) = scripts.egress().transpose()
            {
                let check = egress::check(caller, provider, &doctor.root, options);
                doctor.add(progress::show(caller, "Starting the proxy", check).await);
            }
            is_on_host &= provider.is_some_and(|provider| !provider.capabilities().is_confined);
        }
        doctor.add_all(match keys {
            Ok(keys) => {
                let checks = agents.iter().map(|agent| keys.check(agent, is_on_host, &scripts));
                checks.chain(keys.check_others(&agents)).collect()
            }
            Err(error) => vec![Diagnostic::from_error("key", &error, "Make it a readable file.")],
        });

        let failures = doctor.checks.iter().filter(|it| it.status == Severity::Failed).count();
        if self.json {
            let report = json!({ "version": 1, "ok": failures == 0, "checks": doctor.checks });
            caller.console.out(text::json(&report)?);
        }
        if failures > 0 {
            caller.console.err(format!("{} failed.\n", plural(failures, "check")));
        }
        Ok(i32::from(failures > 0))
    }
}

struct Doctor<'a> {
    caller: &'a Caller,
    is_json: bool,
    /// The folder with `.sandcastle/` once it is found, and until then the working directory.
    root: PathBuf,
    checks: Vec<Diagnostic>,
}

impl Doctor<'_> {
    fn add(&mut self, check: Diagnostic) {
        if !self.is_json {
            self.caller.console.out(check.render(self.caller.console.has_colour()));
        }
        self.checks.push(check);
    }

    fn add_all(&mut self, checks: Vec<Diagnostic>) {
        checks.into_iter().for_each(|check| self.add(check));
    }

    async fn check_git(&mut self) {
        let upgrade = format!("Install git {}.{} or later.", MIN_GIT_VERSION.0, MIN_GIT_VERSION.1);
        match git::git_version(&self.caller.host).await {
            Ok(version) if is_supported_git(&version) => self.add(Diagnostic::ok("git", version)),
            Ok(old) => self.add(Diagnostic::failed("git", format!("{old} is too old"), upgrade)),
            Err(error) => return self.add(Diagnostic::from_error("git", &error, upgrade)),
        }
        if let Err(error) = self.check_repository().await {
            let fix = "Check that `git status` works.";
            self.add(Diagnostic::from_error("repository", &error, fix));
        }
    }

    async fn check_repository(&mut self) -> Result<()> {
        let repo = project::open_repo(self.caller).await?;
        self.root = Project::find(&repo).await?.config_root;
        let git = repo.reader(&repo.checkout)?;
        let (head, clashing_branch) = (git.head().await?, git.tip("sandcastle").await?);
        let checkout = repo.checkout.root.display();
        self.add(Diagnostic::ok("repository", format!("{checkout}, on {}", head.name())));
        if clashing_branch.is_some() {
            let detail = "a branch is named 'sandcastle', so no run can make one under sandcastle/";
            let fix = "Rename it: git branch -m sandcastle sandcastle-old";
            self.add(Diagnostic::warning("branch", detail, fix));
        }
        if repo.identity().settings().count() < 2 {
            let detail = "git has no name or no email to give a sandbox, so commits there may fail";
            let fix = "Set them with `git config --global user.name ...` and `user.email ...`.";
            self.add(Diagnostic::warning("identity", detail, fix));
        }
        Ok(())
    }

    /// Returns the sandbox's provider, if it can start.
    async fn check_sandbox(
        &mut self,
        builtin: SandboxRef,
        settings: &SandboxSettings,
    ) -> Result<Option<Provider>> {
        let (caller, name) = (self.caller, builtin.name());
        let checks = builtin.diagnose(&caller.host, settings);
        let checks = progress::timeout(caller, &format!("Asking {name}"), TIMEOUT, checks).await?;
        let late = Diagnostic::failed("engine", format!("{name} did not answer"), "Restart it.");
        let checks = checks.unwrap_or_else(|| vec![late]);
        let can_start = checks.iter().all(|check| check.status != Severity::Failed);
        self.add_all(checks);
        Ok(builtin.provider(&caller.host, settings).ok().filter(|_| can_start))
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
