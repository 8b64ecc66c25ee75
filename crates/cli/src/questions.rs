//! `sandcastle questions`

use std::path::PathBuf;

use super::text;
use sandcastle_core::error::Result;
use sandcastle_core::events::Style;
use sandcastle_core::run::Caller;
use sandcastle_core::workflow::{Folder, Request};

/// Enough of a request's id to type.
const SHORT_ID: usize = 8;

/// Lists the questions and approvals that workflows are waiting on
#[derive(clap::Args)]
pub struct Questions {
    /// Print them as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    source: Source,
}

#[derive(clap::Args)]
pub(super) struct Source {
    /// The folder of checkpoints [default: the nearest .sandcastle/workflows]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct Found {
    pub folder: Option<Folder>,
    /// Oldest first, settled ones included.
    pub requests: Vec<Request>,
    has_unreadable: bool,
}

impl Source {
    /// One checkpoint that can't be read is reported, and hides no other.
    pub async fn read(&self, caller: &Caller) -> Result<Found> {
        let given = self.dir.as_ref().map(|dir| Folder { path: caller.host.resolve(dir) });
        let Some(folder) = given.or_else(|| Folder::nearest(&caller.host.cwd)) else {
            return Ok(Found::default());
        };
        let mut found = Found { folder: Some(folder.clone()), ..Found::default() };
        for checkpoint in folder.checkpoints().await? {
            match checkpoint {
                Ok(checkpoint) => found.requests.extend(checkpoint.requests()),
                Err(error) => {
                    found.has_unreadable = true;
                    caller.console.err(format!("{}\n", text::line(&error.message)));
                }
            }
        }
        found.requests.sort_by(|a, b| a.requested_at.cmp(&b.requested_at));
        Ok(found)
    }
}

impl Questions {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let Found { mut requests, has_unreadable, .. } = self.source.read(caller).await?;
        requests.retain(|request| request.is_open);
        caller.console.out(if self.json {
            text::json(&requests)?
        } else if requests.is_empty() {
            "No questions are waiting.\n".into()
        } else {
            let colour = caller.console.has_colour();
            let listed: String = requests.iter().map(|one| describe(one, colour) + "\n").collect();
            listed + "To reply: sandcastle answer <id> [answer]\n"
        });
        Ok(i32::from(has_unreadable))
    }
}

pub(super) fn heading(request: &Request) -> String {
    let Request { id, workflow, run_id, key, .. } = request;
    text::line(&format!("{id:.SHORT_ID$}  {key} in {workflow}, run {run_id}"))
}

/// The agent's lines are set off, so that none can pass for a request of its own.
pub(super) fn describe(request: &Request, colour: bool) -> String {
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
