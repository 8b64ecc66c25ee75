//! Text in and out of an agent: prompt files, `.env`, and structured output.

mod block;
mod decode;
pub mod dotenv;
mod markdown;
pub mod output;
mod template;

use std::time::Instant;

pub use template::{PromptArg, PromptArgs, PromptTemplate};

use crate::cancel::{Cancel, Timeout, try_join_cancelling};
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Reporter, tail};
use crate::sandbox::{Exec, Sandbox};

const BLOCK_TIMEOUT: Timeout = Timeout::seconds(30.0);

/// A prompt with its arguments filled in. Its shell blocks run afresh for each iteration.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Prompt(Vec<PromptPart>);

#[derive(Debug, Clone, PartialEq)]
enum PromptPart {
    Text(String),
    ShellBlock(ShellBlock),
}

#[derive(Debug, Clone, PartialEq)]
struct ShellBlock {
    /// As the user would recognise it.
    shown: String,
    script: String,
}

impl Prompt {
    pub fn literal(text: String) -> Self {
        Self(vec![PromptPart::Text(text)])
    }

    pub fn push_literal(&mut self, text: String) {
        self.0.push(PromptPart::Text(text));
    }

    /// Whether `name` stands in the text or in a command, other than as part of a longer name.
    pub fn mentions(&self, name: &str) -> bool {
        let is_inner = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
        self.0.iter().any(|part| {
            let (PromptPart::Text(text) | PromptPart::ShellBlock(ShellBlock { shown: text, .. })) =
                part;
            text.match_indices(name).any(|(at, _)| {
                !text[..at].ends_with(is_inner) && !text[at + name.len()..].starts_with(is_inner)
            })
        })
    }

    pub async fn expand(
        &self,
        sandbox: &dyn Sandbox,
        cwd: &str,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<String> {
        let blocks: Vec<_> = self.0.iter().filter_map(PromptPart::as_block).collect();
        let mut outputs = Vec::new();
        if !blocks.is_empty() {
            let siblings = cancel.child_token();
            let runs: Vec<_> =
                blocks.iter().map(|block| block.run(sandbox, cwd, &siblings)).collect();
            let sizes = |outputs: &Vec<String>| {
                let tokens = outputs.iter().map(|output| output.encode_utf16().count().div_ceil(4));
                blocks
                    .iter()
                    .zip(tokens)
                    .map(|(block, n)| format!("{} → ~{n} tokens", block.shown))
                    .collect()
            };
            outputs = report
                .detailed_task(
                    "Expanding shell expressions",
                    try_join_cancelling(&siblings, runs),
                    sizes,
                )
                .await?;
        }
        let mut outputs = outputs.iter();
        let pieces = self.0.iter().filter_map(|part| match part {
            PromptPart::Text(text) => Some(text.as_str()),
            PromptPart::ShellBlock(_) => outputs.next().map(String::as_str),
        });
        Ok(pieces.collect())
    }
}

impl PromptPart {
    fn as_block(&self) -> Option<&ShellBlock> {
        match self {
            Self::ShellBlock(block) => Some(block),
            Self::Text(_) => None,
        }
    }
}

impl ShellBlock {
    async fn run(&self, sandbox: &dyn Sandbox, cwd: &str, cancel: &Cancel) -> Result<String> {
        let (start, what) = (Instant::now(), format!("Shell expression `{}`", self.shown));
        let exec = Exec { cwd: Some(cwd.into()), ..Exec::new(&self.script) };
        let ran = BLOCK_TIMEOUT
            .run(cancel, |cancel| async move { sandbox.exec(exec, &cancel).await })
            .await;
        match ran.map_err(|error| {
            error.context(ErrorKind::Prompt { exit_code: None }, format!("{what} could not run"))
        })? {
            Some(output) if output.exit_code == 0 => Ok(without_marker(output.stdout.trim_end())),
            Some(output) => Err(Error::new(
                ErrorKind::Prompt { exit_code: Some(output.exit_code) },
                format!(
                    "Command `{}` exited with code {}: {}",
                    self.shown,
                    output.exit_code,
                    tail::with_output("", &output)
                ),
            )),
            None => Err(Error::new(
                ErrorKind::PromptExpansionTimeout {
                    timeout_ms: BLOCK_TIMEOUT.ms,
                    expression: self.shown.clone(),
                    elapsed_ms: (start.elapsed().as_secs_f64() * 1000.0).round(),
                },
                format!("{what} timed out after {BLOCK_TIMEOUT}. Move slow work to a hook."),
            )),
        }
    }
}

/// U+0001 is reserved: it never reaches an agent from a file, an argument or a command.
fn without_marker(text: &str) -> String {
    text.replace('\u{1}', "")
}
