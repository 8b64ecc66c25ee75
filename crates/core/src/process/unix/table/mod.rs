//! The system's process table. `linux.rs` and `macos.rs` export the same functions.

#[cfg(any(target_os = "macos", test))]
mod descriptor_mark;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod system;

pub use system::{kill_by_argv, list, own_start, process_working_in, set_rlimit};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ProcessInfo {
    pub pid: i32,
    pub parent: i32,
    pub session: i32,
    /// The start time, which tells this process from a later one with the same pid.
    pub started: u64,
    /// Whether it has the variable or the rlimit of the tree that was asked about.
    pub marked: bool,
}

/// The session id of a process, or with 0 of this one. The id is 0 under some inits, and when the
/// session's leader is outside our pid namespace, which rustix's `Pid` can't represent.
pub fn session_of(pid: i32) -> i32 {
    // SAFETY: `getsid` takes any number, and touches no memory.
    unsafe { libc::getsid(pid) }.max(0)
}
