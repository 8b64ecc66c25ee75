//! OpenAI Codex. Its sessions, or rollouts, are JSON lines numbered by `ordinal`, in
//! `~/.codex/sessions/YYYY/MM/DD/rollout-<time>-<id>.jsonl`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use super::command::{Argv, ShellCommand};
use super::parse::{self, amount};
use crate::agent::failure::FailureCause;
use crate::agent::json::{self, Json, JsonExt};
use crate::agent::meter::{Meter, MeterReading, Spend, Usage};
use crate::agent::session::layout::TimestampedFiles;
use crate::agent::session::rewrite::{CWD, FieldPath, replace};
use crate::agent::session::{SessionDirs, SessionLookup, SessionStore, SessionTransfer};
use crate::agent::{
    AgentCli, AgentEvent, AgentRequest, CommonOptions, ContextWindow, PrintCommand,
};
use crate::error::{AtPath, Error, FailureReason, Result};
use crate::process::Host;

/// Passed as settings: `codex exec` has no approval flag, and `resume` and `fork` no sandbox flag.
const AUTO_REVIEW: &str = "-c 'approval_policy=\"on-request\"' \
    -c 'sandbox_mode=\"danger-full-access\"' -c 'approvals_reviewer=\"auto_review\"'";
const NO_REVIEW: &str = "--dangerously-bypass-approvals-and-sandbox";

#[derive(Default)]
pub struct Codex {
    pub common: CommonOptions,
    pub effort: Option<String>,
    pub auto_review: bool,
}

impl AgentCli for Codex {
    fn name(&self) -> &str {
        "codex"
    }

    fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        // A JSON string is also a TOML one.
        let setting = |effort| format!("model_reasoning_effort={}", Value::from(effort));
        Ok(ShellCommand::new("codex exec")
            .quoted(if request.forks() { "fork" } else { "resume" }, request.session())
            .text("--json")
            .text(if self.auto_review { AUTO_REVIEW } else { NO_REVIEW })
            .words(&self.common.extra_args)
            .quoted("-m", &self.common.model)
            .quoted("-c", &self.effort.as_deref().map(setting))
            .text(request.session().map(|_| "-"))
            .with_stdin(&request.prompt))
    }

    fn interactive_args(&self, request: &AgentRequest) -> Vec<String> {
        Argv::new("codex").common(&self.common).prompt(&request.prompt)
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(CodexMeter::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        let item = |key| line.field("item").field(key);
        let usage_event = |usage| AgentEvent::Usage { usage };
        Vec::from_iter(match (line.text("type"), line.field("item").text("type")) {
            ("thread.started", _) => parse::session_id(line.field("thread_id")),
            ("item.completed", "agent_message") => return parse::message(item("text")),
            ("item.started", "command_execution") => parse::tool_call("Bash", item("command")),
            // Not fatal: Codex may recover, as it does from a dropped connection.
            ("error", _) => parse::error_message(line).map(AgentEvent::result),
            ("turn.failed", _) => Some(AgentEvent::Error {
                message: parse::error_message(line).unwrap_or_else(|| "codex turn failed".into()),
            }),
            ("turn.completed", _) => complete_usage(line.field("usage")).map(usage_event),
            _ => None,
        })
    }

    /// The usage of the last turn. The stream's figure includes a resumed session's earlier turns.
    fn session_usage(&self, session: &str) -> Option<Usage> {
        last_turn(session)
            .filter(|entry| entry.text("type") == "token_usage_record")
            .find_map(|entry| complete_usage(entry.field("payload").field("turn_token_usage")))
    }

    fn session_context_window(&self, session: &str) -> Option<ContextWindow> {
        let positive = |count: &Json<'_>| count.as_f64().filter(|count| *count > 0.0);
        events(session, "token_count").find_map(|entry| {
            let info = entry.field("payload").field("info");
            let tokens = positive(info.field("last_token_usage").field("input_tokens"))?;
            Some(ContextWindow { tokens, limit: positive(info.field("model_context_window")) })
        })
    }
}

/// `None` if a count that every version reports is missing.
fn complete_usage(counts: &Json<'_>) -> Option<Usage> {
    let has_count = |key| counts.field(key).is_number();
    usage(counts).filter(|_| has_count("cached_input_tokens") && has_count("output_tokens"))
}

/// The stream counts only successful turns, and includes a resumed session's earlier ones. The
/// session counts each turn separately, and gives a usage limit's end as Unix time.
#[derive(Default)]
struct CodexMeter {
    /// If this turn never started, the session's last turn is an earlier one.
    has_started: bool,
    usage: Option<Usage>,
    failure: Option<FailureCause>,
}

fn usage(tokens: &Json<'_>) -> Option<Usage> {
    let keys = ["input_tokens", "cache_write_input_tokens", "cached_input_tokens", "output_tokens"];
    parse::usage(keys.map(|key| tokens.field(key))).map(parse::without_cached_input)
}

impl Meter for CodexMeter {
    fn read(&mut self, line: &Json<'_>) {
        match line.text("type") {
            "turn.started" => self.has_started = true,
            "turn.completed" => self.usage = usage(line.field("usage")),
            _ => {}
        }
    }

    fn read_session(&mut self, session: &str) {
        let entries: Vec<_> = last_turn(session).take_while(|_| self.has_started).collect();
        let field = |key| entries.iter().map(move |it| it.field("payload").field(key));
        self.usage = field("turn_token_usage").find_map(usage).or(self.usage);

        let mut errors = field("error");
        let is_limited = errors.any(|it| it.text("codex_error_info") == "usage_limit_exceeded");
        let limits = field("rate_limits").find(|limits| limits.is_object());
        let windows = ["primary", "secondary"].iter().filter_map(|key| Some(limits?.field(key)));
        let full = windows.filter(|window| amount(window.field("used_percent")) >= 100.0);
        let resets_at = full.filter_map(|window| parse::unix_time(window.field("resets_at"))).max();
        // With no window full, credit may have run out, which only the error message can tell.
        self.failure = (is_limited && resets_at.is_some())
            .then_some(FailureCause { reason: FailureReason::UsageLimit, resets_at });
    }

    fn reading(&self) -> MeterReading {
        let (spent, failure) = (Spend { usage: self.usage, usd: None }, self.failure);
        MeterReading { spent, failure, needs_session: true, lacks_cost: true, ..Default::default() }
    }
}

/// The sandbox names each fork's parent, so an unbounded chain could be endless.
const MAX_ANCESTORS: usize = 256;

struct CodexSessions(TimestampedFiles);

struct Rollout {
    id: String,
    /// The file's present or future path on the host.
    path: PathBuf,
    text: String,
}

/// Adds `next` to a `chain` of forks, whose oldest is last, and returns its parent's id.
fn push_fork(chain: &mut Vec<Rollout>, next: Rollout) -> Result<Option<String>> {
    let (id, base) = (&next.id, history_base(&next.text));
    if chain.len() > MAX_ANCESTORS || chain.iter().any(|known| known.id == *id) {
        let problem = format!("is a fork of itself, or of more than {MAX_ANCESTORS} others");
        return Err(Error::plain(format!("session {id} {problem}: start a new session")));
    }
    chain.push(next);
    Ok(base["thread_id"].as_str().map(Into::into))
}

/// Oldest first, each with a correct offset into its parent. `base` is the oldest's parent.
fn rebased_chain(chain: Vec<Rollout>, base: Option<&str>) -> Vec<Rollout> {
    let mut done: Vec<Rollout> = Vec::new();
    for mut fork in chain.into_iter().rev() {
        if let Some(parent) = done.last().map(|parent| parent.text.as_str()).or(base) {
            fork.text = rebased(fork.text, parent);
        }
        done.push(fork);
    }
    done
}

pub fn sessions(dirs: SessionDirs) -> Arc<dyn SessionStore> {
    Arc::new(CodexSessions(TimestampedFiles::new(dirs, ".codex/sessions", "rollout-", '-')))
}

#[async_trait]
impl SessionStore for CodexSessions {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (mut chain, mut next, mut base) = (Vec::new(), Some(transfer.id.to_owned()), None);
        while let (Some(id), None) = (next, &base) {
            let (below, text) = self.0.download(&SessionTransfer { id: &id, ..*transfer }).await?;
            let path = self.0.host_root(transfer.host).join(below);
            let text = transfer.for_host(&text, CWD);
            next = push_fork(&mut chain, Rollout { id, path, text })?;
            // A parent that is already on the host is kept, as it may have been continued.
            if let Some(parent) = &next {
                base = self.read_in_place(transfer.host, parent).await?;
            }
        }
        for Rollout { id, path, text } in rebased_chain(chain, base.as_deref()) {
            self.0.save(&id, path, text).await?;
        }
        Ok(())
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (mut chain, mut next) = (Vec::new(), Some(transfer.id.to_owned()));
        while let Some(id) = next {
            let (path, text) = self.0.read(&SessionTransfer { id: &id, ..*transfer }).await?;
            let text = transfer.for_sandbox(&text, CWD);
            next = push_fork(&mut chain, Rollout { id, path, text })?;
        }
        let (host_root, root) = (self.0.host_root(transfer.host), self.0.sandbox_root(transfer));
        for Rollout { id, path, mut text } in rebased_chain(chain, None) {
            if id == transfer.id && !transfer.fork {
                text.extend(move_to(&text, transfer.sandbox_cwd));
            }
            let below = path.strip_prefix(&host_root).unwrap_or(&path);
            transfer.upload(text, &format!("{root}/{}", below.display())).await?;
        }
        Ok(())
    }

    async fn relocate(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        // A fork works in the folder that Codex starts in.
        if transfer.fork {
            return Ok(());
        }
        let (path, text) = self.0.read(transfer).await?;
        let Some(line) = move_to(&text, &transfer.real_cwd()?) else { return Ok(()) };
        let append = async {
            let mut file = tokio::fs::OpenOptions::new().append(true).open(&path).await?;
            file.write_all(line.as_bytes()).await?;
            file.flush().await
        };
        append.await.at("write", &path)
    }

    fn known_path(&self, _host: &Host, _cwd: &Path, id: &str) -> Option<PathBuf> {
        self.0.saved_path(id)
    }

    async fn existing_path(&self, host: &Host, _cwd: &Path, id: &str) -> Result<Option<PathBuf>> {
        Ok(self.find(host, id).await?.path)
    }

    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        self.0.find(host, id).await
    }
}

/// The session's events of one `kind`, latest first.
fn events<'a>(rollout: &'a str, kind: &str) -> impl Iterator<Item = Json<'a>> {
    let events = json::latest_first(rollout).filter(|entry| entry.text("type") == "event_msg");
    events.filter(move |entry| entry.field("payload").text("type") == kind)
}

/// The entries of the last turn, latest first.
fn last_turn(rollout: &str) -> impl Iterator<Item = Json<'_>> {
    json::latest_first(rollout).take_while(|it| it.field("payload").text("type") != "task_started")
}

/// A fork has no copy of its parent's history, only the offset at which it left the parent's file.
fn history_base(rollout: &str) -> Value {
    json!(json::first(rollout).field("payload").field("history_base"))
}

/// `fork` with its offset corrected, since rewriting the cwd in `parent` shifts its lines.
fn rebased(fork: String, parent: &str) -> String {
    let base = history_base(&fork);
    let last = base["end_ordinal_exclusive"].as_u64().and_then(|end| end.checked_sub(1));
    let field = FieldPath(Some("session_meta"), &["payload", "history_base", "end_byte_offset"]);
    let (Some(last), mut offset) = (last, 0) else { return fork };
    for line in parent.split_inclusive('\n') {
        offset += line.len();
        if json::object(line).field("ordinal").as_u64() == Some(last) {
            return replace(&fork, &[field], base["end_byte_offset"].clone(), offset);
        }
    }
    fork
}

/// The entry to append so that a resumed session works in `cwd`, not in its last folder.
/// Editing the settings in place would shift the offsets that forks and Codex's own index hold.
fn move_to(rollout: &str, cwd: &str) -> Option<String> {
    let mut entry = json!(events(rollout, "thread_settings_applied").next()?);
    let settings = entry.pointer_mut("/payload/thread_settings")?.as_object_mut()?;
    let old = settings.insert("cwd".into(), cwd.into()).filter(|old| old != cwd)?;
    let roots = settings.get_mut("runtime_workspace_roots").and_then(Value::as_array_mut);
    roots.into_iter().flatten().filter(|root| **root == old).for_each(|root| *root = json!(cwd));
    if let Some(last) = json::latest_first(rollout).find_map(|it| it.field("ordinal").as_u64()) {
        entry["ordinal"] = last.saturating_add(1).into();
    }
    let gap = if rollout.ends_with('\n') { "" } else { "\n" };
    Some(format!("{gap}{entry}\n"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn settings(ordinal: u64, cwd: &str) -> String {
        let settings = json!({ "cwd": cwd, "runtime_workspace_roots": [cwd, "/other"] });
        let payload = json!({ "type": "thread_settings_applied", "thread_settings": settings });
        format!("{}\n", json!({ "ordinal": ordinal, "type": "event_msg", "payload": payload }))
    }

    #[test]
    fn a_move_repeats_the_last_settings_with_the_new_folder() {
        let rollout = settings(0, "/a") + &settings(1, "/b") + "{\"ordinal\":2}\n";
        assert_eq!(move_to(&rollout, "/a"), Some(settings(3, "/a")));
        assert_eq!(move_to(&rollout, "/b"), None);
        assert_eq!(move_to(&(rollout + "{\"cut"), "/c"), Some(format!("\n{}", settings(3, "/c"))));
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_fork_ends_at_the_same_line_of_its_parent(cwd in "/[aé]{0,40}", end in 1..=4_usize) {
            let lines: Vec<_> = (0..4).map(|ordinal| settings(ordinal, &cwd)).collect();
            let fork = |offset: usize| {
                let base = json!({ "end_ordinal_exclusive": end, "end_byte_offset": offset });
                json!({ "type": "session_meta", "payload": { "history_base": base } }).to_string()
            };
            prop_assert_eq!(rebased(fork(7), &lines.concat()), fork(lines[..end].concat().len()));
            prop_assert_eq!(rebased(fork(7), "{}\n"), fork(7));
        }
    }
}
