//! The user's messages to a run's agent. They hold for the rest of the run, so each new session
//! gets them all.

use crate::agent::AgentRequest;
use crate::events::{Delivery, Reporter};

/// For a resumed session that has its task already.
pub const CARRY_ON: &str = "You were paused so that you could be given a message. Act on it, \
    carry on with the task from where you were, and end your answer as first instructed.";

/// `text` as the agent gets it.
fn framed(text: &str) -> String {
    format!("A message from the user, sent during this task:\n<message>\n{text}\n</message>")
}

/// The agent may read this after it has answered, and then its next answer is the one that counts.
pub fn live(text: &str) -> String {
    format!(
        "{}\nAct on it, finish the task, and end your answer as first instructed.",
        framed(text)
    )
}

#[derive(Default)]
pub struct Messages {
    all: Vec<String>,
    /// How many of them the latest session is known to have.
    in_session: usize,
}

impl Messages {
    /// Takes the oldest message from the run's inbox. Returns whether there was one.
    pub fn take(&mut self, report: &Reporter, delivery: Delivery) -> bool {
        report.deliver_message(delivery).map(|text| self.all.push(text)).is_some()
    }

    /// `request`, with the messages that its session lacks after the prompt.
    pub fn added_to(&mut self, request: &AgentRequest) -> AgentRequest {
        if request.resume_session.is_none() {
            self.in_session = 0;
        }
        let mut request = request.clone();
        for text in &self.all[self.in_session..] {
            request.prompt.extend(["\n\n", &framed(text)]);
        }
        request
    }

    /// Notes that the session has all but the last `unread`.
    pub fn mark_read(&mut self, unread: usize) {
        self.in_session = self.all.len().saturating_sub(unread);
    }

    pub fn has_unread(&self) -> bool {
        self.in_session < self.all.len()
    }
}
