//! What an agent has said in one turn, and whether that amounts to being done.

use crate::agent::{ContextWindow, Event, Usage};
use crate::process::Output;

/// How much of the agent's text is kept, for output tags that its result lacks.
const KEPT_TEXT_BYTES: usize = 8 * 1024 * 1024;

/// A line this much longer than every signal is not one with space around it.
const LINE_SLACK: usize = 1024;

pub struct Transcript<'a> {
    signals: &'a [String],
    /// The first of the signals that has stood alone on a finished line.
    stood_alone: Option<usize>,
    in_result: bool,
    /// The unfinished line, unless it is too long to matter.
    line: Option<String>,
    pub text: String,
    pub result: String,
    pub error: Option<String>,
    pub session_id: Option<String>,
    /// The latest report, and the sum of all.
    pub usage: Option<Usage>,
    pub total_usage: Option<Usage>,
    pub has_acted: bool,
    pub context_window: Option<ContextWindow>,
}

impl<'a> Transcript<'a> {
    pub fn new(signals: &'a [String]) -> Self {
        Self {
            signals,
            stood_alone: None,
            in_result: false,
            line: Some(String::new()),
            text: String::new(),
            result: String::new(),
            error: None,
            session_id: None,
            usage: None,
            total_usage: None,
            has_acted: false,
            context_window: None,
        }
    }

    pub fn record(&mut self, event: &Event) {
        match event {
            Event::Text { text } => return self.add_text(text),
            Event::ToolCall { .. } => self.has_acted = true,
            Event::Result { result, recovered } => {
                self.error.take_if(|_| *recovered);
                self.in_result = self.signals.iter().any(|signal| result.contains(signal));
                self.result.clone_from(result);
            }
            Event::SessionId { session_id } => self.session_id = Some(session_id.clone()),
            Event::Usage { usage } => {
                self.usage = Some(*usage);
                self.total_usage = Some(self.total_usage.map_or(*usage, |total| total + *usage));
            }
            Event::ContextWindow { context_window } => self.context_window = Some(*context_window),
            Event::Error { message } => self.error = Some(message.clone()),
        }
        // Text that follows anything else is a new message.
        self.end_line();
    }

    fn add_text(&mut self, text: &str) {
        let longest = self.signals.iter().map(String::len).max().unwrap_or(0) + LINE_SLACK;
        for (at, piece) in text.split('\n').enumerate() {
            if at > 0 {
                self.end_line();
            }
            self.line = self
                .line
                .take()
                .filter(|line| line.len() + piece.len() <= longest)
                .map(|line| line + piece);
        }
        if self.text.len() > 2 * KEPT_TEXT_BYTES {
            let cut =
                (self.text.len() - KEPT_TEXT_BYTES..).find(|at| self.text.is_char_boundary(*at));
            self.text.drain(..cut.unwrap_or(0));
        }
        self.text.push_str(text);
    }

    pub fn end_line(&mut self) {
        self.stood_alone = self.alone();
        self.line.get_or_insert_default().clear();
    }

    fn alone(&self) -> Option<usize> {
        let line = self.line.as_deref().map(str::trim).filter(|line| !line.is_empty());
        let now =
            line.and_then(|line| self.signals.iter().position(|signal| signal.trim() == line));
        now.into_iter().chain(self.stood_alone).min()
    }

    /// Whether the agent has said that it is done, though it may not have exited.
    pub fn has_signalled(&self) -> bool {
        self.in_result || self.alone().is_some()
    }

    /// The signal that ends the loop: anywhere in `output`, else alone on a line of the text.
    pub fn signal(&self, output: &str) -> Option<&'a String> {
        let in_output = self.signals.iter().find(|signal| output.contains(*signal));
        in_output.or_else(|| self.signals.get(self.alone()?))
    }

    /// Why an agent that failed did so, in its own words.
    pub fn complaint(&self) -> &str {
        self.error
            .as_deref()
            .map(str::trim)
            .filter(|error| !error.is_empty())
            .unwrap_or(self.result.trim())
    }

    /// Its complaint and its stderr, or with neither, the last that it printed.
    pub fn failure_detail(&self, output: &Output) -> String {
        let lines: Vec<_> = output.stdout.lines().filter(|line| !line.trim().is_empty()).collect();
        match (output.stderr.trim(), self.complaint()) {
            ("", "") => lines[lines.len().saturating_sub(20)..].join("\n"),
            (stderr, complaint) if stderr.contains(complaint) => stderr.into(),
            (stderr, complaint) => format!("{stderr}\n{complaint}").trim().into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn text(text: &str) -> Event {
        Event::Text { text: text.into() }
    }

    fn signalled(events: &[Event]) -> bool {
        let signals = ["DONE".to_owned()];
        let mut transcript = Transcript::new(&signals);
        events.iter().for_each(|event| transcript.record(event));
        assert_eq!(transcript.signal(&transcript.result).is_some(), transcript.has_signalled());
        transcript.has_signalled()
    }

    #[test]
    fn in_text_a_signal_counts_only_alone_on_its_line() {
        let tool = Event::ToolCall { name: "Bash".into(), args: String::new() };
        assert!(signalled(&[text("Testing."), tool.clone(), text("DONE"), tool, text("Bye")]));
        assert!(!signalled(&[text("I will say DONE\n")]));
        assert!(!signalled(&[text("DONE"), text(" is what I will say")]));
    }

    #[test]
    fn in_a_result_it_counts_anywhere_until_a_later_result() {
        let result = |result: &str| Event::result(result.into());
        assert!(signalled(&[result("all DONE")]));
        assert!(!signalled(&[result("all DONE"), result("one more thing")]));
    }

    #[test]
    fn noise_on_stderr_does_not_hide_the_agents_error() {
        let mut transcript = Transcript::new(&[]);
        transcript.record(&Event::Error { message: "quota".into() });
        let detail = |stderr: &str| {
            transcript.failure_detail(&Output { stderr: stderr.into(), ..Output::default() })
        };
        assert_eq!(
            [detail("noise\n"), detail(""), detail("no quota")],
            ["noise\nquota", "quota", "no quota"]
        );
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn how_text_is_split_makes_no_difference(said in "(DONE|x| |\n){0,8}", size in 1..6_usize) {
            let pieces: Vec<_> = said.as_bytes().chunks(size).map(|piece| text(str::from_utf8(piece).unwrap())).collect();
            prop_assert_eq!(signalled(&pieces), said.lines().any(|line| line.trim() == "DONE"));
        }
    }
}
