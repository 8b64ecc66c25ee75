//! The built-in agents and sandbox providers: their options, and their methods for JavaScript.

pub mod agent;
pub mod agent_factories;
pub mod containers;
pub mod kubernetes;
pub mod native;
pub mod provider;
