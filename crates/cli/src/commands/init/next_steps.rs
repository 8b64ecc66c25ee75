//! The "Next steps" that `init` prints: only those that this project still needs.

use sandcastle_core::git::Git;
use sandcastle_core::process::Host;

use super::package::Package;
use super::plan::{InitPlan, Template, Tracker};

pub async fn render(plan: &InitPlan, host: &Host, git: Option<&Git>, is_built: bool) -> String {
    // Read again, because the post-init steps may have changed it.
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
    if plan.template.plans() && !package.depends_on("zod") {
        steps.push(format!("Add zod:\n{} {}", manager.name, manager.add_zod.join(" ")));
    }
    let outside = package.outside_packages();
    if !is_blank && package.is_node() && !outside.is_empty() {
        let problem = "An install in a sandbox sees only the repository. Commit a tarball of each";
        steps.push(format!("{problem}\nof these, and depend on that: {}", outside.join(", ")));
    }
    steps.extend(missing_keys(plan, host));
    if plan.tracker == Tracker::Beads && !host.cwd.join(".beads").is_dir() {
        steps.push("Start the issue database:\nbd init".into());
    }
    if plan.tracker == Tracker::Custom {
        let flag = match plan.agent.name {
            "opencode" => " --prompt",
            "copilot" => " -i",
            _ => "",
        };
        steps.push(format!(
            "Have your agent connect your issue tracker. Runs fail until it has:\n\
             {}{flag} \"Follow .sandcastle/SETUP_ISSUE_TRACKER.md\"",
            plan.agent.program
        ));
    } else if let Some(command) = plan.build_command().filter(|_| !is_built) {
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
        steps.push("Tell the reviewer what matters, in .sandcastle/CODING_STANDARDS.md.".into());
    }

    let mut start = plan.start_command();
    if package.script("sandcastle") == Some(start.as_str()) {
        start = format!("{} run sandcastle", manager.name);
    }
    steps.push(match plan.template {
        Template::Blank => {
            format!("Give it a task, here or in .sandcastle/prompt.md:\n{start} \"Add a README\"")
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

/// The step that asks for the keys that the user's shell doesn't set.
fn missing_keys(plan: &InitPlan, host: &Host) -> Option<String> {
    let (mut wanted, key) = (Vec::new(), plan.key_variable(host));
    if host.var(key).is_none() {
        let is_claude = plan.agent.name == "claude-code";
        wanted.push(format!("{key}{}", if is_claude { ", from `claude setup-token`" } else { "" }));
    }
    let uses_github = plan.tracker == Tracker::GitHub && plan.template != Template::Blank;
    if uses_github && host.var("GH_TOKEN").is_none() {
        wanted.push("GH_TOKEN, since a sandbox can't see your `gh` login".into());
    }
    (!wanted.is_empty()).then(|| format!("Fill in .sandcastle/.env:\n{}", wanted.join("\n")))
}
