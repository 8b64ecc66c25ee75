//! Interactive prompts, and the choices that either a flag or a menu can make.

use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::marker::PhantomData;
use std::sync::Arc;

use clap::builder::{PossibleValue, TypedValueParser};
use sandcastle_core::agent::catalog::{AGENTS, CatalogEntry};
use sandcastle_core::cancel::{blocking, unless_cancelled};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::Terminal;
use sandcastle_core::run::Caller;

use crate::text;

/// Prompts are drawn on stderr.
pub fn has_terminal() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub struct MenuItem<T> {
    value: T,
    label: String,
    hint: String,
}

impl<T> MenuItem<T> {
    pub fn new(value: T, label: &str, hint: &str) -> Self {
        Self { value, label: text::line(label), hint: text::line(hint) }
    }
}

/// The first item is preselected.
pub async fn select<T>(caller: &Caller, question: &str, mut menu: Vec<MenuItem<T>>) -> Result<T> {
    let question = question.to_owned();
    let items: Vec<_> =
        menu.iter().enumerate().map(|(at, it)| (at, it.label.clone(), it.hint.clone())).collect();
    let at = prompt(caller, move || cliclack::select(question).items(&items).interact()).await?;
    Ok(menu.swap_remove(at).value)
}

pub async fn confirm(caller: &Caller, question: &str) -> Result<bool> {
    let question = question.to_owned();
    prompt(caller, move || cliclack::confirm(question).initial_value(true).interact()).await
}

/// Without a `default`, an answer is required.
pub async fn input(caller: &Caller, question: &str, default: Option<&str>) -> Result<String> {
    let (question, default) = (question.to_owned(), default.map(str::to_owned));
    prompt(caller, move || match default {
        Some(default) => cliclack::input(question).default_input(&default).interact(),
        None => cliclack::input(question).interact(),
    })
    .await
}

async fn prompt<T: Send + 'static>(
    caller: &Caller,
    interact: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T> {
    caller.console.flush().await;
    console::set_colors_enabled_stderr(caller.console.has_colour());
    console::set_colors_enabled(caller.console.has_colour());
    // Restores the cursor and the terminal mode if a signal ends the process mid-prompt.
    let terminal = Terminal::open([0, 2, 2], Vec::new(), Arc::clone(&caller.host.cleanup))?;
    let asking = unless_cancelled(&caller.cancel, blocking(move || Ok(interact())));
    let answer = terminal.restoring(asking).await??;
    answer.map_err(|error| match error.kind() {
        io::ErrorKind::Interrupted => Error::plain("Cancelled."),
        _ => error.into(),
    })
}

pub trait Selectable: Copy + Send + Sync + 'static {
    /// The noun in an error such as "Unknown issue tracker".
    const NOUN: &str;
    const QUESTION: &str;

    /// Each value, with its name and a short description.
    fn all() -> Vec<(Self, &'static str, &'static str)>;

    /// The values that the menu shows. The first is preselected.
    fn shown() -> Vec<(Self, &'static str, &'static str)> {
        Self::all()
    }
}

/// The flag's value, or else the user's choice.
pub async fn flag_or_prompt<T: Selectable>(caller: &Caller, flag: Option<T>) -> Result<T> {
    if let Some(value) = flag {
        return Ok(value);
    }
    let menu = T::shown().into_iter().map(|(value, name, hint)| MenuItem::new(value, name, hint));
    prompt::select(caller, T::QUESTION, menu.collect()).await
}

/// Parses a flag's value.
#[derive(Clone)]
pub struct NameParser<T>(PhantomData<T>);

pub fn by_name<T>() -> NameParser<T> {
    NameParser(PhantomData)
}

impl<T: Selectable> TypedValueParser for NameParser<T> {
    type Value = T;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        given: &OsStr,
    ) -> Result<T, clap::Error> {
        let all = T::all();
        all.iter().find(|(_, name, _)| given == *name).map(|found| found.0).ok_or_else(|| {
            let names: Vec<_> = all.iter().map(|(_, name, _)| *name).collect();
            let message = format!("Unknown {} {given:?}. Available: {}", T::NOUN, names.join(", "));
            clap::Error::raw(clap::error::ErrorKind::InvalidValue, message)
        })
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(T::all().into_iter().map(|(_, name, _)| PossibleValue::new(name))))
    }
}

pub type BuiltinAgent = &'static CatalogEntry;

impl Selectable for BuiltinAgent {
    const NOUN: &str = "agent";
    const QUESTION: &str = "Which agent?";

    fn all() -> Vec<(Self, &'static str, &'static str)> {
        AGENTS.iter().map(|agent| (agent, agent.name, agent.title)).collect()
    }
}
