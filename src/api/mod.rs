//! The entry points of the package and of the command.

pub mod cli;
pub mod handles;
pub mod run;
