//! Keeping a [`Lookout`] on a checkout for as long as a sandbox has it mounted.

use std::sync::Arc;

use crate::process::{Entry, Host};
use crate::git::Lookout;
use crate::events::Reporter;

pub struct Watch {
    host: Arc<Host>,
    lookout: Arc<Lookout>,
    last_look: Entry,
}

impl Watch {
    /// The last look is taken even if this process exits or is killed first.
    pub fn keep(host: &Arc<Host>, lookout: Lookout) -> Self {
        let lookout = Arc::new(lookout);
        let last_look = host.ledger.enter_watched(&*lookout, {
            let (host, lookout) = (Arc::clone(host), Arc::clone(&lookout));
            async move { lookout.inspect(&host).await }
        });
        Self { host: Arc::clone(host), lookout, last_look }
    }

    pub async fn look(&self, report: &Reporter) {
        self.lookout.inspect(&self.host).await.inspect(|notice| report.notice(notice));
    }

    pub async fn end(&self, report: &Reporter) {
        self.last_look.settle().await.inspect(|notice| report.notice(notice));
    }
}
