//! Prompt files: `{{KEY}}` placeholders and `` !`command` `` blocks.
//!
//! The file is parsed before anything is filled in, so no value can become a block.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Prompt, PromptPart, ShellBlock, block, decode, markdown, without_marker};
use crate::error::{Error, Result};
use crate::process::shell;

#[derive(Debug, Clone, PartialEq)]
pub enum PromptArg {
    Text(String),
    /// `null` or `undefined`, as JavaScript spells it.
    Nullish(&'static str),
}

pub type PromptArgs = BTreeMap<String, PromptArg>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Piece<'a> {
    Text(&'a str),
    /// A key when parsed, and its value once filled in.
    Placeholder(&'a str),
}

#[derive(Debug, Default)]
pub struct PromptTemplate(String);

struct TemplateSection<'a> {
    is_block: bool,
    pieces: Vec<Piece<'a>>,
}

impl PromptTemplate {
    pub async fn read(path: &Path) -> Result<Self> {
        match tokio::fs::read(path).await {
            Ok(bytes) => Ok(Self(without_marker(&decode::text(&bytes)))),
            Err(error) => Err(Error::prompt(format!(
                "Failed to read prompt from {}: {error}. promptFile is relative to process.cwd().",
                path.display()
            ))),
        }
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// Each key once, in order of appearance.
    pub fn keys(&self) -> Vec<&str> {
        let mut keys = Vec::new();
        for piece in self.sections().into_iter().flat_map(|section| section.pieces) {
            match piece {
                Piece::Placeholder(key) if !keys.contains(&key) => keys.push(key),
                _ => {}
            }
        }
        keys
    }

    pub fn fill(&self, args: &PromptArgs) -> Result<Prompt> {
        let mut values = BTreeMap::new();
        for key in self.keys() {
            let problem = match args.get(key) {
                Some(PromptArg::Text(value)) => {
                    values.insert(key, without_marker(value));
                    continue;
                }
                Some(PromptArg::Nullish(value)) => format!("has value {value}"),
                None => "has no matching value".into(),
            };
            return Err(Error::prompt(format!(
                "Prompt argument \"{{{{{key}}}}}\" {problem} in promptArgs"
            )));
        }
        let parts = self.sections().into_iter().map(|TemplateSection { is_block, mut pieces }| {
            for piece in &mut pieces {
                if let Piece::Placeholder(key) = piece {
                    *key = values.get(key).map_or("", String::as_str);
                }
            }
            let shown =
                pieces.iter().map(|(Piece::Text(text) | Piece::Placeholder(text))| *text).collect();
            Ok(if is_block {
                PromptPart::ShellBlock(ShellBlock { shown, script: block::script(&pieces)? })
            } else {
                PromptPart::Text(shown)
            })
        });
        parts.collect::<Result<_>>().map(Prompt)
    }

    fn sections(&self) -> Vec<TemplateSection<'_>> {
        let text = self.0.as_str();
        let mut sections = Vec::new();
        let mut start = 0;
        for block in markdown::shell_blocks(text) {
            sections.push(TemplateSection {
                is_block: false,
                pieces: pieces(&text[start..block.start]),
            });
            sections.push(TemplateSection { is_block: true, pieces: pieces(block.command) });
            start = block.end;
        }
        sections.push(TemplateSection { is_block: false, pieces: pieces(&text[start..]) });
        sections
    }
}

fn pieces(text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    let (mut start, mut at) = (0, 0);
    while let Some(offset) = text[at..].find("{{") {
        at += offset;
        let inner = text[at + 2..].trim_start();
        let (key, after) = inner
            .split_at(inner.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(0));
        match after.trim_start().strip_prefix("}}").filter(|_| shell::is_identifier(key)) {
            Some(after) => {
                pieces.extend([Piece::Text(&text[start..at]), Piece::Placeholder(key)]);
                at = text.len() - after.len();
                start = at;
            }
            None => at += 1,
        }
    }
    pieces.push(Piece::Text(&text[start..]));
    pieces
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
        let parts = PromptTemplate(text.into()).fill(&args)?.0.into_iter().map(|part| match part {
            PromptPart::Text(text) => text,
            PromptPart::ShellBlock(block) => format!("[{}]", block.shown),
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
