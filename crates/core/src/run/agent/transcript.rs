//! What an agent has said in one turn, and whether that amounts to being done.

use super::completion::SignalSearch;
use crate::agent::{AgentEvent, ContextWindow, Usage};
use crate::process::Output;
use crate::secrets;

/// How much of the agent's text is kept, for output tags that its result lacks.
const KEPT_TEXT_BYTES: usize = 8 * 1024 * 1024;

pub struct Transcript<'a> {
    signals: &'a [String],
    in_text: SignalSearch<'a>,
    in_result: bool,
    pub text: String,
    pub result: String,
    pub error: Option<String>,
    pub session_id: Option<String>,
    /// The latest report, and the sum of all.
    pub usage: Option<Usage>,
    pub total_usage: Option<Usage>,
    pub has_called_tool: bool,
    pub context_window: Option<ContextWindow>,
}

impl<'a> Transcript<'a> {
    pub fn new(signals: &'a [String]) -> Self {
        Self {
            signals,
            in_text: SignalSearch::new(signals),
            in_result: false,
            text: String::new(),
            result: String::new(),
            error: None,
            session_id: None,
            usage: None,
            total_usage: None,
            has_called_tool: false,
            context_window: None,
        }
    }

    pub fn record(&mut self, event: &AgentEvent) {
        match event {
            AgentEvent::Text { text } => return self.add_text(text),
            AgentEvent::ToolCall { .. } => {
                self.has_called_tool = true;
                self.in_text.note_tool_call();
            }
            AgentEvent::Result { result, recovered } => {
                self.error.take_if(|_| *recovered);
                self.in_result = self.signals.iter().any(|signal| result.contains(signal));
                self.result.clone_from(result);
            }
            AgentEvent::SessionId { session_id } => self.session_id = Some(session_id.clone()),
            AgentEvent::Usage { usage } => {
                self.usage = Some(*usage);
                self.total_usage = Some(self.total_usage.map_or(*usage, |total| total + *usage));
            }
            AgentEvent::ContextWindow { context_window } => {
                self.context_window = Some(*context_window)
            }
            AgentEvent::Error { message } => self.error = Some(message.clone()),
        }
        // Text that follows anything else is a new message.
        self.end_line();
    }

    fn add_text(&mut self, text: &str) {
        self.in_text.add(text);
        if self.text.len() > 2 * KEPT_TEXT_BYTES {
            let cut =
                (self.text.len() - KEPT_TEXT_BYTES..).find(|at| self.text.is_char_boundary(*at));
            self.text.drain(..cut.unwrap_or(0));
        }
        self.text.push_str(text);
    }

    pub fn end_line(&mut self) {
        self.in_text.end_line();
    }

    /// Whether the agent has said that it is done, though it may not have exited.
    pub fn has_signalled(&self) -> bool {
        self.in_result || self.in_text.is_certain()
    }

    /// The signal that ends the loop: anywhere in `output`, else one that the text gave.
    pub fn signal(&self, output: &str) -> Option<&'a String> {
        let in_output = self.signals.iter().find(|signal| output.contains(*signal));
        in_output.or_else(|| self.signals.get(self.in_text.found()?))
    }

    /// Why an agent that failed did so, in its own words.
    pub fn error_message(&self) -> &str {
        self.error
            .as_deref()
            .map(str::trim)
            .filter(|error| !error.is_empty())
            .unwrap_or(self.result.trim())
    }

    /// Its complaint and its stderr, or with neither, the last that it printed.
    pub fn failure_detail(&self, output: &Output) -> String {
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| secrets::redactor().redact_tail(it));
        let lines: Vec<_> = stdout.lines().filter(|line| !line.trim().is_empty()).collect();
        match (stderr.trim(), &*secrets::redact(self.error_message())) {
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

    fn text(text: &str) -> AgentEvent {
        AgentEvent::Text { text: text.into() }
    }

    fn signalled(events: &[AgentEvent]) -> bool {
        let signals = ["DONE".to_owned()];
        let mut transcript = Transcript::new(&signals);
        events.iter().for_each(|event| transcript.record(event));
        let is_found = transcript.signal(&transcript.result).is_some();
        assert!(is_found || !transcript.has_signalled());
        is_found
    }

    #[test]
    fn in_text_a_signal_counts_unless_it_is_only_mentioned() {
        let tool = AgentEvent::ToolCall { name: "Bash".into(), args: String::new() };
        assert!(signalled(&[text("Testing."), tool.clone(), text("DONE"), tool, text("Bye")]));
        assert!(!signalled(&[text("I will say DONE\n")]));
        assert!(!signalled(&[text("DONE"), text(" is what I will say")]));
    }

    #[test]
    fn in_a_result_it_counts_anywhere_until_a_later_result() {
        let result = |result: &str| AgentEvent::result(result.into());
        assert!(signalled(&[result("all DONE")]));
        assert!(!signalled(&[result("all DONE"), result("one more thing")]));
    }

    #[test]
    fn noise_on_stderr_does_not_hide_the_agents_error() {
        let mut transcript = Transcript::new(&[]);
        transcript.record(&AgentEvent::Error { message: "quota".into() });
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
            prop_assert_eq!(signalled(&pieces), signalled(&[text(&said)]));
            prop_assert!(signalled(&pieces) || !said.lines().any(|line| line.trim() == "DONE"));
        }
    }
}
