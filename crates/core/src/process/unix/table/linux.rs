//! The process table, from `/proc`.

use std::ffi::OsStr;
use std::path::Path;

use procfs::process::{LimitValue, Process, Stat, all_processes};
use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};

use super::ProcessInfo;
use crate::process::ProcessTree;

fn processes() -> impl Iterator<Item = Process> {
    all_processes().into_iter().flatten().flatten()
}

/// Every process but zombies.
pub fn list(tree: &ProcessTree) -> Vec<ProcessInfo> {
    let describe = |process: Process| {
        let mut info = unless_zombie(&process.stat().ok()?)?;
        // Reading an environment can block on its process, so those older than the tree are skipped.
        info.marked = info.started >= tree.not_before && is_marked(&process, tree);
        Some(info)
    };
    processes().filter_map(describe).collect()
}

fn unless_zombie(stat: &Stat) -> Option<ProcessInfo> {
    let Stat { pid, ppid: parent, session, starttime: started, .. } = *stat;
    // A process whose first thread has ended shows as a zombie while its other threads run on.
    let is_zombie = matches!(stat.state, 'Z' | 'X') && stat.num_threads == 1;
    (!is_zombie).then_some(ProcessInfo { pid, parent, session, started, marked: false })
}

fn is_marked(process: &Process, tree: &ProcessTree) -> bool {
    let rlimit = process.limits().map(|limits| limits.max_file_locks.soft_limit);
    matches!(rlimit, Ok(LimitValue::Value(rlimit)) if tree.matches_rlimit(rlimit))
        || process.environ().is_ok_and(|env| env.contains_key(OsStr::new(tree.mark())))
}

/// Gives this process a tree's [rlimit](ProcessTree::rlimit). Async-signal-safe.
pub fn set_mark(rlimit: u64) {
    // This fails only under a real limit on file locks, and then the variable is the only mark.
    setrlimit(Resource::Locks, Rlimit { current: Some(rlimit), maximum: None }).ok();
}

/// This process's start time, in the unit of [`ProcessInfo::started`].
pub fn own_start() -> u64 {
    Process::myself().and_then(|own| own.stat()).map_or(0, |stat| stat.starttime)
}

/// A process whose working directory is in `folder`.
pub fn process_working_in(folder: &Path) -> Option<i32> {
    processes().find(|it| it.cwd().is_ok_and(|cwd| cwd.starts_with(folder))).map(|it| it.pid)
}

/// Kills each process whose arguments, joined by NULs, pass `matches`.
pub fn kill_by_argv(matches: impl Fn(&str) -> bool) {
    let found = processes().filter(|it| it.cmdline().is_ok_and(|argv| matches(&argv.join("\0"))));
    for pid in found.filter_map(|it| Pid::from_raw(it.pid)) {
        // The process may have exited since it was listed.
        kill_process(pid, Signal::KILL).ok();
    }
}

#[cfg(test)]
mod tests {
    use procfs::FromRead;

    use super::*;

    #[test]
    fn a_name_cannot_forge_fields() {
        let read = |state| {
            let start = format!("7 (a) Z 1 (b) {state} 3 4 5 0 0 0 0 0 0 0 0 0 0 0 20 0 1 0 99");
            unless_zombie(&Stat::from_read((start + &" 0".repeat(30)).as_bytes()).unwrap())
        };
        let process = ProcessInfo { pid: 7, parent: 3, session: 5, started: 99, marked: false };
        assert_eq!([read("S"), read("Z")], [Some(process), None]);
    }
}
