//! The pi coding agent.

mod sessions;

pub use self::sessions::sessions;
use super::command::{Argv, ShellCommand};
use super::json::{self, Json};
use super::meter::Meter;
use super::{AgentCli, AgentEvent, AgentRequest, CommonOptions, PrintCommand, meters};
use crate::error::Result;

#[derive(Default)]
pub struct Pi {
    pub common: CommonOptions,
    pub thinking: Option<String>,
}

impl AgentCli for Pi {
    fn name(&self) -> &'static str {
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
        // pi has no `--`.
        let gap = if request.prompt.starts_with('-') { " " } else { "" };
        Argv::new("pi").common(&self.common).prompt(&format!("{gap}{}", request.prompt))
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(meters::PiMeter::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        let (update, usage) = (&line["assistantMessageEvent"], &line["message"]["usage"]);
        Vec::from_iter(match line["type"].as_str() {
            Some("session") => json::session_id(&line["id"]),
            Some("message_update") if update["type"] == "text_delta" => {
                json::text(&update["delta"])
            }
            Some("message_end") if line["message"]["role"] == "assistant" => {
                json::context_window(&usage["input"], &[&usage["cacheRead"], &usage["cacheWrite"]])
            }
            Some("tool_execution_start") => tool_call(line),
            Some("agent_end") => final_event(line),
            // The answer itself comes with the next `agent_end`.
            Some("auto_retry_end") if line["success"] == true => {
                Some(AgentEvent::Result { result: String::new(), recovered: true })
            }
            Some("error" | "agent_error") => json::error(line),
            _ => None,
        })
    }
}

fn tool_call(line: &Json<'_>) -> Option<AgentEvent> {
    let name = line["toolName"].as_str()?;
    let (name, field) =
        json::SHOWN_TOOLS.into_iter().find(|(shown, _)| shown.eq_ignore_ascii_case(name))?;
    json::tool_call(name, &line["args"][field])
}

fn final_event(line: &Json<'_>) -> Option<AgentEvent> {
    let last = line["messages"].items().iter().rfind(|message| message["role"] == "assistant")?;
    if last["stopReason"] == "error" {
        let message = last["errorMessage"].string().filter(|message| !message.is_empty());
        let message = message.unwrap_or_else(|| r#"pi stopped with stopReason "error""#.into());
        return Some(AgentEvent::Error { message });
    }
    let blocks = last["content"].items().iter().filter(|block| block["type"] == "text");
    let texts: Vec<_> = blocks.filter_map(|block| block["text"].as_str()).collect();
    (!texts.is_empty()).then(|| AgentEvent::result(texts.concat()))
}
