//! OpenCode.

mod sessions;

pub use self::sessions::sessions;
use super::command::{Argv, Script, as_argument};
use super::json::{self, Json};
use super::meter::Meter;
use super::{Ask, Basics, Cli, Event, PrintCommand, meters};
use crate::error::Result;

#[derive(Default)]
pub struct OpenCode {
    pub basics: Basics,
    pub variant: Option<String>,
    pub agent: Option<String>,
}

impl Cli for OpenCode {
    fn name(&self) -> &'static str {
        "opencode"
    }

    fn print_command(&self, ask: &Ask) -> Result<PrintCommand> {
        Ok(Script::new("opencode run --format json")
            .words(&self.basics.extra_args)
            .quoted("--model", &self.basics.model)
            .quoted("--variant", &self.variant)
            .quoted("--agent", &self.agent)
            .text(ask.dangerously_skip_permissions.then_some("--dangerously-skip-permissions"))
            .quoted("--session", ask.session())
            .text(ask.forks().then_some("--fork"))
            .quoted("", as_argument(&ask.prompt))
            .or_stdin(&ask.prompt))
    }

    fn interactive_args(&self, ask: &Ask) -> Vec<String> {
        let args = Argv::new("opencode").basics(&self.basics).option("--agent", &self.agent);
        args.flagged_prompt("--prompt", "--prompt", &ask.prompt)
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(meters::OpenCode::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<Event> {
        let part = &line["part"];
        Vec::from_iter(match line["type"].as_str() {
            Some("step_start") => json::session_id(&line["sessionID"]),
            Some("text") if part["type"] == "text" => return json::message(&part["text"]),
            Some("tool_use")
                if part["type"] == "tool" && part["state"]["status"] == "completed" =>
            {
                tool_call(part)
            }
            Some("step_finish") => {
                let (tokens, cache) = (&part["tokens"], &part["tokens"]["cache"]);
                json::context_window(&tokens["input"], &[&cache["read"], &cache["write"]])
            }
            Some("error") => json::error(line),
            _ => None,
        })
    }
}

fn tool_call(part: &Json<'_>) -> Option<Event> {
    let (name, input) = (part["tool"].as_str()?, &part["state"]["input"]);
    let field = match name {
        "bash" => &input["command"],
        "webfetch" => &input["url"],
        "task" => &input["description"],
        _ => &Json::Null,
    };
    let args = field.string().or_else(|| input.members().and(serde_json::to_string(input).ok()))?;
    Some(Event::ToolCall { name: name.into(), args })
}
