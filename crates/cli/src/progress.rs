//! Progress messages for slow steps.

use std::time::Duration;

use sandcastle_core::cancel::{self, unless_cancelled};
use sandcastle_core::error::Result;
use sandcastle_core::run::Caller;

use crate::text;

/// Prints `message` on stderr if `work` takes over a second.
pub async fn show<T>(caller: &Caller, message: &str, work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    if let Ok(value) = cancel::timeout(Duration::from_secs(1), &mut work).await {
        return value;
    }
    caller.console.err(format!("{}...\n", text::line(message)));
    work.await
}

/// Like [`show`], for work that is safe to drop. `None` if it times out.
pub async fn timeout<T>(
    caller: &Caller,
    message: &str,
    duration: Duration,
    work: impl Future<Output = T>,
) -> Result<Option<T>> {
    let work = unless_cancelled(&caller.cancel, cancel::timeout(duration, work));
    Ok(show(caller, message, work).await?.ok())
}
