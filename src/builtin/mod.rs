//! The built-in agents and sandbox providers: their factories, and their methods for JavaScript.

pub mod agent;
pub mod containers;
pub mod host;
pub mod kubernetes;
pub mod provider;
