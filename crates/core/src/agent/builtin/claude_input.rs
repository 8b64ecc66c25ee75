//! Claude Code with its stdin kept open, so that it takes messages while it works.
//!
//! A `claude` that is a script, such as a wrapper or a test's stub, may read its stdin to the end.
//! So the command first prints which kind it has found, and a script gets only the plain prompt.

use bytes::Bytes;
use serde_json::json;
use tokio::sync::mpsc;

use crate::agent::json::{self, JsonExt};
use crate::agent::{Events, InputState, LiveCommand, LiveInput};
use crate::events::Delivery;
use crate::process::Stdin;

pub const FLAGS: &str = "--input-format stream-json --replay-user-messages";

const IS_BINARY: &str = "sandcastle-input:stream-json";
const IS_SCRIPT: &str = "sandcastle-input:text";

/// Beyond this many messages that the CLI has not taken from the pipe, it is stopped and resumed.
const MAX_QUEUED: usize = 64;

/// `live` is `plain` with [`FLAGS`] in place of `-p -`.
pub fn command(live: &str, plain: &str, prompt: &str) -> LiveCommand {
    // `grep -I` finds nothing, and exits with 1, in a binary file.
    let command = format!(
        "grep -qI '' \"$(command -v claude)\" 2>/dev/null; if [ $? = 1 ]; \
         then echo {IS_BINARY}; {live}; else echo {IS_SCRIPT}; {plain}; fi"
    );
    let (sender, receiver) = mpsc::channel(MAX_QUEUED);
    let input = ClaudeInput {
        stdin: Some(sender),
        prompt: Some(prompt.into()),
        is_binary: false,
        unread: Vec::new(),
    };
    LiveCommand { command, stdin: Stdin::Stream(receiver), input: Box::new(input) }
}

struct ClaudeInput {
    stdin: Option<mpsc::Sender<Bytes>>,
    /// Until it has been sent.
    prompt: Option<String>,
    is_binary: bool,
    /// The ids of the messages that the CLI has not echoed, which it does as the model gets them.
    unread: Vec<String>,
}

enum LineKind {
    Result,
    Echo { id: String },
    Lifecycle,
    Other,
}

impl ClaudeInput {
    fn kind_of(&self, line: &str) -> LineKind {
        let names = [r#""type":"result""#, r#""isReplay":true"#, r#""type":"command_lifecycle""#];
        if !self.is_binary || !names.iter().any(|name| line.contains(name)) {
            return LineKind::Other;
        }
        let line = json::object(line);
        match line.text("type") {
            "result" => LineKind::Result,
            "user" if line.field("isReplay").as_bool() == Some(true) => {
                LineKind::Echo { id: line.text("uuid").into() }
            }
            "command_lifecycle" => LineKind::Lifecycle,
            _ => LineKind::Other,
        }
    }

    fn write(&self, text: String) -> bool {
        self.stdin.as_ref().is_some_and(|stdin| stdin.try_send(text.into()).is_ok())
    }

    /// Returns the message's id.
    fn write_message(&self, content: &str) -> Option<String> {
        let id = uuid::Uuid::new_v4().to_string();
        let message = json!({ "role": "user", "content": content });
        let line = json!({ "type": "user", "uuid": id, "message": message });
        self.write(format!("{line}\n")).then_some(id)
    }

    fn start(&mut self, is_binary: bool) {
        let Some(prompt) = self.prompt.take() else { return };
        self.is_binary = is_binary;
        if is_binary {
            // This is the text that `-p -` makes. It keeps a leading slash from being a command.
            self.write_message(&format!("-\n{prompt}"));
        } else {
            self.write(prompt);
            self.stdin = None;
        }
    }
}

impl LiveInput for ClaudeInput {
    fn read(&mut self, line: &str) -> Option<Events> {
        if self.prompt.is_some() && [IS_BINARY, IS_SCRIPT].contains(&line) {
            self.start(line == IS_BINARY);
            return None;
        }
        match self.kind_of(line) {
            // The CLI still works through what it has been sent, and then exits.
            LineKind::Result => self.stdin = None,
            LineKind::Echo { id } => {
                self.unread.retain(|unread| *unread != id);
                return None;
            }
            LineKind::Lifecycle => return None,
            LineKind::Other => {}
        }
        Some(Vec::new())
    }

    fn without_own_lines(&self, stdout: &str) -> String {
        let is_marker = |line: &str| [IS_BINARY, IS_SCRIPT].contains(&line.trim_end());
        // With no marker, stdout has been cut, perhaps in the middle of an echo.
        let is_cut = self.is_binary && !stdout.lines().any(is_marker);
        let is_agents = |line: &&str| {
            !is_marker(line) && matches!(self.kind_of(line), LineKind::Result | LineKind::Other)
        };
        stdout.split_inclusive('\n').skip(is_cut.into()).filter(is_agents).collect()
    }

    fn state(&self) -> InputState {
        match (&self.prompt, self.is_binary, &self.stdin) {
            (Some(_), ..) | (None, true, None) => InputState::Busy,
            (None, true, Some(_)) => InputState::Open,
            (None, false, _) => InputState::Unsupported,
        }
    }

    fn send(&mut self, message: &str) -> Option<Delivery> {
        self.unread.push(self.write_message(message)?);
        Some(Delivery::Live)
    }

    fn unread(&self) -> usize {
        self.unread.len()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use serde_json::Value;

    use super::*;

    fn next_line(stdin: &mut Stdin) -> Value {
        serde_json::from_slice(&stdin.next().now_or_never().unwrap().unwrap()).unwrap()
    }

    #[test]
    fn a_script_gets_the_plain_prompt_and_the_end_of_input() {
        let LiveCommand { mut stdin, mut input, .. } = command("", "", "go");
        assert!(input.read("a profile's greeting").is_some() && input.state() == InputState::Busy);
        assert!(input.read(IS_SCRIPT).is_none() && input.state() == InputState::Unsupported);
        let chunks = [(); 2].map(|()| stdin.next().now_or_never().unwrap());
        assert_eq!(chunks, [Some("go".into()), None]);
    }

    #[test]
    fn neither_the_marker_nor_an_echo_is_part_of_stdout() {
        let echo = r#"{"type":"user","isReplay":true,"message":"end with DONE"}"#;
        let mut input = command("", "", "end with DONE").input;
        input.read(IS_BINARY);
        assert_eq!(input.without_own_lines(&format!("{IS_BINARY}\n{echo}\nhi\n")), "hi\n");
        assert_eq!(input.without_own_lines(&format!("{}\nhi\n", &echo[35..])), "hi\n");
        let script = command("", "", "").input;
        assert_eq!(script.without_own_lines(&format!("{IS_SCRIPT}\nhi")), "hi");
    }

    #[test]
    fn a_message_is_unread_until_it_is_echoed_and_a_result_closes_stdin() {
        let LiveCommand { mut stdin, mut input, .. } = command("", "", "/go");
        input.read(IS_BINARY);
        assert_eq!(next_line(&mut stdin)["message"]["content"], "-\n/go");
        assert!(input.send("a \"b\"\nc").is_some() && input.unread() == 1);
        let mut echo = next_line(&mut stdin);
        assert_eq!(echo["message"]["content"], "a \"b\"\nc");
        echo["isReplay"] = true.into();
        assert!(input.read(&echo.to_string()).is_none() && input.unread() == 0);

        assert!(input.read(r#"{"type":"assistant","input":{"type":"result"}}"#).is_some());
        assert_eq!(input.state(), InputState::Open);
        assert!(input.read(r#"{"is_error":false,"type":"result"}"#).is_some());
        assert!(input.send("late").is_none() && stdin.next().now_or_never() == Some(None));
    }
}
