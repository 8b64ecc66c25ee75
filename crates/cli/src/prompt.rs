//! Interactive prompts, and the choices that either a flag or a menu can make.

use std::ffi::OsStr;
use std::io::{self, IsTerminal};
use std::marker::PhantomData;
use std::sync::Arc;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, Command};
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

/// Each item is a value, its label and its hint.
pub type Menu<'a, T> = Vec<(T, &'a str, &'a str)>;

/// The first item is preselected.
pub async fn select<T>(caller: &Caller, question: &str, mut menu: Menu<'_, T>) -> Result<T> {
    let (question, mut items) = (question.to_owned(), Vec::new());
    for (at, (_, label, hint)) in menu.iter().enumerate() {
        items.push((at, text::line(label), text::line(hint)));
    }
    let at = prompt(caller, move || cliclack::select(question).items(&items).interact()).await?;
    Ok(menu.swap_remove(at).0)
}

/// The flag's value, or else the user's answer.
pub async fn confirm(caller: &Caller, flag: Option<bool>, question: &'static str) -> Result<bool> {
    let ask = move || cliclack::confirm(question).initial_value(true).interact();
    let Some(answer) = flag else { return prompt(caller, ask).await };
    Ok(answer)
}

/// Without a `default`, an answer is required.
pub async fn input(caller: &Caller, question: &str, default: Option<&str>) -> Result<String> {
    let (question, default) = (question.to_owned(), default.map(str::to_owned));
    let ask = move || match default {
        Some(default) => cliclack::input(question).default_input(&default).interact(),
        None => cliclack::input(question).interact(),
    };
    prompt(caller, ask).await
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

    /// The labels are the names that the flag takes.
    fn all() -> Menu<'static, Self>;

    /// The values that the menu shows.
    fn shown() -> Menu<'static, Self> {
        Self::all()
    }
}

/// The flag's value, or else the user's choice.
pub async fn flag_or_prompt<T: Selectable>(caller: &Caller, flag: Option<T>) -> Result<T> {
    let Some(value) = flag else { return select(caller, T::QUESTION, T::shown()).await };
    Ok(value)
}

#[derive(Clone)]
pub struct NameParser<T>(PhantomData<T>);

pub fn by_name<T>() -> NameParser<T> {
    NameParser(PhantomData)
}

impl<T: Selectable> TypedValueParser for NameParser<T> {
    type Value = T;

    fn parse_ref(&self, _: &Command, _: Option<&Arg>, given: &OsStr) -> Result<T, clap::Error> {
        T::all().iter().find(|item| given == item.1).map(|item| item.0).ok_or_else(|| {
            let names: Vec<_> = T::all().iter().map(|item| item.1).collect();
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

    fn all() -> Menu<'static, Self> {
        AGENTS.iter().map(|agent| (agent, agent.name, agent.title)).collect()
    }
}
