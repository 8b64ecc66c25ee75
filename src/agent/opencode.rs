//! OpenCode. Its sessions are in a database, so they travel by its own `export` and `import`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::command::{Argv, Script, as_argument};
use super::json::{self, Json};
use super::meter::{Figures, Meter, Reported};
use super::session::{self, Filed, Layout, Lookup, Roots, SessionStore, Transfer};
use super::{Ask, Basics, Cli, Event, PrintCommand, meters};
use crate::error::Result;
use crate::process::Host;
use crate::process::shell::quote;

const DATABASE: &str = ".local/share/opencode/opencode.db";
const EXPORTS: Layout = Layout {
    root: ".local/share/opencode/sandcastle-sessions",
    folder: None,
    suffix: ".json",
    cwds: &[],
};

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

    fn figures(&self) -> Figures {
        Figures { tokens: Reported::EachCall, cost: Reported::EachCall }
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

pub fn sessions(roots: Roots) -> Arc<dyn SessionStore> {
    Arc::new(Sessions(Filed { layout: &EXPORTS, roots }))
}

struct Sessions(Filed);

impl Sessions {
    /// The export's file on the host, and in the sandbox.
    fn paths(&self, transfer: &Transfer<'_>) -> Result<(PathBuf, String)> {
        let folder = self.0.roots.sandbox.as_ref().or(transfer.sandbox.info().tmp.as_ref());
        let inside = format!("{}/{}.json", folder.map_or("/tmp", String::as_str), transfer.id);
        Ok((self.0.paths(transfer)?.0, inside))
    }
}

async fn export(transfer: &Transfer<'_>, to: &str) -> Result<()> {
    transfer.run(&format!("opencode export {} > {}", quote(transfer.id), quote(to))).await.map(drop)
}

/// Adds what the database lacks of the session, and files it under the current folder.
async fn import(transfer: &Transfer<'_>, from: &str) -> Result<()> {
    transfer.run(&format!("opencode import {}", quote(from))).await.map(drop)
}

#[async_trait]
impl SessionStore for Sessions {
    async fn capture(&self, transfer: &Transfer<'_>) -> Result<()> {
        let (outside, inside) = self.paths(transfer)?;
        if let Some(folder) = &self.0.roots.sandbox {
            transfer.run(&format!("mkdir -p {}", quote(folder))).await?;
        }
        export(transfer, &inside).await?;
        self.0.bring_home(transfer, &inside, outside).await
    }

    async fn resume(&self, transfer: &Transfer<'_>) -> Result<()> {
        let (outside, inside) = self.paths(transfer)?;
        transfer.upload(session::read_bytes(&outside).await?, &inside).await?;
        import(transfer, &inside).await
    }

    async fn relocate(&self, transfer: &Transfer<'_>) -> Result<()> {
        let (captured, _) = self.paths(transfer)?;
        if captured.is_file() {
            return import(transfer, &transfer.host.resolve(captured).to_string_lossy()).await;
        }
        let (_folder, file) = transfer.staging()?;
        export(transfer, &file.to_string_lossy()).await?;
        import(transfer, &file.to_string_lossy()).await
    }

    async fn export(&self, transfer: &Transfer<'_>) -> Result<Option<PathBuf>> {
        let ((captured, _), (_folder, file)) = (self.paths(transfer)?, transfer.staging()?);
        export(transfer, &file.to_string_lossy()).await?;
        session::store(captured.clone(), session::read_bytes(&file).await?).await?;
        Ok(Some(captured))
    }

    async fn forget(&self, transfer: &Transfer<'_>) -> Result<()> {
        // Its exit code is no news: an earlier replay may have deleted the session already.
        transfer.exec(&format!("opencode session delete {}", quote(transfer.id))).await.map(drop)
    }

    fn known_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf> {
        self.0.known_path(host, cwd, id)
    }

    /// Only OpenCode can tell what its database holds, so any id may be there.
    async fn find(&self, host: &Host, id: &str) -> Result<Lookup> {
        let Lookup { path, searched_root } = self.0.find(host, id).await?;
        let path = path.or_else(|| Some(host.home().join(DATABASE)).filter(|path| path.is_file()));
        Ok(Lookup { path, searched_root })
    }

    async fn read_in_place(&self, _host: &Host, _id: &str) -> Result<Option<String>> {
        Ok(None)
    }
}
