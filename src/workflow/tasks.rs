//! Reads a workflow's tasks.

use std::collections::BTreeSet;
use std::sync::Arc;

use sandcastle_core::cancel::Timeout;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::Host;
use sandcastle_core::workflow::checkpoint::GateKind;
use sandcastle_core::workflow::dialogue::{DEFAULT_MAX_TURNS, Dialogue};
use sandcastle_core::workflow::engine::{Job, Task, TaskGraph, TaskRetry, Work};
use serde_json::json;

use super::attempt::{Dispatcher, JsTaskExecutor};
use super::non_blank;
use crate::builtin::agent::BuiltInAgent;
use crate::js::{Js, Json};
use crate::{custom, options};

pub fn graph(host: &Host, workflow: &Js<'_>) -> Result<TaskGraph> {
    let dispatcher = Dispatcher::read(&workflow.get("dispatcher")?)?;
    let tasks = workflow.get("tasks")?.list(|js| {
        js.object("a task, such as defineTask() returns")?;
        let task = task(host, js, &dispatcher)?;
        let Some(other) = js.optional("unlisted", Js::string)? else { return Ok(task) };
        let why = "which is not among the workflow's tasks";
        Err(Error::plain(format!("Task {:?} depends on {other:?}, {why}", task.key)))
    })?;
    TaskGraph::new(non_blank(&workflow.get("name")?)?, tasks)
}

pub fn task(host: &Host, js: &Js<'_>, dispatcher: &Dispatcher) -> Result<Task> {
    let key = key(&js.get("key")?)?;
    let after = js.optional_list("after", |other| self::key(&other.untracked().get("key")?))?;
    let (work, actors) = match js.optional("kind", Js::string)?.as_deref() {
        Some("approval") => (gate(GateKind::Approval, js)?, actors(js)?),
        Some("pause") => (gate(GateKind::Pause, js)?, actors(js)?),
        Some("dialogue") => {
            let (dialogue, actors) = (dialogue(host, js)?, actors(js)?);
            (dialogue.into_work(timeout(js)?)?, actors)
        }
        _ => {
            let job = Job {
                executor: Arc::new(JsTaskExecutor::read(js, &key, dispatcher)?),
                retry: js.optional("retry", retry)?.unwrap_or(TaskRetry::NEVER),
                timeout: timeout(js)?,
                identity: js.optional("interaction", |js| non_blank(&js.get("identity")?))?,
                repository: None,
            };
            (Work::Job(job), js.optional("interaction", actors)?.unwrap_or_default())
        }
    };
    Ok(Task { key, after, actors, work })
}

pub fn paths(host: &Host, js: &Js<'_>) -> Result<Json> {
    let js = js.untracked();
    let path = |key| js.optional(key, non_blank).map(|it| it.map(|path| host.resolve(path)));
    let (repository, home) = (path("repository")?, path("conversationHome")?);
    Ok(Json::of(json!({ "repository": repository, "conversationHome": home })))
}

fn key(js: &Js<'_>) -> Result<String> {
    let is_key = |key: &String| {
        key.starts_with(|c: char| c.is_ascii_alphanumeric())
            && key.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    let expected = "a letter or digit, followed by letters, digits, dots, dashes or underscores";
    js.string().ok().filter(is_key).ok_or_else(|| js.invalid(expected))
}

fn actors(js: &Js<'_>) -> Result<Vec<String>> {
    let list = js.get("actors")?;
    let actors = list.list(non_blank)?;
    if actors.is_empty() || BTreeSet::from_iter(&actors).len() < actors.len() {
        return Err(Error::plain(format!("{} must be one or more distinct names", list.name())));
    }
    Ok(actors)
}

fn positive_integer(js: &Js<'_>) -> Result<u64> {
    Ok(js.number("a positive integer", |n| n >= 1.0 && n.fract() == 0.0)? as u64)
}

fn timeout(js: &Js<'_>) -> Result<Option<Timeout>> {
    Ok(js.optional("timeoutMs", positive_integer)?.map(|ms| Timeout { ms: ms as f64 }))
}

fn retry(js: &Js<'_>) -> Result<TaskRetry> {
    let delay = |js: &Js<'_>| js.number("a number of milliseconds", |n| n >= 0.0 && n.is_finite());
    let attempts = positive_integer(&js.get("attempts")?)?;
    Ok(TaskRetry { attempts, delay: Timeout { ms: js.optional("delayMs", delay)?.unwrap_or(0.0) } })
}

fn gate(kind: GateKind, js: &Js<'_>) -> Result<Work> {
    // Refused rather than ignored, since the script would count on a protection that is absent.
    if !js.get("authentication")?.is_absent() {
        return Err(Error::plain(
            "Signed gates are not supported, so authentication would protect nothing. \
             Remove it, and check who is deciding before you call start().",
        ));
    }
    Ok(Work::Gate { kind, prompt: non_blank(&js.get("prompt")?)? })
}

fn dialogue(host: &Host, js: &Js<'_>) -> Result<Dialogue> {
    let agent = js.get("agent")?.untracked();
    let model = |method| Some(agent.get(method).ok()?.instance::<BuiltInAgent>()?.model.clone());
    let retry = js.optional("retry", options::retry)?;
    if retry.as_ref().is_some_and(|retry| !retry.fallback.is_empty()) {
        let why = "another agent would not know the conversation";
        return Err(Error::plain(format!("A dialogue takes no retry.fallback: {why}")));
    }
    Ok(Dialogue {
        repository: host.resolve(non_blank(&js.get("repository")?)?),
        agent: custom::agent::read(&agent)?,
        model: model("buildPrintCommand").or_else(|| model("parseStreamLine")),
        brief: non_blank(&js.get("brief")?)?,
        provider: options::with_egress(
            custom::launcher::provider(&js.get("sandboxProvider")?)?,
            js,
        )?,
        bootstrap: js.optional("bootstrap", Js::boolean)?.unwrap_or(true),
        home: js.optional("conversationHome", non_blank)?.map(|path| host.resolve(path)),
        max_turns: js.optional("maxTurns", positive_integer)?.unwrap_or(DEFAULT_MAX_TURNS),
        hooks: options::hooks(js)?,
        trust_drivers: js.flag("trustRepoGitDrivers")?,
        retry,
        budget: js.optional("budget", options::budget)?.unwrap_or_default(),
    })
}
