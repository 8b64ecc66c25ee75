//! OpenCode. Its sessions are in a database, so they are moved with its own `export` and `import`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use jiff::Timestamp;

use super::command::{Argv, ShellCommand, as_argument};
use super::parse::{self, CallTotals, amount};
use crate::agent::failure::{self, FailureCause};
use crate::agent::json::{Json, JsonExt};
use crate::agent::meter::{Meter, MeterReading};
use crate::agent::session::layout::{FixedPathStore, SessionLayout};
use crate::agent::session::transfer::{read_bytes, write_file};
use crate::agent::session::{SessionDirs, SessionLookup, SessionStore, SessionTransfer};
use crate::agent::{AgentCli, AgentEvent, AgentRequest, CommonOptions, PrintCommand, Usage};
use crate::error::{FailureReason, Result};
use crate::process::Host;
use crate::process::shell::quote;

#[derive(Default)]
pub struct OpenCode {
    pub common: CommonOptions,
    pub variant: Option<String>,
    pub agent: Option<String>,
}

impl AgentCli for OpenCode {
    fn name(&self) -> &str {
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
        Box::new(OpenCodeMeter::default())
    }

    fn events(&self, line: &Json<'_>) -> Vec<AgentEvent> {
        let part = line.field("part");
        Vec::from_iter(match line.text("type") {
            "step_start" => parse::session_id(line.field("sessionID")),
            "text" if part.text("type") == "text" => return parse::message(part.field("text")),
            "tool_use" if part.text("type") == "tool" => tool_call(part),
            "step_finish" => parse::context_window(usage(part.field("tokens"))),
            "error" => parse::error(line),
            _ => None,
        })
    }
}

fn tool_call(part: &Json<'_>) -> Option<AgentEvent> {
    let state = Some(part.field("state")).filter(|state| state.text("status") == "completed")?;
    let (name, input) = (part.field("tool").as_str()?, state.field("input"));
    let shown = match name {
        "bash" => input.field("command").string(),
        "webfetch" => input.field("url").string(),
        "task" => input.field("description").string(),
        _ => None,
    };
    let args = shown.or_else(|| serde_json::to_string(input.as_object()?).ok())?;
    Some(AgentEvent::ToolCall { name: name.into(), args })
}

/// The stream has each step's counts and cost, and a failed call's HTTP response.
#[derive(Default)]
struct OpenCodeMeter {
    totals: CallTotals,
    failure: Option<FailureCause>,
}

fn usage(tokens: &Json<'_>) -> Option<Usage> {
    let [input, cache, output] = ["input", "cache", "output"].map(|key| tokens.field(key));
    let mut usage = parse::usage([input, cache.field("write"), cache.field("read"), output])?;
    // Whether `output` includes reasoning depends on the version and the provider. `total` tells.
    if tokens.field("total").as_f64() != Some(usage.all_input_tokens() + usage.output_tokens) {
        usage.output_tokens += amount(tokens.field("reasoning"));
    }
    Some(usage)
}

fn api_failure(error: &Json<'_>) -> Option<FailureCause> {
    let (data, now) = (error.field("data"), Timestamp::now());
    let reason = match error.text("name") {
        "ProviderAuthError" => FailureReason::Auth,
        _ => failure::reason_for_status(data.field("statusCode").as_u64()?)?,
    };
    let header = |name| data.field("responseHeaders").field(name).as_str()?.parse::<f64>().ok();
    let wait = header("retry-after-ms").map(|ms| ms / 1000.0).or_else(|| header("retry-after"));
    let resets_at = wait.and_then(|seconds| failure::time_after(seconds, now));
    let texts = ["message", "responseBody"].map(|key| data.text(key));
    Some(FailureCause { reason, resets_at }.refine(&texts.join("\n"), now))
}

impl Meter for OpenCodeMeter {
    fn read(&mut self, line: &Json<'_>) {
        let part = |key| line.field("part").field(key);
        match line.text("type") {
            "step_finish" => self.totals.add(usage(part("tokens")), amount(part("cost"))),
            "error" => self.failure = api_failure(line.field("error")),
            _ => {}
        }
    }

    fn reading(&self) -> MeterReading {
        MeterReading { spent: self.totals.spent(), failure: self.failure, ..Default::default() }
    }
}

const DATABASE: &str = ".local/share/opencode/opencode.db";
const EXPORTS: SessionLayout = SessionLayout {
    root: ".local/share/opencode/sandcastle-sessions",
    folder: None,
    suffix: ".json",
    cwd_fields: &[],
};

pub fn sessions(dirs: SessionDirs) -> Arc<dyn SessionStore> {
    Arc::new(OpenCodeSessions(FixedPathStore { layout: &EXPORTS, dirs }))
}

struct OpenCodeSessions(FixedPathStore);

impl OpenCodeSessions {
    /// The export's file on the host, and in the sandbox.
    fn paths(&self, transfer: &SessionTransfer<'_>) -> Result<(PathBuf, String)> {
        let folder = self.0.dirs.sandbox.as_ref().or(transfer.sandbox.info().tmp.as_ref());
        let file = format!("{}/{}.json", folder.map_or("/tmp", String::as_str), transfer.id);
        Ok((self.0.paths(transfer)?.0, file))
    }
}

async fn export(transfer: &SessionTransfer<'_>, to: &str) -> Result<()> {
    transfer.run(&format!("opencode export {} > {}", quote(transfer.id), quote(to))).await.map(drop)
}

/// Merges an export into the database, and assigns the session to the working directory.
async fn import(transfer: &SessionTransfer<'_>, from: &str) -> Result<()> {
    transfer.run(&format!("opencode import {}", quote(from))).await.map(drop)
}

#[async_trait]
impl SessionStore for OpenCodeSessions {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (on_host, file) = self.paths(transfer)?;
        if let Some(folder) = &self.0.dirs.sandbox {
            transfer.run(&format!("mkdir -p {}", quote(folder))).await?;
        }
        export(transfer, &file).await?;
        write_file(on_host, transfer.download(&file).await?).await
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (on_host, file) = self.paths(transfer)?;
        transfer.upload(read_bytes(&on_host).await?, &file).await?;
        import(transfer, &file).await
    }

    async fn relocate(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let (captured, _) = self.paths(transfer)?;
        if captured.is_file() {
            return import(transfer, &transfer.host.resolve(captured).to_string_lossy()).await;
        }
        let (_folder, file) = transfer.temp_file()?;
        export(transfer, &file.to_string_lossy()).await?;
        import(transfer, &file.to_string_lossy()).await
    }

    async fn export(&self, transfer: &SessionTransfer<'_>) -> Result<Option<PathBuf>> {
        let ((captured, _), (_folder, file)) = (self.paths(transfer)?, transfer.temp_file()?);
        export(transfer, &file.to_string_lossy()).await?;
        write_file(captured.clone(), read_bytes(&file).await?).await?;
        Ok(Some(captured))
    }

    async fn delete_imported(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        // The exit code is ignored: an earlier replay may have deleted the session already.
        transfer.exec(&format!("opencode session delete {}", quote(transfer.id))).await.map(drop)
    }

    fn known_path(&self, host: &Host, cwd: &Path, id: &str) -> Option<PathBuf> {
        self.0.known_path(host, cwd, id)
    }

    /// Only OpenCode can tell what its database holds, so any id may be there.
    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        let SessionLookup { path, searched_root } = self.0.find(host, id).await?;
        let path = path.or_else(|| Some(host.home().join(DATABASE)).filter(|path| path.is_file()));
        Ok(SessionLookup { path, searched_root })
    }

    async fn read_in_place(&self, _host: &Host, _id: &str) -> Result<Option<String>> {
        Ok(None)
    }
}
