//! Waiting out a usage limit or an overloaded API.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

use crate::agent::meter::{FailureCause, FailureReason};
use crate::cancel::{Timeout, unless_cancelled};
use crate::error::Result;
use crate::events::{EventKind, Reporter, RetryReason};
use crate::process::{Host, local_time};
use crate::run::Caller;

/// Outlasts the five-hour windows of subscriptions, and not their weekly ones.
pub const DEFAULT_MAX_WAIT: Timeout = Timeout::seconds(6.0 * 3600.0);

const MAX_BACKOFF_SECONDS: f64 = 900.0;

/// Timers stand still while a laptop sleeps, so the wall clock is read this often.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy)]
pub struct RetryPolicy {
    /// Tries in all, the first included. A whole number, or infinity.
    pub attempts: f64,
    pub max_wait: Timeout,
}

#[derive(Debug, PartialEq)]
pub enum RetryDecision {
    Wait(Duration),
    /// With a line for the error, if waiting could have helped.
    GiveUp(Option<String>),
    /// The limit resets then, which is beyond the longest wait.
    TooLate(DateTime<Utc>),
}

impl RetryPolicy {
    /// What to do after `tries` failures. `jitter` is from 0 to 1.
    pub fn decide(
        &self,
        trouble: FailureCause,
        tries: u32,
        now: DateTime<Utc>,
        jitter: f64,
    ) -> RetryDecision {
        let first_seconds = match trouble.reason {
            FailureReason::UsageLimit => 10.0,
            FailureReason::Overloaded => 2.0,
            FailureReason::Auth | FailureReason::Other => return RetryDecision::GiveUp(None),
        };
        if f64::from(tries) >= self.attempts {
            let why = format!("Gave up after {tries} attempt(s). Raise retry.attempts for more.");
            return RetryDecision::GiveUp(Some(why));
        }
        let longest = self.max_wait.duration();
        let wait = match trouble.resets_at.and_then(|at| Some((at, (at - now).to_std().ok()?))) {
            Some((at, wait)) if wait > longest => return RetryDecision::TooLate(at),
            // Clocks differ, and parallel runs should not all return at once.
            Some((_, wait)) => (wait + Duration::from_secs_f64(1.0 + 2.0 * jitter)).min(longest),
            None => {
                let seconds = first_seconds * 3_f64.powf(f64::from(tries) - 1.0);
                let ceiling = Duration::from_secs_f64(seconds.min(MAX_BACKOFF_SECONDS));
                ceiling.min(longest).mul_f64(0.5 + jitter / 2.0)
            }
        };
        RetryDecision::Wait(wait)
    }

    pub fn too_late(&self, host: &Host, resets_at: DateTime<Utc>) -> String {
        format!(
            "It resets at {}, which is further off than retry.maxWaitSeconds ({}).",
            local(host, resets_at),
            self.max_wait.duration().as_secs_f64()
        )
    }
}

pub fn jitter() -> f64 {
    f64::from(uuid::Uuid::new_v4().as_fields().0) / f64::from(u32::MAX)
}

pub async fn wait(
    reason: FailureReason,
    duration: Duration,
    report: &Reporter,
    caller: &Caller,
) -> Result<()> {
    let cancel = &caller.cancel;
    let until = Utc::now() + TimeDelta::from_std(duration).unwrap_or_default();
    let reason = match reason {
        FailureReason::UsageLimit => RetryReason::UsageLimit,
        _ => RetryReason::Overloaded,
    };
    report.emit(EventKind::WaitingToRetry {
        reason,
        until: jiff::Timestamp::from_millisecond(until.timestamp_millis()).unwrap_or_default(),
        duration_ms: duration.as_millis() as u64,
    });
    while let Ok(left) = (until - Utc::now()).to_std() {
        unless_cancelled(cancel, tokio::time::sleep(left.min(CLOCK_CHECK_INTERVAL))).await?;
    }
    Ok(())
}

fn local(host: &Host, time: DateTime<Utc>) -> impl std::fmt::Display {
    local_time(host, time).format("%Y-%m-%d %H:%M:%S %:z")
}

#[cfg(test)]
mod tests {
    use super::*;

    const RETRY: RetryPolicy =
        RetryPolicy { attempts: f64::INFINITY, max_wait: Timeout::seconds(3600.0) };

    fn seconds(
        retry: RetryPolicy,
        reason: FailureReason,
        resets_in: Option<i64>,
        tries: u32,
    ) -> Option<[u64; 2]> {
        let now = DateTime::UNIX_EPOCH;
        let trouble =
            FailureCause { reason, resets_at: resets_in.map(|s| now + TimeDelta::seconds(s)) };
        match [0.0, 1.0].map(|jitter| retry.decide(trouble, tries, now, jitter)) {
            [RetryDecision::Wait(least), RetryDecision::Wait(most)] => {
                Some([least.as_secs(), most.as_secs()])
            }
            _ => None,
        }
    }

    #[test]
    fn backing_off_grows_to_a_ceiling_and_keeps_its_jitter_there() {
        let waits = [1, 2, 3, u32::MAX].map(|n| seconds(RETRY, FailureReason::Overloaded, None, n));
        assert_eq!(waits, [[1, 2], [3, 6], [9, 18], [450, 900]].map(Some));
        let brief = RetryPolicy { max_wait: Timeout::seconds(4.0), ..RETRY };
        assert_eq!(seconds(brief, FailureReason::UsageLimit, None, 5), Some([2, 4]));
    }

    #[test]
    fn a_reset_is_waited_for_unless_it_is_past_or_too_far_off() {
        let waits =
            [100, 3600, 3601, -5].map(|s| seconds(RETRY, FailureReason::UsageLimit, Some(s), 1));
        assert_eq!(waits, [Some([101, 103]), Some([3600, 3600]), None, Some([5, 10])]);
    }
}
