//! What a task's agents are told. A task's own text is only ever a value, never a template.

use super::record::{Step, TaskRecord};
use crate::forge::Task;
use crate::prompt::{PromptArg, PromptArgs, fill_literal};
use crate::run::options::BLOCKED_SIGNAL;

/// The placeholders that a backlog fills, besides the branches'.
pub const TASK_ARGS: [&str; 4] = ["ID", "TITLE", "BODY", "BASE"];

const TASK: &str = "<task id=\"{{ID}}\">\n# {{TITLE}}\n\n{{BODY}}\n</task>";

pub fn default_prompt(step: Step, signal: &str) -> String {
    let job = match step {
        Step::Review => {
            "Review the work on this task, which `git diff {{BASE}}` shows. Check that it does what \
             was asked, and is tested. Fix what is wrong, and commit your fixes on the current branch."
        }
        _ => {
            "Do this task, and nothing else. Follow the project's conventions, run its tests, and \
             commit your work on the current branch. Don't push, merge or close the task."
        }
    };
    format!("{job}\n\n{TASK}\n\n{}", ending(signal))
}

fn ending(signal: &str) -> String {
    format!(
        "End with a short account of what you did. Your last line must be {signal} if the task is \
         done, or {BLOCKED_SIGNAL} if it can't be."
    )
}

/// `base` is the target's last commit that the task's branch has.
pub fn args(task: &Task, comments: &[String], record: &TaskRecord, base: &str) -> PromptArgs {
    let body = Vec::from_iter([&task.body].into_iter().chain(comments).map(String::as_str))
        .join("\n\n---\n\n");
    let (branch, origin) = (record.branch(), record.origin());
    let keys = TASK_ARGS.into_iter().chain(["SOURCE_BRANCH", "TARGET_BRANCH"]);
    let values = [&*task.id, &task.title, &body, base, &branch, origin.name()];
    // An agent that takes its prompt in argv could not be given a NUL.
    keys.zip(values)
        .map(|(key, value)| (key.into(), PromptArg::Text(value.replace('\0', ""))))
        .collect()
}

/// What follows `prompt`: the task, if that leaves it out, and how far the work has got.
pub fn appendix(prompt: &str, args: &PromptArgs, record: &TaskRecord, has_work: bool) -> String {
    let mut own_text = args.clone();
    own_text.retain(|key, _| ["ID", "TITLE", "BODY"].contains(&&**key));
    let mut parts = Vec::from_iter(
        (fill_literal(prompt, &own_text) == prompt).then(|| fill_literal(TASK, args)),
    );
    if record.step == Step::Implement {
        parts.extend(
            has_work.then(|| "This branch has earlier work on the task. Carry on from it.".into()),
        );
        parts.extend(feedback(record));
        let failure = record.reason.as_ref().map(|why| why.replace('\0', ""));
        parts.extend(
            failure.map(|why| format!("The last attempt failed:\n<output>\n{why}\n</output>")),
        );
    }
    parts.join("\n\n")
}

/// For the session that did the work, if its pull request has feedback.
pub fn follow_up(record: &TaskRecord, signal: &str) -> Option<String> {
    feedback(record).map(|feedback| format!("{feedback}\n\n{}", ending(signal)))
}

fn feedback(record: &TaskRecord) -> Option<String> {
    let items =
        record.review.feedback.iter().map(|it| format!("<feedback>\n{}\n</feedback>\n\n", it.text));
    let items = Some(String::from_iter(items).replace('\0', "")).filter(|it| !it.is_empty())?;
    Some(format!(
        "The work's pull request has feedback.\n\n{items}Act on it with new commits on the current \
         branch, and don't rewrite those that are there. If you disagree with some of it, say why."
    ))
}
