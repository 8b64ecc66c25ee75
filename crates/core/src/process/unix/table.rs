//! The system's process table.

use std::path::Path;

use rustix::process::{Pid, Signal, kill_process};

use crate::process::ProcessTree;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ProcessInfo {
    pub pid: i32,
    pub parent: i32,
    pub session: i32,
    /// Tells this process from a later one with the same pid, where the system says.
    pub started: u64,
    /// Whether it bears the marks of the tree that was asked about.
    pub marked: bool,
}

/// The session of a process, or with 0 of this one. It is 0 itself where nobody has begun one, as
/// under some inits, or where its leader is outside our pid namespace: rustix's `Pid` can't say so.
pub fn session_of(pid: i32) -> i32 {
    // SAFETY: `getsid` takes any number, and touches no memory.
    unsafe { libc::getsid(pid) }.max(0)
}

/// None on a system without `/proc`.
fn pids() -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// A process whose working directory is in `folder`.
pub fn process_working_in(folder: &Path) -> Option<i32> {
    let cwd = |pid: &i32| std::fs::read_link(format!("/proc/{pid}/cwd"));
    pids().find(|pid| cwd(pid).is_ok_and(|cwd| cwd.starts_with(folder)))
}

/// Kills each process whose arguments, joined by NULs, pass `is_doomed`.
pub fn kill_by_argv(matches: impl Fn(&str) -> bool) {
    let argv = |pid: &i32| std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let doomed = pids().filter(|pid| matches(&String::from_utf8_lossy(&argv(pid))));
    for pid in doomed.filter_map(Pid::from_raw) {
        // It may have exited since it was listed.
        kill_process(pid, Signal::KILL).ok();
    }
}

/// Every live process. Zombies are left out: they no longer run.
#[cfg(target_os = "linux")]
pub fn list(tree: &ProcessTree) -> Vec<ProcessInfo> {
    pids()
        .filter_map(|pid| {
            let mut process = parse_stat(&std::fs::read(format!("/proc/{pid}/stat")).ok()?)?;
            // Reading an environment can block on its process, so older ones are left alone.
            process.marked = process.started >= tree.not_before && bears_marks(pid, tree);
            Some(process)
        })
        .collect()
}

#[cfg(target_os = "linux")]
fn bears_marks(pid: i32, tree: &ProcessTree) -> bool {
    let read = |file| std::fs::read(format!("/proc/{pid}/{file}")).unwrap_or_default();
    let limits = String::from_utf8(read("limits")).unwrap_or_default();
    let limit = limits
        .split_once("Max file locks")
        .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
    limit.is_some_and(|limit| tree.matches_rlimit(limit))
        || memchr::memmem::find(&read("environ"), tree.mark.as_bytes()).is_some()
}

/// Gives a process, or with `None` this one, a tree's [limit](Tree::limit). Async-signal-safe.
#[cfg(target_os = "linux")]
pub fn set_rlimit(pid: Option<u32>, limit: u64) {
    use rustix::process::{Resource, Rlimit, prlimit};
    let pid = pid.and_then(|pid| Pid::from_raw(pid.try_into().ok()?));
    // Refused only where someone has set a real limit, and then the variable has to do.
    prlimit(pid, Resource::Locks, Rlimit { current: Some(limit), maximum: None }).ok();
}

#[cfg(target_os = "macos")]
pub fn set_rlimit(pid: Option<u32>, limit: u64) {
    // Only the process itself can open a descriptor.
    if pid.is_none() {
        super::descriptor_mark::set(limit);
    }
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
pub fn set_rlimit(_pid: Option<u32>, _limit: u64) {}

/// This process's own start, in the unit of [`ProcessInfo::started`].
#[cfg(target_os = "linux")]
pub fn own_start() -> u64 {
    std::fs::read("/proc/self/stat")
        .ok()
        .and_then(|stat| parse_stat(&stat))
        .map_or(0, |p| p.started)
}

#[cfg(target_os = "linux")]
fn parse_stat(stat: &[u8]) -> Option<ProcessInfo> {
    let stat = String::from_utf8_lossy(stat);
    // The name between the brackets can hold anything, brackets included.
    let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
    // A process whose first thread has ended shows as a zombie while its others run on.
    if matches!(*fields.first()?, "Z" | "X") && *fields.get(17)? == "1" {
        return None;
    }
    Some(ProcessInfo {
        pid: stat.split_once(' ')?.0.parse().ok()?,
        parent: fields.get(1)?.parse().ok()?,
        session: fields.get(3)?.parse().ok()?,
        started: fields.get(19)?.parse().ok()?,
        marked: false,
    })
}

#[cfg(not(target_os = "linux"))]
pub fn list(tree: &ProcessTree) -> Vec<ProcessInfo> {
    let columns = ["-axwwE", "-o", "pid=,ppid=,stat=,command="];
    let listing = std::process::Command::new("/bin/ps").args(columns).output();
    let listing = listing.map(|output| output.stdout).unwrap_or_default();
    let parse = |line: &str| {
        let mut fields = line.split_whitespace();
        let (pid, parent) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        fields.next().filter(|state| !state.starts_with('Z'))?;
        let session = session_of(pid);
        let marked = line.contains(&tree.mark);
        #[cfg(target_os = "macos")]
        let marked =
            marked || super::descriptor_mark::of(pid).is_some_and(|it| tree.matches_rlimit(it));
        Some(ProcessInfo { pid, parent, session, started: 0, marked })
    };
    String::from_utf8_lossy(&listing).lines().filter_map(parse).collect()
}

#[cfg(not(target_os = "linux"))]
pub fn own_start() -> u64 {
    0
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_fields() {
        let stat =
            |state| format!("7 (a) Z 1 (b) {state} 3 4 5 0 0 0 0 0 0 0 0 0 0 0 20 0 1 0 99 0");
        let process = ProcessInfo { pid: 7, parent: 3, session: 5, started: 99, marked: false };
        assert_eq!(parse_stat(stat("S").as_bytes()), Some(process));
        assert_eq!(parse_stat(stat("Z").as_bytes()), None);
    }
}
