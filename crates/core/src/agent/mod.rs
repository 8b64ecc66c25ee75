//! Agents: how to start one, how to read its output, and where it keeps its sessions.

pub mod builtin;
pub mod catalog;
mod event;
pub mod failure;
mod json;
pub mod meter;
mod provider;
pub mod session;

pub use self::event::{AgentEvent, ContextWindow, Usage};
pub use self::provider::{
    Agent, AgentCli, AgentDriver, AgentRequest, CommonOptions, PrintCommand, fork_not_supported,
};
