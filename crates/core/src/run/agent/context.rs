//! What the agent loop needs from the pipeline.

use std::path::Path;
use std::sync::Arc;

use crate::agent::Agent;
use crate::events::Reporter;
use crate::process::Env;
use crate::run::caller::Caller;
use crate::run::options::LoopOptions;
use crate::sandbox::{Capabilities, Sandbox};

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
}

#[derive(Clone, Copy)]
pub struct TurnContext<'a> {
    pub caller: &'a Caller,
    pub report: &'a Reporter,
    pub agent: &'a Agent,
    pub options: &'a LoopOptions,
    pub sandbox: AgentSandbox<'a>,
}
