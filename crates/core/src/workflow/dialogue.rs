//! An agent that asks a person: one branch, worktree and conversation, and a sandbox for each turn.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::checkpoint::to_raw;
use super::protocol::{self, Move, Reader};
use super::{Attempt, Code, Interaction, Job, Performer, Raw, Retry, Tokens};
use crate::agent::Agent;
use crate::agent::meter::Spend;
use crate::agent::session::{Archive, Snapshot};
use crate::cancel::Limit;
use crate::error::{Error, Kind, Result};
use crate::git::names::{self, DIALOGUE_PREFIX};
use crate::run::options::Hooks;
use crate::run::{Refusal, Residence, Visit};
use crate::sandbox::Provider;

pub const DEFAULT_MAX_TURNS: u64 = 12;

pub struct Dialogue {
    pub repository: PathBuf,
    pub agent: Agent,
    /// Known only for a built-in agent.
    pub model: Option<String>,
    pub brief: String,
    pub provider: Provider,
    pub bootstrap: bool,
    pub home: Option<PathBuf>,
    pub max_turns: u64,
    pub hooks: Hooks,
    pub trust_drivers: bool,
}

/// What the checkpoint holds between turns.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Saved {
    /// Those that are finished.
    turns: u64,
    branch: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    directory: Option<PathBuf>,
    #[serde(flatten)]
    snapshot: Option<Snapshot>,
    /// The next turn has begun, so the agent may have seen the answer already.
    is_under_way: bool,
}

#[derive(Serialize)]
struct Completed<'a> {
    output: Raw,
    conversation: Option<&'a str>,
    branch: &'a str,
    directory: &'a Option<PathBuf>,
    turns: u64,
}

impl Dialogue {
    pub fn into_job(self, actors: Vec<String>, limit: Option<Limit>) -> Result<Job> {
        if self.agent.sessions.is_none() || !self.agent.capture_sessions {
            return Err(Code::Configuration.error(format!(
                "The agent {:?} must capture and resume conversations to hold a dialogue. \
                 It needs sessionStorage, and captureSessions left on.",
                self.agent.name
            )));
        }
        Ok(Job {
            retry: Retry::default(),
            limit,
            interaction: Some(Interaction { identity: self.identity(), actors }),
            repository: Some(self.repository.clone()),
            performer: Arc::new(self),
        })
    }

    /// Part of the stored format.
    fn identity(&self) -> String {
        let Self { repository, agent, model, brief, max_turns, home, provider, .. } = self;
        let (repository, home) =
            (repository.to_string_lossy(), home.as_ref().map(|h| h.to_string_lossy()));
        let parts = json!([repository, agent.name, model, brief, max_turns, home, provider.name]);
        names::digest(parts.to_string())
    }

    async fn turn(&self, attempt: &Attempt, saved: &mut Saved) -> Result<Option<Raw>> {
        let (caller, prompt) = (&attempt.caller, self.prompt(attempt, saved)?);
        let known = saved.directory.as_deref();
        let entered =
            Residence::enter(caller, &self.repository, &saved.branch, known, self.trust_drivers);
        let residence = entered.await.map_err(|refusal| match refusal {
            Refusal::Gone(error) => Code::Workspace.on(error),
            Refusal::Taken(error) => Code::Conflict.on(error),
            Refusal::Unfit(error) => Code::Configuration.on(error),
        })?;
        let record = residence.record(attempt.checkpoint_file());
        saved.directory = Some(residence.path().into());
        let is_replay = std::mem::replace(&mut saved.is_under_way, true);
        attempt.save(to_raw(saved)?).await?;

        let reader = Arc::new(Reader::default());
        let name = saved.branch.trim_start_matches(DIALOGUE_PREFIX);
        let visit = Visit {
            name: attempt.facts.key.clone(),
            agent: self.agent.clone(),
            provider: self.provider.clone(),
            hooks: self.hooks.clone(),
            bootstrap: self.bootstrap,
            prompt,
            output: reader.output(),
            archive: Archive::new(&caller.host, self.home.clone(), name),
            earlier: saved.snapshot.clone(),
            turn: saved.turns + 1,
            is_replay,
        };
        let (spent, snapshot) = residence.receive(caller, visit).await;
        report_usage(attempt, spent)?;
        saved.snapshot = Some(snapshot.map_err(classify)?.ok_or_else(|| {
            Code::Configuration.error(format!(
                "No conversation was captured from {}, so it could not be resumed. \
                 The agent must report a session id, and leave a transcript for its sessionStorage.",
                self.agent.name
            ))
        })?);
        (saved.turns, saved.is_under_way) = (saved.turns + 1, false);

        match reader.take().ok_or_else(|| Code::Response.error("The agent sent no block"))? {
            Move::Complete(output) => {
                record.complete();
                let Saved { turns, branch, directory, snapshot, .. } = &*saved;
                let conversation = snapshot.as_ref().map(|snapshot| &*snapshot.conversation);
                to_raw(&Completed { output, conversation, branch, directory, turns: *turns })
                    .map(Some)
            }
            Move::Ask(question) if saved.turns < self.max_turns => {
                attempt.suspend(question, to_raw(saved)?).map(|()| None)
            }
            Move::Ask(_) => {
                attempt.save(to_raw(saved)?).await?;
                Err(Code::Response.error(format!(
                    "The agent asked a question on its last turn: maxTurns is {}",
                    self.max_turns
                )))
            }
        }
    }

    fn prompt(&self, attempt: &Attempt, saved: &Saved) -> Result<String> {
        let Some(questions_left) = self.max_turns.checked_sub(saved.turns.saturating_add(1)) else {
            return Err(Code::Configuration.error(format!(
                "The dialogue has used all its turns: maxTurns is {}. Its work is on {}. \
                 Start again under a new runId.",
                self.max_turns, saved.branch
            )));
        };
        match (&saved.snapshot, &attempt.facts.answer) {
            (None, None) => Ok(protocol::opening(&self.brief, questions_left)),
            (Some(_), Some(latest)) => {
                Ok(protocol::continuation(&latest.answer.value, questions_left))
            }
            _ => Err(corrupt_state("its conversation and its answer don't go together")),
        }
    }
}

#[async_trait]
impl Performer for Dialogue {
    async fn perform(&self, attempt: &Arc<Attempt>) -> Result<Option<Raw>> {
        let facts = &attempt.facts;
        let stored = facts.state.as_ref().map(|state| serde_json::from_str(state.get()));
        let mut saved: Saved = stored.transpose().map_err(corrupt_state)?.unwrap_or_default();
        saved.branch = format!("{DIALOGUE_PREFIX}{}", &facts.idempotency_key[..24]);
        self.turn(attempt, &mut saved).await.map_err(|error| {
            let conversation = saved.snapshot.map(|snapshot| snapshot.conversation);
            error.with_fields(json!({
                "details": { "key": facts.key, "turns": saved.turns },
                "recovery": {
                    "branch": saved.branch,
                    "directory": saved.directory,
                    "conversation": conversation,
                },
            }))
        })
    }
}

fn corrupt_state(why: impl std::fmt::Display) -> Error {
    Code::Configuration.error(format!(
        "The dialogue's saved state is corrupt: {why}. Start again under a new runId."
    ))
}

fn report_usage(attempt: &Attempt, spent: Spend) -> Result<()> {
    let Some(usage) = spent.usage else { return Ok(()) };
    let tokens = Tokens {
        input: usage.input_tokens as u64,
        cached: usage.cache_read_input_tokens as u64,
        cache_created: usage.cache_creation_input_tokens as u64,
        output: usage.output_tokens as u64,
    };
    attempt.report_usage(tokens, spent.usd)
}

fn classify(error: Error) -> Error {
    let is_limited = error.fields.get("reason").is_some_and(|reason| reason == "usage-limit");
    let code = match *error.kind {
        Kind::StructuredOutput { .. } => Code::Response,
        Kind::SessionCapture { .. } => Code::Session,
        _ if is_limited => Code::Quota,
        Kind::Agent | Kind::AgentIdleTimeout { .. } | Kind::Provider => Code::Process,
        Kind::Plain => Code::Configuration,
        _ => Code::Provider,
    };
    code.on(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_of_format_1_is_read_and_written_alike() {
        let stored = r#"{"turns":1,"branch":"b","directory":"/w","conversation":"id","transcript":"a/id.jsonl","isUnderWay":true}"#;
        let saved: Saved = serde_json::from_str(stored).unwrap();
        assert_eq!(to_raw(&saved).unwrap().get(), stored);
    }
}
