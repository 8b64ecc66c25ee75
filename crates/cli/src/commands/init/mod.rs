//! `sandcastle init`: ask the questions, write `.sandcastle/`, then run the optional steps.

mod hosts;
mod package;
mod plan;
mod post_init;
mod scaffold;

use std::sync::Arc;

use sandcastle_core::cancel;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::{Level, Reporter};
use sandcastle_core::run::Caller;

use self::package::Package;
use self::plan::{InitPlan, SandboxChoice, Template, Tracker};
use super::image::ImageArgs;
use crate::project::open_repo;
use crate::prompt::{self, BuiltinAgent, by_name, confirm, flag_or_prompt};

const ASK_LABEL: &str = "Create the label \"Sandcastle\", and work only on issues that have it?";
const ASK_COMMIT: &str = "Agents need a commit to start from. Make an empty one?";

/// Set up .sandcastle/: a script, its prompts and a sandbox
///
/// On a terminal it prompts for missing flags. Without one, every flag that answers a
/// question is required.
#[derive(clap::Args)]
pub struct InitCommand {
    /// The coding agent
    #[arg(long, value_parser = by_name::<BuiltinAgent>())]
    agent: Option<BuiltinAgent>,
    /// The agent's model [default: its usual one]
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    model: Option<String>,
    /// Where the agent works
    #[arg(long, value_parser = by_name::<SandboxChoice>())]
    sandbox: Option<SandboxChoice>,
    /// Where the agent's tasks come from
    #[arg(long, value_name = "TRACKER", value_parser = by_name::<Tracker>())]
    issue_tracker: Option<Tracker>,
    /// The script to start from
    #[arg(long, value_parser = by_name::<Template>())]
    template: Option<Template>,
    /// Create the GitHub label "Sandcastle", and work only on issues that have it
    #[arg(long, value_name = "BOOL")]
    create_label: Option<bool>,
    /// Ignored: no template imports another package
    #[arg(long, value_name = "BOOL", hide = true)]
    install_template_deps: Option<bool>,
    /// Build the image now
    #[arg(long, value_name = "BOOL")]
    build_image: Option<bool>,
    #[command(flatten)]
    image: ImageArgs,
    /// Make an empty commit if the repository has none [default: false without a terminal]
    #[arg(long, value_name = "BOOL")]
    first_commit: Option<bool>,
}

impl InitCommand {
    pub async fn run(mut self, caller: &Caller) -> Result<i32> {
        let host = &caller.host;
        let folder = host.cwd.join(".sandcastle");
        scaffold::check_not_initialized(&folder)?;
        let package = Package::read(&host.cwd);
        let missing = self.missing_flags();
        if !missing.is_empty() && !prompt::has_terminal() {
            let (flags, are) = (missing.join(", "), if missing.len() == 1 { "is" } else { "are" });
            let problem = format!("{flags} {are} required in non-interactive mode");
            return Err(Error::plain(problem + ". `sandcastle init --help` lists the values."));
        }

        let report = Reporter::for_command(Arc::clone(&caller.console), host, "sandcastle init\n");
        // Without a repository, the next steps say to make one.
        let git = async { open_repo(caller).await.ok()?.git().await.ok() }.await;
        let is_unborn = post_init::is_unborn(git.as_ref()).await;
        // Unless a required flag is missing, the optional question is not asked either.
        let first_commit = self.first_commit.or(missing.is_empty().then_some(false));
        self.first_commit = if is_unborn { first_commit } else { Some(false) };
        let plan = self.complete_plan(caller, package).await?;

        let files = scaffold::files(&plan, host)?;
        // An exiting process waits for this guard, and so leaves all the files or none.
        let (writing, written) = tokio::sync::oneshot::channel::<()>();
        let _exit_guard = host.cleanup.register(async { written.await.ok().and(None) });
        cancel::check(&caller.cancel).and_then(|()| scaffold::write(&folder, &files))?;
        drop(writing);
        report.status(Level::Success, &format!("Wrote .sandcastle/\n{}", scaffold::list(&files)));

        let built = post_init::run_all(caller, &report, &plan, git.as_ref()).await?;
        if built.is_ok() {
            report.status(Level::Success, "Init complete!");
        }
        let is_built = plan.builds_image && built.is_ok();
        caller.console.out(post_init::next_steps(&plan, host, git.as_ref(), is_built).await);
        built.map(|()| 0)
    }

    fn missing_flags(&self) -> Vec<&'static str> {
        let [label, build] = self.answers();
        let flags = [
            ("--agent", self.agent.is_none()),
            ("--sandbox", self.sandbox.is_none()),
            ("--issue-tracker", self.issue_tracker.is_none()),
            ("--template", self.template.is_none()),
            ("--create-label", label.is_none()),
            ("--build-image", build.is_none()),
        ];
        flags.into_iter().filter_map(|(flag, is_missing)| is_missing.then_some(flag)).collect()
    }

    /// Whether to create the label and build the image: no, unless the choices so far
    /// raise the question. `None` if it has to be asked.
    fn answers(&self) -> [Option<bool>; 2] {
        let has_image = self.sandbox.and_then(SandboxChoice::engine).is_some();
        let questions = [
            (self.issue_tracker == Some(Tracker::GitHub), self.create_label),
            // 0.13.0 doesn't ask with a custom tracker, so its scripts pass no flag.
            (
                has_image,
                self.build_image.or((self.issue_tracker == Some(Tracker::Custom)).then_some(false)),
            ),
        ];
        questions.map(|(applies, flag)| if applies { flag } else { Some(false) })
    }

    async fn complete_plan(mut self, caller: &Caller, package: Package) -> Result<InitPlan> {
        let agent = flag_or_prompt(caller, self.agent).await?;
        let sandbox = *self.sandbox.insert(flag_or_prompt(caller, self.sandbox).await?);
        let tracker = *self.issue_tracker.insert(flag_or_prompt(caller, self.issue_tracker).await?);
        let template = *self.template.insert(flag_or_prompt(caller, self.template).await?);
        let [label, build] = self.answers();
        Ok(InitPlan {
            model: self.model.unwrap_or_else(|| agent.default_model.into()),
            image: self.image,
            has_label: confirm(caller, label, ASK_LABEL).await?,
            builds_image: confirm(caller, build, "Build the image now?").await?,
            makes_first_commit: confirm(caller, self.first_commit, ASK_COMMIT).await?,
            install_hosts: hosts::install_hosts(caller, &package).await,
            package,
            agent,
            sandbox,
            tracker,
            template,
        })
    }
}
