//! Redacting secrets from everything that Sandcastle writes or shows.
//!
//! Each environment is [registered](register) as it is read. The list is process-wide, because one
//! call's secret can reach another's output: a run's can reach its workflow's checkpoint.

mod detect;
mod stream;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::{Bound, Range};
use std::sync::{Arc, LazyLock, OnceLock};

use aho_corasick::AhoCorasick;
use parking_lot::Mutex;

pub use self::detect::is_in;
pub use self::stream::{LineRedactor, TextRedactor};
use crate::error::{Error, ErrorKind};
use crate::process::Env;

static REDACTOR: LazyLock<Mutex<Arc<Redactor>>> = LazyLock::new(Mutex::default);

/// Redacts the secrets in `env` for the rest of the process.
pub fn register(env: &Env) {
    let mut found = Vec::from_iter(env.iter().flat_map(|(name, value)| detect::masks(name, value)));
    // Masking a password that is also the project's name would break the paths in our messages.
    let cwd = std::env::current_dir().unwrap_or_default();
    found.retain(|(text, _)| cwd.iter().all(|folder| folder != text.as_str()));
    let mut known = REDACTOR.lock();
    if found.iter().any(|(text, _)| !known.masks.contains_key(text)) {
        *known = Arc::new(Redactor::new(known.masks.clone().into_iter().chain(found).collect()));
    }
}

pub fn redactor() -> Arc<Redactor> {
    Arc::clone(&REDACTOR.lock())
}

/// `text` with `[$NAME]` in place of each known secret.
pub fn redact(text: &str) -> Cow<'_, str> {
    redactor().redact(text)
}

/// Redacts all text that `error` quotes. Branches, paths and ids stay, for scripts to act on.
pub fn redact_error(mut error: Error) -> Error {
    let quoted = match &mut *error.kind {
        ErrorKind::Exec { command, .. }
        | ErrorKind::GitSetupTimeout { command, .. }
        | ErrorKind::HookTimeout { command, .. } => Some(command),
        ErrorKind::CopyToWorktree { stderr, .. } => Some(stderr),
        ErrorKind::PromptExpansionTimeout { expression, .. } => Some(expression),
        ErrorKind::StructuredOutput { raw_matched, .. } => raw_matched.as_mut(),
        ErrorKind::Verification { output } => Some(output),
        _ => None,
    };
    for text in quoted.into_iter().chain([&mut error.message]) {
        *text = redact(text).into_owned();
    }
    error
}

/// A shorter part of a truncated secret is not masked, since ordinary text would match it.
const MIN_PARTIAL_BYTES: usize = 4;

/// This much of a secret's start, or half of a short secret, is unlikely to be ordinary text.
const DISTINCTIVE_PREFIX_BYTES: usize = 8;

#[derive(Default)]
pub struct Redactor {
    /// Each spelling of each secret, and its mask.
    masks: BTreeMap<String, Arc<str>>,
    /// Built on first use, since a call registers several environments in a row.
    searcher: OnceLock<Searcher>,
}

struct Searcher {
    automaton: Option<AhoCorasick>,
    /// The mask for each of the automaton's patterns.
    masks: Vec<Arc<str>>,
    is_first_byte: [bool; 256],
    longest: usize,
}

/// Where a secret is in a text, and its mask.
type SecretSpan<'a> = (Range<usize>, &'a str);

impl Redactor {
    fn new(masks: BTreeMap<String, Arc<str>>) -> Self {
        Self { masks, searcher: OnceLock::new() }
    }

    /// Replaces each of `values` with `mask`, whatever its name or form.
    pub fn masking(values: impl IntoIterator<Item = String>, mask: &str) -> Self {
        let spellings = values.into_iter().flat_map(|value| detect::spellings(value.trim()));
        Self::new(spellings.map(|text| (text, mask.into())).collect())
    }

    pub fn redact<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let spans = self.find(text);
        if spans.is_empty() { text.into() } else { masked(text, 0..text.len(), &spans).into() }
    }

    /// `text` with each secret replaced by `mask(variable name, secret)`.
    pub fn replace(&self, text: &str, mask: impl Fn(&str, &str) -> String) -> String {
        let (mut out, mut at) = (String::with_capacity(text.len()), 0);
        for (span, shown) in self.find(text) {
            let name = shown.trim_matches([':', '[', '$', ']', '@']);
            out.extend([&text[at..span.start], &mask(name, &text[span.clone()])]);
            at = span.end;
        }
        out + &text[at..]
    }

    /// Every substring of this `length` of every secret.
    pub fn substrings(&self, length: usize) -> impl Iterator<Item = &str> {
        self.masks.keys().flat_map(move |secret| {
            (length..=secret.len()).filter_map(move |end| secret.get(end - length..end))
        })
    }

    /// Like [`Self::redact`], for JSON whose strings may end inside a secret, as a streamed one can.
    fn redact_json(&self, json: &str) -> String {
        let json = self.redact(json);
        let strings = json.split('"').map(|text| match self.distinctive_partial_match(text) {
            Some(span) => masked(text, 0..text.len(), &[span]).into(),
            None => Cow::Borrowed(text),
        });
        Vec::from_iter(strings).join("\"")
    }

    /// Like [`Self::redact`], for the end of a longer text, which may begin inside a secret.
    pub fn redact_tail(&self, text: &str) -> String {
        let cut = self.masks.iter().filter_map(|(secret, mask)| {
            let mut rests = secret.char_indices().map(|(at, _)| &secret[at..]);
            let rest = rests.find(|it| it.len() >= MIN_PARTIAL_BYTES && text.starts_with(it))?;
            Some((0..rest.len(), &**mask))
        });
        masked(text, 0..text.len(), &merged(cut.chain(self.find(text)).collect()))
    }

    /// The secrets in `text`, in order and without overlaps.
    fn find(&self, text: &str) -> Vec<SecretSpan<'_>> {
        let Searcher { automaton, masks, .. } = self.searcher();
        let found = automaton.iter().flat_map(|automaton| automaton.find_overlapping_iter(text));
        merged(found.map(|found| (found.range(), &*masks[found.pattern().as_usize()])).collect())
    }

    /// Like [`Self::find`], for text that can't wait for the rest of a secret that it may end in.
    fn find_with_partial(&self, text: &str) -> Vec<SecretSpan<'_>> {
        merged(self.find(text).into_iter().chain(self.distinctive_partial_match(text)).collect())
    }

    /// Where the longest ending of `text` that could be the start of a secret begins.
    fn partial_start(&self, text: &str) -> Option<usize> {
        self.partial_match(text).map(|(at, ..)| at)
    }

    /// A partial match that is long enough to mask without seeing the rest.
    fn distinctive_partial_match(&self, text: &str) -> Option<SecretSpan<'_>> {
        let (at, secret, mask) = self.partial_match(text)?;
        let shortest = (secret.len() / 2).clamp(MIN_PARTIAL_BYTES, DISTINCTIVE_PREFIX_BYTES);
        (text.len() - at >= shortest).then_some((at..text.len(), mask))
    }

    /// [`Self::partial_start`], with the secret and its mask.
    fn partial_match(&self, text: &str) -> Option<(usize, &str, &str)> {
        let Searcher { is_first_byte, longest, .. } = self.searcher();
        let starts = text.len().saturating_sub(*longest)..text.len();
        starts.filter(|at| is_first_byte[usize::from(text.as_bytes()[*at])]).find_map(|at| {
            let end = text.get(at..)?;
            let after = (Bound::Excluded(end), Bound::Unbounded);
            let (secret, mask) = self.masks.range::<str, _>(after).next()?;
            secret.starts_with(end).then_some((at, &**secret, &**mask))
        })
    }

    fn searcher(&self) -> &Searcher {
        self.searcher.get_or_init(|| {
            let (mut patterns, mut masks, mut is_first_byte) = (vec![], vec![], [false; 256]);
            for (secret, mask) in &self.masks {
                secret.bytes().take(1).for_each(|byte| is_first_byte[usize::from(byte)] = true);
                patterns.push(secret.as_str());
                patterns.extend(detect::fragments(secret));
                masks.resize(patterns.len(), Arc::clone(mask));
            }
            let longest = self.masks.keys().map(String::len).max().unwrap_or(0);
            // Building fails only beyond two billion states, which no environment can hold.
            let automaton = (longest > 0).then(|| AhoCorasick::new(patterns).ok()).flatten();
            Searcher { automaton, masks, is_first_byte, longest }
        })
    }
}

/// Joins spans that overlap, under the mask of the first and longest.
fn merged(mut spans: Vec<SecretSpan<'_>>) -> Vec<SecretSpan<'_>> {
    spans.sort_by_key(|(at, _)| (at.start, std::cmp::Reverse(at.end)));
    spans.dedup_by(|(next, _), (kept, _)| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    spans
}

/// The `part` of `text`, with a mask for each of `spans` that reaches into it.
fn masked(text: &str, part: Range<usize>, spans: &[SecretSpan<'_>]) -> String {
    let (mut out, mut at) = (String::with_capacity(part.len()), part.start);
    for (span, mask) in spans {
        if span.start.max(at) < span.end.min(part.end) {
            out.extend([&text[at..span.start.max(at)], *mask]);
            at = span.end.min(part.end);
        }
    }
    out + &text[at..part.end]
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn secrets(env: &[(&str, &str)]) -> Redactor {
        Redactor::new(env.iter().flat_map(|(name, value)| detect::masks(name, value)).collect())
    }

    #[test]
    fn secrets_that_overlap_leave_nothing_of_either() {
        let secrets = secrets(&[("A_KEY", "one-two-three"), ("B_KEY", "three-four")]);
        assert_eq!(secrets.redact("é one-two-three-four, three-four"), "é [$A_KEY], [$B_KEY]");
    }

    #[test]
    fn given_values_are_masked_whatever_their_form_unless_short() {
        let redactor = Redactor::masking([" plain \"words\" ".into(), "short".into()], "[x]");
        assert_eq!(redactor.redact(r#"plain "words", plain \"words\", short"#), "[x], [x], short");
    }

    #[test]
    fn a_tail_may_begin_inside_a_secret() {
        let secrets = secrets(&[("PASSWORD", "correct-horse")]);
        assert_eq!(secrets.redact_tail("t-horse correct-horse"), "[$PASSWORD] [$PASSWORD]");
        assert_eq!(secrets.redact_tail("see t-horse"), "see t-horse");
    }
}
