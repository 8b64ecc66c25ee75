//! OpenCode.

mod sessions;

pub use self::sessions::sessions;
use super::command::{Argv, ShellCommand, as_argument};
use super::json::{self, Json};
use super::meter::Meter;
use super::{AgentCli, AgentEvent, AgentRequest, CommonOptions, PrintCommand, meters};
use crate::error::Result;

#[derive(Default)]
pub struct OpenCode {
    pub common: CommonOptions,
    pub variant: Option<String>,
    pub agent: Option<String>,
}

impl AgentCli for OpenCode {
    fn name(&self) -> &'static str {
        "opencode"
    }

    fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        Ok(ShellCommand::new("opencode run --format json")
            .words(&self.common.extra_args)
            .quoted("--model", &self.common.model)
            .quoted("--variant", &self.variant)
            .quoted("--agent", &self.agent)
            .text(request.dangerously_skip_permissions.then_some("--dangerously-skip-permissions"))
            .quoted("--session", request.session())
            .text(request.forks().then_some("--fork"))
            .quoted("", as_argument(&request.prompt))
            .or_stdin(&request.prompt))
    }

    fn interactive_args(&self, request: &AgentRequest) -> Vec<String> {
        let args = Argv::new("opencode").common(&self.common).option("--agent", &self.agent);
        args.flagged_prompt("--prompt", "--prompt", &request.prompt)
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(meters::OpenCodeMeter::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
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

fn tool_call(part: &Json<'_>) -> Option<AgentEvent> {
    let (name, input) = (part["tool"].as_str()?, &part["state"]["input"]);
    let field = match name {
        "bash" => &input["command"],
        "webfetch" => &input["url"],
        "task" => &input["description"],
        _ => &Json::Null,
    };
    let args = field.string().or_else(|| input.members().and(serde_json::to_string(input).ok()))?;
    Some(AgentEvent::ToolCall { name: name.into(), args })
}
