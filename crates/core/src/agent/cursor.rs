//! Cursor. Its sessions are SQLite files: `~/.cursor/chats/<MD5 of cwd>/<id>/store.db`.

use std::sync::Arc;

use md5::{Digest, Md5};

use super::command::{Argv, Script, as_argument};
use super::json::{self, Json};
use super::meter::Meter;
use super::session::{Filed, Layout, Roots, SessionStore};
use super::{Ask, Basics, Cli, Event, PrintCommand, cannot_fork, claude, meters};
use crate::error::Result;

const LAYOUT: Layout = Layout {
    root: ".cursor/chats",
    folder: Some(|cwd| format!("{:x}", Md5::digest(cwd))),
    suffix: "/store.db",
    cwds: &[],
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
    pub basics: Basics,
}

pub fn sessions(roots: Roots) -> Arc<dyn SessionStore> {
    Arc::new(Filed { layout: &LAYOUT, roots })
}

impl Cli for Cursor {
    fn name(&self) -> &'static str {
        "cursor"
    }

    fn print_command(&self, ask: &Ask) -> Result<PrintCommand> {
        if ask.forks() {
            return Err(cannot_fork(self.name()));
        }
        Ok(Script::new("agent --print --output-format stream-json")
            .words(&self.basics.extra_args)
            .quoted("--model", &self.basics.model)
            // A second space, as in the text that users' edits expect.
            .text("")
            .text(force(ask))
            .quoted("--resume=", ask.session())
            .quoted("", as_argument(&ask.prompt))
            .or_stdin(&ask.prompt))
    }

    fn interactive_args(&self, ask: &Ask) -> Vec<String> {
        Argv::new("agent").basics(&self.basics).args(force(ask)).prompt(&ask.prompt)
    }

    fn meter(&self) -> Box<dyn Meter> {
        Box::new(meters::Cursor::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<Event> {
        if line["type"] == "tool_call" && line["subtype"] == "started" {
            Vec::from_iter(tool_call(&line["tool_call"]))
        } else {
            claude::stream_events(line)
        }
    }
}

fn force(ask: &Ask) -> Option<&'static str> {
    ask.dangerously_skip_permissions.then_some("--force")
}

fn tool_call(call: &Json<'_>) -> Option<Event> {
    let known = |(key, name, field)| json::tool_call(name, &call[key]["args"][field]);
    TOOLS.into_iter().find_map(known).or_else(|| {
        let name = call["function"]["name"].string()?;
        let args = call["function"]["arguments"].string().unwrap_or_default();
        json::shown_tool("Bash", &json::object(args.trim_start()))
            .or(Some(Event::ToolCall { name, args }))
    })
}
