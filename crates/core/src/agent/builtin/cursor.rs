//! Cursor. Its sessions are SQLite files: `~/.cursor/chats/<MD5 of cwd>/<id>/store.db`.

use std::sync::Arc;

use md5::{Digest, Md5};

use super::command::{Argv, ShellCommand, as_argument};
use super::json::{self, Json};
use super::meter::Meter;
use super::session::{FixedPathStore, SessionDirs, SessionLayout, SessionStore};
use super::{
    AgentCli, AgentEvent, AgentRequest, CommonOptions, PrintCommand, claude, fork_not_supported,
    meters,
};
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

pub fn sessions(roots: SessionDirs) -> Arc<dyn SessionStore> {
    Arc::new(FixedPathStore { layout: &LAYOUT, roots })
}

impl AgentCli for Cursor {
    fn name(&self) -> &'static str {
        "cursor"
    }

    fn print_command(&self, request: &AgentRequest) -> Result<PrintCommand> {
        if request.forks() {
            return Err(fork_not_supported(self.name()));
        }
        Ok(ShellCommand::new("agent --print --output-format stream-json")
            .words(&self.common.extra_args)
            .quoted("--model", &self.common.model)
            // A second space, as in the text that users' edits expect.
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
        Box::new(meters::CursorMeter::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        if line["type"] == "tool_call" && line["subtype"] == "started" {
            Vec::from_iter(tool_call(&line["tool_call"]))
        } else {
            claude::stream_events(line)
        }
    }
}

fn force(request: &AgentRequest) -> Option<&'static str> {
    request.dangerously_skip_permissions.then_some("--force")
}

fn tool_call(call: &Json<'_>) -> Option<AgentEvent> {
    let known = |(key, name, field)| json::tool_call(name, &call[key]["args"][field]);
    TOOLS.into_iter().find_map(known).or_else(|| {
        let name = call["function"]["name"].string()?;
        let args = call["function"]["arguments"].string().unwrap_or_default();
        json::shown_tool("Bash", &json::object(args.trim_start()))
            .or(Some(AgentEvent::ToolCall { name, args }))
    })
}
