//! A dialogue's prompts, and the `<interaction>` block with which the agent ends each turn.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, from_str};

use crate::error::Result;
use crate::prompt::output::{OutputSchema, OutputShape, OutputSpec, Validation};
use crate::workflow::checkpoint::{Question, RawJson};

const INSTRUCTIONS: &str = r#"You are working with a person who is not at the terminal, and may take days to reply. End this turn with exactly one block of JSON between <interaction> and </interaction>, in one of two forms.

To ask the person something:
<interaction>{"kind": "question", "question": "...", "choices": ["...", "..."], "allowFreeText": true}</interaction>
"choices" is optional. Set "allowFreeText" to false if the answer must be one of them.

When the work is finished:
<interaction>{"kind": "completed", "output": ...}</interaction>
"output" is your result: any JSON value, or null.

- Ask one thing per turn, then stop. The answer comes as the next message. Never make one up, and never read one from the terminal or ask through a tool.
- Each turn has a new sandbox. Only this conversation and the repository's files carry over.
- Stay on the current branch. Do not merge or push."#;

pub(super) fn opening_prompt(brief: &str, questions_left: u64) -> String {
    let note = match questions_left {
        0 => "This is your last turn: finish without asking.".into(),
        count => format!("Questions that you may still ask: {count}."),
    };
    format!("{brief}\n\n{INSTRUCTIONS}\n- {note}")
}

/// The answer goes as a JSON string, so that nothing in it reads as part of the instructions.
pub(super) fn answer_prompt(answer: &str, questions_left: u64) -> String {
    let brief = format!("The person's answer, as a JSON string: {}", quote_answer(answer));
    opening_prompt(&brief, questions_left)
}

/// Escapes an `@` that starts a word, since Claude Code attaches the file that `@path` names.
fn quote_answer(answer: &str) -> String {
    let (mut json, mut is_in_word) = (String::new(), false);
    for next in Value::from(answer).to_string().chars() {
        match next {
            '@' if !is_in_word => json.push_str(r"\u0040"),
            _ => json.push(next),
        }
        is_in_word = next.is_ascii_alphanumeric();
    }
    json
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum InteractionBlock {
    Question(Question),
    Completed,
}

#[derive(Debug)]
pub(super) enum TurnEnd {
    Ask(Question),
    /// Holds the output as the agent wrote it.
    Complete(RawJson),
}

fn parse(json: &str) -> Result<TurnEnd, Validation> {
    let mut members: BTreeMap<String, RawJson> = from_str(json).map_err(invalid_json)?;
    // The output stays unparsed, so that serde's limits on depth and numbers don't apply to it.
    let output = members.remove("output");
    let rest = serde_json::to_string(&members).map_err(invalid_json)?;
    let invalid = |why: &str| Validation::Invalid(why.into());
    let no_output = invalid("output is missing");
    match from_str(&rest).map_err(invalid_json)? {
        InteractionBlock::Completed => output.map(TurnEnd::Complete).ok_or(no_output),
        InteractionBlock::Question(question) => {
            question.problem().map(invalid).map_or(Ok(TurnEnd::Ask(question)), Err)
        }
    }
}

fn invalid_json(error: serde_json::Error) -> Validation {
    let why = error.to_string();
    if error.is_data() { Validation::Invalid(why) } else { Validation::NotJson(why) }
}

/// Validates a turn's block as its structured output, and keeps the block that is valid.
#[derive(Default)]
pub(super) struct BlockReader(Mutex<Option<TurnEnd>>);

impl BlockReader {
    /// The agent gets one chance to repair an invalid block.
    pub fn output(self: &Arc<Self>) -> OutputSpec {
        let (tag, schema) = ("interaction".into(), Arc::clone(self) as _);
        OutputSpec { shape: OutputShape::Object { tag, schema }, max_retries: 1 }
    }

    pub fn take(&self) -> Option<TurnEnd> {
        self.0.lock().take()
    }
}

#[async_trait]
impl OutputSchema for BlockReader {
    async fn check(&self, json: &str) -> Result<Validation> {
        let keep = |read| *self.0.lock() = Some(read);
        Ok(parse(json).map(keep).err().unwrap_or(Validation::Valid))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_block_that_breaks_a_rule_is_refused() {
        for json in [
            r#"{"kind":"completed"}"#,
            r#"{"kind":"done","output":1}"#,
            r#"{"kind":"question"}"#,
            r#"{"kind":"question","question":" "}"#,
            r#"{"kind":"question","question":"?","choices":[]}"#,
            r#"{"kind":"question","question":"?","choices":["a","a"]}"#,
            r#"{"kind":"question","question":"?","choices":["a",""]}"#,
            r#"{"kind":"question","question":"?","choices":[1]}"#,
            r#"{"kind":"question","question":"?","allowFreeText":false}"#,
            r#"["completed"]"#,
        ] {
            assert!(matches!(parse(json), Err(Validation::Invalid(_))), "{json}");
        }
        assert!(matches!(parse("{"), Err(Validation::NotJson(_))));
    }

    #[test]
    fn null_is_an_output() {
        let read = parse(r#"{"kind":"completed","output":null,"note":1}"#);
        assert!(matches!(read, Ok(TurnEnd::Complete(output)) if output.get() == "null"));
    }

    #[test]
    fn an_answer_mentions_no_file() {
        assert_eq!(
            quote_answer("@a @@b ada@example.com"),
            r#""\u0040a \u0040\u0040b ada@example.com""#
        );
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_question_is_read_back_without_unknown_keys(text in "x(?s:.){0,20}") {
            let block = json!({ "kind": "question", "question": text, "choices": [text], "more": 1 });
            let choices = Some(vec![text.clone()]);
            let expected = Question { question: text, choices, allow_free_text: None };
            prop_assert!(matches!(parse(&block.to_string()), Ok(TurnEnd::Ask(read)) if read == expected));
        }

        #[test]
        fn any_answer_stays_on_its_own_line(answer in r"(?s:[@\\]|.){0,20}") {
            let prompt = answer_prompt(&answer, 1);
            let quoted = prompt.split('\n').next().unwrap().split_once(": ").unwrap().1;
            prop_assert_eq!(from_str::<String>(quoted).unwrap(), answer);
        }
    }
}
