//! A sandbox, as an agent's turn sees it.

use std::path::Path;
use std::sync::Arc;

use crate::agent::Agent;
use crate::egress::TokenMeter;
use crate::error::{Error, ErrorKind, Result};
use crate::events::Usage;
use crate::process::Env;
use crate::sandbox::{Capabilities, FileSharing, Sandbox};

/// The sandbox of one iteration.
#[derive(Clone, Copy)]
pub struct AgentSandbox<'a> {
    pub inner: &'a Arc<dyn Sandbox>,
    pub capabilities: Capabilities,
    pub cwd: &'a str,
    /// The variables that the agent's command gets in addition to the sandbox's.
    pub env: &'a Env,
    /// The folder on the host that captured sessions belong to.
    pub host_cwd: &'a Path,
    /// Under `egress`, what the proxy has counted since the last turn.
    pub meter: Option<&'a TokenMeter>,
}

impl AgentSandbox<'_> {
    pub(super) fn proxied_usage(&self) -> Option<Usage> {
        self.meter?.usage()
    }

    pub(super) async fn proxied_usage_changes(&self, known: Option<Usage>) {
        match self.meter {
            Some(meter) => meter.changed_from(known).await,
            None => std::future::pending().await,
        }
    }

    pub(super) fn has_posix_shell(&self) -> bool {
        !cfg!(windows) || self.capabilities.files != FileSharing::Host
    }

    /// For an agent that can do without. An open stdin would slow a remote command.
    pub(super) fn keeps_stdin_open(&self) -> bool {
        self.inner.info().streams_stdin && !self.capabilities.is_remote && self.has_posix_shell()
    }

    /// Fails if `agent` needs an open stdin, which this sandbox can't give it.
    pub(super) fn check_stdin(&self, agent: &Agent) -> Result<()> {
        if agent.as_acp().is_none() || self.inner.info().streams_stdin {
            return Ok(());
        }
        Err(Error::new(
            ErrorKind::UnusableAgent,
            format!(
                "{} speaks ACP, which needs a stdin that stays open, and this sandbox's exec has none. \
             Use a built-in agent, or else a built-in exec, with Kubernetes 1.30 or a newer cloud SDK.",
                agent.name
            ),
        ))
    }
}
