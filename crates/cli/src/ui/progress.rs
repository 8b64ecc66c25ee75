//! Progress messages for slow steps.

use std::time::Duration;

use sandcastle_core::cancel::{timeout, unless_cancelled};
use sandcastle_core::error::Result;
use sandcastle_core::run::Caller;

use super::text;

/// Prints `message` on stderr if `work` takes over a second.
pub async fn with_progress<T>(caller: &Caller, message: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(value) = timeout(Duration::from_secs(1), &mut work).await {
        return value;
    }
    caller.console.err(format!("{}...\n", text::line(message)));
    work.await
}

/// Like [`with_progress`], for work that is safe to drop. `None` if it times out.
pub async fn with_timeout<T>(
    caller: &Caller,
    message: &str,
    duration: Duration,
    work: impl Future<Output = T>,
) -> Result<Option<T>> {
    let work = unless_cancelled(&caller.cancel, timeout(duration, work));
    Ok(with_progress(caller, message, work).await?.ok())
}
