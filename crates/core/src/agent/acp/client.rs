//! The client's side of one turn: initialize, open a session, prompt, and wait for the answer.
//!
//! It is driven by the agent's lines, so the turn's timeouts and backpressure apply as they do to
//! any agent. It offers no files and no terminals: the agent works with its own, in the sandbox.

use std::time::Duration;

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    AgentCapabilities, AuthenticateRequest, CancelNotification, ErrorCode, ForkSessionRequest,
    Implementation, InitializeRequest, InitializeResponse, LoadSessionRequest, NewSessionRequest,
    NewSessionResponse, PermissionOptionKind, PromptRequest, PromptResponse,
    RequestPermissionOutcome, RequestPermissionRequest, RequestPermissionResponse,
    ResumeSessionRequest, SelectedPermissionOutcome, SessionId, SessionNotification, SessionUpdate,
    StopReason,
};
use agent_client_protocol::{
    Error as RpcError, JsonRpcMessage, RawJsonRpcError, RawJsonRpcMessage, RawJsonRpcParams,
    RawJsonRpcRequest, RawJsonRpcResponse,
};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Acp;
use super::connection::{self, Connection};
use super::meter::SessionMeter;
use super::sessions::{agents_id, unique_id};
use super::updates::Updates;
use crate::agent::failure::{self, FailureCause};
use crate::agent::meter::MeterReading;
use crate::agent::{AgentEvent, AgentRequest, Events, InputState, LiveInput, TurnEnd};
use crate::error::FailureReason;
use crate::events::Delivery;
use crate::process::Stdin;

/// How long each step before the prompt may take, since the agent may be waiting for a person.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(120);
/// The same, once it has printed something else, such as a banner.
const TIMEOUT_AFTER_STRAY_LINE: Duration = Duration::from_secs(30);
const MAX_STRAY_LINES: usize = 1000;
/// Some agents replay a loaded session after their response, so the prompt waits for a pause.
const REPLAY_PAUSE: Duration = Duration::from_millis(250);
/// How long a cancelled prompt may go on, and how long a finished agent may take to exit.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Initializing,
    Authenticating,
    Opening {
        replays: bool,
    },
    Replaying,
    Prompting,
    /// To deliver `messages`. If there are none, the turn is being stopped.
    Cancelling,
    Ended,
}

pub struct Client {
    agent: Acp,
    request: AgentRequest,
    cwd: String,
    connection: Connection,
    stage: Stage,
    deadline: Option<Instant>,
    capabilities: AgentCapabilities,
    auth_methods: Vec<String>,
    session: Option<SessionId>,
    stray_lines: usize,
    /// Whether the agent has loaded a session without showing any of it.
    lacks_history: bool,
    /// The user's, for the next prompt.
    messages: Vec<String>,
    updates: Updates,
    meter: SessionMeter,
    end: TurnEnd,
    cause: Option<FailureCause>,
}

impl Client {
    pub fn start(agent: Acp, request: AgentRequest, cwd: &str) -> (Self, Stdin) {
        let (mut connection, stdin) = Connection::open();
        let client = Implementation::new("sandcastle", env!("CARGO_PKG_VERSION"));
        connection.request(InitializeRequest::new(ProtocolVersion::V1).client_info(client));
        let client = Self {
            meter: SessionMeter::new(&agent.name, request.session().map(String::as_str)),
            cwd: cwd.into(),
            stage: Stage::Initializing,
            deadline: Some(Instant::now() + HANDSHAKE_TIMEOUT),
            capabilities: AgentCapabilities::default(),
            auth_methods: Vec::new(),
            session: None,
            stray_lines: 0,
            lacks_history: false,
            messages: Vec::new(),
            updates: Updates::default(),
            end: TurnEnd::Unanswered(NO_HANDSHAKE),
            cause: None,
            agent,
            request,
            connection,
        };
        (client, stdin)
    }

    fn enter(&mut self, stage: Stage, timeout: Option<Duration>) {
        (self.stage, self.deadline) = (stage, timeout.map(|timeout| Instant::now() + timeout));
    }

    fn finish(&mut self, end: TurnEnd) {
        self.end = end;
        self.connection.close();
        self.enter(Stage::Ended, Some(GRACE));
    }

    fn on_stray_line(&mut self) {
        self.stray_lines += 1;
        let left = if self.stray_lines > MAX_STRAY_LINES {
            Duration::ZERO
        } else {
            TIMEOUT_AFTER_STRAY_LINE
        };
        self.deadline = self.deadline.min(Some(Instant::now() + left));
    }

    /// An error is a clause that follows the agent's name.
    fn on_response(&mut self, response: Result<Value, RawJsonRpcError>) -> Result<Events, String> {
        if self.stage == Stage::Cancelling {
            let response = response.ok().and_then(|it| serde_json::from_value(it).ok());
            response.inspect(|it| self.meter.read_response(it));
            match self.messages.is_empty() {
                true => self.finish(TurnEnd::Unanswered(NO_ANSWER)),
                false => self.prompt(),
            }
            return Ok(self.updates.flush());
        }
        let result = response.map_err(|error| self.explain(error))?;
        match self.stage {
            Stage::Initializing => self.on_initialized(decode(result)?)?,
            Stage::Authenticating => self.open_session()?,
            Stage::Opening { replays } => {
                let is_new = self.request.session().is_none() || self.request.forks();
                let id = match self.session.take().filter(|_| !is_new) {
                    Some(id) => id,
                    None => decode::<NewSessionResponse>(result)?.session_id,
                };
                let known = self.request.session().filter(|_| !is_new).cloned();
                let session_id = known.unwrap_or_else(|| unique_id(&id.to_string()));
                self.meter.open(&session_id);
                (self.session, self.end) = (Some(id), TurnEnd::Unanswered(NO_ANSWER));
                match replays {
                    true => self.enter(Stage::Replaying, Some(REPLAY_PAUSE)),
                    false => self.prompt(),
                }
                return Ok(vec![AgentEvent::SessionId { session_id }]);
            }
            Stage::Prompting => return self.on_answer(&decode(result)?),
            Stage::Replaying | Stage::Cancelling | Stage::Ended => {}
        }
        Ok(Vec::new())
    }

    fn on_initialized(&mut self, response: InitializeResponse) -> Result<(), String> {
        if response.protocol_version != ProtocolVersion::V1 {
            let version = json!(response.protocol_version);
            return Err(format!("speaks version {version} of ACP, and acp() only version 1"));
        }
        self.capabilities = response.agent_capabilities;
        self.auth_methods = response.auth_methods.iter().map(|it| it.id().to_string()).collect();
        let Some(method) = self.agent.auth_method.clone() else { return self.open_session() };
        self.connection.request(AuthenticateRequest::new(method));
        self.enter(Stage::Authenticating, Some(HANDSHAKE_TIMEOUT));
        Ok(())
    }

    fn open_session(&mut self) -> Result<(), String> {
        self.end = TurnEnd::Unanswered(NO_SESSION);
        let (cwd, offered) = (&self.cwd, &self.capabilities.session_capabilities);
        self.session = self.request.session().map(|id| SessionId::new(agents_id(id)));
        let mut replays = false;
        match self.session.clone() {
            None => self.connection.request(NewSessionRequest::new(cwd)),
            Some(_) if self.request.forks() && offered.fork.is_none() => {
                return Err("cannot fork a session: it does not offer session/fork".into());
            }
            Some(id) if self.request.forks() => {
                self.connection.request(ForkSessionRequest::new(id, cwd));
            }
            Some(id) if offered.resume.is_some() => {
                self.connection.request(ResumeSessionRequest::new(id, cwd));
            }
            Some(id) if self.capabilities.load_session => {
                (replays, self.lacks_history) = (true, true);
                self.connection.request(LoadSessionRequest::new(id, cwd));
            }
            Some(_) => {
                let why = "it offers neither session/resume nor session/load";
                return Err(format!("cannot resume a session: {why}"));
            }
        }
        self.enter(Stage::Opening { replays }, Some(HANDSHAKE_TIMEOUT));
        Ok(())
    }

    /// An agent that was cancelled before it did anything may have dropped its prompt.
    fn prompt(&mut self) {
        let Some(session) = self.session.clone() else { return };
        let task = (!self.updates.has_begun).then(|| self.request.prompt.clone());
        let text = Vec::from_iter(task.into_iter().chain(self.messages.drain(..))).join("\n\n");
        self.connection.request(PromptRequest::new(session, vec![text.into()]));
        self.updates.forget_answer();
        self.enter(Stage::Prompting, None);
    }

    fn on_answer(&mut self, response: &PromptResponse) -> Result<Events, String> {
        self.meter.read_response(response);
        match response.stop_reason {
            StopReason::EndTurn => {}
            StopReason::Refusal if self.lacks_history => {
                return Err("refused the prompt. It may not have the session, of which it \
                    replayed nothing"
                    .into());
            }
            reason => return Err(format!("stopped before it had finished: {}", json!(reason))),
        }
        self.finish(TurnEnd::Answered);
        let mut events = self.updates.flush();
        events.push(AgentEvent::result(self.updates.answer().into()));
        Ok(events)
    }

    fn explain(&mut self, error: RawJsonRpcError) -> String {
        let error = error.into_acp_error();
        let data = error.data.as_ref().map(|data| data.get("details").unwrap_or(data));
        let data = data.map(|data| data.as_str().map_or_else(|| data.to_string(), Into::into));
        let text = Vec::from_iter([error.message].into_iter().chain(data)).join(": ");

        // Some agents give the model's HTTP status as the code, and some use ACP's for any error.
        let mut cause = failure::classify(&text, "", Timestamp::now());
        let status = i32::from(error.code).try_into().ok().and_then(failure::reason_for_status);
        let by_code =
            status.or((error.code == ErrorCode::AuthRequired).then_some(FailureReason::Auth));
        if let Some(reason) = by_code.filter(|_| cause.reason == FailureReason::Other) {
            cause = FailureCause { reason, resets_at: None }.refine(&text, Timestamp::now());
        }
        self.cause = Some(cause);

        if cause.reason == FailureReason::Auth || self.stage == Stage::Authenticating {
            let methods = match self.auth_methods.join(", ") {
                ids if ids.is_empty() => ids,
                ids => {
                    format!(" If it must be told how to log in, set authMethod to one of: {ids}")
                }
            };
            return format!("needs a login:\n{text}\nPut its key in .sandcastle/.env.{methods}");
        }
        match self.request.session().filter(|_| matches!(self.stage, Stage::Opening { .. })) {
            Some(id) => format!(
                "could not continue the session {id}:\n{text}\nIt may need the folder that the \
                 session began in, or sessionDirs to say where it keeps its sessions."
            ),
            None => format!("reported an error:\n{text}"),
        }
    }

    /// Grants each permission, for that one call if it can: some agents store a lasting grant.
    fn on_request(
        &mut self,
        RawJsonRpcRequest { id, method, params }: RawJsonRpcRequest,
    ) -> Events {
        if !RequestPermissionRequest::matches_method(&method) {
            self.connection.respond(id, Err(RpcError::method_not_found()));
            return Vec::new();
        }
        let Some(request) = params_of::<RequestPermissionRequest>(&method, params) else {
            self.connection.respond(id, Err(RpcError::invalid_params()));
            return Vec::new();
        };
        let offered = |kind| request.options.iter().find(|option| option.kind == kind);
        let grant = offered(PermissionOptionKind::AllowOnce)
            .or_else(|| offered(PermissionOptionKind::AllowAlways))
            .filter(|_| !matches!(self.stage, Stage::Cancelling | Stage::Ended));
        let outcome = grant.map_or(RequestPermissionOutcome::Cancelled, |option| {
            let id = option.option_id.clone();
            RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(id))
        });
        self.connection.respond(id, Ok(json!(RequestPermissionResponse::new(outcome))));
        Vec::from_iter(self.updates.on_tool_update(request.tool_call))
    }

    /// `None` for history that is replayed, and for a subagent's session.
    fn on_update(&mut self, notification: SessionNotification) -> Option<Events> {
        let SessionNotification { session_id, update, .. } = notification;
        if self.session.as_ref() != Some(&session_id) {
            return None;
        }
        if matches!(self.stage, Stage::Prompting | Stage::Cancelling | Stage::Ended) {
            self.meter.read_update(&update);
            return Some(self.updates.read(update));
        }
        self.meter.read_history(&update);
        self.lacks_history &= !matches!(
            update,
            SessionUpdate::UserMessageChunk(_) | SessionUpdate::AgentMessageChunk(_)
        );
        let is_replaying = self.stage == Stage::Replaying;
        self.enter(self.stage, Some(if is_replaying { REPLAY_PAUSE } else { HANDSHAKE_TIMEOUT }));
        None
    }

    fn cancel_prompt(&mut self) {
        if let Some(session) = self.session.clone().filter(|_| self.stage == Stage::Prompting) {
            self.connection.notify(CancelNotification::new(session));
            self.enter(Stage::Cancelling, Some(GRACE));
        }
    }
}

const NO_HANDSHAKE: &str = "did not answer as an ACP agent. Check that its command starts it in \
    that mode, and that it needs no login";
const NO_SESSION: &str = "did not open a session. Check that it needs no login";
const NO_ANSWER: &str = "ended before it had answered";

impl LiveInput for Client {
    fn read(&mut self, line: &str) -> Option<Events> {
        let response = match connection::parse(line) {
            None if self.stage == Stage::Initializing => {
                self.on_stray_line();
                return Some(Vec::new());
            }
            None => return Some(Vec::new()),
            Some(RawJsonRpcMessage::Request(request)) => return Some(self.on_request(request)),
            Some(RawJsonRpcMessage::Notification(it)) => {
                let update = params_of(&it.method, it.params);
                return update.map_or(Some(Vec::new()), |update| self.on_update(update));
            }
            Some(RawJsonRpcMessage::Response(it))
                if self.stage == Stage::Ended || !self.connection.is_pending(it.id()) =>
            {
                return Some(Vec::new());
            }
            Some(RawJsonRpcMessage::Response(RawJsonRpcResponse::Result { result, .. })) => {
                Ok(result)
            }
            Some(RawJsonRpcMessage::Response(RawJsonRpcResponse::Error { error, .. })) => {
                Err(*error)
            }
        };
        Some(self.on_response(response).unwrap_or_else(|problem| {
            self.finish(TurnEnd::Failed(problem));
            self.updates.flush()
        }))
    }

    fn without_own_lines(&self, stdout: &str) -> String {
        let is_stray = |line: &&str| !line.contains(r#""jsonrpc""#);
        let has_failed = self.end != TurnEnd::Answered;
        stdout.split_inclusive('\n').filter(is_stray).filter(|_| has_failed).collect()
    }

    fn state(&self) -> InputState {
        if self.stage == Stage::Prompting { InputState::Open } else { InputState::Busy }
    }

    /// ACP has no message within a prompt, so the prompt is cancelled and followed by another.
    fn send(&mut self, message: &str) -> Option<Delivery> {
        self.messages.push(message.into());
        self.cancel_prompt();
        Some(Delivery::Resumed)
    }

    fn unread(&self) -> usize {
        self.messages.len()
    }

    fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    fn on_deadline(&mut self) -> bool {
        match self.stage {
            Stage::Replaying => self.prompt(),
            // An agent that exits as its stdin closes also gives its stderr, which may say why.
            Stage::Initializing | Stage::Authenticating | Stage::Opening { .. } => {
                self.finish(self.end.clone());
            }
            Stage::Prompting | Stage::Cancelling | Stage::Ended => return false,
        }
        true
    }

    fn cancel(&mut self) -> bool {
        let is_running = matches!(self.stage, Stage::Prompting | Stage::Cancelling);
        self.messages.clear();
        self.cancel_prompt();
        is_running
    }

    fn end(&self) -> Option<&TurnEnd> {
        Some(&self.end)
    }

    fn reading(&self) -> Option<MeterReading> {
        Some(MeterReading { spent: self.meter.spent(), failure: self.cause, ..Default::default() })
    }

    fn can_resume(&self) -> bool {
        self.capabilities.load_session || self.capabilities.session_capabilities.resume.is_some()
    }

    fn warning(&self) -> Option<&'static str> {
        self.lacks_history.then_some("replayed none of its session, so it may have started afresh")
    }
}

fn decode<T: DeserializeOwned>(result: Value) -> Result<T, String> {
    serde_json::from_value(result)
        .map_err(|error| format!("sent a response that is not ACP: {error}"))
}

fn params_of<T: JsonRpcMessage>(method: &str, params: Option<RawJsonRpcParams>) -> Option<T> {
    T::parse_message(method, &params?.into_value()).ok()
}
