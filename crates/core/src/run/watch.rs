//! Keeping a [`TamperGuard`] on a checkout for as long as a sandbox has it mounted.

use std::sync::Arc;

use crate::events::Reporter;
use crate::git::TamperGuard;
use crate::process::{CleanupGuard, Host};

pub struct Watch {
    host: Arc<Host>,
    lookout: Arc<TamperGuard>,
    last_look: CleanupGuard,
}

impl Watch {
    /// The last look is taken even if this process exits or is killed first.
    pub fn keep(host: &Arc<Host>, lookout: TamperGuard) -> Self {
        let lookout = Arc::new(lookout);
        let last_look = host.cleanup.register_with_sweeper(&*lookout, {
            let (host, lookout) = (Arc::clone(host), Arc::clone(&lookout));
            async move { lookout.check(&host).await }
        });
        Self { host: Arc::clone(host), lookout, last_look }
    }

    pub async fn look(&self, report: &Reporter) {
        self.lookout.check(&self.host).await.inspect(|notice| report.notice(notice));
    }

    pub async fn end(&self, report: &Reporter) {
        self.last_look.run().await.inspect(|notice| report.notice(notice));
    }
}
