//! OpenCode.

mod meter;
mod sessions;

pub use self::sessions::sessions;
use super::command::{Argv, ShellCommand, as_argument};
use super::parse;
use crate::agent::json::{Json, JsonExt};
use crate::agent::meter::Meter;
use crate::agent::{AgentCli, AgentEvent, AgentRequest, CommonOptions, PrintCommand};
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
        Box::new(meter::OpenCodeMeter::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        let part = line.get("part");
        Vec::from_iter(match line.get("type").as_str() {
            Some("step_start") => parse::session_id(line.get("sessionID")),
            Some("text") if part.get("type").is("text") => return parse::message(part.get("text")),
            Some("tool_use") if part.get("type").is("tool") => tool_call(part),
            Some("step_finish") => parse::context_window(meter::usage(part.get("tokens"))),
            Some("error") => parse::error(line),
            _ => None,
        })
    }
}

fn tool_call(part: &Json<'_>) -> Option<AgentEvent> {
    let state = Some(part.get("state")).filter(|state| state.get("status").is("completed"))?;
    let (name, input) = (part.get("tool").as_str()?, state.get("input"));
    let shown = match name {
        "bash" => input.get("command").string(),
        "webfetch" => input.get("url").string(),
        "task" => input.get("description").string(),
        _ => None,
    };
    let args = shown.or_else(|| serde_json::to_string(input.as_object()?).ok())?;
    Some(AgentEvent::ToolCall { name: name.into(), args })
}
