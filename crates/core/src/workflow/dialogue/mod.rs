//! A dialogue: an agent that can ask a person. It keeps one branch, worktree and conversation, and
//! gets a new sandbox for each turn.

mod protocol;
mod record;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::protocol::{BlockReader, TurnEnd};
use self::record::DIALOGUE_PREFIX;
pub use self::record::DialogueRecord;
use super::checkpoint::{RawJson, TokenCounts, to_raw};
use super::engine::{Attempt, Job, TaskExecutor, TaskRetry, Work};
use super::error::{DialogueDetails, DialogueRecovery};
use super::{ErrorCode, Result, WorkflowError};
use crate::agent::Agent;
use crate::agent::meter::Spend;
use crate::agent::session::{SessionArchive, SessionSnapshot};
use crate::cancel::Timeout;
use crate::error::{Error, ErrorKind, FailureReason};
use crate::run::agent::{Budget, RetryPolicy};
use crate::run::options::Hooks;
use crate::run::{DialogueOpenError, DialogueTurn, DialogueWorktree, RunFailure};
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
    /// `retry` and `budget` apply to each turn.
    pub retry: Option<RetryPolicy>,
    pub budget: Budget,
}

/// The state that the checkpoint holds between turns.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct DialogueState {
    /// The number of finished turns.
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
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(rename = "InteractiveAgentResult"))]
pub struct DialogueResult {
    /// The value that the agent finished with.
    #[cfg_attr(feature = "testing", ts(type = "Json"))]
    output: RawJson,
    /// The agent's session id.
    conversation: String,
    /// The branch is not merged, pushed or deleted.
    branch: String,
    /// The branch's worktree, which is kept.
    directory: PathBuf,
    turns: u64,
}

impl Dialogue {
    pub fn into_work(self, timeout: Option<Timeout>) -> Result<Work, Error> {
        if self.agent.sessions.is_none() || !self.agent.capture_sessions {
            return Err(Error::plain(format!(
                "The agent {:?} must capture and resume conversations to hold a dialogue. \
                 It needs sessionStorage, and captureSessions left on.",
                self.agent.name
            )));
        }
        let (identity, repository) = (Some(self.identity()), Some(self.repository.clone()));
        let (executor, retry) = (Arc::new(self), TaskRetry::NEVER);
        Ok(Work::Job(Job { executor, retry, timeout, identity, repository }))
    }

    /// Part of the stored format. Leaves out `retry` and `budget`, which may change between turns.
    fn identity(&self) -> String {
        let Self { repository, agent, model, brief, max_turns, home, provider, .. } = self;
        let (repository, name) = (repository.to_string_lossy(), &provider.name);
        let home = home.as_ref().map(|home| home.to_string_lossy());
        digest(json!([repository, agent.name, model, brief, max_turns, home, name]).to_string())
    }

    /// Runs the next turn. Returns the dialogue's result if that turn completes it.
    async fn turn(&self, attempt: &Attempt, state: &mut DialogueState) -> Result<Option<RawJson>> {
        let (caller, prompt) = (&attempt.caller, self.prompt(attempt, state)?);
        let (branch, known) = (state.branch.clone(), state.directory.as_deref());
        let opening =
            DialogueWorktree::open(caller, &self.repository, &branch, known, self.trust_drivers);
        let worktree = opening.await.map_err(|error| match error {
            DialogueOpenError::Missing(error) => ErrorCode::Workspace.attach(error),
            DialogueOpenError::InUse(error) => ErrorCode::Conflict.attach(error),
            DialogueOpenError::Invalid(error) => ErrorCode::Configuration.attach(error),
        })?;
        let record =
            DialogueRecord::begin(worktree.repo(), &branch, attempt.checkpoint_file()).await;
        let directory = state.directory.insert(worktree.path().into()).clone();
        let is_replay = std::mem::replace(&mut state.is_under_way, true);
        attempt.save(to_raw(state)?).await?;

        let reader = Arc::new(BlockReader::default());
        let archive_name = branch.trim_start_matches(DIALOGUE_PREFIX);
        let turn = DialogueTurn {
            name: attempt.context.key.clone(),
            agent: self.agent.clone(),
            provider: self.provider.clone(),
            hooks: self.hooks.clone(),
            bootstrap: self.bootstrap,
            prompt,
            output: reader.output(),
            retry: self.retry.clone(),
            budget: self.budget,
            archive: SessionArchive::new(&caller.host, self.home.clone(), archive_name),
            earlier: state.snapshot.clone(),
            turn: state.turns + 1,
            is_replay,
        };
        let ran = worktree.run_turn(caller, turn).await;
        let spent = ran.as_ref().map_or_else(|it| it.partial.spent, |it| Some(it.spent));
        report_usage(attempt, spent.unwrap_or_default())?;
        let snapshot = ran.map_err(classify)?.snapshot.ok_or_else(|| {
            ErrorCode::Configuration.error(format!(
                "No conversation was captured from {}, so it could not be resumed. \
                 The agent must report a session id, and leave a transcript for its sessionStorage.",
                self.agent.name
            ))
        })?;
        let (conversation, turns) = (snapshot.conversation.clone(), state.turns + 1);
        (state.snapshot, state.turns, state.is_under_way) = (Some(snapshot), turns, false);

        match reader.take().ok_or_else(|| ErrorCode::Response.error("The agent sent no block"))? {
            TurnEnd::Complete(output) => {
                record.complete().await;
                let result = DialogueResult { output, conversation, branch, directory, turns };
                Ok(Some(to_raw(&result)?))
            }
            TurnEnd::Ask(question) if turns < self.max_turns => {
                attempt.suspend(question, to_raw(state)?).map(|()| None)
            }
            TurnEnd::Ask(_) => {
                attempt.save(to_raw(state)?).await?;
                let why = "The agent asked a question on its last turn";
                Err(ErrorCode::Response.error(format!("{why}: maxTurns is {}", self.max_turns)))
            }
        }
    }

    fn prompt(&self, attempt: &Attempt, state: &DialogueState) -> Result<String> {
        let Some(questions_left) = self.max_turns.checked_sub(state.turns.saturating_add(1)) else {
            return Err(ErrorCode::Configuration.error(format!(
                "The dialogue has used all its turns: maxTurns is {}. Its work is on {}. \
                 Start again under a new runId.",
                self.max_turns, state.branch
            )));
        };
        match (&state.snapshot, &attempt.context.answer) {
            (None, None) => Ok(protocol::opening_prompt(&self.brief, questions_left)),
            (Some(_), Some(latest)) => Ok(protocol::answer_prompt(&latest.value, questions_left)),
            _ => Err(corrupt_state("its conversation and its answer don't go together")),
        }
    }
}

#[async_trait]
impl TaskExecutor for Dialogue {
    async fn perform(&self, attempt: &Arc<Attempt>) -> Result<Option<RawJson>> {
        let context = &attempt.context;
        let stored = context.state.as_ref().map(|state| serde_json::from_str(state.get()));
        let mut state = stored.unwrap_or(Ok(DialogueState::default())).map_err(corrupt_state)?;
        state.branch = format!("{DIALOGUE_PREFIX}{}", &context.idempotency_key[..24]);
        self.turn(attempt, &mut state).await.map_err(|mut error| {
            let DialogueState { turns, branch, directory, snapshot, .. } = state;
            let conversation = snapshot.map(|snapshot| snapshot.conversation);
            error.attempt.details = Some(DialogueDetails { key: context.key.clone(), turns });
            error.attempt.recovery = Some(DialogueRecovery { branch, directory, conversation });
            error
        })
    }
}

fn corrupt_state(why: impl std::fmt::Display) -> WorkflowError {
    let message = format!("The dialogue's saved state is corrupt: {why}.");
    ErrorCode::Configuration.error(message + " Start again under a new runId.")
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

fn classify(RunFailure { error, partial }: RunFailure) -> WorkflowError {
    use ErrorKind::{Agent, AgentIdleTimeout, Provider};
    let code = match *error.kind {
        ErrorKind::StructuredOutput { .. } => ErrorCode::Response,
        ErrorKind::SessionCapture { .. } => ErrorCode::Session,
        ErrorKind::BudgetExceeded { .. } => ErrorCode::Budget,
        Agent { reason: FailureReason::UsageLimit, .. } => ErrorCode::Quota,
        Agent { .. } | AgentIdleTimeout { .. } | Provider => ErrorCode::Process,
        ErrorKind::Plain | ErrorKind::UnusableAgent => ErrorCode::Configuration,
        _ => ErrorCode::Provider,
    };
    let mut error = code.attach(error);
    error.attempt.partial = *partial;
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_of_format_1_is_read_and_written_alike() {
        let stored = r#"{"turns":1,"branch":"b","directory":"/w","conversation":"id","transcript":"a/id.jsonl","isUnderWay":true}"#;
        let state: DialogueState = serde_json::from_str(stored).unwrap();
        assert_eq!(to_raw(&state).unwrap().get(), stored);
    }
}
