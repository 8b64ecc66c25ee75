//! `sandcastle questions` and `sandcastle answer`: list what workflows are waiting on, and reply.

use std::path::PathBuf;

use clap::Arg;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::Style;
use sandcastle_core::run::Caller;
use sandcastle_core::workflow::RequestSummary;

use crate::requests::{self, SHORT_ID_LENGTH, StoredRequests};
use crate::{prompt, text};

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
struct CheckpointArgs {
    /// The folder of checkpoints [default: the nearest .sandcastle/workflows]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

impl CheckpointArgs {
    /// An unreadable checkpoint is reported on stderr, and the others are still read.
    async fn read(&self, caller: &Caller) -> Result<StoredRequests> {
        let stored = StoredRequests::read(&caller.host, self.dir.as_deref()).await?;
        for error in &stored.unreadable {
            caller.console.err(format!("{}\n", text::line(&error.message)));
        }
        Ok(stored)
    }
}

impl QuestionsCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let StoredRequests { mut requests, unreadable, .. } = self.source.read(caller).await?;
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
        Ok(i32::from(!unreadable.is_empty()))
    }
}

fn heading(request: &RequestSummary) -> String {
    let RequestSummary { id, workflow, run_id, key, .. } = request;
    text::line(&format!("{id:.SHORT_ID_LENGTH$}  {key} in {workflow}, run {run_id}"))
}

/// The question's lines are prefixed, so that an agent can't forge a second request in them.
fn describe(request: &RequestSummary, colour: bool) -> String {
    let mut shown = Style::Bold.paint(&heading(request), colour) + "\n";
    let question = text::lines(&request.question.question);
    shown.extend(question.lines().map(|line| format!("  | {line}\n")));
    let choices = request.question.choices.as_deref().unwrap_or_default();
    shown.extend(choices.iter().map(|choice| format!("  - {}\n", text::line(choice))));
    if !choices.is_empty() && request.question.takes_free_text() {
        shown += "  - or any other answer\n";
    }
    let footer = format!("For {}, since {}", request.actors.join(" or "), request.requested_at);
    format!("{shown}  {}\n", Style::Dim.paint(&text::line(&footer), colour))
}

const DEFAULT_REASON: &str = "Decided with `sandcastle answer`";

/// The shortest prefix that is accepted as a request's id.
const MIN_ID_PREFIX: usize = 4;

/// Record an answer or an approval, for the workflow's next start() to pick up
#[derive(clap::Args)]
pub struct AnswerCommand {
    /// The id that `sandcastle questions` shows, or the task's key
    question: Option<String>,
    /// Literal text; for a gate, approve, resume or reject. Asked for if left out
    #[arg(allow_hyphen_values = true)]
    answer: Option<String>,
    #[arg(last = true, hide = true)]
    after_dashes: Vec<String>,
    /// Who is answering. Needed if the task lists several actors
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// The reason for a gate's decision
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    source: CheckpointArgs,
}

impl AnswerCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let mut words = self.question.into_iter().chain(self.answer).chain(self.after_dashes);
        let (question, answer) = (words.next(), words.next());
        if words.next().is_some() {
            return Err(Error::plain("Put the answer in quotes, and any flags before `--`."));
        }

        let StoredRequests { store, requests, .. } = self.source.read(caller).await?;
        let store = store.ok_or_else(|| none_waiting(None))?;
        let request = choose_request(caller, requests, question.as_deref()).await?;
        let is_prompted = answer.is_none();
        let value = match answer {
            Some(value) => value,
            None => ask_value(caller, &request).await?,
        };
        let actors = self.actor.map_or_else(|| request.actors.clone(), |actor| vec![actor]);
        let actor = choose_actor(caller, &actors).await?;
        let reason = match self.reason {
            Some(reason) => reason,
            None if is_prompted && request.is_gate() => {
                prompt::input(caller, "Why?", Some(DEFAULT_REASON)).await?
            }
            None => DEFAULT_REASON.into(),
        };
        let reply = request.reply(actor, value, reason)?;
        let outcome = requests::describe(store.submit_reply(&request.run_id, reply).await?);
        caller.console.out(format!("{}\n{outcome}\n", heading(&request)));
        Ok(0)
    }
}

/// Refuses a mistyped flag of `answer`. The parser would accept it as the answer, since an answer
/// may start with a dash.
pub fn check_flags(cli: clap::Command, argv: &[String]) -> Result<()> {
    let lenient = cli.ignore_errors(true).no_binary_name(true);
    if !lenient.try_get_matches_from(argv).is_ok_and(|it| it.subcommand_name() == Some("answer")) {
        return Ok(());
    }
    let mut words = argv.iter().take_while(|word| *word != "--");
    match words.find_map(|word| Some((word, mistyped_flag(word)?))) {
        Some((typo, flag)) => Err(Error::plain(format!(
            "Unknown flag {typo:?}. Did you mean --{flag}? If that is your answer, put `--` \
             before it: sandcastle answer <id> -- {}",
            text::command([typo.as_str()])
        ))),
        None => Ok(()),
    }
}

/// The flag of this command that is one or two typos away from `word`.
fn mistyped_flag(word: &str) -> Option<String> {
    let name = word.strip_prefix('-')?.trim_start_matches('-').split('=').next()?;
    let command = <AnswerCommand as clap::Args>::augment_args(clap::Command::new("answer"));
    let mut flags = command.get_arguments().filter_map(Arg::get_long).chain(["help", "version"]);
    let distance = |flag: &str| strsim::damerau_levenshtein(&name.to_lowercase(), flag);
    let is_near = |flag: &&str| distance(flag) <= if flag.len() > 4 { 2 } else { 1 };
    let is_exact = |flag: &&str| word.split('=').next() == Some(&format!("--{flag}"));
    flags.find(is_near).filter(|flag| !is_exact(flag)).map(str::to_owned)
}

async fn choose_request(
    caller: &Caller,
    mut requests: Vec<RequestSummary>,
    name: Option<&str>,
) -> Result<RequestSummary> {
    if let Some(name) = name {
        let may_be_id = name.len() >= MIN_ID_PREFIX;
        requests.retain(|it| it.key == name || (may_be_id && it.id.starts_with(name)));
    }
    // A settled request is chosen only by name, and only if nothing else matches.
    if name.is_none() || requests.len() > 1 {
        requests.retain(|request| request.is_open);
    }
    if requests.len() < 2 {
        return requests.pop().ok_or_else(|| none_waiting(name));
    }
    let headings: Vec<_> = requests.iter().map(heading).collect();
    if !prompt::has_terminal() {
        let headings = headings.join("\n");
        return Err(Error::plain(format!("Several are waiting. Name one by its id:\n{headings}")));
    }
    let hints: Vec<_> = requests.iter().map(|it| format!("{:.60}", it.question.question)).collect();
    let menu = requests.into_iter().enumerate().map(|(at, it)| (it, &*headings[at], &*hints[at]));
    prompt::select(caller, "Which one?", menu.collect()).await
}

fn none_waiting(name: Option<&str>) -> Error {
    Error::plain(match name {
        Some(name) => format!("No waiting question is named {name:?}. See `sandcastle questions`."),
        None => "No questions are waiting.".into(),
    })
}

async fn ask_value(caller: &Caller, request: &RequestSummary) -> Result<String> {
    if !request.is_open {
        return Err(Error::plain(heading(request) + "\nThat request is already settled."));
    }
    if !prompt::has_terminal() {
        let hint = format!("Give the answer: sandcastle answer {} <answer>", request.id);
        return Err(Error::plain(format!("There is no terminal to ask on. {hint}")));
    }
    caller.console.err(describe(request, caller.console.has_colour()));
    if let Some(choices) = &request.question.choices {
        let mut menu: Vec<_> = choices.iter().map(|it| (Some(it.clone()), &**it, "")).collect();
        menu.extend(request.question.takes_free_text().then_some((None, "Something else", "")));
        if let Some(chosen) = prompt::select(caller, "Your answer", menu).await? {
            return Ok(chosen);
        }
    }
    prompt::input(caller, "Type your answer", None).await
}

async fn choose_actor(caller: &Caller, actors: &[String]) -> Result<String> {
    match actors {
        [only] => Ok(only.clone()),
        [_, ..] if prompt::has_terminal() => {
            let menu = actors.iter().map(|it| (it.clone(), it.as_str(), "")).collect();
            prompt::select(caller, "Who is answering?", menu).await
        }
        _ => Err(Error::plain(format!("Say who is answering with --actor: one of {actors:?}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_miss_counts_as_a_mistyped_flag() {
        for (typo, flag) in [
            ("--acter", "actor"),
            ("-actor", "actor"),
            ("--raeson=a b", "reason"),
            ("--Acter", "actor"),
            ("--resn", "reason"),
            ("--hlep", "help"),
        ] {
            assert_eq!(mistyped_flag(typo).as_deref(), Some(flag));
        }
        for text in [
            "",
            "-",
            "---",
            "-5",
            "-y",
            "- item",
            "--force",
            "--actor is me",
            "--actor=me",
            "actor",
        ] {
            assert_eq!(mistyped_flag(text), None, "{text}");
        }
    }
}
