//! Connects a JavaScript `exec` to its caller: lines of stdout one way, cancellation the other.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use napi::bindgen_prelude::PromiseRaw;
use napi_derive::napi;
use sandcastle_core::cancel::{self, Cancel, unless_cancelled};
use sandcastle_core::error::Result;
use sandcastle_core::process::{BATCH_LINES, LineSender};
use tokio::sync::mpsc;

use crate::js::{Callback, FromJs, Json};

/// How long a provider that read `signal` gets to kill a cancelled command.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// A command, its options, and its channel.
pub(crate) type ExecArgs = (Json, Json, ExecChannel);

#[napi]
pub struct ExecChannel {
    lines: Option<mpsc::UnboundedSender<String>>,
    cancel: Cancel,
    finished: Cancel,
    /// Whether the provider has read `signal`.
    is_watched: Arc<AtomicBool>,
}

#[napi]
impl ExecChannel {
    #[napi(getter)]
    pub fn wants_lines(&self) -> bool {
        self.lines.is_some()
    }

    #[napi]
    pub fn line(&self, line: String) {
        self.lines.iter().for_each(|lines| drop(lines.send(line.clone())));
    }

    /// Resolves to true on cancellation, or to false once the command has finished.
    #[napi]
    pub fn watch<'env>(&self, env: &'env napi::Env) -> napi::Result<PromiseRaw<'env, bool>> {
        self.is_watched.store(true, Ordering::SeqCst);
        let (cancel, finished) = (self.cancel.clone(), self.finished.clone());
        env.spawn_future(async move {
            cancel.run_until_cancelled(finished.cancelled()).await;
            Ok(cancel.is_cancelled())
        })
    }
}

pub(crate) async fn call_exec<R: FromJs>(
    callback: &Callback<R, ExecArgs>,
    args: (Json, Json),
    lines: Option<LineSender>,
    cancel: &Cancel,
) -> Result<R> {
    cancel::check(cancel)?;
    // Unbounded, since `onLine` has no backpressure.
    let (sender, mut queue) = mpsc::unbounded_channel();
    let (finished, is_watched) = (Cancel::new(), Arc::new(AtomicBool::new(false)));
    let channel = ExecChannel {
        lines: lines.is_some().then_some(sender),
        cancel: cancel.clone(),
        finished: finished.clone(),
        is_watched: Arc::clone(&is_watched),
    };
    let call = async {
        let _finished = finished.drop_guard_ref();
        let mut call = std::pin::pin!(callback.call((args.0, args.1, channel)));
        let result = unless_cancelled(cancel, &mut call).await;
        // A provider that never read the signal won't stop, so there is nothing to wait for.
        if result.is_err() && is_watched.load(Ordering::SeqCst) {
            cancel::timeout(STOP_TIMEOUT, call).await.ok();
        }
        result.flatten()
    };
    let forward = async {
        let Some(lines) = lines else { return };
        loop {
            let mut batch = Vec::new();
            tokio::select! {
                biased;
                1.. = queue.recv_many(&mut batch, BATCH_LINES) => drop(lines.send(batch).await),
                () = finished.cancelled() => return,
            }
        }
    };
    let result = tokio::join!(call, cancel.run_until_cancelled(forward)).0;
    cancel::check(cancel).and(result)
}
