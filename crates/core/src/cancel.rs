//! Cancellation and timeouts.
//!
//! A step that is cancelled kills what it started and only then returns, so callers cancel and
//! keep waiting rather than drop the future.
//!
//! Timeouts use [`timeout`] and [`sleep`], not tokio's, which all fire at once when a suspended
//! process resumes.
//!
//! The wrappers here box the future that they are given: each would hold it twice, and they nest.

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::Instant;
pub use tokio_util::sync::CancellationToken as Cancel;

use crate::error::{Error, Result};

/// A timeout, as the user gave it: positive, and possibly infinite.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Timeout {
    pub ms: f64,
}

impl Timeout {
    pub const fn seconds(seconds: f64) -> Self {
        Self { ms: seconds * 1000.0 }
    }

    /// At most ten years, so that adding it to an instant can't overflow.
    pub fn duration(self) -> Duration {
        const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
        Duration::try_from_secs_f64(self.ms / 1000.0).map_or(FOREVER, |d| d.min(FOREVER))
    }

    /// Runs `step` with a token that is also cancelled at the timeout. `None` means it timed out.
    pub async fn run<T, F: Future<Output = Result<T>>>(
        self,
        cancel: &Cancel,
        step: impl FnOnce(Cancel) -> F,
    ) -> Result<Option<T>> {
        let token = cancel.child_token();
        let mut step = Box::pin(scope(&token, step(token.clone())));
        if let Ok(finished) = timeout(self.duration(), &mut step).await {
            return finished.map(Some);
        }
        token.cancel();
        match step.await {
            Err(error) if error.is_aborted() && !cancel.is_cancelled() => Ok(None),
            finished => finished.map(Some),
        }
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}ms", self.ms)
    }
}

/// Sleeps for `duration`, not counting time in which this process was suspended, as by Ctrl-Z.
pub async fn sleep(duration: Duration) {
    const STEP: Duration = Duration::from_millis(250);
    let mut left = duration;
    while !left.is_zero() {
        let (step, start) = (left.min(STEP), Instant::now());
        tokio::time::sleep(step).await;
        // A step that ends this late spanned a suspension, so it is taken again.
        let took = start.elapsed();
        if took < step + STEP {
            left = left.saturating_sub(took);
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Elapsed;

/// Drops `future` if it takes longer than `duration`, as [`sleep`] counts it.
pub fn timeout<T>(
    duration: Duration,
    future: impl Future<Output = T>,
) -> impl Future<Output = Result<T, Elapsed>> {
    let future = Box::pin(future);
    async move {
        tokio::select! {
            biased;
            value = future => Ok(value),
            () = sleep(duration) => Err(Elapsed),
        }
    }
}

tokio::task_local! {
    static CURRENT: Cancel;
}

/// Runs `step` with `cancel` as the token that [`cancelled_after_grace`] watches.
pub fn scope<F: Future>(cancel: &Cancel, step: F) -> impl Future<Output = F::Output> + use<F> {
    CURRENT.scope(cancel.clone(), step)
}

/// Resolves a grace period after the innermost [`scope`] is cancelled, counted from now at the
/// earliest. For short commands that clean-up needs too, which only need stopping if they hang.
pub async fn cancelled_after_grace() {
    const GRACE: Duration = Duration::from_secs(5);
    current().cancelled().await;
    sleep(GRACE).await;
}

/// The token of the innermost [`scope`]. Outside any, one that is never cancelled.
pub fn current() -> Cancel {
    CURRENT.try_with(Cancel::clone).unwrap_or_default()
}

pub fn check(cancel: &Cancel) -> Result<()> {
    if cancel.is_cancelled() { Err(Error::aborted()) } else { Ok(()) }
}

/// Abandons `future` on cancellation. Only for futures that leave nothing behind when dropped.
pub fn unless_cancelled<T>(
    cancel: &Cancel,
    future: impl Future<Output = T>,
) -> impl Future<Output = Result<T>> {
    cancel.run_until_cancelled(Box::pin(future)).map(|done| done.ok_or_else(Error::aborted))
}

/// Runs `step` with a token that is cancelled `grace` after `cancel` is, so that it can save work.
pub async fn with_grace<F: Future>(
    cancel: &Cancel,
    grace: Duration,
    step: impl FnOnce(Cancel) -> F,
) -> F::Output {
    let token = Cancel::new();
    let mut step = Box::pin(step(token.clone()));
    tokio::select! {
        output = &mut step => return output,
        () = async { cancel.cancelled().await; sleep(grace).await } => token.cancel(),
    }
    step.await
}

/// Runs `steps` side by side. The first failure cancels `siblings`, the token that they watch,
/// and is returned once all have stopped.
pub async fn try_join_cancelling<T>(
    siblings: &Cancel,
    steps: impl IntoIterator<Item = impl Future<Output = Result<T>>>,
) -> Result<Vec<T>> {
    let failure = OnceLock::new();
    let fail = |error: Error| {
        failure.get_or_init(|| error);
        siblings.cancel();
    };
    let running = join_all(steps.into_iter().map(|step| async { step.await.map_err(&fail) }));
    let values = running.await.into_iter().flatten().collect();
    failure.into_inner().map_or(Ok(values), Err)
}

/// Runs blocking work off the async threads.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    // Boxed, or each caller would get its own copy of tokio's task code.
    let work: Box<dyn FnOnce() + Send> = Box::new(move || drop(sender.send(work())));
    tokio::task::spawn_blocking(work).await?;
    receiver.await.map_err(|_| Error::aborted())?
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn until_cancelled(cancel: Cancel) -> Result<u8> {
        cancel.cancelled().await;
        Err(Error::aborted())
    }

    #[tokio::test]
    async fn a_timeout_is_told_from_an_abort() {
        let cancel = Cancel::new();
        assert_eq!(Timeout { ms: 1.0 }.run(&cancel, until_cancelled).await.unwrap(), None);
        cancel.cancel();
        let forever = Timeout { ms: f64::INFINITY };
        assert!(forever.run(&cancel, until_cancelled).await.unwrap_err().is_aborted());
    }

    #[tokio::test]
    async fn time_in_which_nothing_could_run_is_not_counted() {
        let mut sleeping = std::pin::pin!(sleep(Duration::from_millis(20)));
        assert!(futures_util::poll!(&mut sleeping).is_pending());
        std::thread::sleep(Duration::from_millis(300));
        tokio::time::sleep(Duration::from_millis(1)).await;
        assert!(futures_util::poll!(&mut sleeping).is_pending());
        sleeping.await;
    }

    #[tokio::test(start_paused = true)]
    async fn a_step_is_cancelled_only_after_its_grace_period() {
        let (cancel, start, grace) = (Cancel::new(), Instant::now(), Duration::from_secs(30));
        cancel.cancel();
        assert!(with_grace(&cancel, grace, until_cancelled).await.unwrap_err().is_aborted());
        assert_eq!(start.elapsed(), grace);
    }

    #[tokio::test]
    async fn the_first_failure_stops_its_siblings_and_is_the_one_returned() {
        let siblings = Cancel::new();
        let steps =
            [false, true].map(|fails| {
                let cancel = siblings.clone();
                async move {
                    if fails { Err(Error::plain("first")) } else { until_cancelled(cancel).await }
                }
            });
        assert_eq!(try_join_cancelling(&siblings, steps).await.unwrap_err().message, "first");
    }
}
