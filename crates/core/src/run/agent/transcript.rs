//! What an agent has reported in one turn, and whether it has signalled completion.

use std::path::PathBuf;

use serde::Serialize;

use super::completion::SignalSearch;
use crate::agent::{AgentEvent, ContextWindow, Usage};
use crate::process::Output;
use crate::secrets;

/// How much of the agent's text is kept, for output tags that its result lacks.
const KEPT_TEXT_BYTES: usize = 8 * 1024 * 1024;

/// An iteration's session and token counts.
#[derive(Debug, Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS), ts(optional_fields))]
pub struct IterationResult {
    /// Set if an agent of `retry.fallback` finished it: that agent's index there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fallback: Option<usize>,
    /// For `resumeSession`.
    pub session_id: Option<String>,
    /// The session's file on the host, if it was captured from a sandbox.
    pub session_file_path: Option<PathBuf>,
    pub usage: Option<Usage>,
    pub context_window: Option<ContextWindow>,
}

#[derive(Default)]
pub struct Transcript<'a> {
    signals: &'a [String],
    text_search: SignalSearch<'a>,
    result_has_signal: bool,
    pub text: String,
    pub result: String,
    pub error: Option<String>,
    pub iteration: IterationResult,
    /// The sum of all usage events. `iteration` has only the latest.
    pub total_usage: Option<Usage>,
    pub has_called_tool: bool,
}

impl<'a> Transcript<'a> {
    pub fn new(signals: &'a [String]) -> Self {
        Self { signals, text_search: SignalSearch::new(signals), ..Self::default() }
    }

    pub fn record(&mut self, event: &AgentEvent) {
        match event {
            AgentEvent::Text { text } => return self.add_text(text),
            AgentEvent::ToolCall { .. } => {
                self.has_called_tool = true;
                self.text_search.note_tool_call();
            }
            AgentEvent::Result { result, recovered } => {
                self.error.take_if(|_| *recovered);
                self.result_has_signal = self.signals.iter().any(|signal| result.contains(signal));
                self.result.clone_from(result);
            }
            AgentEvent::SessionId { session_id } => {
                self.iteration.session_id = Some(session_id.clone())
            }
            AgentEvent::Usage { usage } => {
                self.iteration.usage = Some(*usage);
                self.total_usage = Some(self.total_usage.map_or(*usage, |total| total + *usage));
            }
            AgentEvent::ContextWindow { context_window } => {
                self.iteration.context_window = Some(*context_window)
            }
            AgentEvent::Error { message } => self.error = Some(message.clone()),
        }
        // Text that follows anything else is a new message.
        self.end_line();
    }

    fn add_text(&mut self, text: &str) {
        self.text_search.add(text);
        if self.text.len() > 2 * KEPT_TEXT_BYTES {
            let cut =
                (self.text.len() - KEPT_TEXT_BYTES..).find(|at| self.text.is_char_boundary(*at));
            self.text.drain(..cut.unwrap_or(0));
        }
        self.text.push_str(text);
    }

    pub fn end_line(&mut self) {
        self.text_search.end_line();
    }

    /// What the agent said before a message from the user no longer counts as finishing.
    pub fn forget_signals(&mut self) {
        (self.text_search, self.result_has_signal) = (SignalSearch::new(self.signals), false);
    }

    /// Whether the agent has clearly signalled completion, though it may not have exited.
    pub fn has_signalled(&self) -> bool {
        self.result_has_signal || self.text_search.is_certain()
    }

    /// The completion signal that is anywhere in `output`, or else one that the text stated.
    pub fn signal(&self, output: &str) -> Option<&'a String> {
        let in_output = self.signals.iter().find(|signal| output.contains(*signal));
        in_output.or_else(|| self.signals.get(self.text_search.found()?))
    }

    /// A failed agent's own error message, or else its result.
    pub fn error_message(&self) -> &str {
        let error = self.error.as_deref().unwrap_or_default().trim();
        if error.is_empty() { self.result.trim() } else { error }
    }

    /// A failed agent's stderr and error message, or with neither, its last lines of stdout.
    pub fn failure_detail(&self, output: &Output) -> String {
        let [stdout, stderr] =
            [&output.stdout, &output.stderr].map(|it| secrets::redactor().redact_tail(it));
        let lines: Vec<_> = stdout.lines().filter(|line| !line.trim().is_empty()).collect();
        match (stderr.trim(), &*secrets::redact(self.error_message())) {
            ("", "") => lines[lines.len().saturating_sub(20)..].join("\n"),
            (stderr, message) if stderr.contains(message) => stderr.into(),
            (stderr, message) => format!("{stderr}\n{message}").trim().into(),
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
