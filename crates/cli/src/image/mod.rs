//! Building and removing a project's container image.

mod context;
mod engine;

pub use self::engine::EngineCli;
