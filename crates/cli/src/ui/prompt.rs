//! Interactive prompts: a menu, a yes-or-no question and a line of text.

use std::io::{self, IsTerminal};
use std::sync::Arc;

use sandcastle_core::cancel::{blocking, unless_cancelled};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::Terminal;
use sandcastle_core::run::Caller;

use super::text;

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
