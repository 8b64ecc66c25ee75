//! Claude Code with its stdin kept open, so that it takes messages while it works.
//!
//! A `claude` that is a script, such as a wrapper or a test's stub, may read its stdin to the end.
//! So the command first prints which kind it has found, and a script gets only the plain prompt.

use bytes::Bytes;
use serde_json::json;
use tokio::sync::mpsc;

use crate::agent::json::{self, JsonExt};
use crate::agent::{InputState, LiveCommand, LiveInput};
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

impl ClaudeInput {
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
    fn read(&mut self, line: &str) -> bool {
        if self.prompt.is_some() && [IS_BINARY, IS_SCRIPT].contains(&line) {
            self.start(line == IS_BINARY);
            return false;
        }
        let names = [r#""type":"result""#, r#""isReplay":true"#, r#""type":"command_lifecycle""#];
        if !self.is_binary || !names.iter().any(|name| line.contains(name)) {
            return true;
        }
        let line = json::object(line);
        match line.text("type") {
            // The CLI still works through what it has been sent, and then exits.
            "result" => self.stdin = None,
            "user" if line.field("isReplay").as_bool() == Some(true) => {
                self.unread.retain(|id| id != line.text("uuid"));
                return false;
            }
            "command_lifecycle" => return false,
            _ => {}
        }
        true
    }

    fn state(&self) -> InputState {
        match (&self.prompt, self.is_binary, &self.stdin) {
            (Some(_), ..) | (None, true, None) => InputState::Busy,
            (None, true, Some(_)) => InputState::Open,
            (None, false, _) => InputState::Unsupported,
        }
    }

    fn send(&mut self, message: &str) -> bool {
        self.write_message(message).map(|id| self.unread.push(id)).is_some()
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
        assert!(input.read("a profile's greeting") && input.state() == InputState::Busy);
        assert!(!input.read(IS_SCRIPT) && input.state() == InputState::Unsupported);
        let chunks = [(); 2].map(|()| stdin.next().now_or_never().unwrap());
        assert_eq!(chunks, [Some("go".into()), None]);
    }

    #[test]
    fn a_message_is_unread_until_it_is_echoed_and_a_result_closes_stdin() {
        let LiveCommand { mut stdin, mut input, .. } = command("", "", "/go");
        input.read(IS_BINARY);
        assert_eq!(next_line(&mut stdin)["message"]["content"], "-\n/go");
        assert!(input.send("a \"b\"\nc") && input.unread() == 1);
        let mut echo = next_line(&mut stdin);
        assert_eq!(echo["message"]["content"], "a \"b\"\nc");
        echo["isReplay"] = true.into();
        assert!(!input.read(&echo.to_string()) && input.unread() == 0);

        assert!(input.read(r#"{"type":"assistant","input":{"type":"result"}}"#));
        assert_eq!(input.state(), InputState::Open);
        assert!(input.read(r#"{"is_error":false,"type":"result"}"#));
        assert!(!input.send("late") && stdin.next().now_or_never() == Some(None));
    }
}
