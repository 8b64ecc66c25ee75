//! The Node binding, and the only crate that knows napi. `js/binding.ts` declares its exports.
//!
//! Each module uses only those declared after it.

pub mod workflow;

pub mod backlog;

pub mod api;

pub mod cloud;

pub mod builtin;

mod options;

pub mod custom;

pub mod running_sandbox;

pub mod js;

#[cfg(test)]
mod typescript;
