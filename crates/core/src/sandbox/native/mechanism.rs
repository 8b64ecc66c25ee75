//! The programs that confine a command: Bubblewrap on Linux, and Seatbelt on macOS.

use std::ffi::OsString;

use super::policy::Policy;
use super::{bwrap, seatbelt};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mechanism {
    Bwrap,
    Seatbelt,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bwrap => "bwrap",
            Self::Seatbelt => "seatbelt",
        }
    }

    /// The operating system that has it, as [`std::env::consts::OS`] spells that.
    pub fn os(self) -> &'static str {
        match self {
            Self::Bwrap => "linux",
            Self::Seatbelt => "macos",
        }
    }

    /// The arguments of the confining program, up to the command that it runs.
    pub(super) fn args(self, policy: &Policy, on_terminal: bool) -> Vec<OsString> {
        match self {
            Self::Bwrap => bwrap::args(policy, on_terminal),
            Self::Seatbelt => seatbelt::args(policy),
        }
    }
}
