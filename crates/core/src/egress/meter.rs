//! Counting the tokens that model APIs report in their replies, whoever in the sandbox asked.

use memchr::memmem;
use serde_json::Value;
use tokio::sync::watch;

use crate::events::{Spend, Usage};

/// Anthropic's and OpenAI's member is `usage`, and Google's `usageMetadata`.
const KEY: &[u8] = b"\"usage";
const MAX_USAGE_BYTES: usize = 4096;

#[derive(Clone, Default)]
pub struct TokenMeter(watch::Sender<Reading>);

#[derive(Default)]
struct Reading {
    usage: Option<Usage>,
    /// For `usage`.
    limit: Option<f64>,
}

impl Reading {
    fn tokens(&self) -> f64 {
        Spend { usage: self.usage, usd: None }.tokens().unwrap_or(0.0)
    }
}

/// Dropping it lifts the limit.
pub struct TokenLimit(TokenMeter);

impl Drop for TokenLimit {
    fn drop(&mut self) {
        self.0.0.send_modify(|reading| reading.limit = None);
    }
}

impl TokenMeter {
    /// Since the last [`Self::reset`].
    pub fn usage(&self) -> Option<Usage> {
        self.0.borrow().usage
    }

    /// Starts counting from zero, with what is left of the limit.
    pub fn reset(&self) {
        self.0.send_modify(|it| {
            *it = Reading { limit: it.limit.map(|limit| limit - it.tokens()), usage: None }
        });
    }

    pub fn limit_to(&self, tokens: Option<f64>) -> TokenLimit {
        self.0.send_modify(|reading| reading.limit = tokens);
        TokenLimit(self.clone())
    }

    pub fn is_over_limit(&self) -> bool {
        let reading = self.0.borrow();
        reading.limit.is_some_and(|limit| reading.tokens() > limit)
    }

    /// Returns once the usage is other than `known`.
    pub async fn changed_from(&self, known: Option<Usage>) {
        self.0.subscribe().wait_for(|reading| reading.usage != known).await.ok();
    }

    pub(super) fn reply(&self) -> ReplyMeter {
        ReplyMeter { meter: self.clone(), pending: Vec::new(), counted: [0.0; 4] }
    }
}

/// Reads one reply, which is JSON or a stream of events. Each report in it is of the whole call.
pub struct ReplyMeter {
    meter: TokenMeter,
    pending: Vec<u8>,
    counted: [f64; 4],
}

impl ReplyMeter {
    pub fn read(&mut self, chunk: &[u8]) {
        let text = [&self.pending, chunk].concat();
        let mut keep_from = text.len().saturating_sub(KEY.len() - 1);
        for at in memmem::find_iter(&text, KEY) {
            let member = &text[at..text.len().min(at + MAX_USAGE_BYTES)];
            match parse_member(member) {
                Some(usage) => self.count(&usage),
                None if member.len() < MAX_USAGE_BYTES => keep_from = keep_from.min(at),
                None => {}
            }
        }
        self.pending = text[keep_from..].into();
    }

    fn count(&mut self, usage: &Value) {
        let sum = |paths: &[&str]| {
            paths.iter().filter_map(|path| usage.pointer(path)?.as_f64()).sum::<f64>()
        };
        // OpenAI and Google count cached tokens as input too.
        let cached = sum(&[
            "/input_tokens_details/cached_tokens",
            "/prompt_tokens_details/cached_tokens",
            "/cachedContentTokenCount",
        ]);
        let written = sum(&["/input_tokens_details/cache_write_tokens"]);
        let counts = [
            sum(&["/input_tokens", "/prompt_tokens", "/promptTokenCount"]) - cached - written,
            sum(&["/cache_creation_input_tokens"]) + written,
            sum(&["/cache_read_input_tokens"]) + cached,
            sum(&[
                "/output_tokens",
                "/completion_tokens",
                "/candidatesTokenCount",
                "/thoughtsTokenCount",
            ]),
        ];
        let added: [f64; 4] = std::array::from_fn(|at| (counts[at] - self.counted[at]).max(0.0));
        if added != [0.0; 4] {
            self.counted = std::array::from_fn(|at| self.counted[at] + added[at]);
            let [input_tokens, cache_creation_input_tokens, cache_read_input_tokens, output_tokens] =
                added;
            let added = Usage {
                input_tokens,
                cache_creation_input_tokens,
                cache_read_input_tokens,
                output_tokens,
            };
            self.meter
                .0
                .send_modify(|it| it.usage = Some(it.usage.map_or(added, |usage| usage + added)));
        }
    }
}

/// The value of the member that `text` begins with. `None` if it is another, or is cut short.
fn parse_member(text: &[u8]) -> Option<Value> {
    let rest = text.strip_prefix(b"\"usage\"").or(text.strip_prefix(b"\"usageMetadata\""))?;
    serde_json::Deserializer::from_slice(rest.trim_ascii_start().strip_prefix(b":")?)
        .into_iter()
        .next()?
        .ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const REPLIES: [&str; 4] = [
        r#"data: {"message":{"usage":{"input_tokens":1,"cache_creation_input_tokens":20,"cache_read_input_tokens":300,"output_tokens":1}}}
data: {"text":"a \"usage\": {\"output_tokens\":9999}"}
data: {"usage":{"output_tokens":4000}}"#,
        r#"data: {"response":{"usage":null}}
data: {"usage":{"input_tokens":321,"input_tokens_details":{"cached_tokens":300,"cache_write_tokens":20},"output_tokens":4000}}"#,
        r#"{ "usage" : { "prompt_tokens": 321, "completion_tokens": 4000 } }"#,
        r#"{"usageMetadata":{"promptTokenCount":321,"candidatesTokenCount":3000,"thoughtsTokenCount":1000}}"#,
    ];

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn each_reply_is_counted_once_wherever_its_chunks_end(size in 1..200usize) {
            let meter = TokenMeter::default();
            for text in REPLIES {
                let mut reply = meter.reply();
                text.as_bytes().chunks(size).for_each(|chunk| reply.read(chunk));
                prop_assert_eq!(meter.0.borrow().tokens(), 4321.0, "{}", text);
                meter.reset();
            }
        }
    }
}
