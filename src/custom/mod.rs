//! Agents and sandbox providers as users pass them: plain objects, each of whose methods is either
//! still built in or written in JavaScript.

pub mod agent;
pub mod forge;
pub mod launcher;
pub mod sandbox;
mod sessions;
