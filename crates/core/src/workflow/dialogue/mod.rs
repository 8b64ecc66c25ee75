//! An agent that asks a person: one branch, worktree and conversation, and a sandbox for each turn.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::checkpoint::to_raw;
use super::protocol::{self, BlockReader, TurnEnd};
use super::{Attempt, ErrorCode, Interaction, Job, RawJson, TaskExecutor, TaskRetry, TokenCounts};
use crate::agent::Agent;
use crate::agent::meter::Spend;
use crate::agent::session::{SessionArchive, SessionSnapshot};
use crate::cancel::Timeout;
use crate::error::{Error, ErrorKind, Result};
use crate::git::names::DIALOGUE_PREFIX;
use crate::run::options::Hooks;
use crate::run::{DialogueOpenError, DialogueTurn, DialogueWorktree};
use crate::sandbox::Provider;
use crate::state::digest;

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
struct DialogueState {
    /// Those that are finished.
    turns: u64,
    branch: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    directory: Option<PathBuf>,
    #[serde(flatten)]
    snapshot: Option<SessionSnapshot>,
    /// The next turn has begun, so the agent may have seen the answer already.
    is_under_way: bool,
}

#[derive(Serialize)]
struct DialogueResult<'a> {
    output: RawJson,
    conversation: Option<&'a str>,
    branch: &'a str,
    directory: &'a Option<PathBuf>,
    turns: u64,
}

impl Dialogue {
    pub fn into_job(self, actors: Vec<String>, limit: Option<Timeout>) -> Result<Job> {
        if self.agent.sessions.is_none() || !self.agent.capture_sessions {
            return Err(ErrorCode::Configuration.error(format!(
                "The agent {:?} must capture and resume conversations to hold a dialogue. \
                 It needs sessionStorage, and captureSessions left on.",
                self.agent.name
            )));
        }
        Ok(Job {
            retry: TaskRetry::default(),
            timeout: limit,
            interaction: Some(Interaction { identity: self.identity(), actors }),
            repository: Some(self.repository.clone()),
            executor: Arc::new(self),
        })
    }

    /// Part of the stored format.
    fn identity(&self) -> String {
        let Self { repository, agent, model, brief, max_turns, home, provider, .. } = self;
        let (repository, home) =
            (repository.to_string_lossy(), home.as_ref().map(|h| h.to_string_lossy()));
        let parts = json!([repository, agent.name, model, brief, max_turns, home, provider.name]);
        digest(parts.to_string())
    }

    async fn turn(&self, attempt: &Attempt, saved: &mut DialogueState) -> Result<Option<RawJson>> {
        let (caller, prompt) = (&attempt.caller, self.prompt(attempt, saved)?);
        let known = saved.directory.as_deref();
        let entered = DialogueWorktree::open(
            caller,
            &self.repository,
            &saved.branch,
            known,
            self.trust_drivers,
        );
        let residence = entered.await.map_err(|refusal| match refusal {
            DialogueOpenError::Missing(error) => ErrorCode::Workspace.attach(error),
            DialogueOpenError::InUse(error) => ErrorCode::Conflict.attach(error),
            DialogueOpenError::Invalid(error) => ErrorCode::Configuration.attach(error),
        })?;
        let record = residence.record(attempt.checkpoint_file());
        saved.directory = Some(residence.path().into());
        let is_replay = std::mem::replace(&mut saved.is_under_way, true);
        attempt.save(to_raw(saved)?).await?;

        let reader = Arc::new(BlockReader::default());
        let name = saved.branch.trim_start_matches(DIALOGUE_PREFIX);
        let visit = DialogueTurn {
            name: attempt.context.key.clone(),
            agent: self.agent.clone(),
            provider: self.provider.clone(),
            hooks: self.hooks.clone(),
            bootstrap: self.bootstrap,
            prompt,
            output: reader.output(),
            retry: None,
            budget: Default::default(),
            archive: SessionArchive::new(&caller.host, self.home.clone(), name),
            earlier: saved.snapshot.clone(),
            turn: saved.turns + 1,
            is_replay,
        };
        let (spent, snapshot) = match residence.run_turn(caller, visit).await {
            Ok(turn) => (turn.spent, Ok(turn.snapshot)),
            Err(failure) => (failure.partial.spent.unwrap_or_default(), Err(failure.into())),
        };
        report_usage(attempt, spent)?;
        saved.snapshot = Some(snapshot.map_err(classify)?.ok_or_else(|| {
            ErrorCode::Configuration.error(format!(
                "No conversation was captured from {}, so it could not be resumed. \
                 The agent must report a session id, and leave a transcript for its sessionStorage.",
                self.agent.name
            ))
        })?);
        (saved.turns, saved.is_under_way) = (saved.turns + 1, false);

        match reader.take().ok_or_else(|| ErrorCode::Response.error("The agent sent no block"))? {
            TurnEnd::Complete(output) => {
                record.complete();
                let DialogueState { turns, branch, directory, snapshot, .. } = &*saved;
                let conversation = snapshot.as_ref().map(|snapshot| &*snapshot.conversation);
                to_raw(&DialogueResult { output, conversation, branch, directory, turns: *turns })
                    .map(Some)
            }
            TurnEnd::Ask(question) if saved.turns < self.max_turns => {
                attempt.suspend(question, to_raw(saved)?).map(|()| None)
            }
            TurnEnd::Ask(_) => {
                attempt.save(to_raw(saved)?).await?;
                Err(ErrorCode::Response.error(format!(
                    "The agent asked a question on its last turn: maxTurns is {}",
                    self.max_turns
                )))
            }
        }
    }

    fn prompt(&self, attempt: &Attempt, saved: &DialogueState) -> Result<String> {
        let Some(questions_left) = self.max_turns.checked_sub(saved.turns.saturating_add(1)) else {
            return Err(ErrorCode::Configuration.error(format!(
                "The dialogue has used all its turns: maxTurns is {}. Its work is on {}. \
                 Start again under a new runId.",
                self.max_turns, saved.branch
            )));
        };
        match (&saved.snapshot, &attempt.context.answer) {
            (None, None) => Ok(protocol::opening_prompt(&self.brief, questions_left)),
            (Some(_), Some(latest)) => {
                Ok(protocol::answer_prompt(&latest.answer.value, questions_left))
            }
            _ => Err(corrupt_state("its conversation and its answer don't go together")),
        }
    }
}

#[async_trait]
impl TaskExecutor for Dialogue {
    async fn perform(&self, attempt: &Arc<Attempt>) -> Result<Option<RawJson>> {
        let facts = &attempt.context;
        let stored = facts.state.as_ref().map(|state| serde_json::from_str(state.get()));
        let mut saved: DialogueState =
            stored.transpose().map_err(corrupt_state)?.unwrap_or_default();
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
    ErrorCode::Configuration.error(format!(
        "The dialogue's saved state is corrupt: {why}. Start again under a new runId."
    ))
}

fn report_usage(attempt: &Attempt, spent: Spend) -> Result<()> {
    let Some(usage) = spent.usage else { return Ok(()) };
    let tokens = TokenCounts {
        input: usage.input_tokens as u64,
        cached: usage.cache_read_input_tokens as u64,
        cache_created: usage.cache_creation_input_tokens as u64,
        output: usage.output_tokens as u64,
    };
    attempt.report_usage(tokens, spent.usd)
}

fn classify(error: Error) -> Error {
    let code = match *error.kind {
        ErrorKind::StructuredOutput { .. } => ErrorCode::Response,
        ErrorKind::SessionCapture { .. } => ErrorCode::Session,
        ErrorKind::Agent { reason: crate::error::FailureReason::UsageLimit, .. } => {
            ErrorCode::Quota
        }
        ErrorKind::Agent { .. } | ErrorKind::AgentIdleTimeout { .. } | ErrorKind::Provider => {
            ErrorCode::Process
        }
        ErrorKind::Plain => ErrorCode::Configuration,
        _ => ErrorCode::Provider,
    };
    code.attach(error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_of_format_1_is_read_and_written_alike() {
        let stored = r#"{"turns":1,"branch":"b","directory":"/w","conversation":"id","transcript":"a/id.jsonl","isUnderWay":true}"#;
        let saved: DialogueState = serde_json::from_str(stored).unwrap();
        assert_eq!(to_raw(&saved).unwrap().get(), stored);
    }
}
