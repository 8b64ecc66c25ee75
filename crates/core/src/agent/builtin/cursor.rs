//! Cursor. Its sessions are SQLite files: `~/.cursor/chats/<MD5 of cwd>/<id>/store.db`.

use std::sync::Arc;

use md5::{Digest, Md5};

use super::command::{Argv, ShellCommand, as_argument};
use super::{claude, parse};
use crate::agent::json::{self, Json, JsonExt};
use crate::agent::meter::{Meter, MeterReading, Spend};
use crate::agent::session::layout::{FixedPathStore, SessionLayout};
use crate::agent::session::{SessionDirs, SessionStore};
use crate::agent::{AgentCli, AgentEvent, AgentRequest, CommonOptions, PrintCommand};
use crate::error::Result;

const LAYOUT: SessionLayout = SessionLayout {
    root: ".cursor/chats",
    folder: Some(|cwd| format!("{:x}", Md5::digest(cwd))),
    suffix: "/store.db",
    cwd_fields: &[],
};

/// Each tool's key in the stream, its name, and the argument to show.
const TOOLS: [(&str, &str, &str); 4] = [
    ("readToolCall", "Read", "path"),
    ("writeToolCall", "Write", "path"),
    ("editToolCall", "Edit", "path"),
    ("shellToolCall", "Bash", "command"),
];

#[derive(Default)]
pub struct Cursor {
    pub common: CommonOptions,
}

pub fn sessions(dirs: SessionDirs) -> Arc<dyn SessionStore> {
    Arc::new(FixedPathStore { layout: &LAYOUT, dirs })
}

impl AgentCli for Cursor {
    fn name(&self) -> &str {
        "cursor"
    }

    fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        request.refuse_fork(self.name())?;
        Ok(ShellCommand::new("agent --print --output-format stream-json")
            .words(&self.common.extra_args)
            .quoted("--model", &self.common.model)
            // The double space is in 0.13.0's command, which users' scripts may match.
            .text("")
            .text(force(request))
            .quoted("--resume=", request.session())
            .quoted("", as_argument(&request.prompt))
            .or_stdin(&request.prompt))
    }

    fn interactive_args(&self, request: &AgentRequest) -> Vec<String> {
        Argv::new("agent").common(&self.common).args(force(request)).prompt(&request.prompt)
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(CursorMeter::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        match (line.text("type"), line.text("subtype")) {
            ("tool_call", "started") => Vec::from_iter(tool_call(line.field("tool_call"))),
            _ => claude::stream_events(line),
        }
    }
}

fn force(request: &AgentRequest) -> Option<&'static str> {
    request.dangerously_skip_permissions.then_some("--force")
}

fn tool_call(call: &Json<'_>) -> Option<AgentEvent> {
    let args = |key| call.field(key).field("args");
    let known = |(key, name, field)| parse::tool_call(name, args(key).field(field));
    TOOLS.into_iter().find_map(known).or_else(|| {
        let name = call.field("function").field("name").string()?;
        let args = call.field("function").text("arguments").to_owned();
        let shell = parse::shown_tool("Bash", &json::object(args.trim_start()));
        shell.or(Some(AgentEvent::ToolCall { name, args }))
    })
}

/// Recent versions of Cursor are reported to count their tokens in the result.
#[derive(Default)]
struct CursorMeter(Spend);

impl Meter for CursorMeter {
    fn read(&mut self, line: &Json<'_>) {
        if line.text("type") == "result" {
            let keys = ["inputTokens", "cacheWriteTokens", "cacheReadTokens", "outputTokens"];
            self.0.usage = parse::usage(keys.map(|key| line.field("usage").field(key)));
        }
    }

    fn reading(&self) -> MeterReading {
        MeterReading { spent: self.0, lacks_cost: true, ..Default::default() }
    }
}
