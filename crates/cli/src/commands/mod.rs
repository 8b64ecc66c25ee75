//! The subcommands, one module each.

pub mod answer;
pub mod clean;
pub mod completions;
pub mod doctor;
pub mod image;
pub mod init;
pub mod interactive;
pub mod logs;
pub mod ps;
pub mod questions;
pub mod stop;
