//! Waiting out a tracker's or a forge's 5xx, rate limit or outage.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use crate::cancel::{self, Cancel, unless_cancelled};
use crate::error::{Error, Result};
use crate::events::Reporter;
use crate::events::sanitize::first_line;

const FIRST_DELAY: Duration = Duration::from_millis(500);
const MAX_DELAY: Duration = Duration::from_secs(60);
const MAX_WAIT: Duration = Duration::from_secs(6 * 3600);

/// For a failure that may as well be a wrong address, or a bug in the user's own tracker.
const MAX_DOUBTFUL_WAIT: Duration = Duration::from_secs(30);

/// For such a bug at the very start, when the user is still watching.
const MAX_FIRST_WAIT: Duration = Duration::from_secs(4);

/// The cause of an [`Error`] that waiting may cure.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum Outage {
    #[error("the server failed, or has a rate limit")]
    Refused { retry_after: Option<Duration> },
    #[error("the server did not answer")]
    Unreachable,
    #[error("a program or a script's function failed")]
    Unexplained,
}

impl Outage {
    pub fn of(error: &Error) -> Option<Self> {
        error.cause.as_ref()?.downcast_ref().copied()
    }

    /// Guesses from the message of git, or of the user's own tracker.
    pub fn in_message(message: &str) -> Option<Self> {
        static PATTERNS: LazyLock<[Option<Regex>; 2]> = LazyLock::new(|| {
            [
                r"(?i)(^|[\s(])(50[0234]|429)\b|rate.?limit|too many requests|service unavailable",
                r"(?i)ECONN|ETIMEDOUT|EAI_AGAIN|ENOTFOUND|fetch failed|timed out|could not resolve host|(failed to|couldn't|unable to) connect|connection (refused|reset|closed)|empty reply|hung up unexpectedly",
            ]
            .map(|pattern| Regex::new(pattern).ok())
        });
        let kinds = [Self::Refused { retry_after: None }, Self::Unreachable];
        let mut found = PATTERNS.iter().zip(kinds);
        found.find_map(|(pattern, kind)| pattern.as_ref()?.is_match(message).then_some(kind))
    }

    /// Marks a failure of a program or a script as one to try again.
    pub fn suspect(error: Error) -> Error {
        let outage = Self::in_message(&error.message).unwrap_or(Self::Unexplained);
        Error::plain(error.message).caused_by(outage)
    }
}

/// Repeats steps that fail with an [`Outage`].
#[derive(Clone, Copy)]
pub struct OutageRetry<'a> {
    pub report: &'a Reporter,
    pub cancel: &'a Cancel,
    /// Whether the server has answered before, so that its address is known to be right.
    pub has_connected: bool,
}

impl OutageRetry<'_> {
    /// `step` must be safe to repeat, and to drop.
    pub async fn run<T, F: Future<Output = Result<T>>>(self, step: impl Fn() -> F) -> Result<T> {
        self.repeat(|| async { unless_cancelled(self.cancel, step()).await? }).await
    }

    /// Like [`Self::run`], for a git command, which watches the token itself.
    pub async fn run_git<T, F: Future<Output = Result<T>>>(
        self,
        step: impl Fn() -> F,
    ) -> Result<T> {
        let classify = |error: Error| match Outage::in_message(&error.message) {
            Some(outage) => error.caused_by(outage),
            None => error,
        };
        self.repeat(|| async { step().await.map_err(classify) }).await
    }

    async fn repeat<T, F: Future<Output = Result<T>>>(self, step: impl Fn() -> F) -> Result<T> {
        let (mut delay, mut waited) = (FIRST_DELAY, Duration::ZERO);
        loop {
            let error = match Box::pin(step()).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            let (wait, limit) = match Outage::of(&error) {
                Some(Outage::Refused { retry_after }) => {
                    (retry_after.unwrap_or_default().max(delay), MAX_WAIT)
                }
                Some(Outage::Unreachable) if self.has_connected => (delay, MAX_WAIT),
                Some(Outage::Unexplained) if !self.has_connected => (delay, MAX_FIRST_WAIT),
                Some(_) => (delay, MAX_DOUBTFUL_WAIT),
                None => return Err(error),
            };
            if waited.saturating_add(wait) > limit {
                return Err(error);
            }
            if waited.is_zero() || wait > MAX_DELAY {
                let (why, seconds) = (first_line(&error.message), wait.as_secs().max(1));
                self.report.notice(&format!("{why}\n  Trying again in {seconds}s."));
            }
            unless_cancelled(self.cancel, cancel::sleep(wait)).await?;
            (delay, waited) = ((delay * 2).min(MAX_DELAY), waited + wait);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outage_is_told_from_a_refusal() {
        let kind = |message| match Outage::in_message(message) {
            Some(Outage::Refused { .. }) => "refused",
            Some(_) => "unreachable",
            None => "other",
        };
        for (message, expected) in [
            ("The requested URL returned error: 502", "refused"),
            ("API rate limit exceeded", "refused"),
            ("Failed to connect to 127.0.0.1 port 5000", "unreachable"),
            ("ssh: Could not resolve hostname forge", "unreachable"),
            ("The requested URL returned error: 403", "other"),
            ("rejected: sandcastle/task-503 (fetch first)", "other"),
        ] {
            assert_eq!(kind(message), expected, "{message}");
        }
    }
}
