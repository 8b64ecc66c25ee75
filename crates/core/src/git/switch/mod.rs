//! Moves a checkout to another commit, completely or not at all.

mod backup;
mod fast_forward;

pub use fast_forward::{SWITCH, fast_forward, switch};
