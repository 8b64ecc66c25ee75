//! Prompt files: `{{KEY}}` placeholders and `` !`command` `` blocks.
//!
//! The file is parsed before anything is filled in, so no value can become a block.

use std::collections::BTreeMap;
use std::io::ErrorKind::InvalidData;
use std::path::Path;

use super::expand::{Prompt, PromptPart, without_marker};
use super::script::{self, Piece};
use super::{markdown, text_file};
use crate::error::{Error, Result};
use crate::process::shell;

#[derive(Debug, Clone, PartialEq)]
pub enum PromptArg {
    Text(String),
    /// `null` or `undefined`, as JavaScript spells it.
    Nullish(&'static str),
}

pub type PromptArgs = BTreeMap<String, PromptArg>;

#[derive(Debug, Default)]
pub struct PromptTemplate(String);

impl PromptTemplate {
    pub async fn read(path: &Path) -> Result<Self> {
        let text = text_file::read(path).await.map_err(|error| {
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
        let mut keys = Vec::new();
        for piece in self.sections().into_iter().flat_map(|(_, pieces)| pieces) {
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
            let message = format!("Prompt argument \"{{{{{key}}}}}\" {problem} in promptArgs");
            return Err(Error::prompt(message));
        }
        let parts = self.sections().into_iter().map(|(is_block, mut pieces)| {
            for piece in &mut pieces {
                if let Piece::Placeholder(key) = piece {
                    *key = values.get(key).map_or("", String::as_str);
                }
            }
            let texts = pieces.iter().map(|(Piece::Text(text) | Piece::Placeholder(text))| *text);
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

/// Splits `text` at its placeholders.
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
