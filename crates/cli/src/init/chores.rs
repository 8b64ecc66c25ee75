//! What `init` does around the files. The scaffold stands whatever becomes of these.

use std::cmp::Ordering;
use std::sync::Arc;

use super::Plan;
use super::offers::{Sandbox, Template, Tracker};
use super::scaffold::BEADS_VERSION;
use sandcastle_core::cancel::{self, Limit};
use crate::tool::Tool;
use sandcastle_core::error::{Error, Kind, Result};
use sandcastle_core::process::DEFAULT_TAIL_CHARS;
use sandcastle_core::git::Git;
use sandcastle_core::events::{Reporter, Tone};
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::native::Native;

const GH_LIMIT: Limit = Limit::seconds(30.0);
const BD_LIMIT: Limit = Limit::seconds(15.0);

/// Fails only if cancelled. The inner result is the build's: all other failures are warnings.
pub async fn see_to_all(
    caller: &Caller,
    report: &Reporter,
    plan: &Plan,
    git: Option<&Git>,
) -> Result<Result<()>> {
    let tell = |outcome: Result<()>, done: &str, undone: &str| {
        cancel::check(&caller.cancel)?;
        match outcome {
            Ok(()) if done.is_empty() => {}
            Ok(()) => report.status(Tone::Success, done),
            Err(error) => report.status(Tone::Warning, &format!("{undone}: {error}")),
        }
        Ok::<_, Error>(())
    };
    let package = &plan.package;
    if package.has_manifest() && package.script("sandcastle").is_none() {
        let added = package.add_script(&plan.start_command());
        tell(
            added,
            "Added the script \"sandcastle\" to package.json",
            "No script was added to package.json",
        )?;
    }
    if let Some(git) = git.filter(|_| plan.commits) {
        let made = git.commit_nothing("Initial commit").await;
        tell(made, "Made an empty first commit", "No first commit was made")?;
    }
    if plan.has_label {
        let undone = "Could not create the label \"Sandcastle\"; create it on GitHub";
        tell(create_label(caller).await, "The label \"Sandcastle\" is ready", undone)?;
    }
    if let Sandbox::Native(mechanism) = plan.sandbox {
        let host = Arc::clone(&caller.host);
        let tried = move || Native::new(mechanism, &host, Vec::new(), DEFAULT_TAIL_CHARS).map(drop);
        tell(cancel::blocking(tried).await, "", "The sandbox can't run here yet")?;
        let undone =
            format!("{}() runs your own programs, so install this one", plan.sandbox.name());
        let tracker = match plan.tracker {
            _ if plan.template == Template::Blank => None,
            Tracker::GitHub => Some("gh"),
            Tracker::Beads => Some("bd"),
            Tracker::Custom => None,
        };
        for program in [plan.agent.program].into_iter().chain(tracker) {
            tell(Tool::find(caller, program).map(drop), "", &undone)?;
        }
    } else if plan.tracker == Tracker::Beads {
        let undone = format!("The image's bd {BEADS_VERSION} will share your database");
        tell(check_beads(caller).await, "", &undone)?;
    }
    if plan.adds_zod {
        report.status(Tone::Info, "Adding zod");
        tell(add_zod(caller, plan).await, "Added zod", "Could not add zod")?;
    }
    let Some(engine) = plan.sandbox.engine().filter(|_| plan.builds) else { return Ok(Ok(())) };
    let built = engine.build(caller, &plan.image.name(caller), None).await;
    cancel::check(&caller.cancel)?;
    Ok(built.map_err(|e| e.during(Kind::Plain, ".sandcastle/ is complete, but has no image yet")))
}

async fn create_label(caller: &Caller) -> Result<()> {
    let about = "An agent may work on this";
    let args = ["label", "create", "Sandcastle", "--description", about, "--color", "F9A825"];
    let output = Tool::find(caller, "gh")?.args(args).output(GH_LIMIT).await?;
    if output.stderr.contains("already exists") { Ok(()) } else { output.checked().map(drop) }
}

async fn add_zod(caller: &Caller, plan: &Plan) -> Result<()> {
    let manager = plan.package.manager;
    // pnpm refuses to add to a workspace's root unless it is told to.
    let is_root = manager.name == "pnpm" && caller.host.cwd.join("pnpm-workspace.yaml").exists();
    let tool = Tool::find(caller, manager.name)?.args(manager.add_zod);
    match tool.args(is_root.then_some("--workspace-root")).show().await?.exit_code {
        0 => Ok(()),
        code => Err(Error::plain(format!("{} exited with code {code}", manager.name))),
    }
}

/// A newer `bd` migrates the database, after which an older one can't write to it.
async fn check_beads(caller: &Caller) -> Result<()> {
    let said = Tool::find(caller, "bd")?.args(["version"]).output(BD_LIMIT).await?.checked()?;
    let found = said.split_whitespace().find_map(|word| Some((word, version(word)?)));
    let (name, yours) = found.ok_or_else(|| Error::plain("`bd version` printed no version"))?;
    match Some(yours).cmp(&version(BEADS_VERSION)) {
        Ordering::Equal => Ok(()),
        Ordering::Less => Err(Error::plain(format!(
            "your bd {name} is older, and may not be able to write to it afterwards. Upgrade yours first."
        ))),
        Ordering::Greater => Err(Error::plain(format!(
            "your bd {name} is newer. Set BEADS_VERSION to that in the image's file, and build it."
        ))),
    }
}

fn version(word: &str) -> Option<[u32; 3]> {
    let parts = word.trim_start_matches('v').split(['.', '-', '+']).take(3);
    parts.map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
}
