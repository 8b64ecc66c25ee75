//! `sandcastle answer`

use super::ask::{self, Choice};
use super::questions::{Found, Source, describe, heading};
use super::{Cli, text};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::shell;
use sandcastle_core::run::Caller;
use sandcastle_core::workflow::{Accepted, Request};

const DEFAULT_REASON: &str = "Decided with `sandcastle answer`";

/// The shortest start of an id that is taken for one.
const LEAST_ID: usize = 4;

/// Records an answer or an approval, for the workflow's next start() to pick up
#[derive(clap::Args)]
pub struct Answer {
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
    /// Why, for a gate
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    source: Source,
}

impl Answer {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        let mut words = self.question.into_iter().chain(self.answer).chain(self.after_dashes);
        let (question, answer) = (words.next(), words.next());
        if words.next().is_some() {
            return Err(Error::plain("Put the answer in quotes, and any flags before `--`."));
        }

        let Found { folder, requests, .. } = self.source.read(caller).await?;
        let folder = folder.ok_or_else(|| none_waiting(None))?;
        let request = choose(caller, requests, question.as_deref()).await?;
        let is_asked = answer.is_none();
        let value = match answer {
            Some(value) => value,
            None => ask_value(caller, &request).await?,
        };
        let actor = match self.actor {
            Some(actor) => actor,
            None => ask_actor(caller, &request).await?,
        };
        let reason = match self.reason {
            Some(reason) => reason,
            None if is_asked && request.is_gate() => {
                ask::text(caller, "Why?", Some(DEFAULT_REASON)).await?
            }
            None => DEFAULT_REASON.into(),
        };
        let outcome =
            match folder.post(&request.run_id, request.reply(actor, value, reason)?).await? {
                Accepted::Now => "Recorded. The workflow's next start() will pick it up.",
                Accepted::Before => "That was already recorded.",
            };
        caller.console.out(format!("{}\n{outcome}\n", heading(&request)));
        Ok(0)
    }
}

/// Refuses a mistyped flag of `answer`, which the parser would take for an answer such as `--force`.
pub fn check_flags(argv: &[String]) -> Result<()> {
    let lenient = <Cli as clap::CommandFactory>::command().ignore_errors(true).no_binary_name(true);
    if !lenient.try_get_matches_from(argv).is_ok_and(|it| it.subcommand_name() == Some("answer")) {
        return Ok(());
    }
    let mut words = argv.iter().take_while(|word| *word != "--");
    match words.find_map(|word| Some((word, mistyped_flag(word)?))) {
        Some((typo, flag)) => Err(Error::plain(format!(
            "Unknown flag {typo:?}. Did you mean --{flag}? If that is your answer, put `--` \
             before it: sandcastle answer <id> -- {}",
            shell::word(typo)
        ))),
        None => Ok(()),
    }
}

/// The flag of this command that `word` is a slip or two of the finger away from.
fn mistyped_flag(word: &str) -> Option<String> {
    let name = word.strip_prefix('-')?.trim_start_matches('-').split('=').next()?;
    let command = <Answer as clap::Args>::augment_args(clap::Command::new("answer"));
    let mut flags =
        command.get_arguments().filter_map(clap::Arg::get_long).chain(["help", "version"]);
    let is_near = |flag: &&str| {
        let slips = if flag.len() > 4 { 2 } else { 1 };
        strsim::damerau_levenshtein(&name.to_lowercase(), flag) <= slips
    };
    let is_exact = |flag: &&str| word.split('=').next() == Some(&format!("--{flag}"));
    flags.find(is_near).filter(|flag| !is_exact(flag)).map(str::to_owned)
}

async fn choose(
    caller: &Caller,
    mut requests: Vec<Request>,
    name: Option<&str>,
) -> Result<Request> {
    if let Some(name) = name {
        requests
            .retain(|one| one.key == name || (name.len() >= LEAST_ID && one.id.starts_with(name)));
    }
    // A settled request is meant only if it is named, and no open one is.
    if name.is_none() || requests.len() > 1 {
        requests.retain(|request| request.is_open);
    }
    if requests.len() < 2 {
        return requests.pop().ok_or_else(|| none_waiting(name));
    }
    if !ask::is_possible() {
        let headings: Vec<_> = requests.iter().map(heading).collect();
        let headings = headings.join("\n");
        return Err(Error::plain(format!("Several are waiting. Name one by its id:\n{headings}")));
    }
    let choices = requests.into_iter().map(|request| Choice {
        label: heading(&request),
        hint: text::line(&format!("{:.60}", request.question.question)),
        value: request,
    });
    ask::select(caller, "Which one?", choices.collect()).await
}

fn none_waiting(name: Option<&str>) -> Error {
    Error::plain(match name {
        Some(name) => format!("No waiting question is named {name:?}. See `sandcastle questions`."),
        None => "No questions are waiting.".into(),
    })
}

async fn ask_value(caller: &Caller, request: &Request) -> Result<String> {
    if !request.is_open {
        return Err(Error::plain(format!("{}\nThat one is already settled.", heading(request))));
    }
    if !ask::is_possible() {
        return Err(Error::plain(format!(
            "There is no terminal to ask on. Give the answer: sandcastle answer {} <answer>",
            request.id
        )));
    }
    caller.console.err(describe(request, caller.console.has_colour()));
    if let Some(choices) = &request.question.choices {
        let mut offered: Vec<_> =
            choices.iter().map(|one| choice(Some(one.clone()), one)).collect();
        if request.question.takes_free_text() {
            offered.push(choice(None, "Something else"));
        }
        if let Some(chosen) = ask::select(caller, "Your answer", offered).await? {
            return Ok(chosen);
        }
    }
    ask::text(caller, "Type your answer", None).await
}

async fn ask_actor(caller: &Caller, request: &Request) -> Result<String> {
    match &request.actors[..] {
        [only] => Ok(only.clone()),
        actors @ [_, ..] if ask::is_possible() => {
            let offered = actors.iter().map(|actor| choice(actor.clone(), actor)).collect();
            ask::select(caller, "Who is answering?", offered).await
        }
        actors => {
            Err(Error::plain(format!("Say who is answering with --actor: one of {actors:?}")))
        }
    }
}

fn choice<T>(value: T, label: &str) -> Choice<T> {
    Choice { value, label: text::line(label), hint: String::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_near_miss_passes_for_a_flag() {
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
