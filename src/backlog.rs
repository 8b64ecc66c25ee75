//! `runBacklog()`.

use napi::ValueType;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::backlog::{
    self, BacklogOptions, DEFAULT_MAX_ATTEMPTS, Landing, ReviewOptions,
};
use sandcastle_core::cancel::Timeout;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::run::options::{BranchStrategy, PromptOptions, WorktreeOptions};

use crate::custom::{self, forge};
use crate::js::{Call, Js, Json, Pending, SECONDS, async_with_options};
use crate::options;

/// The options of `run()` that make no sense for a backlog, and why.
const REFUSED: [(&str, &str); 5] = [
    ("branchStrategy", "each task has a branch of its own, and `land` says where it goes"),
    ("pullRequest", "use `land: pullRequest()`"),
    ("output", "a task's result is its commits"),
    ("resumeSession", "each task has a session of its own"),
    ("forkSession", "each task has a session of its own"),
];

#[napi]
pub fn run_backlog<'a>(call: &'a Call, js: Unknown<'_>) -> Pending<'a> {
    async_with_options(call, "runBacklog()", js, |caller, js| {
        let options = read_options(js)?;
        Ok(async move {
            let result = Box::pin(backlog::run_backlog(&caller, options)).await?;
            Ok(Json::of(Json::of(result).into_text()))
        })
    })
}

fn read_options(js: &Js<'_>) -> Result<BacklogOptions> {
    for (key, why) in REFUSED {
        js.optional(key, |_| {
            Err::<(), _>(Error::plain(format!("runBacklog() takes no {key}: {why}")))
        })?;
    }
    let count = |key| js.optional(key, Js::positive_integer).map(|it| it.map(|n| n as u32));
    let seconds = |_: &_| js.timeout("pollSeconds", SECONDS, Timeout::seconds(0.0));
    let (tracker, worktree) =
        (js.get("tracker")?, options::worktree_with(js, BranchStrategy::MergeToHead)?);
    Ok(BacklogOptions {
        tracker: forge::tracker(&tracker)?,
        tracker_as_forge: forge::tracker_as_forge(&tracker)?,
        worktree: WorktreeOptions { max_parallel: count("maxParallel")?, ..worktree },
        provider: options::provider(js)?,
        prompt: options::prompt(js)?,
        agent_loop: options::agent_loop(js)?,
        review: js.optional("review", |review| read_review(review, options::prompt(js)?))?,
        landing: js.optional("land", landing)?.unwrap_or(Landing::Merge),
        max_attempts: count("maxAttempts")?.unwrap_or(DEFAULT_MAX_ATTEMPTS),
        is_dry_run: js.flag("dryRun")?,
        watches: js.flag("watch")?,
        poll_interval: js.optional("pollSeconds", seconds)?.map(Timeout::duration),
        is_quiet: false,
    })
}

/// The reviewer has the implementer's `env`, and by default its agent.
fn read_review(
    js: &Js<'_>,
    PromptOptions { agent, env, .. }: PromptOptions,
) -> Result<ReviewOptions> {
    let mut prompt = PromptOptions { env, ..PromptOptions::inline(agent, None) };
    if js.kind() == ValueType::Boolean {
        return Ok(ReviewOptions { prompt, max_iterations: 1.0 });
    }
    js.object("true, or an object such as { promptFile }")?;
    if let Some(agent) = js.optional("agent", |agent| custom::agent::read(&agent.untracked()))? {
        prompt.agent = agent;
    }
    let max_iterations = js.optional("maxIterations", Js::positive_integer)?.unwrap_or(1.0);
    Ok(ReviewOptions { prompt: options::with_prompt(js, prompt)?, max_iterations })
}

fn landing(js: &Js<'_>) -> Result<Landing> {
    let kind = if js.kind() == ValueType::Object { &js.get("type")? } else { js };
    match kind.string().as_deref() {
        Ok("merge") => Ok(Landing::Merge),
        Ok("pull-request") if js.kind() == ValueType::Object => {
            options::pull_request(js).map(Landing::PullRequest)
        }
        _ => Err(js.invalid(r#""merge" or pullRequest()"#)),
    }
}
