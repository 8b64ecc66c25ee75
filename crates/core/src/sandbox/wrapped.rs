//! A launch through a user's `create`, which may wrap a built-in provider.
//!
//! The wrapper sees only plain options and a plain handle. This carries the rest past it: the
//! run's request inward, and the built-in provider's sandbox and error outward.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;

use super::{FileSharing, LaunchRequest, Launcher, Sandbox};
use crate::cancel::{self, Cancel, Timeout, unless_cancelled};
use crate::error::{Error, ErrorKind, Result};

const START_TIMEOUT: Timeout = Timeout::seconds(120.0);

pub struct WrappedLaunch {
    pub request: LaunchRequest,
    /// Cancelled by an abort, or at the timeout.
    pub cancel: Cancel,
    pub files: FileSharing,
    /// The built-in launches in progress.
    launching: TaskTracker,
    /// Those of them whose own timeout is longer than [`START_TIMEOUT`].
    slow: TaskTracker,
    started: Mutex<Vec<Arc<dyn Sandbox>>>,
    failure: Mutex<Option<Error>>,
}

impl WrappedLaunch {
    pub fn new(request: LaunchRequest, files: FileSharing, cancel: &Cancel) -> Self {
        let (launching, slow, started, failure) = Default::default();
        let cancel = cancel.child_token();
        let launch = Self { request, cancel, files, launching, slow, started, failure };
        // A tracker's `wait` returns only once it is closed. A closed tracker still tracks.
        launch.launching.close();
        launch.slow.close();
        launch
    }

    /// Whether a built-in launch is this run's sandbox. One of another kind, or for another
    /// worktree, is only something that the user's `create` makes use of.
    pub fn wraps(&self, files: FileSharing, request: &LaunchRequest) -> bool {
        files == self.files
            && (files == FileSharing::Synced || request.worktree_path == self.request.worktree_path)
    }

    /// Launches a built-in provider, with the `request` that the wrapper passed on.
    pub async fn launch(
        &self,
        launcher: &dyn Launcher,
        request: LaunchRequest,
    ) -> Result<Arc<dyn Sandbox>> {
        let _launching = self.launching.token();
        let _slow = (launcher.start_timeout().ms > START_TIMEOUT.ms).then(|| self.slow.token());
        cancel::check(&self.cancel)?;
        let outer = &self.request;
        // Git's settings reach the sandbox through a mount, which the wrapper may have dropped.
        let has_all_mounts = outer.mounts.iter().all(|mount| request.mounts.contains(mount));
        let request = LaunchRequest {
            repo: outer.repo.clone(),
            notices: outer.notices.clone(),
            interactive: outer.interactive,
            egress: outer.egress.as_ref().map(|egress| egress.for_wrapped()),
            git: outer.git.clone().filter(|_| has_all_mounts),
            ..request
        };
        let launched = launcher.launch(request, &self.cancel).await.map_err(|error| {
            let copy = Error::new((*error.kind).clone(), &error.message);
            *self.failure.lock() = Some(error);
            copy
        });
        launched.inspect(|sandbox| self.started.lock().push(Arc::clone(sandbox)))
    }

    /// Awaits the user's `create`. Returns its handle, and the last built-in sandbox it started.
    pub async fn create<T: Send + 'static>(
        &self,
        create: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<(T, Option<Arc<dyn Sandbox>>)> {
        // `create` can't be interrupted. A handle that arrives late is dropped, which closes it.
        let Ok(created) = unless_cancelled(&self.cancel, tokio::spawn(create)).await else {
            // The wrapper may never return the sandboxes that it has started.
            self.launching.wait().await;
            let started = std::mem::take(&mut *self.started.lock());
            for sandbox in started {
                sandbox.close().await.ok();
            }
            return Err(Error::aborted());
        };
        let handle = created?.map_err(|thrown| self.original_error(thrown))?;
        Ok((handle, self.started.lock().pop()))
    }

    /// The built-in provider's typed error, if the wrapper only rethrew it. JavaScript gives back
    /// just a value and its text, so the text is all that there is to compare.
    fn original_error(&self, thrown: Error) -> Error {
        let failure = self.failure.lock().take();
        failure.filter(|failure| thrown.message.ends_with(&failure.message)).unwrap_or(thrown)
    }

    /// Awaits `start`, and cancels it at [`START_TIMEOUT`]. The timeout starts again after a slow
    /// built-in launch. `outer` is the token that [`Self::new`] was given.
    pub async fn with_timeout<T>(
        &self,
        provider: &str,
        outer: &Cancel,
        start: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let timed_out = async {
            cancel::sleep(START_TIMEOUT.duration()).await;
            while !self.slow.is_empty() {
                self.slow.wait().await;
                cancel::sleep(START_TIMEOUT.duration()).await;
            }
        };
        let mut start = Box::pin(start);
        tokio::select! {
            started = &mut start => return started,
            () = timed_out => self.cancel.cancel(),
        }
        let kind = ErrorKind::ContainerStartTimeout { timeout_ms: START_TIMEOUT.ms };
        let message = format!(
            "Sandbox container start timed out after {START_TIMEOUT} (provider '{provider}')"
        );
        start.await.map_err(|it| if outer.is_cancelled() { it } else { Error::new(kind, message) })
    }
}
