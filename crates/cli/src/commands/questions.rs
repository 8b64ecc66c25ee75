//! `sandcastle questions`: list what workflows are waiting on.

use std::path::PathBuf;

use sandcastle_core::error::Result;
use sandcastle_core::events::Style;
use sandcastle_core::run::Caller;
use sandcastle_core::workflow::{FileStore, RequestSummary};

use crate::ui::text;

/// How much of a request's id is shown.
const SHORT_ID_LENGTH: usize = 8;

/// List the questions and approvals that workflows are waiting on
#[derive(clap::Args)]
pub struct QuestionsCommand {
    /// Print them as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: CheckpointArgs,
}

#[derive(clap::Args)]
pub(super) struct CheckpointArgs {
    /// The folder of checkpoints [default: the nearest .sandcastle/workflows]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct StoredRequests {
    pub store: Option<FileStore>,
    /// Oldest first, settled ones included.
    pub requests: Vec<RequestSummary>,
    has_unreadable: bool,
}

impl CheckpointArgs {
    /// An unreadable checkpoint is reported on stderr, and the others are still read.
    pub async fn read(&self, caller: &Caller) -> Result<StoredRequests> {
        let given = self.dir.as_ref().map(|dir| FileStore { path: caller.host.resolve(dir) });
        let Some(store) = given.or_else(|| FileStore::nearest(&caller.host.cwd)) else {
            return Ok(StoredRequests::default());
        };
        let mut stored = StoredRequests { store: Some(store.clone()), ..StoredRequests::default() };
        for checkpoint in store.checkpoints().await? {
            match checkpoint {
                Ok(checkpoint) => stored.requests.extend(checkpoint.requests()),
                Err(error) => {
                    stored.has_unreadable = true;
                    caller.console.err(format!("{}\n", text::line(&error.message)));
                }
            }
        }
        stored.requests.sort_by(|a, b| a.requested_at.cmp(&b.requested_at));
        Ok(stored)
    }
}

impl QuestionsCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let StoredRequests { mut requests, has_unreadable, .. } = self.source.read(caller).await?;
        requests.retain(|request| request.is_open);
        caller.console.out(if self.json {
            text::json(&requests)?
        } else if requests.is_empty() {
            "No questions are waiting.\n".into()
        } else {
            let colour = caller.console.has_colour();
            let listed: String = requests.iter().map(|it| describe(it, colour) + "\n").collect();
            listed + "To reply: sandcastle answer <id> [answer]\n"
        });
        Ok(i32::from(has_unreadable))
    }
}

pub(super) fn heading(request: &RequestSummary) -> String {
    let RequestSummary { id, workflow, run_id, key, .. } = request;
    text::line(&format!("{id:.SHORT_ID_LENGTH$}  {key} in {workflow}, run {run_id}"))
}

/// The question's lines are prefixed, so that an agent can't forge a second request in them.
pub(super) fn describe(request: &RequestSummary, colour: bool) -> String {
    let mut shown = Style::Bold.paint(&heading(request), colour) + "\n";
    shown.extend(
        text::lines(&request.question.question).lines().map(|line| format!("  | {line}\n")),
    );
    let choices = request.question.choices.as_deref().unwrap_or_default();
    shown.extend(choices.iter().map(|choice| format!("  - {}\n", text::line(choice))));
    if !choices.is_empty() && request.question.takes_free_text() {
        shown += "  - or any other answer\n";
    }
    let footer = format!("For {}, since {}", request.actors.join(" or "), request.requested_at);
    format!("{shown}  {}\n", Style::Dim.paint(&text::line(&footer), colour))
}
