//! `services`: containers that run beside a sandbox, such as its database.
//!
//! They share the sandbox's network namespace, as a pod's containers do, and their names resolve to
//! its loopback address. So they need no network of their own, and have none that the sandbox lacks.

use std::time::Duration;

use crate::cancel::Timeout;
use crate::error::Error;
use crate::events::tail;
use crate::process::Env;

pub const READY_TIMEOUT: Timeout = Timeout::seconds(60.0);
pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(100);
pub(super) const ADDRESS: &str = "127.0.0.1";
pub(super) const LOG_LINES: usize = 100;

#[derive(Debug, Clone)]
pub struct Service {
    /// Its host name.
    pub name: String,
    pub image: String,
    pub env: Env,
    /// These replace the image's.
    pub entrypoint: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    /// Runs in the service's container, and exits with 0 once that is ready.
    pub ready: Option<Vec<String>>,
    pub ready_timeout: Timeout,
}

impl Service {
    /// Whether it is a host name that can also be part of a container's name in a pod.
    pub fn is_name(name: &str) -> bool {
        let is_label = name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let is_word = name.starts_with(char::is_alphabetic) && !name.ends_with('-');
        is_label && is_word && name.len() <= 50 && name != "localhost"
    }

    pub(super) fn mentions(&self, port: u16) -> bool {
        let texts = self.env.values().chain(self.command.iter().flatten());
        texts
            .flat_map(|it| it.split(|c: char| !c.is_ascii_digit()))
            .any(|it| it.parse() == Ok(port))
    }

    /// `awaited` says what had yet to happen.
    pub(super) fn timed_out(&self, awaited: &str, log: &str) -> Error {
        let advice = "Raise its readyTimeoutMs if it needs longer.";
        self.failure(
            &format!("was not ready after {}: {awaited}\n{advice}", self.ready_timeout),
            log,
        )
    }

    pub(super) fn exited(&self, code: &serde_json::Value, log: &str) -> Error {
        let is_clash = log.to_lowercase().contains("address already in use");
        let advice =
            if is_clash { " A sandbox's services each need a port of their own." } else { "" };
        self.failure(&format!("exited with code {code} as it started.{advice}"), log)
    }

    fn failure(&self, problem: &str, log: &str) -> Error {
        let log = match tail::last_lines(log) {
            log if log.is_empty() => "Its log is empty.".into(),
            log => format!("The end of its log:\n{log}"),
        };
        Error::plain(format!("The service '{}' {problem}\n{log}", self.name))
    }
}
