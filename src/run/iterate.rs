//! The unattended loop: iterations until a signal, then any corrections of the output.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::json;

use super::brief::Briefing;
use super::options::Looping;
use super::roster::Presence;
use super::sessions::{Courier, Iteration};
use super::turn::Turn;
use super::venue::{Harvest, Round, Venue};
use super::{Caller, logging};
use crate::agent::Ask;
use crate::error::Result;
use crate::prompt::Prompt;
use crate::prompt::output::{Answer, OutputSpec};
use crate::report::{Event, Reporter, Tone};
use crate::sandbox::Tag;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunResult {
    #[serde(flatten)]
    harvest: Harvest,
    iterations: Vec<Iteration>,
    completion_signal: Option<String>,
    stdout: String,
    log_file_path: Option<PathBuf>,
    /// The trimmed text of each output tag.
    tags: BTreeMap<String, String>,
}

struct Run<'a> {
    caller: &'a Caller,
    briefing: &'a Briefing,
    looping: &'a Looping,
    report: &'a Reporter,
    presence: &'a Presence,
    venue: Venue,
    iterations: Vec<Iteration>,
    /// The latest one seen, even in an iteration that failed.
    session: Iteration,
    completion_signal: Option<String>,
    stdout: String,
    raw_tags: BTreeMap<String, String>,
}

pub async fn iterate(
    caller: &Caller,
    mut venue: Venue,
    briefing: &Briefing,
    looping: &Looping,
) -> Result<RunResult> {
    let presence = venue.announce(briefing, &caller.cancel);
    venue.claim(briefing.label(), &caller.cancel).await.map_err(|error| presence.explain(error))?;
    let (report, log_file_path) =
        logging::open(caller, &venue, briefing.name.as_deref(), &looping.logging.target)?;
    presence.update(|card| {
        card.log = log_file_path.as_ref().map(|path| caller.host.resolve(path));
        let limit = looping.max_iterations;
        card.max_iterations = limit.is_finite().then_some(limit as usize);
    });
    let mut run = Run {
        caller,
        briefing,
        looping,
        report: &report,
        presence: &presence,
        venue,
        iterations: Vec::new(),
        session: Iteration::default(),
        completion_signal: None,
        stdout: String::new(),
        raw_tags: BTreeMap::new(),
    };
    run.introduce();
    let outcome = run.all_rounds().await.map_err(|error| presence.explain(run.venue.redact(error)));
    let harvest = run.venue.finish(outcome.as_ref().err(), &report).await;

    let Run { iterations, session, completion_signal, stdout, .. } = run;
    if outcome.is_ok() {
        let count = iterations.len();
        match completion_signal {
            Some(_) => report.status(
                Tone::Success,
                &format!("Run complete: agent finished after {count} iteration(s)."),
            ),
            None => report.status(
                Tone::Warning,
                &format!("Run complete: reached {count} iteration(s) without completion signal."),
            ),
        }
    }
    for window in iterations.iter().filter_map(|iteration| iteration.context_window) {
        report.status(Tone::Info, &format!("Context window: {window}"));
    }
    if let Err(error) = &outcome {
        report.emit(Event::Failure(&logging::describe(error)));
    }
    report.finish().await;
    match outcome {
        Ok(tags) => {
            Ok(RunResult { harvest, iterations, completion_signal, stdout, log_file_path, tags })
        }
        Err(error) => Err(error.with_fields(harvest).with_fields(json!({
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
        let (site, Looping { max_iterations, resume, fork, .. }) = (&self.venue.site, self.looping);
        let prompt = self.briefing.prompt(&site.branch, site.origin.name(), self.report)?;
        while self.completion_signal.is_none() && (self.iterations.len() as f64) < *max_iterations {
            self.report.status(
                Tone::Info,
                &format!("Iteration {}/{max_iterations}", self.iterations.len() + 1),
            );
            self.round(&prompt, resume.as_deref(), *fork).await?;
        }
        let count = self.iterations.len();
        match self.completion_signal {
            Some(_) => self.report.status(
                Tone::Success,
                &format!("Agent signaled completion after {count} iteration(s)."),
            ),
            None => self
                .report
                .status(Tone::Info, &format!("Reached max iterations ({max_iterations}).")),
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
            let error = match output.shape.check(&self.raw_tags).await {
                Err(error) if retries > 0 => error,
                settled => return settled,
            };
            retries -= 1;
            let (Some(id), Some(prompt)) =
                (self.resumable_session(), output.shape.correction(&error, retries))
            else {
                return Err(error);
            };
            self.report.status(Tone::Warning, &format!("{error}. Asking the agent to correct it."));
            if let Some(tag) = output.shape.single_tag() {
                self.raw_tags.remove(tag);
            }
            self.round(&Prompt::literal(prompt), Some(&id), false).await?;
        }
    }

    fn resumable_session(&self) -> Option<String> {
        let went_with_sandbox = self.venue.is_fresh()
            && self.venue.plan.provider.tag != Tag::None
            && !self.briefing.agent.capture_sessions;
        self.session.session_id.clone().filter(|_| !went_with_sandbox)
    }

    async fn round(&mut self, prompt: &Prompt, resume: Option<&str>, fork: bool) -> Result<()> {
        let (report, cancel) = (self.report, &self.caller.cancel);
        self.presence.update(|card| card.iteration = self.iterations.len() + 1);
        let round = self.venue.begin(report, self.presence, cancel).await?;
        let worked = self.work(&round, prompt, resume, fork).await;
        self.venue.end(round, worked, report, cancel).await
    }

    async fn work(
        &mut self,
        round: &Round,
        prompt: &Prompt,
        resume: Option<&str>,
        fork: bool,
    ) -> Result<()> {
        let (caller, agent, report, station) =
            (self.caller, &self.briefing.agent, self.report, &*round.station);
        let courier = Courier {
            caller,
            agent,
            report,
            station,
            env: &round.agent_env,
            tag: self.venue.plan.provider.tag,
            dir: &self.venue.site.repo.dir,
        };
        // A sandbox that lasts still has the session of this run's earlier rounds.
        if let Some(id) = resume.filter(|_| self.iterations.is_empty() || self.venue.is_fresh()) {
            courier.bring(id, fork).await?;
        }
        let ask = Ask {
            prompt: prompt.expand(&*station.sandbox, &station.cwd, report, &caller.cancel).await?,
            dangerously_skip_permissions: true,
            resume_session: resume.map(str::to_owned),
            fork_session: fork,
        };
        let mut turn =
            Turn::new(agent, self.looping, report, self.presence, self.iterations.len() + 1);
        let output = turn.take(round, &ask, &caller.cancel).await;

        let said = turn.transcript;
        let mut iteration = Iteration {
            session_id: said.session_id.clone(),
            session_file_path: None,
            usage: said.usage,
            context_window: said.context_window,
        };
        // A failed agent's session is worth keeping too: the user can resume it.
        let captured = if caller.cancel.is_cancelled() {
            Ok(())
        } else {
            courier.capture(&mut iteration).await
        };
        if iteration.session_id.is_some() {
            self.session = iteration.clone();
        }
        let output = output?;
        captured?;

        self.iterations.push(iteration);
        self.completion_signal = said.signal(&output).cloned().or(self.completion_signal.take());
        self.stdout += &output;
        if let Some(spec) = &self.looping.output {
            spec.shape
                .collect(&Answer { result: output, earlier_text: said.text }, &mut self.raw_tags);
        }
        Ok(())
    }
}
