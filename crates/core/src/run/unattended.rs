//! The unattended loop: iterations until a signal, then any corrections of the output.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;

use super::agent::{AgentRunner, IterationResult, RunTotals, sessions};
use super::land::TargetMerges;
use super::options::LoopOptions;
use super::roster::Phase;
use super::scope::{GitOutcome, Iteration, RunScope};
use super::setup::prompt::LoadedPrompt;
use super::verify::{Verifier, VerifyOptions};
use super::{Caller, logging};
use crate::agent::AgentRequest;
use crate::agent::meter::Spend;
use crate::cancel::unless_cancelled;
use crate::error::Result;
use crate::events::{Event, Level, Reporter};
use crate::prompt::Prompt;
use crate::prompt::output::OutputSpec;
use crate::sandbox::FileSharing;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunResult {
    #[serde(flatten)]
    pub git: GitOutcome,
    #[serde(flatten)]
    pub spent: Spend,
    pub iterations: Vec<IterationResult>,
    completion_signal: Option<String>,
    stdout: String,
    log_file_path: Option<PathBuf>,
    /// The trimmed text of each output tag.
    pub tags: BTreeMap<String, String>,
}

struct Run<'a> {
    briefing: &'a LoadedPrompt,
    looping: &'a LoopOptions,
    report: &'a Reporter,
    worker: AgentRunner<'a>,
    venue: RunScope,
    iterations: Vec<IterationResult>,
    completion_signal: Option<String>,
    stdout: String,
    raw_tags: BTreeMap<String, String>,
}

pub async fn iterate(
    caller: &Caller,
    mut venue: RunScope,
    briefing: &LoadedPrompt,
    looping: &LoopOptions,
) -> Result<RunResult> {
    let presence = venue.announce(briefing, &caller.cancel);
    if let Err(error) = venue.claim(briefing.label(), &caller.cancel).await {
        logging::record_refusal(caller, &looping.logging.target, &error);
        return Err(presence.explain(error));
    }
    let (report, log_file_path) =
        logging::open(caller, &venue, briefing.name.as_deref(), &looping.logging.target)?;
    presence.update(|card| {
        card.log = log_file_path.as_ref().map(|path| caller.host.resolve(path));
        let limit = looping.max_iterations;
        card.max_iterations = limit.is_finite().then_some(limit as usize);
    });
    let mut run = Run {
        briefing,
        looping,
        report: &report,
        worker: AgentRunner {
            caller,
            agent: &briefing.agent,
            looping,
            report: &report,
            presence: &presence,
            totals: RunTotals::default(),
        },
        venue,
        iterations: Vec::new(),
        completion_signal: None,
        stdout: String::new(),
        raw_tags: BTreeMap::new(),
    };
    run.introduce();
    let outcome = run
        .all_rounds()
        .await
        .map_err(|error| presence.explain(crate::secrets::redact_error(error)));
    let harvest = run.venue.finish(outcome.as_ref().err(), &report).await;

    let Run { iterations, worker, completion_signal, stdout, .. } = run;
    let RunTotals { session, spent, .. } = worker.totals;
    if outcome.is_ok() {
        let count = iterations.len();
        match completion_signal {
            Some(_) => report.status(
                Level::Success,
                &format!("Run complete: agent finished after {count} iteration(s)."),
            ),
            None => report.status(
                Level::Warning,
                &format!("Run complete: reached {count} iteration(s) without completion signal."),
            ),
        }
    }
    for window in iterations.iter().filter_map(|iteration| iteration.context_window) {
        report.status(Level::Info, &format!("Context window: {window}"));
    }
    if let Err(error) = &outcome {
        report.emit(Event::Failure(&logging::describe(error)));
    }
    report.finish().await;
    match outcome {
        Ok(tags) => Ok(RunResult {
            git: harvest,
            spent,
            iterations,
            completion_signal,
            stdout,
            log_file_path,
            tags,
        }),
        Err(error) => Err(error.with_fields(harvest).with_fields(spent).with_fields(json!({
            "iterations": iterations,
            "sessionId": session.session_id,
            "sessionFilePath": session.session_file_path,
        }))),
    }
}

impl Run<'_> {
    fn introduce(&self) {
        self.report.emit(Event::Title(self.briefing.name.as_deref().unwrap_or("sandcastle")));
        let rows = [
            ("Agent", self.briefing.label().to_owned()),
            ("Sandbox", self.venue.plan.provider.name.clone()),
            ("Max iterations", self.looping.max_iterations.to_string()),
            ("Branch", self.venue.site.branch.clone()),
        ];
        if self.venue.is_fresh() {
            self.report.emit(Event::Summary { title: "Sandcastle Run", rows: &rows });
        }
    }

    async fn all_rounds(&mut self) -> Result<BTreeMap<String, String>> {
        let (site, LoopOptions { max_iterations, resume_session: resume, fork_session: fork, .. }) =
            (&self.venue.site, self.looping);
        let prompt = self.briefing.prompt(&site.branch, site.origin.name(), self.report)?;
        while self.completion_signal.is_none() && (self.iterations.len() as f64) < *max_iterations {
            self.report.status(
                Level::Info,
                &format!("Iteration {}/{max_iterations}", self.iterations.len() + 1),
            );
            self.round(&prompt, resume.as_deref(), *fork).await?;
        }
        let count = self.iterations.len();
        match self.completion_signal {
            Some(_) => self.report.status(
                Level::Success,
                &format!("Agent signaled completion after {count} iteration(s)."),
            ),
            None => self
                .report
                .status(Level::Info, &format!("Reached max iterations ({max_iterations}).")),
        }
        match &self.looping.output {
            Some(output) => self.settle_output(output).await,
            None => Ok(BTreeMap::new()),
        }
    }

    /// Resumes the agent until its output is usable, or the retries are spent.
    async fn settle_output(&mut self, output: &OutputSpec) -> Result<BTreeMap<String, String>> {
        let mut retries = output.max_retries;
        loop {
            let cancel = &self.worker.caller.cancel;
            let error = match unless_cancelled(cancel, output.shape.check(&self.raw_tags)).await? {
                Err(error) if retries > 0 => error,
                settled => return settled,
            };
            retries -= 1;
            let Some(prompt) = output.shape.correction(&error, retries) else { return Err(error) };
            let id = match unless_cancelled(cancel, self.resumable_session()).await? {
                Ok(id) => id,
                Err(why) => {
                    self.report.notice(&format!("output.maxRetries can't be used: {why}"));
                    return Err(error);
                }
            };
            self.report
                .status(Level::Warning, &format!("{error}. Asking the agent to correct it."));
            if let Some(tag) = output.shape.single_tag() {
                self.raw_tags.remove(tag);
            }
            self.round(&Prompt::literal(prompt), Some(&id), false).await?;
        }
    }

    /// The latest session, or why the agent can't go on with it.
    async fn resumable_session(&self) -> Result<String, &'static str> {
        let (agent, site) = (&self.briefing.agent, &self.venue.site);
        let id =
            self.worker.totals.session.session_id.clone().ok_or("the agent named no session.")?;
        let was_left_inside = self.venue.is_fresh()
            && self.venue.plan.provider.files != FileSharing::Host
            && !agent.capture_sessions;
        if was_left_inside && !sessions::is_on_host(&site.host, agent, &site.repo.dir, &id).await {
            return Err("the session is not on the host. Set captureSessions to true.");
        }
        Ok(id)
    }

    async fn round(&mut self, prompt: &Prompt, resume: Option<&str>, fork: bool) -> Result<()> {
        let AgentRunner { report, presence, caller, .. } = self.worker;
        let number = self.iterations.len() + 1;
        self.worker.totals.iteration = number;
        presence.update(|card| card.iteration = number);
        let round = self.venue.begin(report, presence, &caller.cancel).await?;
        let mut verified = self.looping.verify.as_ref().map(|_| TargetMerges::default());
        let worked = self.work(&round, prompt, resume, fork, verified.as_mut()).await;
        presence.enter(Phase::Landing);
        self.venue.end(round, worked, verified, report, &caller.cancel).await
    }

    async fn work(
        &mut self,
        round: &Iteration,
        prompt: &Prompt,
        resume: Option<&str>,
        fork: bool,
        verified: Option<&mut TargetMerges>,
    ) -> Result<()> {
        let cancel = &self.worker.caller.cancel;
        // A sandbox that lasts still has the session of this run's earlier rounds.
        if let Some(id) = resume.filter(|_| self.iterations.is_empty() || self.venue.is_fresh()) {
            self.worker.session_sync(&self.venue, round).resume(id, fork).await?;
        }
        let ask = AgentRequest {
            prompt: self.venue.expand(round, prompt, self.report, cancel).await?,
            dangerously_skip_permissions: true,
            resume_session: resume.map(str::to_owned),
            fork_session: fork,
            max_budget_usd: None,
        };
        let done = self.worker.run(&self.venue, round, ask.clone()).await?;
        self.iterations.push(done.iteration);
        self.completion_signal = done.signal.or(self.completion_signal.take());
        self.stdout += &done.answer.result;
        if let Some(spec) = &self.looping.output {
            spec.shape.collect(&done.answer, &mut self.raw_tags);
        }
        match self.looping.verify.as_ref().zip(verified) {
            Some((verify, caught_up)) => {
                self.settle_work(verify, round, &ask, done.resumable, caught_up).await
            }
            None => Ok(()),
        }
    }

    /// Has the agent repair its work until that passes, or the repairs are spent.
    async fn settle_work(
        &mut self,
        verify: &VerifyOptions,
        round: &Iteration,
        first: &AgentRequest,
        mut session: Option<String>,
        caught_up: &mut TargetMerges,
    ) -> Result<()> {
        let AgentRunner { report, presence, caller, .. } = self.worker;
        let (venue, cancel) = (&self.venue, &caller.cancel);
        let gate = Verifier {
            verify,
            venue,
            workspace: venue.workspace()?,
            round,
            report,
            presence,
            cancel,
        };
        let mut repairs = 0;
        while let Some(problem) = gate.pass(caught_up).await? {
            let (why, output) = gate.describe(&problem);
            if repairs == verify.max_repairs {
                return Err(gate.refusal(&why, output).await);
            }
            repairs += 1;
            let news = format!("Repair {repairs}/{}: {why}\n{output}", verify.max_repairs);
            report.status(Level::Warning, news.trim_end());
            presence.enter(Phase::Working);
            let mut prompt = gate.instructions(&problem).await?;
            if session.is_none() {
                let task = &first.prompt;
                prompt = format!(
                    "You have worked on this task already:\n\n<task>\n{task}\n</task>\n\n{prompt}"
                );
            }
            let ask =
                AgentRequest { prompt, resume_session: session, fork_session: false, ..*first };
            let done = self.worker.run(venue, round, ask).await?;
            session = done.resumable;
            // A repair is part of its iteration, which goes on in the latest session.
            if let Some(last) = self.iterations.last_mut().filter(|_| session.is_some()) {
                *last = done.iteration;
            }
        }
        Ok(())
    }
}
