//! Waiting, without leaving the user to wonder.

use std::time::Duration;

use sandcastle_core::cancel::{timeout, unless_cancelled};
use sandcastle_core::error::Result;
use sandcastle_core::run::Caller;

use crate::ui::text;

/// Says on stderr what `work` is, if it takes over a second.
pub async fn with_progress<T>(caller: &Caller, what: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(value) = timeout(Duration::from_secs(1), &mut work).await {
        return value;
    }
    caller.console.err(format!("{}...\n", text::line(what)));
    work.await
}

/// Like [`aloud`], for work that is safe to drop. `None` if it outlasts `patience`.
pub async fn with_timeout<T>(
    caller: &Caller,
    what: &str,
    duration: Duration,
    work: impl Future<Output = T>,
) -> Result<Option<T>> {
    let work = unless_cancelled(&caller.cancel, timeout(duration, work));
    Ok(with_progress(caller, what, work).await?.ok())
}
