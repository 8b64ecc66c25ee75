//! Building agents' command lines. Users edit these as text, so the quoting must not change.

use crate::agent::{CommonOptions, PrintCommand};
use crate::process::shell::{quote, quote_if_needed};

/// The whole command is one argument of `sh -c`, and Linux allows an argument 128 KiB.
const MAX_QUOTED_PROMPT_BYTES: usize = 120 * 1024;

/// `prompt`, if a CLI can take it as an argument.
pub fn as_argument(prompt: &String) -> Option<&String> {
    let fits = quote(prompt).len() <= MAX_QUOTED_PROMPT_BYTES;
    (fits && !prompt.starts_with('-') && !prompt.contains('\0')).then_some(prompt)
}

/// A shell command. A part whose value is absent is left out.
pub struct ShellCommand(Vec<String>);

impl ShellCommand {
    pub fn new(start: &str) -> Self {
        Self(vec![start.into()])
    }

    /// Appends shell text, unquoted.
    pub fn text<'a>(mut self, text: impl Into<Option<&'a str>>) -> Self {
        self.0.extend(text.into().map(str::to_owned));
        self
    }

    /// Appends `flag 'value'`, or `flag='value'` if `flag` ends in `=`.
    pub fn quoted<'a>(self, flag: &str, value: impl Into<Option<&'a String>>) -> Self {
        let gap = if flag.is_empty() || flag.ends_with('=') { "" } else { " " };
        self.text(value.into().map(|value| format!("{flag}{gap}{}", quote(value))).as_deref())
    }

    /// Appends `flag value`, quoting the value only if necessary.
    pub fn option<'a>(self, flag: &str, value: impl Into<Option<&'a String>>) -> Self {
        self.text(value.into().map(|value| format!("{flag} {}", quote_if_needed(value))).as_deref())
    }

    pub fn words(mut self, words: &[impl AsRef<str>]) -> Self {
        self.0.extend(words.iter().map(|text| quote_if_needed(text.as_ref())));
        self
    }

    pub fn with_stdin(self, prompt: &str) -> PrintCommand {
        PrintCommand { command: self.0.join(" "), stdin: Some(prompt.into()) }
    }

    /// Sends the prompt on stdin only if [`as_argument`] left it out of the command.
    pub fn or_stdin(self, prompt: &String) -> PrintCommand {
        let stdin = as_argument(prompt).is_none().then(|| prompt.clone());
        PrintCommand { command: self.0.join(" "), stdin }
    }
}

/// The arguments of an interactive session.
pub struct Argv(Vec<String>);

impl Argv {
    pub fn new(program: &str) -> Self {
        Self(vec![program.into()])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn option<'a>(self, flag: &str, value: impl Into<Option<&'a String>>) -> Self {
        self.args(value.into().into_iter().flat_map(|value| [flag, value]))
    }

    /// The model comes last, so that an extra option that takes a list can't swallow the prompt.
    pub fn common(self, common: &CommonOptions) -> Self {
        self.args(&common.extra_args).option("--model", &common.model)
    }

    pub fn prompt(self, prompt: &str) -> Vec<String> {
        let separator = prompt.starts_with('-').then_some("--");
        self.args(separator).args(Some(prompt).filter(|prompt| !prompt.is_empty())).0
    }

    /// Ends with the prompt as the value of `flag`, or as `long=value` if it starts with a dash.
    pub fn flagged_prompt(self, flag: &str, long: &str, prompt: &str) -> Vec<String> {
        match prompt {
            "" => self.0,
            _ if prompt.starts_with('-') => self.args([format!("{long}={prompt}")]).0,
            _ => self.args([flag, prompt]).0,
        }
    }
}
