//! A prompt that is ready to send, once its shell blocks have run.

use std::time::Instant;

use crate::cancel::{Cancel, Timeout, try_join_cancelling};
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Reporter, tail};
use crate::sandbox::{Exec, Sandbox};

const BLOCK_TIMEOUT: Timeout = Timeout::seconds(30.0);

/// A prompt with its arguments filled in. Its shell blocks run again for each iteration.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Prompt(pub(super) Vec<PromptPart>);

/// Literal text, or a shell block.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct PromptPart {
    /// For a shell block, the command as the user would recognise it.
    pub text: String,
    /// The script that runs a shell block.
    pub script: Option<String>,
}

impl Prompt {
    pub fn literal(text: String) -> Self {
        Self(vec![PromptPart { text, script: None }])
    }

    pub fn push_literal(&mut self, text: String) {
        self.0.push(PromptPart { text, script: None });
    }

    /// Whether `name` occurs in the text or in a command, other than as part of a longer name.
    pub fn mentions(&self, name: &str) -> bool {
        let is_inner = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
        self.0.iter().any(|PromptPart { text, .. }| {
            text.match_indices(name).any(|(at, _)| {
                !text[..at].ends_with(is_inner) && !text[at + name.len()..].starts_with(is_inner)
            })
        })
    }

    /// Runs the shell blocks concurrently, and returns the prompt with their stdout in place.
    pub async fn expand(
        &self,
        sandbox: &dyn Sandbox,
        cwd: &str,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<String> {
        if self.0.iter().all(|part| part.script.is_none()) {
            return Ok(self.0.iter().map(|part| &*part.text).collect());
        }
        let siblings = cancel.child_token();
        let parts: Vec<_> =
            self.0.iter().map(|part| part.expand(sandbox, cwd, &siblings)).collect();
        let sizes = |texts: &Vec<String>| {
            let blocks = self.0.iter().zip(texts).filter(|(part, _)| part.script.is_some());
            let tokens = |text: &str| text.encode_utf16().count().div_ceil(4);
            blocks.map(|(part, text)| format!("{} → ~{} tokens", part.text, tokens(text))).collect()
        };
        let all = try_join_cancelling(&siblings, parts);
        Ok(report.detailed_task("Expanding shell expressions", all, sizes).await?.concat())
    }
}

impl PromptPart {
    async fn expand(&self, sandbox: &dyn Sandbox, cwd: &str, cancel: &Cancel) -> Result<String> {
        let Self { text, script } = self;
        let Some(script) = script else { return Ok(text.clone()) };
        let (start, what) = (Instant::now(), format!("Shell expression `{text}`"));
        let exec = Exec { cwd: Some(cwd.into()), ..Exec::new(script) };
        let run = |cancel| async move { sandbox.exec(exec, &cancel).await };
        let output = BLOCK_TIMEOUT.run(cancel, run).await.map_err(|error| {
            error.context(ErrorKind::Prompt { exit_code: None }, format!("{what} could not run"))
        })?;
        let Some(output) = output else {
            let kind = ErrorKind::PromptExpansionTimeout {
                timeout_ms: BLOCK_TIMEOUT.ms,
                expression: text.clone(),
                elapsed_ms: (start.elapsed().as_secs_f64() * 1000.0).round(),
            };
            let message =
                format!("{what} timed out after {BLOCK_TIMEOUT}. Move slow work to a hook.");
            return Err(Error::new(kind, message));
        };
        if output.exit_code == 0 {
            return Ok(without_marker(output.stdout.trim_end()));
        }
        let (code, tail) = (output.exit_code, tail::with_output("", &output));
        let message = format!("Command `{text}` exited with code {code}: {tail}");
        Err(Error::new(ErrorKind::Prompt { exit_code: Some(code) }, message))
    }
}

/// U+0001 is reserved: it never reaches an agent from a file, an argument or a command.
pub(super) fn without_marker(text: &str) -> String {
    text.replace('\u{1}', "")
}
