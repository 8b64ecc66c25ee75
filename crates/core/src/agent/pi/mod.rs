//! The pi coding agent.

mod sessions;

pub use self::sessions::sessions;
use super::command::{Argv, Script};
use super::json::{self, Json};
use super::meter::Meter;
use super::{Ask, Basics, Cli, Event, PrintCommand, meters};
use crate::error::Result;

#[derive(Default)]
pub struct Pi {
    pub basics: Basics,
    pub thinking: Option<String>,
}

impl Cli for Pi {
    fn name(&self) -> &'static str {
        "pi"
    }

    fn print_command(&self, ask: &Ask) -> Result<PrintCommand> {
        Ok(Script::new("pi -p --mode json")
            .quoted("--model", &self.basics.model)
            .option("--thinking", &self.thinking)
            .quoted(if ask.forks() { "--fork" } else { "--session" }, ask.session())
            .words(&self.basics.extra_args)
            .with_stdin(&ask.prompt))
    }

    fn interactive_args(&self, ask: &Ask) -> Vec<String> {
        // pi has no `--`.
        let gap = if ask.prompt.starts_with('-') { " " } else { "" };
        Argv::new("pi").basics(&self.basics).prompt(&format!("{gap}{}", ask.prompt))
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(meters::Pi::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<Event> {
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
            Some("agent_end") => ending(line),
            // The answer itself comes with the next `agent_end`.
            Some("auto_retry_end") if line["success"] == true => {
                Some(Event::Result { result: String::new(), recovered: true })
            }
            Some("error" | "agent_error") => json::error(line),
            _ => None,
        })
    }
}

fn tool_call(line: &Json<'_>) -> Option<Event> {
    let name = line["toolName"].as_str()?;
    let (name, field) =
        json::SHOWN_TOOLS.into_iter().find(|(shown, _)| shown.eq_ignore_ascii_case(name))?;
    json::tool_call(name, &line["args"][field])
}

fn ending(line: &Json<'_>) -> Option<Event> {
    let last = line["messages"].items().iter().rfind(|message| message["role"] == "assistant")?;
    if last["stopReason"] == "error" {
        let message = last["errorMessage"].string().filter(|message| !message.is_empty());
        let message = message.unwrap_or_else(|| r#"pi stopped with stopReason "error""#.into());
        return Some(Event::Error { message });
    }
    let blocks = last["content"].items().iter().filter(|block| block["type"] == "text");
    let texts: Vec<_> = blocks.filter_map(|block| block["text"].as_str()).collect();
    (!texts.is_empty()).then(|| Event::result(texts.concat()))
}
