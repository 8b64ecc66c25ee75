//! The process table, from `sysinfo`. Unlike `libproc`, it reads a process's environment.

use std::path::Path;

use sysinfo::{Process, ProcessRefreshKind, ProcessStatus, RefreshKind, System, UpdateKind};

use super::{ProcessInfo, descriptor_mark, session_of};
use crate::process::ProcessTree;

fn snapshot(details: ProcessRefreshKind) -> System {
    System::new_with_specifics(RefreshKind::nothing().with_processes(details))
}

/// Every process but zombies.
pub fn list(tree: &ProcessTree) -> Vec<ProcessInfo> {
    let describe = |process: &Process| {
        let pid = process.pid().as_u32().cast_signed();
        let parent = process.parent().map_or(0, |parent| parent.as_u32().cast_signed());
        let mut variables = process.environ().iter().map(|it| it.as_encoded_bytes());
        let marked = variables.any(|variable| variable.starts_with(tree.mark().as_bytes()))
            || descriptor_mark::of(pid).is_some_and(|mark| tree.matches_rlimit(mark));
        ProcessInfo { pid, parent, session: session_of(pid), started: process.start_time(), marked }
    };
    let system = snapshot(ProcessRefreshKind::nothing().with_environ(UpdateKind::Always));
    let live = system.processes().values().filter(|it| it.status() != ProcessStatus::Zombie);
    live.map(describe).collect()
}

/// macOS has no limit on file locks, so the number goes in a descriptor, which only the process
/// itself can open. Async-signal-safe.
pub fn set_rlimit(pid: Option<u32>, rlimit: u64) {
    if pid.is_none() {
        descriptor_mark::set(rlimit);
    }
}

/// Reading an environment can't block here, so no process is skipped for its age.
pub fn own_start() -> u64 {
    0
}

/// A process whose working directory is in `folder`.
pub fn process_working_in(folder: &Path) -> Option<i32> {
    let system = snapshot(ProcessRefreshKind::nothing().with_cwd(UpdateKind::Always));
    let mut processes = system.processes().values();
    let found = processes.find(|it| it.cwd().is_some_and(|cwd| cwd.starts_with(folder)))?;
    Some(found.pid().as_u32().cast_signed())
}

/// Only Podman's monitors are killed this way, and here they run in a virtual machine.
pub fn kill_by_argv(_matches: impl Fn(&str) -> bool) {}
