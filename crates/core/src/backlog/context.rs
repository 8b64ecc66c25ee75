//! What all of a backlog's jobs share. It is fixed before any agent runs.

use std::sync::Arc;

use super::display::Display;
use super::options::{BacklogOptions, Landing};
use super::prompt::{TASK_ARGS, default_prompt};
use super::record::{Step, TaskRecord};
use super::spending::Spending;
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::events::Reporter;
use crate::forge::outage::OutageRetry;
use crate::forge::{Tracker, TrackerInfo};
use crate::git::Repo;
use crate::run::options::{LogTarget, LoopOptions, PromptOptions, WorktreeOptions};
use crate::run::pull_request::Publisher;
use crate::run::{Caller, RunTemplate};

pub struct Backlog {
    /// Its console is [`Self::display`].
    pub caller: Caller,
    pub display: Arc<Display>,
    /// For notices.
    pub report: Reporter,
    /// Names its journal, and the lock that shows it to be alive.
    pub id: String,
    pub repo: Arc<Repo>,
    /// The user's branch when the call began, or the pull requests' base. `None` for a detached HEAD.
    pub target: Option<String>,
    pub tracker: Arc<dyn Tracker>,
    pub tracker_info: TrackerInfo,
    /// `None` if work is merged.
    pub publisher: Option<Publisher>,
    /// When the base was last fetched for a look at pull requests, and its tip then.
    pub fetched_base: tokio::sync::Mutex<Option<(jiff::Timestamp, String)>>,
    pub implementer: RunTemplate,
    pub reviewer: Option<RunTemplate>,
    pub spending: Spending,
    pub places: usize,
    pub max_attempts: u32,
    pub is_dry_run: bool,
    pub watches: bool,
}

impl Backlog {
    pub async fn open(caller: &Caller, options: BacklogOptions) -> Result<Self> {
        let BacklogOptions { tracker, worktree, provider, agent_loop, is_dry_run, watches, .. } =
            options;
        let signal =
            agent_loop.completion_signals.first().filter(|it| !it.is_empty()).ok_or_else(|| {
                Error::plain("completionSignal can't be empty: it is how an agent finishes a task")
            })?;
        let runs_print = matches!(agent_loop.logging.target, LogTarget::Terminal);
        let display =
            Arc::new(Display::new(Arc::clone(&caller.console), options.is_quiet, runs_print));
        let caller = Caller { console: Arc::clone(&display) as _, ..caller.clone() };
        let (report, dir) = (caller.notice_reporter(), worktree.dir(&caller.host).await?);
        let repo = Repo::open(Arc::clone(&caller.host), dir, worktree.trust_drivers).await?;
        let branch = repo.reader(&repo.checkout)?.head().await?.branch;

        let places = worktree.max_parallel.unwrap_or(1) as usize;
        let place = (WorktreeOptions { max_parallel: None, ..worktree }, provider);
        let load = async |step, mut prompt: PromptOptions, max_iterations| {
            if prompt.prompt_file.is_none() {
                prompt.prompt.get_or_insert_with(|| default_prompt(step, signal));
            }
            let options = LoopOptions { max_iterations, ..agent_loop.clone() };
            let template =
                RunTemplate::load(&caller, &repo, place.clone(), (prompt, options)).await?;
            template.prompt.validate_with(&TASK_ARGS)?;
            if !agent_loop.completion_signals.iter().any(|it| template.prompt.text().contains(it)) {
                let whose = if step == Step::Review { "review's" } else { "tasks'" };
                report.notice(&format!("The {whose} prompt never asks for {signal}, and no task is finished without it."));
            }
            Ok::<_, Error>(template)
        };
        let implementer = load(Step::Implement, options.prompt, agent_loop.max_iterations).await?;
        let reviewer = match options.review {
            Some(review) => Some(load(Step::Review, review.prompt, review.max_iterations).await?),
            None => None,
        };

        let retry = OutageRetry { report: &report, cancel: &caller.cancel, has_connected: false };
        let mut tracker_info = retry.run(|| tracker.connect(&repo)).await?;
        tracker_info.poll_interval = options.poll_interval.unwrap_or(tracker_info.poll_interval);
        let publisher = match options.landing {
            Landing::Merge => None,
            Landing::PullRequest(mut pull) => {
                pull.forge = pull.forge.or(options.tracker_as_forge);
                Some(
                    Publisher::connect(&repo, &pull, branch.as_deref(), &report, &caller.cancel)
                        .await?,
                )
            }
        };
        Ok(Self {
            id: format!("backlog-{}", uuid::Uuid::new_v4()),
            target: publisher.as_ref().map(|it| it.base.clone()).or(branch),
            spending: Spending::new(agent_loop.budget),
            fetched_base: None.into(),
            max_attempts: options.max_attempts,
            caller,
            display,
            report,
            repo,
            tracker,
            tracker_info,
            publisher,
            implementer,
            reviewer,
            places,
            is_dry_run,
            watches,
        })
    }

    /// Whether its tasks are issues of the repository that gets their pull requests.
    pub fn is_on_forge(&self) -> bool {
        self.publisher
            .as_ref()
            .is_some_and(|it| it.info.name.as_ref() == Some(&self.tracker_info.name))
    }

    pub fn retry<'a>(&'a self, cancel: &'a Cancel) -> OutageRetry<'a> {
        OutageRetry { report: &self.report, cancel, has_connected: true }
    }

    /// The tip of a local branch, or for `None`, of the detached HEAD.
    async fn tip_of(&self, branch: Option<&str>) -> Result<Option<String>> {
        let git = self.repo.reader(&self.repo.checkout)?;
        match branch {
            Some(branch) => git.tip(branch).await,
            None => git.head().await.map(|head| head.branch.is_none().then_some(head.commit)),
        }
    }

    /// The commit that new work starts from.
    pub async fn target_tip(&self, cancel: &Cancel) -> Result<String> {
        if let Some(publisher) = &self.publisher {
            return publisher.fetch_base(self.retry(cancel)).await;
        }
        let name = self.target.as_deref();
        let gone =
            || Error::plain(format!("The target, {}, is gone", name.unwrap_or("a detached HEAD")));
        self.tip_of(name).await?.ok_or_else(gone)
    }

    /// Whether the target has the commit that was about to land.
    pub async fn has_landed(&self, record: &TaskRecord) -> Result<bool> {
        let Some(commit) = &record.landing else { return Ok(false) };
        let git = self.repo.reader(&self.repo.checkout)?;
        let Some(tip) = self.tip_of(record.target.as_deref()).await? else { return Ok(false) };
        Ok(git.has_commit(commit).await? && git.contains(&tip, commit).await?)
    }
}
