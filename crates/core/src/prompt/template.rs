//! Prompt files: filling in `{{KEY}}` placeholders, and running `` !`command` `` blocks.
//!
//! The file is parsed before anything is filled in, so no value can become a block.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind::InvalidData;
use std::path::Path;
use std::time::Instant;

use super::script::Piece::{self, Placeholder, Text};
use super::{markdown, read_text, script};
use crate::cancel::{Cancel, Timeout, try_join_cancelling};
use crate::error::{Error, ErrorKind, Result};
use crate::events::{Reporter, tail};
use crate::process::shell;
use crate::sandbox::{Exec, Sandbox};

#[derive(Debug, Clone, PartialEq)]
pub enum PromptArg {
    Text(String),
    /// `null` or `undefined`, as JavaScript spells it.
    Nullish(&'static str),
}

pub type PromptArgs = BTreeMap<String, PromptArg>;

#[derive(Debug, Clone, Default)]
pub struct PromptTemplate(String);

impl PromptTemplate {
    pub async fn read(path: &Path) -> Result<Self> {
        let text = read_text(path).await.map_err(|error| {
            let is_found = error.kind() == InvalidData;
            let hint = if is_found { "" } else { " promptFile is relative to process.cwd()." };
            Error::prompt(format!("Failed to read prompt from {}: {error}.{hint}", path.display()))
        })?;
        Ok(Self(without_marker(&text)))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// Each key once, in order of appearance.
    pub fn keys(&self) -> Vec<&str> {
        let pieces = self.sections().into_iter().flat_map(|(_, pieces)| pieces);
        let keys = pieces.filter_map(|it| if let Placeholder(key) = it { Some(key) } else { None });
        let mut seen = BTreeSet::new();
        keys.filter(|key| seen.insert(*key)).collect()
    }

    pub fn fill(&self, args: &PromptArgs) -> Result<Prompt> {
        let values = self.keys().into_iter().map(|key| {
            let problem = match args.get(key) {
                Some(PromptArg::Text(value)) => return Ok((key, without_marker(value))),
                Some(PromptArg::Nullish(value)) => format!("has value {value}"),
                None => "has no matching value".into(),
            };
            Err(Error::prompt(format!("Prompt argument \"{{{{{key}}}}}\" {problem} in promptArgs")))
        });
        let values = values.collect::<Result<BTreeMap<_, _>>>()?;
        let parts = self.sections().into_iter().map(|(is_block, mut pieces)| {
            for piece in &mut pieces {
                if let Placeholder(key) = piece {
                    *key = values.get(key).map_or("", String::as_str);
                }
            }
            let texts = pieces.iter().map(|(Text(text) | Placeholder(text))| *text);
            let script = is_block.then(|| script::build(&pieces)).transpose()?;
            Ok(PromptPart { text: texts.collect(), script })
        });
        parts.collect::<Result<_>>().map(Prompt)
    }

    /// Splits the text at its shell blocks. The flag marks the blocks.
    fn sections(&self) -> Vec<(bool, Vec<Piece<'_>>)> {
        let (mut sections, mut start) = (Vec::new(), 0);
        for block in markdown::shell_blocks(&self.0) {
            sections.push((false, pieces(&self.0[start..block.start])));
            sections.push((true, pieces(block.command)));
            start = block.end;
        }
        sections.push((false, pieces(&self.0[start..])));
        sections
    }
}

/// Fills in those placeholders of `text` that `args` has. It runs no shell block.
pub fn fill_literal(text: &str, args: &PromptArgs) -> String {
    let fill = |piece| match piece {
        Text(text) => text.to_owned(),
        Placeholder(key) => match args.get(key) {
            Some(PromptArg::Text(value)) => value.clone(),
            _ => format!("{{{{{key}}}}}"),
        },
    };
    pieces(text).into_iter().map(fill).collect()
}

/// Splits `text` at its placeholders.
fn pieces(text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let (mut start, mut at) = (0, 0);
    while let Some(offset) = text[at..].find("{{") {
        at += offset;
        let inner = text[at + 2..].trim_start();
        let end = inner.find(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let (key, after) = inner.split_at(end.unwrap_or(0));
        match after.trim_start().strip_prefix("}}").filter(|_| shell::is_identifier(key)) {
            Some(after) => {
                pieces.extend([Text(&text[start..at]), Placeholder(key)]);
                at = text.len() - after.len();
                start = at;
            }
            None => at += 1,
        }
    }
    pieces.push(Text(&text[start..]));
    pieces
}

const BLOCK_TIMEOUT: Timeout = Timeout::seconds(30.0);

/// A prompt with its arguments filled in. Its shell blocks run again for each iteration.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Prompt(Vec<PromptPart>);

/// Literal text, or a shell block.
#[derive(Debug, Clone, PartialEq)]
struct PromptPart {
    /// For a shell block, the command as the user would recognise it.
    text: String,
    /// The script that runs a shell block.
    script: Option<String>,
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
        let parts = Vec::from_iter(self.0.iter().map(|part| part.expand(sandbox, cwd, &siblings)));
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
        let kind = ErrorKind::Prompt { exit_code: None };
        let failed = |error: Error| error.context(kind, format!("{what} could not run"));
        let Some(output) = BLOCK_TIMEOUT.run(cancel, run).await.map_err(failed)? else {
            let kind = ErrorKind::PromptExpansionTimeout {
                timeout_ms: BLOCK_TIMEOUT.ms,
                expression: text.clone(),
                elapsed_ms: (start.elapsed().as_secs_f64() * 1000.0).round(),
            };
            let why = format!("{what} timed out after {BLOCK_TIMEOUT}. Move slow work to a hook.");
            return Err(Error::new(kind, why));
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
fn without_marker(text: &str) -> String {
    text.replace('\u{1}', "")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// The filled prompt, with each block in square brackets.
    fn filled(text: &str, value: &str) -> Result<String> {
        let args = PromptArgs::from([
            ("K".into(), PromptArg::Text(value.into())),
            ("N".into(), PromptArg::Nullish("null")),
        ]);
        let parts =
            PromptTemplate(text.into()).fill(&args)?.0.into_iter().map(|part| match part.script {
                None => part.text,
                Some(_) => format!("[{}]", part.text),
            });
        Ok(parts.collect())
    }

    #[test]
    fn placeholders_and_blocks_are_told_from_their_lookalikes() {
        for (text, expected) in [
            ("{{K}} {{ K }} {{{K}}} {{1}} {{a b}} {K} {{K", "v v {v} {{1}} {{a b}} {K} {{K"),
            ("!`a {{K}}\nb` !`` ! `c` !`d", "[a v\nb] !`` ! `c` !`d"),
            ("<!-- {{K}} !`a` --> !`b` <!-- !`c`", "<!-- v !`a` --> [b] <!-- !`c`"),
            ("!`grep '<!--' a` !`b`", "[grep '<!--' a] [b]"),
        ] {
            assert_eq!(filled(text, "v").unwrap(), expected);
        }
    }

    #[test]
    fn a_missing_or_nullish_value_is_named() {
        assert!(
            filled("{{toString}}", "")
                .unwrap_err()
                .message
                .contains("{{toString}}\" has no matching value")
        );
        assert!(filled("{{N}}", "").unwrap_err().message.contains("{{N}}\" has value null"));
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_value_never_becomes_syntax(value in "(!|`|\\{\\{K\\}\\}|<!--|-->|é|a){0,10}") {
            prop_assert_eq!(filled("!{{K}}` !`b`", &value).unwrap(), format!("!{value}` [b]"));
        }

        #[test]
        fn text_without_syntax_passes_through(text in "[{}!<>é \n1-]{0,24}") {
            prop_assert_eq!(filled(&text, "").unwrap(), text);
        }
    }
}
