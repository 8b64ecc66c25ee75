//! The Node binding, and the only crate that knows napi. `js/binding.ts` declares its exports.
//!
//! Each module uses only those declared after it.

pub mod workflow;

pub mod api;

pub mod builtin;

mod options;

pub mod custom;

pub mod js;

// The workflow binding's paths.
use self::builtin::agent as agents;
use self::custom::{agent as js_agent, launcher as js_launcher};
use self::js::{self as call, self as callback, self as outcome, self as unread};
