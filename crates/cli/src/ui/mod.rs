//! Talking to the user: prompts, progress messages and formatted text.

pub mod progress;
pub mod prompt;
pub mod selectable;
pub mod text;
