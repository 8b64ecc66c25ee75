//! The built-in agents and sandbox providers: their factories, and their methods for JavaScript.

pub mod agent;
pub mod provider;
mod provider_options;
pub mod tracker;
