//! Finding a completion signal in an agent's streamed text.
//!
//! Agents also mention the signal, as in "I will print DONE when the tests pass". Ending a run early
//! is worse than one iteration too many, so the signal counts only as a sentence of its own, or at
//! the end of a statement that the work is done, with no tool call after it.

/// How much of a long line is kept before a signal, to see the sentence that it is in.
const CONTEXT_BYTES: usize = 1024;

/// A statement that the work is done has one of these words.
const DONE_WORDS: &str = "done finished complete completed fixed implemented committed pass passed";

/// Any of these words makes the statement a plan, a condition or a denial.
const DOUBT_WORDS: &str = "will would should must need when once after before if until unless then \
    not no never";

#[derive(Default)]
pub struct SignalSearch<'a> {
    signals: &'a [String],
    /// The end of the unfinished line.
    line: String,
    is_in_code: bool,
    /// Whether the previous line ended in a colon.
    follows_colon: bool,
    /// The lowest index of a signal that a finished line had as a sentence of its own.
    stated: Option<usize>,
    /// The same for a signal that ended a longer sentence, since the last tool call.
    appended: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum SignalUse {
    Stated,
    Appended,
}

impl<'a> SignalSearch<'a> {
    pub fn new(signals: &'a [String]) -> Self {
        Self { signals, ..Self::default() }
    }

    pub fn add(&mut self, text: &str) {
        for (at, piece) in text.split('\n').enumerate() {
            if at > 0 {
                self.end_line();
            }
            self.line.push_str(piece);
        }
        let kept = self.signals.iter().map(String::len).max().unwrap_or(0) + CONTEXT_BYTES;
        if self.line.len() > 8 * kept {
            let cut = (self.line.len() - kept..).find(|at| self.line.is_char_boundary(*at));
            self.line.drain(..cut.unwrap_or(0));
        }
    }

    pub fn end_line(&mut self) {
        self.stated = self.in_line(SignalUse::Stated).into_iter().chain(self.stated).min();
        self.appended = self.in_line(SignalUse::Appended).into_iter().chain(self.appended).min();
        let line = self.line.trim();
        self.is_in_code ^= line.starts_with("```") && line.matches("```").count() == 1;
        if !line.is_empty() {
            self.follows_colon = line.trim_end_matches('*').ends_with(':');
        }
        self.line.clear();
    }

    pub fn note_tool_call(&mut self) {
        self.end_line();
        (self.appended, self.is_in_code, self.follows_colon) = (None, false, false);
    }

    /// Whether a signal is certain enough to stop an agent that does not exit.
    pub fn is_certain(&self) -> bool {
        self.stated.is_some() || self.in_line(SignalUse::Stated).is_some()
    }

    /// The index of the first signal that counts so far.
    pub fn found(&self) -> Option<usize> {
        let in_line = [SignalUse::Stated, SignalUse::Appended].map(|usage| self.in_line(usage));
        in_line.into_iter().chain([self.stated, self.appended]).flatten().min()
    }

    fn in_line(&self, wanted: SignalUse) -> Option<usize> {
        let line = &self.line;
        let usage = |before: &str, after: &str| match signal_use(before, after)? {
            _ if self.is_in_code => None,
            // After "I will end with:" or "Status:", only a later tool call shows it was a plan.
            SignalUse::Stated if self.follows_colon && before.trim().is_empty() => {
                Some(SignalUse::Appended)
            }
            usage => Some(usage),
        };
        self.signals.iter().map(|signal| signal.trim()).position(|signal| {
            let is_wanted =
                |(at, _)| usage(&line[..at], &line[at + signal.len()..]) == Some(wanted);
            !signal.is_empty() && line.contains(signal) && line.match_indices(signal).any(is_wanted)
        })
    }
}

/// How a signal is used, given the rest of its line. `None` is a mention.
fn signal_use(before: &str, after: &str) -> Option<SignalUse> {
    const FULL_STOPS: [char; 6] = ['.', '!', '?', '。', '！', '？'];
    let before = before.trim_end_matches('*');
    let after = after.trim_start_matches(['*', '.', '!', '。']);
    let ends_line = !after.contains(|c: char| c.is_alphanumeric() || "`'\"?".contains(c));
    let lead = before.trim_end();
    let is_list_number = lead.trim_matches([' ', '.']).parse::<u32>().is_ok();
    let runs_on = is_list_number || ["..", "e.g.", "i.e."].iter().any(|it| lead.ends_with(it));
    if lead.is_empty() || (lead.ends_with(FULL_STOPS) && !runs_on) {
        let starts_sentence =
            after.starts_with(' ') && after.trim().starts_with(char::is_uppercase);
        return (ends_line || starts_sentence).then_some(SignalUse::Stated);
    }
    let sentence = [". ", "! ", "? "].iter().filter_map(|stop| lead.rfind(stop)).max().unwrap_or(0);
    (ends_line && before.ends_with(' ') && says_done(&lead[sentence..]))
        .then_some(SignalUse::Appended)
}

fn says_done(sentence: &str) -> bool {
    let sentence = sentence.to_lowercase().replace('’', "'");
    let words = || sentence.split(|c: char| !c.is_alphanumeric() && c != '\'');
    let is_in = |list: &str, word: &str| list.split(' ').any(|it| it == word);
    words().any(|word| is_in(DONE_WORDS, word))
        && !words()
            .any(|word| is_in(DOUBT_WORDS, word) || word.ends_with("'ll") || word.ends_with("n't"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether `text` counts as it stands, and after a tool call.
    fn counts(text: &str) -> [bool; 2] {
        let signals = ["DONE".to_owned()];
        let mut search = SignalSearch::new(&signals);
        search.add(text);
        let at_once = search.found().is_some();
        search.note_tool_call();
        [at_once, search.found().is_some()]
    }

    #[test]
    fn a_sentence_of_its_own_always_counts() {
        let long = format!("{}. DONE", "é ".repeat(9000));
        for text in ["DONE", "I will stop. DONE\nBye", "Fixed! **DONE** Bye.", "Ok.DONE.", &long] {
            assert_eq!(counts(text), [true, true], "{text}");
        }
    }

    #[test]
    fn the_end_of_a_statement_counts_unless_the_agent_works_on() {
        for text in [
            "All tests pass: DONE",
            "It did not build. Now fixed ✅ DONE.\nBye",
            "My last line:\n\nDONE",
        ] {
            assert_eq!(counts(text), [true, false], "{text}");
        }
    }

    #[test]
    fn a_mention_never_counts() {
        let plans = ["I’ll finish with DONE", "When it passes: DONE.", "Ok. DONE comes later"];
        let quotes = ["Use `DONE`", "```\nDONE\n```", "1. Fix\n2. DONE", "A tag, e.g. DONE"];
        let others = [
            "It is not DONE",
            "UNDONE",
            "Is it DONE?",
            "Am Ende schreibe ich DONE",
            "The prompt asks for DONE",
        ];
        for text in [&plans[..], &quotes, &others].concat() {
            assert_eq!(counts(text), [false, false], "{text}");
        }
    }
}
