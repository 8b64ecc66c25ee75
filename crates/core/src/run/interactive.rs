//! The attended session: one round, with the user at the keyboard.

use std::sync::Arc;

use serde::Serialize;

use super::Caller;
use super::roster::{Phase, Presence};
use super::scope::{GitOutcome, RunScope};
use super::setup::hooks::exec_failed;
use super::setup::prompt::LoadedPrompt;
use crate::agent::AgentRequest;
use crate::cancel::unless_cancelled;
use crate::error::{Error, Result};
use crate::events::{Event, Reporter};
use crate::process::Terminal;
use crate::sandbox::{FileSharing, InteractiveExec};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InteractiveResult {
    #[serde(flatten)]
    git: GitOutcome,
    exit_code: i32,
}

/// Whether summaries are shown before and after.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    Framed,
    Bare,
}

pub async fn converse(
    caller: &Caller,
    mut venue: RunScope,
    briefing: &LoadedPrompt,
    terminal: &Terminal,
    manner: Manner,
) -> Result<InteractiveResult> {
    venue.plan.interactive = true;
    let presence = venue.announce(briefing, &caller.cancel);
    venue.claim(briefing.label(), &caller.cancel).await?;
    let report = Reporter::to_terminal(Arc::clone(&caller.console), briefing.name.as_deref());
    let summarise = |title, rows: &[(&str, String)]| {
        if manner == Manner::Framed {
            report.emit(Event::Summary { title, rows });
        }
    };
    report.emit(Event::Title(briefing.name.as_deref().unwrap_or("sandcastle")));
    let rows = [
        ("Agent", briefing.label().to_owned()),
        ("Sandbox", venue.plan.provider.name.clone()),
        ("Branch", venue.site.branch.clone()),
    ];
    summarise("Interactive Session", &rows);

    let outcome = round(caller, &mut venue, briefing, terminal, &report, &presence).await;
    let outcome = outcome.map_err(|error| presence.explain(crate::secrets::redact_error(error)));
    let harvest = venue.finish(outcome.as_ref().err(), &report).await;
    if let Ok(exit_code) = outcome {
        let rows = [
            ("Commits", harvest.commits.len().to_string()),
            ("Branch", harvest.branch.clone()),
            ("Exit code", exit_code.to_string()),
        ];
        summarise("Session Complete", &rows);
    }
    report.finish().await;
    match outcome {
        Ok(exit_code) => Ok(InteractiveResult { git: harvest, exit_code }),
        Err(error) => Err(error.with_fields(harvest)),
    }
}

async fn round(
    caller: &Caller,
    venue: &mut RunScope,
    briefing: &LoadedPrompt,
    terminal: &Terminal,
    report: &Reporter,
    presence: &Presence,
) -> Result<i32> {
    let cancel = &caller.cancel;
    let prompt = briefing.prompt(&venue.site.branch, venue.site.origin.name(), report)?;
    let round = venue.begin(report, presence, cancel).await?;
    presence.enter(Phase::Interactive);
    let session = async {
        let station = &round.sandbox;
        let ask = AgentRequest {
            prompt: venue.expand(&round, &prompt, report, cancel).await?,
            // On the host, the agent's own questions are all that guards the user's files.
            dangerously_skip_permissions: venue.plan.provider.files != FileSharing::Host,
            ..AgentRequest::default()
        };
        let argv = unless_cancelled(cancel, briefing.agent.driver.interactive_args(&ask)).await??;
        let program = argv
            .first()
            .cloned()
            .ok_or_else(|| Error::plain("buildInteractiveArgs returned no program"))?;
        let session = InteractiveExec {
            argv,
            cwd: Some(station.cwd.clone()),
            env: round.agent_env.clone(),
            terminal,
        };
        // Our own lines must be on the screen before the agent takes it over.
        report.finish().await;
        let exited = terminal.restoring(station.inner.interactive(session, cancel)).await;
        exited.map_err(|error| exec_failed(error, &program))
    };
    let exited = session.await;
    venue.end(round, exited, None, report, cancel).await
}
