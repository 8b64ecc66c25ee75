//! The pi coding agent. Its sessions are `~/.pi/agent/sessions/--<cwd>--/<time>_<id>.jsonl`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::command::{Argv, ShellCommand};
use super::parse::{self, CallTotals};
use crate::agent::json::{self, Json, JsonExt};
use crate::agent::meter::{Meter, MeterReading};
use crate::agent::session::layout::TimestampedFiles;
use crate::agent::session::rewrite::{FieldPath, replace};
use crate::agent::session::{SessionDirs, SessionLookup, SessionStore, SessionTransfer};
use crate::agent::{AgentCli, AgentEvent, AgentRequest, CommonOptions, PrintCommand, Usage};
use crate::error::{AtPath, Result};
use crate::process::Host;

#[derive(Default)]
pub struct Pi {
    pub common: CommonOptions,
    pub thinking: Option<String>,
}

impl AgentCli for Pi {
    fn name(&self) -> &str {
        "pi"
    }

    fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        Ok(ShellCommand::new("pi -p --mode json")
            .quoted("--model", &self.common.model)
            .option("--thinking", &self.thinking)
            .quoted(if request.forks() { "--fork" } else { "--session" }, request.session())
            .words(&self.common.extra_args)
            .with_stdin(&request.prompt))
    }

    fn interactive_args(&self, request: &AgentRequest) -> Vec<String> {
        // pi has no `--`, so a space keeps the prompt from being read as an option.
        let gap = if request.prompt.starts_with('-') { " " } else { "" };
        Argv::new("pi").common(&self.common).prompt(&format!("{gap}{}", request.prompt))
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(PiMeter::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        let (update, message) = (line.field("assistantMessageEvent"), line.field("message"));
        let is_text = update.text("type") == "text_delta";
        Vec::from_iter(match line.text("type") {
            "session" => parse::session_id(line.field("id")),
            "message_update" if is_text => parse::text(update.field("delta")),
            "message_end" if is_assistant(message) => parse::context_window(usage(message)),
            "tool_execution_start" => tool_call(line),
            "agent_end" => final_event(line),
            // The answer itself comes with the next `agent_end`.
            "auto_retry_end" if line.field("success").as_bool() == Some(true) => {
                Some(AgentEvent::Result { result: String::new(), recovered: true })
            }
            "error" | "agent_error" => parse::error(line),
            _ => None,
        })
    }
}

fn is_assistant(message: &Json<'_>) -> bool {
    message.text("role") == "assistant"
}

fn usage(call: &Json<'_>) -> Option<Usage> {
    let usage = call.field("usage");
    parse::usage(["input", "cacheWrite", "cacheRead", "output"].map(|key| usage.field(key)))
}

fn tool_call(line: &Json<'_>) -> Option<AgentEvent> {
    let is_called = |(name, _): &(&str, &str)| name.eq_ignore_ascii_case(line.text("toolName"));
    let (name, field) = parse::SHOWN_TOOLS.into_iter().find(is_called)?;
    parse::tool_call(name, line.field("args").field(field))
}

fn final_event(line: &Json<'_>) -> Option<AgentEvent> {
    let last = line.field("messages").items().iter().rfind(|message| is_assistant(message))?;
    if last.text("stopReason") == "error" {
        let message = last.field("errorMessage").string().filter(|message| !message.is_empty());
        let message = message.unwrap_or_else(|| r#"pi stopped with stopReason "error""#.into());
        return Some(AgentEvent::Error { message });
    }
    let blocks = last.field("content").items().iter().filter(|it| it.text("type") == "text");
    let texts = blocks.filter_map(|block| block.field("text").string());
    texts.reduce(|all, text| all + &text).map(AgentEvent::result)
}

/// Counts each model call as it ends. Later lines repeat the figures, and are ignored.
#[derive(Default)]
struct PiMeter(CallTotals);

impl Meter for PiMeter {
    fn read(&mut self, line: &Json<'_>) {
        let call = match line.text("type") {
            "message_end" if is_assistant(line.field("message")) => line.field("message"),
            // Summarising the history is a model call too.
            "compaction_end" => line.field("result"),
            _ => return,
        };
        self.0.add(usage(call), parse::amount(call.field("usage").field("cost").field("total")));
    }

    fn reading(&self) -> MeterReading {
        MeterReading { spent: self.0.spent(), ..Default::default() }
    }
}

struct PiSessions(TimestampedFiles);

const CWD: &[FieldPath] = &[FieldPath(Some("session"), &["cwd"])];

pub fn sessions(dirs: SessionDirs) -> Arc<dyn SessionStore> {
    Arc::new(PiSessions(TimestampedFiles::new(dirs, ".pi/agent/sessions", "", '_')))
}

fn folder(cwd: &str) -> String {
    format!("--{}--", cwd.strip_prefix(['/', '\\']).unwrap_or(cwd).replace(['/', '\\', ':'], "-"))
}

/// The relative path and text that the session in `file` would have, had it begun in `cwd`.
/// pi asks for confirmation before it resumes a session from another folder.
fn with_cwd(cwd: &str, file: &Path, text: &str) -> (String, String) {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let old_cwd = serde_json::json!(json::first(text).field("cwd"));
    (format!("{}/{name}", folder(cwd)), replace(text, CWD, old_cwd, cwd))
}

#[async_trait]
impl SessionStore for PiSessions {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (file, text) = self.0.download(transfer).await?;
        let (below, text) = with_cwd(&transfer.host_cwd.to_string_lossy(), Path::new(&file), &text);
        self.0.save(transfer.id, self.0.host_root(transfer.host).join(below), text).await
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (file, text) = self.0.read(transfer).await?;
        let (below, text) = with_cwd(transfer.sandbox_cwd, &file, &text);
        transfer.upload(text, &format!("{}/{below}", self.0.sandbox_root(transfer))).await
    }

    async fn relocate(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        // pi forks a session from any folder.
        if transfer.fork {
            return Ok(());
        }
        let (file, text) = self.0.read(transfer).await?;
        let (below, text) = with_cwd(&transfer.real_cwd()?, &file, &text);
        let moved = self.0.host_root(transfer.host).join(below);
        if moved == file {
            return Ok(());
        }
        self.0.save(transfer.id, moved, text).await?;
        tokio::fs::remove_file(&file).await.at("remove", &file)
    }

    /// Before a capture, only the folder is known.
    fn known_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf> {
        let folder = || self.0.host_root(host).join(folder(&cwd.to_string_lossy()));
        Some(self.0.saved_path(id).unwrap_or_else(folder))
    }

    async fn existing_path(&self, host: &Host, _cwd: &Path, id: &str) -> Result<Option<PathBuf>> {
        Ok(self.find(host, id).await?.path)
    }

    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        self.0.find(host, id).await
    }
}
