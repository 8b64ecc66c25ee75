//! The pi coding agent. Its sessions are `~/.pi/agent/sessions/--<cwd>--/<time>_<id>.jsonl`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::command::{Argv, Script};
use super::json::{self, Json};
use super::meter::{Figures, Meter, Reported};
use super::session::rewrite::{Field, replace};
use super::session::{self, Lookup, Roots, Searched, SessionStore, Transfer};
use super::{Ask, Basics, Cli, Event, PrintCommand, meters};
use crate::error::{AtPath, Result};
use crate::process::Host;

const CWD: &[Field] = &[Field(Some("session"), &["cwd"])];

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

    fn figures(&self) -> Figures {
        Figures { tokens: Reported::EachCall, cost: Reported::EachCall }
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

pub fn sessions(roots: Roots) -> Arc<dyn SessionStore> {
    Arc::new(Sessions(Searched::new(roots, ".pi/agent/sessions", "", '_')))
}

struct Sessions(Searched);

fn folder(cwd: &str) -> String {
    format!("--{}--", cwd.strip_prefix(['/', '\\']).unwrap_or(cwd).replace(['/', '\\', ':'], "-"))
}

/// The path below the root and the text of the session in `file`, had it begun in `cwd`.
/// pi resumes no other without asking.
fn begun_in(cwd: &str, file: &Path, text: &str) -> (String, String) {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let was_in = serde_json::json!(json::first(text)["cwd"]);
    (format!("{}/{name}", folder(cwd)), replace(text, CWD, was_in, cwd))
}

#[async_trait]
impl SessionStore for Sessions {
    async fn capture(&self, transfer: &Transfer<'_>) -> Result<()> {
        let (file, text) = self.0.download(transfer).await?;
        let (below, text) = begun_in(&transfer.host_cwd.to_string_lossy(), Path::new(&file), &text);
        self.0.keep(transfer.id, self.0.host_root(transfer.host).join(below), text).await
    }

    async fn resume(&self, transfer: &Transfer<'_>) -> Result<()> {
        let file = self.0.on_host(transfer).await?;
        let (below, text) =
            begun_in(transfer.sandbox_cwd, &file, &session::read_text(&file).await?);
        transfer.upload(text, &format!("{}/{below}", self.0.sandbox_root(transfer))).await
    }

    async fn relocate(&self, transfer: &Transfer<'_>) -> Result<()> {
        // pi forks a session from any folder.
        if transfer.fork {
            return Ok(());
        }
        let file = self.0.on_host(transfer).await?;
        let (below, text) =
            begun_in(&transfer.real_cwd()?, &file, &session::read_text(&file).await?);
        let moved = self.0.host_root(transfer.host).join(below);
        if moved == file {
            return Ok(());
        }
        self.0.keep(transfer.id, moved, text).await?;
        tokio::fs::remove_file(&file).await.at("remove", &file)
    }

    /// Before a capture, only the folder is known.
    fn known_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf> {
        self.0
            .kept(id)
            .or_else(|| Some(self.0.host_root(host).join(folder(&cwd.to_string_lossy()))))
    }

    async fn stored(&self, host: &Host, _cwd: &Path, id: &str) -> Result<Option<PathBuf>> {
        Ok(self.find(host, id).await?.path)
    }

    async fn find(&self, host: &Host, id: &str) -> Result<Lookup> {
        self.0.find(host, id).await
    }
}
