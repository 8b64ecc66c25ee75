//! Structured output: what the agent wrote between tags.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;

use crate::error::{Error, ErrorKind, Result};

type TagTexts = BTreeMap<String, String>;

#[derive(Clone)]
pub struct OutputSpec {
    pub shape: OutputShape,
    pub max_retries: u32,
}

#[derive(Clone)]
pub enum OutputShape {
    Text { tag: String },
    Object { tag: String, schema: Arc<dyn OutputSchema> },
    Tags(Vec<String>),
}

/// The user's schema. The implementation keeps the validated value, which need not be JSON.
#[async_trait]
pub trait OutputSchema: Send + Sync {
    async fn check(&self, json: &str) -> Result<Validation>;
}

pub enum Validation {
    Valid,
    /// The message must quote no secret, since a short excerpt of one can't be redacted later.
    NotJson(String),
    Invalid(String),
}

/// The agent's text in one iteration.
#[derive(Debug, Default)]
pub struct AgentAnswer {
    pub result: String,
    pub earlier_text: String,
}

impl OutputShape {
    /// The tag of `Output.string` or `Output.object`.
    pub fn single_tag(&self) -> Option<&str> {
        match self {
            Self::Text { tag } | Self::Object { tag, .. } => Some(tag),
            Self::Tags(_) => None,
        }
    }

    fn tags(&self) -> &[String] {
        match self {
            Self::Text { tag } | Self::Object { tag, .. } => std::slice::from_ref(tag),
            Self::Tags(tags) => tags,
        }
    }

    /// Adds this answer's tags to `found`, replacing those of earlier iterations.
    pub fn collect(&self, answer: &AgentAnswer, found: &mut TagTexts) {
        for tag in self.tags() {
            // Earlier text often mentions a tag before using it, so take the last opening tag.
            let earlier =
                || last_pair(&answer.earlier_text, tag)?.rsplit(&format!("<{tag}>")).next();
            if let Some(raw) = last_pair(&answer.result, tag).or_else(earlier) {
                found.insert(tag.clone(), raw.to_owned());
            }
        }
    }

    /// Each tag's trimmed text. Fails if a tag is missing, or the schema rejects its text.
    pub async fn check(&self, found: &TagTexts) -> Result<TagTexts> {
        let mut texts = BTreeMap::new();
        for tag in self.tags() {
            let refuse = |problem: String| {
                let raw_matched = found.get(tag).cloned();
                let kind = ErrorKind::StructuredOutput { tag: tag.clone(), raw_matched };
                Error::new(kind, format!("Structured output tag <{tag}> {problem}"))
            };
            let missing = || refuse("not found in agent output".into());
            let text = found.get(tag).ok_or_else(missing)?.trim();
            if let Self::Object { schema, .. } = self {
                match schema.check(unfenced(text)).await? {
                    Validation::Valid => Ok(()),
                    Validation::NotJson(why) => Err(format!("contains invalid JSON: {why}")),
                    Validation::Invalid(why) => Err(format!("failed schema validation: {why}")),
                }
                .map_err(refuse)?;
            }
            texts.insert(tag.clone(), text.to_owned());
        }
        Ok(texts)
    }

    /// A prompt that asks the agent to fix `error`, or `None` if its answer is not the cause.
    pub fn correction(&self, error: &Error, retries_left: u32) -> Option<String> {
        let ErrorKind::StructuredOutput { raw_matched, .. } = &*error.kind else { return None };
        let quote = |raw| format!("\nThis is what you sent:\n{raw}\n");
        let sent = raw_matched.as_ref().map(quote).unwrap_or_default();
        let blocks: Vec<_> = self.tags().iter().map(|tag| format!("<{tag}>...</{tag}>")).collect();
        Some(format!(
            "Your last answer could not be used. {error}\n{sent}\n\
             Answer again with just the corrected {}. Do not edit files or run commands.\n\
             Retries left after this one: {retries_left}.",
            blocks.join(" and ")
        ))
    }
}

/// Pairs each `<tag>` with the next `</tag>`, and returns what the last pair holds.
fn last_pair<'a>(mut text: &'a str, tag: &str) -> Option<&'a str> {
    let (open, close) = (format!("<{tag}>"), format!("</{tag}>"));
    let pairs = std::iter::from_fn(|| {
        let (inner, rest) = text.split_once(&open)?.1.split_once(&close)?;
        text = rest;
        Some(inner)
    });
    pairs.last()
}

/// `text` without a Markdown code fence around it.
fn unfenced(text: &str) -> &str {
    let Some((opening, rest)) = text.split_once('\n') else { return text };
    let Some((body, closing)) = rest.rsplit_once('\n') else { return text };
    let is_fenced = matches!(opening.trim_end(), "```" | "```json") && closing.trim() == "```";
    if is_fenced { body.trim() } else { text }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn the_result_is_preferred_to_earlier_text() {
        let answer = AgentAnswer {
            result: "<a>final</a>".into(),
            earlier_text: "<a>draft</a> I will use <b> tags. <b> early </b>".into(),
        };
        let mut found = BTreeMap::new();
        OutputShape::Tags(vec!["a".into(), "b".into(), "c".into()]).collect(&answer, &mut found);
        assert_eq!(
            found,
            BTreeMap::from([("a".into(), "final".into()), ("b".into(), " early ".into())])
        );
    }

    #[test]
    fn only_a_surrounding_fence_is_removed() {
        assert_eq!(unfenced("```json\r\n{}\r\n```"), "{}");
        for text in ["```js\n{}\n```", "```{}```", "a\n```\n{}\n```"] {
            assert_eq!(unfenced(text), text);
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn the_last_closed_pair_wins(noise in "(</t>|<u>|é|\n){0,5}", body in "(<t>|</u>|é| ){0,5}") {
            let text = format!("{noise}<t>first</t>{noise}<t>{body}</t>{noise}<t>unclosed");
            prop_assert_eq!(last_pair(&text, "t"), Some(body.as_str()));
        }
    }
}
