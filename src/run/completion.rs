//! Finding a completion signal in an agent's streamed text.
//!
//! Agents also mention the signal, as in "I will print DONE when the tests pass", and taking that
//! for the signal would end a run early. So it counts only as a sentence of its own, or at the end
//! of a plain statement after which the agent uses no more tools.

/// How much of a long line is kept before a signal, to see the sentence that it is in.
const CONTEXT_BYTES: usize = 1024;

/// Words that make a sentence a plan, a condition or a denial, or about the signal itself.
const MENTION_WORDS: &str = "will shall would should must going need when once if until unless \
    before then soon later next eventually finally \
    not no never cannot without yet say print output emit write reply respond end signal";

pub struct SignalSearch<'a> {
    signals: &'a [String],
    /// The end of the unfinished line.
    line: String,
    /// The first of the signals that a finished line had as its own sentence.
    stated: Option<usize>,
    /// The first that ended a longer sentence, since the last tool call.
    appended: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Usage {
    Stated,
    Appended,
}

impl<'a> SignalSearch<'a> {
    pub fn new(signals: &'a [String]) -> Self {
        Self { signals, line: String::new(), stated: None, appended: None }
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
        self.stated = self.in_line(Usage::Stated).into_iter().chain(self.stated).min();
        self.appended = self.in_line(Usage::Appended).into_iter().chain(self.appended).min();
        self.line.clear();
    }

    pub fn note_tool_call(&mut self) {
        self.end_line();
        self.appended = None;
    }

    /// Whether a signal is beyond doubt, so that an agent that lingers may be stopped.
    pub fn is_certain(&self) -> bool {
        self.stated.is_some() || self.in_line(Usage::Stated).is_some()
    }

    /// The index of the first signal that counts so far.
    pub fn found(&self) -> Option<usize> {
        let in_line = [Usage::Stated, Usage::Appended].map(|usage| self.in_line(usage));
        in_line.into_iter().chain([self.stated, self.appended]).flatten().min()
    }

    fn in_line(&self, wanted: Usage) -> Option<usize> {
        let line = &self.line;
        self.signals.iter().map(|signal| signal.trim()).position(|signal| {
            let is_wanted =
                |(at, _)| usage(&line[..at], &line[at + signal.len()..]) == Some(wanted);
            !signal.is_empty() && line.contains(signal) && line.match_indices(signal).any(is_wanted)
        })
    }
}

/// How a signal is used, given the rest of its line. `None` is a mention.
fn usage(before: &str, after: &str) -> Option<Usage> {
    const FULL_STOPS: [char; 6] = ['.', '!', '?', '。', '！', '？'];
    let before = before.trim_end_matches('*');
    let after = after.trim_start_matches(['*', '.', '!', '。']);
    let ends_line = !after.contains(|c: char| c.is_alphanumeric() || "`'\"?".contains(c));
    let lead = before.trim_end();
    if lead.is_empty() || lead.ends_with(FULL_STOPS) {
        let starts_sentence =
            after.starts_with(' ') && after.trim().starts_with(char::is_uppercase);
        return (ends_line || starts_sentence).then_some(Usage::Stated);
    }
    let sentence = [". ", "! ", "? "].iter().filter_map(|stop| lead.rfind(stop)).max().unwrap_or(0);
    let sentence = lead[sentence..].to_lowercase().replace('’', "'");
    let is_mention = sentence.split(|c: char| !c.is_alphanumeric() && c != '\'').any(|word| {
        word.ends_with("'ll")
            || word.ends_with("n't")
            || MENTION_WORDS.split(' ').any(|it| it == word)
    });
    (ends_line && before.ends_with(' ') && !is_mention).then_some(Usage::Appended)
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
        for text in ["All tests pass: DONE", "It did not build. Now it does ✅ DONE.\nBye"] {
            assert_eq!(counts(text), [true, false], "{text}");
        }
    }

    #[test]
    fn a_mention_never_counts() {
        let plans = ["I’ll finish with DONE", "When it passes: DONE.", "Ok. DONE comes later"];
        for text in
            plans.into_iter().chain(["It is not DONE", "UNDONE", "Use `DONE`", "Is it DONE?"])
        {
            assert_eq!(counts(text), [false, false], "{text}");
        }
    }
}
