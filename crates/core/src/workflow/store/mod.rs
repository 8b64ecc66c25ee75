//! Checkpoint stores: their traits, and a lease that outlasts a store that hangs.

mod file;

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::OptionFuture;
use parking_lot::Mutex;

pub use self::file::FileStore;
use super::{Checkpoint, ErrorCode, Result, WorkflowError};
use crate::cancel::{Cancel, Timeout, with_grace};

#[async_trait]
pub trait CheckpointStore: Send + Sync {
    /// Fails at once if the run has an owner.
    async fn acquire(&self, run_id: &str) -> Result<Box<dyn RunLease>>;
}

/// The sole right to change one run's checkpoint.
#[async_trait]
pub trait RunLease: Send + Sync {
    async fn read(&self) -> Result<Option<Checkpoint>>;
    /// Returns once the write would survive a crash.
    async fn write(&self, json: String) -> Result<()>;
    async fn release(&self) -> Result<()>;

    /// The checkpoint's path, if it is in a file that `clean` can read.
    fn file(&self) -> Option<PathBuf> {
        None
    }
}

/// How long each call of the store may take once the workflow is interrupted.
const GRACE: Timeout = Timeout::seconds(5.0);

/// Stops waiting for a store that hangs after an abort or the workflow's timeout.
///
/// An abandoned call keeps running, and later calls queue behind it. So a store that recovers still
/// gets the latest checkpoint, and is released only after its last write.
pub(super) struct InterruptibleLease {
    lease: Arc<dyn RunLease>,
    interrupt: Cancel,
    /// Cancelled once the latest call has returned.
    latest: Mutex<Option<Cancel>>,
}

impl InterruptibleLease {
    pub async fn acquire(
        store: Arc<dyn CheckpointStore>,
        run_id: String,
        interrupt: &Cancel,
    ) -> Result<Self> {
        let mut acquiring = tokio::spawn(async move { store.acquire(&run_id).await });
        let Some(acquired) = within_grace(interrupt, &mut acquiring).await else {
            tokio::spawn(async move { acquiring.await??.release().await });
            return Err(abandoned("acquire"));
        };
        Ok(Self { lease: acquired??.into(), interrupt: interrupt.clone(), latest: None.into() })
    }

    /// Returns `None` if the call was abandoned.
    async fn call<T: Send + 'static>(
        &self,
        call: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Option<Result<T>> {
        let returned = Cancel::new();
        let earlier = self.latest.lock().replace(returned.clone()).filter(|it| !it.is_cancelled());
        let is_behind = earlier.is_some();
        let calling = tokio::spawn(async move {
            let _returned = returned.drop_guard();
            OptionFuture::from(earlier.map(Cancel::cancelled_owned)).await;
            call.await
        });
        if is_behind { None } else { within_grace(&self.interrupt, async { calling.await? }).await }
    }

    pub async fn read(&self) -> Result<Option<Checkpoint>> {
        let lease = Arc::clone(&self.lease);
        self.call(async move { lease.read().await }).await.ok_or_else(|| abandoned("read"))?
    }

    pub async fn write(&self, json: String) -> Result<()> {
        let lease = Arc::clone(&self.lease);
        self.call(async move { lease.write(json).await }).await.ok_or_else(|| abandoned("write"))?
    }

    /// An abandoned release is no failure: everything is stored, and the caller wants the result.
    pub async fn release(&self) -> Result<()> {
        let lease = Arc::clone(&self.lease);
        self.call(async move { lease.release().await }).await.unwrap_or(Ok(()))
    }

    pub fn file(&self) -> Option<PathBuf> {
        self.lease.file()
    }
}

async fn within_grace<T>(interrupt: &Cancel, call: impl Future<Output = T>) -> Option<T> {
    with_grace(interrupt, GRACE.duration(), |late| late.run_until_cancelled_owned(call)).await
}

fn abandoned(method: &str) -> WorkflowError {
    ErrorCode::Checkpoint.error(format!(
        "The workflow was aborted or timed out, and the checkpoint store's {method}() had still not \
         returned {GRACE} later. Check the store, then call start() again."
    ))
}
