//! The subcommands.

pub mod backlog;
pub mod clean;
pub mod doctor;
pub mod image;
pub mod init;
pub mod interactive;
pub mod logs;
pub mod ps;
pub mod questions;
pub mod report;
pub mod steer;
pub mod stop;
pub mod ui;
