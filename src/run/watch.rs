//! Keeping a [`Lookout`] on a checkout for as long as a sandbox has it mounted.

use std::sync::Arc;

use tokio::sync::Mutex;

use crate::process::{Entry, Host};
use crate::repo::Lookout;
use crate::report::Reporter;

pub struct Watch {
    host: Arc<Host>,
    lookout: Arc<Mutex<Lookout>>,
    last_look: Entry,
}

impl Watch {
    /// The last look is taken even if this process exits or is killed first.
    pub fn keep(host: &Arc<Host>, lookout: Lookout) -> Self {
        let shared = Arc::new(Mutex::new(lookout.clone()));
        let last_look = host.ledger.enter_watched(&lookout, {
            let (host, lookout) = (Arc::clone(host), Arc::clone(&shared));
            async move { lookout.lock().await.inspect(&host).await }
        });
        Self { host: Arc::clone(host), lookout: shared, last_look }
    }

    pub async fn look(&self, report: &Reporter) {
        self.lookout.lock().await.inspect(&self.host).await.inspect(|notice| report.notice(notice));
    }

    pub async fn accept_settings(&self) {
        self.lookout.lock().await.accept_settings();
    }

    pub async fn end(&self, report: &Reporter) {
        self.last_look.settle().await.inspect(|notice| report.notice(notice));
    }
}
