//! What every call is given by the process that makes it.

use std::sync::Arc;

use crate::cancel::Cancel;
use crate::error::{Error, ErrorKind};
use crate::events::{Console, Reporter};
use crate::process::Host;
use crate::secrets;

/// The calling process's environment and console, and the token that cancels the call.
#[derive(Clone)]
pub struct Caller {
    pub host: Arc<Host>,
    pub console: Arc<dyn Console>,
    pub cancel: Cancel,
}

impl Caller {
    /// For steps outside a run, which have no log.
    pub fn notice_reporter(&self) -> Reporter {
        Reporter::notices_only(Arc::clone(&self.console))
    }

    pub(super) fn context<'a>(&'a self, report: &'a Reporter) -> RunContext<'a> {
        RunContext { host: &self.host, report, cancel: &self.cancel }
    }
}

/// What every step of a run is given.
#[derive(Clone, Copy)]
pub struct RunContext<'a> {
    pub host: &'a Arc<Host>,
    pub report: &'a Reporter,
    pub cancel: &'a Cancel,
}

impl RunContext<'_> {
    /// Redacts a run's error, and says so if `sandcastle stop` caused it.
    pub fn explain(self, error: Error) -> Error {
        if error.is_aborted() && self.report.was_stopped() {
            return Error::new(ErrorKind::Stopped, "The run was stopped by `sandcastle stop`");
        }
        secrets::redact_error(error)
    }
}
