//! The system's process table. `linux.rs` and `macos.rs` export the same functions.

#[cfg(any(target_os = "macos", test))]
mod descriptor_mark;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod system;

pub use system::{kill_by_argv, list, own_start, process_working_in, set_mark};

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

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::process::Stdio;

    use super::*;
    use crate::process::{Detach, ProcessTree, Spawn};
    use crate::testing::{Scratch, path_only};

    #[test]
    fn a_live_process_is_found_by_its_number_alone_and_by_its_folder() {
        let (scratch, tree) = (Scratch::new(""), ProcessTree::unique());
        let spawn = Spawn::shell("echo; read -r _", scratch.path(""), path_only());
        assert_eq!(spawn.detach, Detach::Session);
        let streams = [Stdio::piped(), Stdio::piped(), Stdio::null()];
        let (mut child, _) = spawn.start(Some(&tree), streams).unwrap();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
        let (pid, own) = (child.id().cast_signed(), std::process::id().cast_signed());
        let marked = || {
            let marked = list(&tree).into_iter().filter(|it| it.marked);
            Vec::from_iter(marked.map(|it| (it.pid, it.parent, it.session)))
        };
        assert_eq!(marked(), [(pid, own, pid)]);
        assert_eq!(process_working_in(&scratch.path("")), Some(pid));
        child.wait().unwrap();
        assert_eq!((marked(), process_working_in(&scratch.path(""))), (vec![], None));
    }
}
