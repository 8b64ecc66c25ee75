//! Checkpoints: syncing out while a command runs, so that a kill loses only its last few seconds.
//!
//! `watch.sh` waits in the sandbox for a change, so an idle one takes few calls to its provider.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::{SYNC_OUT_TIMEOUT, SyncedWorkspace};
use crate::cancel::{Cancel, unless_cancelled, with_grace};
use crate::error::{Error, Result};
use crate::sandbox::Exec;
use crate::workspace::{WorkspaceContext, script};

const WATCH_SCRIPT: &str =
    concat!(include_str!("scripts/probe.sh"), include_str!("scripts/watch.sh"));

/// A command that ends sooner than this is not watched.
const START_DELAY: Duration = Duration::from_secs(2);

/// How long a finished command waits for a checkpoint in progress, which saves the next sync work.
const FINISH_GRACE: Duration = Duration::from_secs(2);

/// The length of one watch. Some providers stop a command after a minute.
const WATCH_SECONDS: u64 = 45;

/// The least time between two probes of the files.
const MIN_PROBE_SECONDS: u64 = 3;

/// Probes are this many times as far apart as they take in CPU time.
const PROBE_SPACING: f64 = 200.0;

/// Each checkpoint stores changed files whole, on both sides, so large ones are taken less often.
const BYTES_PER_SECOND: u64 = 256 << 10;

/// The number of failures in a row that the user is told of.
const FAILURES_TO_REPORT: u32 = 3;

/// How often to look for changed files. Commits are looked for each second.
#[derive(Default)]
pub struct Pace {
    /// The CPU time of a probe, in seconds.
    probe_cost: f64,
    /// The seconds until the next probe.
    due: u64,
    /// The number of checkpoints in a row that found nothing new.
    empty_checkpoints: u32,
}

impl Pace {
    fn interval(&self) -> u64 {
        ((self.probe_cost * PROBE_SPACING) as u64).clamp(MIN_PROBE_SECONDS, WATCH_SECONDS)
    }

    fn record_checkpoint(&mut self, bytes: Option<u64>, took: Duration) {
        // A file that can't be fetched looks new to every probe.
        self.empty_checkpoints = if bytes.is_some() { 0 } else { self.empty_checkpoints + 1 };
        let backoff = MIN_PROBE_SECONDS << self.empty_checkpoints.saturating_sub(1).min(4);
        let transfer = (bytes.unwrap_or(0) / BYTES_PER_SECOND).max(took.as_secs() * 2);
        self.due = backoff.max(transfer).min(600);
    }
}

impl SyncedWorkspace {
    /// Takes a checkpoint after each change, until `done`. A failure never stops the command.
    pub(super) async fn watch(
        &self,
        context: WorkspaceContext<'_>,
        pace: &mut Pace,
        done: &Cancel,
    ) {
        // The first watch ends at once: a provider that runs one command at a time would start it
        // after ours, and make the next one wait.
        let (mut pause, mut seconds, mut failures) = (START_DELAY, 0, 0);
        while unless_cancelled(done, tokio::time::sleep(pause)).await.is_ok() {
            match self.watch_once(context, pace, seconds, done).await {
                Ok(()) => (seconds, failures) = (WATCH_SECONDS, 0),
                Err(_) if done.is_cancelled() => return,
                Err(error) => {
                    failures += 1;
                    if failures == FAILURES_TO_REPORT {
                        let problem = "The sandbox's work is not being synced. Still trying";
                        context.report.notice(&format!("{problem}: {error}"));
                    }
                }
            }
            pause = Duration::from_secs(1 << failures.min(5));
        }
    }

    async fn watch_once(
        &self,
        context: WorkspaceContext<'_>,
        pace: &mut Pace,
        seconds: u64,
        done: &Cancel,
    ) -> Result<()> {
        let stdout = self.run_watch(context, [seconds, pace.due, pace.interval()], done).await?;
        pace.probe_cost = mean_probe_cost(&stdout).unwrap_or(pace.probe_cost);
        if !has_changed(&stdout)? {
            pace.due = pace.due.saturating_sub(seconds).max(pace.interval().min(seconds));
            return Ok(());
        }
        let start = Instant::now();
        let checkpoint = |cancel| async move { self.checkpoint(context, &cancel).await };
        pace.record_checkpoint(with_grace(done, FINISH_GRACE, checkpoint).await?, start.elapsed());
        Ok(())
    }

    /// Takes a checkpoint if a ref has moved. It reads no file otherwise, so it is one quick call.
    pub(super) async fn fetch_new_commits(&self, context: WorkspaceContext<'_>) -> Result<()> {
        let look = |cancel| async move { self.run_watch(context, [0, 1, 1], &cancel).await };
        let stdout = SYNC_OUT_TIMEOUT.run(context.cancel, look).await?;
        if has_changed(&stdout.unwrap_or_default())? {
            self.checkpoint(context, context.cancel).await?;
        }
        Ok(())
    }

    async fn checkpoint(
        &self,
        context: WorkspaceContext<'_>,
        cancel: &Cancel,
    ) -> Result<Option<u64>> {
        let mut transfer = unless_cancelled(cancel, self.transfer(context)).await??;
        let checkpoint = |cancel| async move { transfer.checkpoint(&cancel).await };
        let bytes = SYNC_OUT_TIMEOUT.run(cancel, checkpoint).await?;
        bytes.ok_or_else(|| Error::plain(format!("timed out after {SYNC_OUT_TIMEOUT}")))
    }

    /// Returns the stdout of `watch.sh`. If cancelled, it does not wait for the kill: the script
    /// changes nothing, and ends by itself at the next export.
    async fn run_watch(
        &self,
        context: WorkspaceContext<'_>,
        timing: [u64; 3],
        cancel: &Cancel,
    ) -> Result<String> {
        let args = [self.last_export.load(Ordering::Relaxed)].into_iter().chain(timing);
        let exec = script::exec(WATCH_SCRIPT, args.map(|number| number.to_string()));
        let exec = Exec { cwd: Some(context.sandbox.info().workspace.clone()), ..exec };
        let (sandbox, kill) = (Arc::clone(context.sandbox), cancel.child_token());
        let _kill_on_drop = kill.clone().drop_guard();
        let watch = tokio::spawn(async move { sandbox.exec(exec, &kill).await });
        unless_cancelled(cancel, watch).await???.checked()
    }
}

fn has_changed(stdout: &str) -> Result<bool> {
    let changed = script::value(stdout, "changed").map(|answer| answer == "yes");
    changed.ok_or_else(|| Error::plain("its answer made no sense"))
}

/// The mean CPU time of the probes, in seconds. For each, `times` prints four like `0m0.01s`.
fn mean_probe_cost(stdout: &str) -> Option<f64> {
    let seconds = |word: &str| {
        let (minutes, seconds) = word.strip_suffix('s')?.split_once('m')?;
        // Bash writes the locale's decimal mark.
        let seconds: f64 = seconds.replace(',', ".").parse().ok()?;
        Some(f64::from(minutes.parse::<u32>().ok()?) * 60.0 + seconds)
    };
    let times: Vec<_> = stdout.split_whitespace().filter_map(seconds).collect();
    (!times.is_empty()).then(|| times.iter().sum::<f64>() * 4.0 / times.len() as f64)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn large_slow_and_empty_checkpoints_put_the_next_probe_off() {
        let mut pace = Pace::default();
        let checkpoints = [(Some(9), 0), (Some(25 << 20), 1), (Some(9), 10), (None, 0), (None, 0)];
        let due = checkpoints.map(|(bytes, seconds)| {
            pace.record_checkpoint(bytes, Duration::from_secs(seconds));
            pace.due
        });
        assert_eq!(due, [3, 100, 20, 3, 6]);
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_probe_costs_the_sum_of_its_times(ms in 0..999u32, probes in 1..4usize, mark in "[.,]") {
            let times = format!("0m0{mark}{ms:03}s 0m0{mark}000s\n1m0{mark}00s 0m2{mark}000000s\n");
            let stdout = times.repeat(probes) + "warning: items\nsandcastle-reply changed=no\n";
            let cost = mean_probe_cost(&stdout).unwrap();
            prop_assert!((cost - 62.0 - f64::from(ms) / 1000.0).abs() < 1e-9);
        }

        #[test]
        fn no_answer_takes_the_interval_out_of_bounds(stdout in "([0-9]{1,3}m(-?[0-9.]{1,4}|inf|NaN)s ){0,5}") {
            let pace = Pace { probe_cost: mean_probe_cost(&stdout).unwrap_or(0.0), ..Pace::default() };
            prop_assert!((MIN_PROBE_SECONDS..=WATCH_SECONDS).contains(&pace.interval()));
        }
    }
}
