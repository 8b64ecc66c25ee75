//! Waiting out a usage limit or an overloaded API.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::agent::Agent;
use crate::agent::failure::FailureCause;
use crate::cancel::{Cancel, Timeout, unless_cancelled};
use crate::error::{FailureReason, Result};
use crate::events::{EventKind, Reporter, RetryReason};
use crate::process::{Host, time_zone};

/// Longer than a subscription's five-hour window, and shorter than its weekly one.
pub const DEFAULT_MAX_WAIT: Timeout = Timeout::seconds(6.0 * 3600.0);

const MAX_BACKOFF_SECONDS: f64 = 900.0;

/// Timers stop while a laptop sleeps, so the wall clock is checked this often.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct RetryPolicy {
    /// The most tries, including the first. A whole number, or infinity. One try is of all the agents.
    pub attempts: f64,
    pub max_wait: Timeout,
    pub fallback: Vec<Agent>,
}

pub(super) enum RetryDecision {
    Wait(Duration),
    /// With a line to add to the error.
    GiveUp(String),
}

impl RetryPolicy {
    /// What to do after `tries` failures. `jitter` is from 0 to 1.
    pub(super) fn decide(
        &self,
        cause: FailureCause,
        tries: u32,
        now: Timestamp,
        jitter: f64,
        host: &Host,
    ) -> RetryDecision {
        let first_seconds = if cause.reason == FailureReason::UsageLimit { 10.0 } else { 2.0 };
        if f64::from(tries) >= self.attempts {
            let why = format!("Gave up after {tries} attempt(s). Raise retry.attempts for more.");
            return RetryDecision::GiveUp(why);
        }
        let longest = self.max_wait.duration();
        let Some(reset) = cause.resets_at.filter(|reset| *reset >= now) else {
            let seconds = first_seconds * 3_f64.powf(f64::from(tries) - 1.0);
            let ceiling = Duration::from_secs_f64(seconds.min(MAX_BACKOFF_SECONDS));
            return RetryDecision::Wait(ceiling.min(longest).mul_f64(0.5 + jitter / 2.0));
        };
        let wait = reset.duration_since(now).unsigned_abs();
        if wait > longest {
            return RetryDecision::GiveUp(format!(
                "It resets at {}, which is further off than retry.maxWaitSeconds ({}).",
                reset.to_zoned(time_zone(host)).strftime("%Y-%m-%d %H:%M:%S %:z"),
                longest.as_secs_f64()
            ));
        }
        // A little extra, since clocks differ and parallel runs should not all retry at once.
        RetryDecision::Wait((wait + Duration::from_secs_f64(1.0 + 2.0 * jitter)).min(longest))
    }
}

/// `None` for a failure that a wait would not get past.
pub fn reason_to_retry(reason: FailureReason) -> Option<RetryReason> {
    match reason {
        FailureReason::UsageLimit => Some(RetryReason::UsageLimit),
        FailureReason::Overloaded => Some(RetryReason::Overloaded),
        FailureReason::Auth | FailureReason::Other => None,
    }
}

/// Waits until `duration` has passed on either the monotonic clock or the wall clock.
pub async fn wait(
    reason: RetryReason,
    duration: Duration,
    report: &Reporter,
    cancel: &Cancel,
) -> Result<()> {
    let deadline = Instant::now() + duration;
    let until = Timestamp::now().checked_add(duration).unwrap_or(Timestamp::MAX);
    let duration_ms = duration.as_millis() as u64;
    report.emit(EventKind::WaitingToRetry { reason, until, duration_ms });
    while Instant::now() < deadline
        && let Ok(left) = Duration::try_from(until.duration_since(Timestamp::now()))
    {
        let next = deadline.min(Instant::now() + left.min(CLOCK_CHECK_INTERVAL));
        unless_cancelled(cancel, tokio::time::sleep_until(next)).await?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const RETRY: RetryPolicy = RetryPolicy {
        attempts: f64::INFINITY,
        max_wait: Timeout::seconds(3600.0),
        fallback: Vec::new(),
    };

    fn seconds(
        retry: RetryPolicy,
        reason: FailureReason,
        resets_in: Option<i64>,
        tries: u32,
    ) -> Option<[u64; 2]> {
        let (now, host) = (Timestamp::UNIX_EPOCH, crate::testing::host("/".as_ref(), &[]));
        let resets_at = resets_in.map(|seconds| Timestamp::from_second(seconds).unwrap());
        let cause = FailureCause { reason, resets_at };
        match [0.0, 1.0].map(|jitter| retry.decide(cause, tries, now, jitter, &host)) {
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
