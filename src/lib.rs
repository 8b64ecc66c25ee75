//! The only code that knows of Node: options in, results and errors out, and providers whose
//! methods are in JavaScript. `js/binding.ts` describes these exports from the other side.

pub mod agents;
pub mod call;
mod callback;
pub mod cli;
pub mod containers;
pub mod entry;
mod js;
mod js_agent;
mod js_env;
pub mod js_launcher;
pub mod js_sandbox;
mod js_sessions;
pub mod kubernetes;
pub mod link;
pub mod native;
mod options;
pub mod outcome;
pub mod sandboxes;
pub mod unread;
pub mod workflow;
