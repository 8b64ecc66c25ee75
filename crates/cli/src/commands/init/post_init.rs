//! The steps after `init` has written its files: those that it runs, and those left to the user.

use std::sync::Arc;

use sandcastle_core::cancel::{self, Timeout};
use sandcastle_core::error::{Error, ErrorKind, Result};
use sandcastle_core::events::{Level, Reporter};
use sandcastle_core::git::Git;
use sandcastle_core::process::{DEFAULT_TAIL_CHARS, Host};
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::native::NativeLauncher;

use super::package::Package;
use super::plan::{InitPlan, SandboxChoice, Template, Tracker};
use crate::external::ExternalCommand;

const GH_TIMEOUT: Timeout = Timeout::seconds(30.0);

/// Fails only if cancelled. The inner result is the build's: all other failures are warnings.
/// The files stay either way.
pub async fn run_all(
    caller: &Caller,
    report: &Reporter,
    plan: &InitPlan,
    git: Option<&Git>,
) -> Result<Result<()>> {
    let report_step = |outcome: Result<()>, success: &str, failure: &str| {
        cancel::check(&caller.cancel)?;
        match outcome {
            Ok(()) if success.is_empty() => {}
            Ok(()) => report.status(Level::Success, success),
            Err(error) => report.status(Level::Warning, &format!("{failure}: {error}")),
        }
        Ok::<_, Error>(())
    };
    let package = &plan.package;
    if package.has_manifest() && package.script("sandcastle").is_none() {
        let added = package.add_script(&plan.start_command());
        let success = "Added the script \"sandcastle\" to package.json";
        report_step(added, success, "No script was added to package.json")?;
    }
    if let Some(git) = git.filter(|_| plan.makes_first_commit) {
        let made = git.commit_empty("Initial commit").await;
        report_step(made, "Made an empty first commit", "No first commit was made")?;
    }
    if plan.has_label {
        let failure = "Could not create the label \"Sandcastle\"; create it on GitHub";
        report_step(create_label(caller).await, "The label \"Sandcastle\" is ready", failure)?;
    }
    if let SandboxChoice::Native(mechanism) = plan.sandbox {
        let host = Arc::clone(&caller.host);
        let probe = move || NativeLauncher::new(mechanism, &host, Vec::new(), DEFAULT_TAIL_CHARS);
        report_step(cancel::blocking(probe).await.map(drop), "", "The sandbox can't run here yet")?;
        let failure = format!("{}() runs your own programs, so install this one", mechanism.name());
        report_step(ExternalCommand::find(caller, plan.agent.program).map(drop), "", &failure)?;
    }
    if plan.used_tracker() == Some(Tracker::Beads) {
        report_step(
            ExternalCommand::find(caller, "bd").map(drop),
            "",
            "beads() runs on this machine",
        )?;
    }
    let Some(engine) = plan.sandbox.engine().filter(|_| plan.builds_image) else {
        return Ok(Ok(()));
    };
    let built = engine.build(caller, &plan.image.name(caller), None).await;
    cancel::check(&caller.cancel)?;
    let context = ".sandcastle/ is complete, but has no image yet";
    Ok(built.map_err(|error| error.context(ErrorKind::Plain, context)))
}

async fn create_label(caller: &Caller) -> Result<()> {
    let text = "An agent may work on this";
    let args = ["label", "create", "Sandcastle", "--description", text, "--color", "F9A825"];
    let output = ExternalCommand::find(caller, "gh")?.args(args).output(GH_TIMEOUT).await?;
    // gh has no exit code of its own for a label that exists.
    if output.stderr.contains("already exists") { Ok(()) } else { output.checked().map(drop) }
}

/// Only the steps that this project still needs.
pub async fn next_steps(plan: &InitPlan, host: &Host, git: Option<&Git>, is_built: bool) -> String {
    // Read again, because `run_all` may have changed it.
    let package = Package::read(&host.cwd);
    let (manager, is_blank) = (package.manager, plan.template == Template::Blank);
    let mut steps = Vec::new();

    let first_commit = "git commit --allow-empty -m \"Initial commit\"";
    if git.is_none() {
        steps.push(format!("Agents work in a git repository. Make one:\ngit init\n{first_commit}"));
    } else if is_unborn(git).await {
        steps.push(format!("Agents need a commit to start from:\n{first_commit}"));
    }
    let packages = host.cwd.join("node_modules");
    if let Some(git) = git.filter(|_| packages.exists())
        && !git.ignores(&packages).await.unwrap_or(true)
    {
        steps.push("Add node_modules to .gitignore, or an agent may commit it.".into());
    }
    let mut installs = host.cwd.ancestors().map(|dir| dir.join("node_modules/@ai-hero/sandcastle"));
    if !installs.any(|path| path.exists()) && !package.depends_on("@ai-hero/sandcastle") {
        steps.push("Install this package in the project, for the script to import.".into());
    }
    let outside = package.outside_packages();
    if !is_blank && package.is_node() && !outside.is_empty() {
        let problem = "An install in a sandbox sees only the repository. Commit a tarball of each";
        steps.push(format!("{problem}\nof these, and depend on that: {}", outside.join(", ")));
    }
    steps.extend(missing_key(plan, host));
    if plan.used_tracker() == Some(Tracker::Beads) && !host.cwd.join(".beads").is_dir() {
        steps.push("Start the issue database:\nbd init".into());
    }
    steps.extend(missing_token(plan, host));
    if plan.used_tracker() == Some(Tracker::Custom) {
        let flag = match plan.agent.name {
            "opencode" => " --prompt",
            "copilot" | "gemini" => " -i",
            _ => "",
        };
        steps.push(format!(
            "Have your agent connect your issue tracker. Runs fail until it has:\n\
             {}{flag} \"Follow .sandcastle/SETUP_ISSUE_TRACKER.md\"",
            plan.agent.program
        ));
    }
    if let Some(command) = plan.build_command().filter(|_| !is_built) {
        steps.push(format!("Build the image:\n{command}"));
    }
    if let Some(check) = package.check_command().filter(|_| !is_blank) {
        let step = "Commit your work, for agents to see it. Their commits land if this passes:";
        steps.push(format!("{step}\n{check}"));
    } else if !is_blank {
        let main = format!(".sandcastle/{}", plan.script_name("main"));
        let hook = "\nAdd a hook there if they need an install.";
        let hook = if package.is_node() { "" } else { hook };
        steps.push(format!("Set `verify` in {main} to your tests, or work lands unchecked.{hook}"));
    }
    if plan.template.reviews() {
        steps.push("Tell the reviewer what matters, in .sandcastle/review-prompt.md.".into());
    }

    let mut start = plan.start_command();
    if package.script("sandcastle") == Some(start.as_str()) {
        start = format!("{} run sandcastle", manager.name);
    }
    steps.push(match plan.template {
        Template::Blank => {
            format!("Give it a task, here or in .sandcastle/prompt.md:\n{start} \"Add a README\"")
        }
        _ if plan.tracker == Tracker::Files => {
            format!("Write a task, as in .sandcastle/tasks/1-readme.md, and start:\n{start}")
        }
        _ if plan.has_label => format!("Label an issue \"Sandcastle\", and start:\n{start}"),
        _ => format!("Start on your open issues:\n{start}"),
    });

    let indented = steps.iter().map(|step| step.replace('\n', "\n       "));
    let numbered: String = indented.zip(1..).map(|(step, n)| format!("  {n}. {step}\n")).collect();
    format!("\nNext steps:\n{numbered}")
}

/// Whether there is a repository with no commit yet.
pub async fn is_unborn(git: Option<&Git>) -> bool {
    let Some(git) = git else { return false };
    git.is_unborn().await.unwrap_or(false)
}

/// The step that asks for the agent's key, unless the user's shell sets it.
fn missing_key(plan: &InitPlan, host: &Host) -> Option<String> {
    let key = plan.key_variable(host);
    let source = if plan.agent.name == "claude-code" { ", from `claude setup-token`" } else { "" };
    host.var(key).is_none().then(|| format!("Fill in .sandcastle/.env:\n{key}{source}"))
}

fn missing_token(plan: &InitPlan, host: &Host) -> Option<String> {
    let (variable, has_login) = match plan.used_tracker()? {
        Tracker::GitHub => {
            ("GH_TOKEN", host.which("gh").is_some() || host.var("GITHUB_TOKEN").is_some())
        }
        Tracker::Gitea => ("GITEA_TOKEN", host.var("FORGEJO_TOKEN").is_some()),
        _ => return None,
    };
    let step = format!("Set {variable} in your shell, to read and close issues. No agent gets it.");
    (!has_login && host.var(variable).is_none()).then_some(step)
}
