//! Killing a [`ProcessTree`], by searching the process table for its members.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::table::{self, ProcessInfo};
use crate::process::ProcessTree;

/// Time to act on SIGTERM: git drops its lock files, and agents flush their sessions.
const GRACE: Duration = Duration::from_secs(2);

/// Only a process stuck in the kernel, or another user's, outlasts SIGKILL for this long.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);

/// Unix can't kill a tree when this process dies, so that is left to the sweeper.
#[derive(Clone)]
pub struct KillOnExit;

impl KillOnExit {
    pub fn new(_: &ProcessTree) -> Self {
        Self
    }

    pub fn disable(&self) {}
}

pub fn kill(tree: ProcessTree, leader: Option<u32>) {
    let leader = leader.and_then(|pid| pid.try_into().ok());
    let mut killer = TreeKiller { tree, leader, seen: HashSet::new() };
    // A stopped process acts on SIGTERM only once it is continued.
    if killer.signal(&[Signal::TERM, Signal::CONT]) && !killer.repeat(&[], GRACE) {
        killer.repeat(&[Signal::KILL], KILL_TIMEOUT);
    }
}

struct TreeKiller {
    tree: ProcessTree,
    leader: Option<i32>,
    /// Earlier members, by pid and start time: an unmarked one is reparented when its parent dies.
    seen: HashSet<(i32, u64)>,
}

impl TreeKiller {
    /// Sends `signals` to every member, and says whether there was one.
    fn signal(&mut self, signals: &[Signal]) -> bool {
        let members = self.members(table::list(&self.tree));
        for pid in members.iter().filter_map(|member| Pid::from_raw(member.pid)) {
            // The member may have exited since it was listed.
            signals.iter().for_each(|signal| _ = kill_process(pid, *signal));
        }
        !members.is_empty()
    }

    /// Keeps signalling, and says whether the tree was gone in time.
    fn repeat(&mut self, signals: &[Signal], timeout: Duration) -> bool {
        let start = Instant::now();
        while self.signal(signals) {
            if start.elapsed() > timeout {
                return false;
            }
            std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), GRACE / 40));
        }
        true
    }

    /// Oldest first: a shell that saw its child die before its own signal came would carry on.
    fn members(&mut self, mut others: Vec<ProcessInfo>) -> Vec<ProcessInfo> {
        let own_session = table::session_of(0);
        let mut members: Vec<ProcessInfo> = Vec::new();
        // The members' pids and sessions: a session's id is the pid of the process that began it.
        let mut ids: HashSet<i32> = self.leader.into_iter().collect();
        loop {
            let is_member = |p: &mut ProcessInfo| {
                let is_related = [p.pid, p.parent, p.session].iter().any(|id| ids.contains(id));
                p.marked || is_related || self.seen.contains(&(p.pid, p.started))
            };
            let found: Vec<_> = others.extract_if(.., is_member).collect();
            if found.is_empty() {
                self.seen.extend(members.iter().map(|p| (p.pid, p.started)));
                members.sort_by_key(|p| (p.started, p.pid));
                return members;
            }
            ids.extend(found.iter().map(|p| p.pid));
            ids.extend(found.iter().map(|p| p.session).filter(|&id| id > 1 && id != own_session));
            members.extend(found);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_by_mark_parent_and_session_and_then_remembered() {
        const BASE: i32 = 1 << 24;
        let process = |pid, parent, session, marked| ProcessInfo {
            pid: BASE + pid,
            parent: BASE + parent,
            session: BASE + session,
            started: 0,
            marked,
        };
        let mut killer =
            TreeKiller { tree: ProcessTree::unique(), leader: None, seen: HashSet::new() };
        let mut pids =
            |table| killer.members(table).iter().map(|p| p.pid - BASE).collect::<Vec<_>>();
        let unrelated = process(9, 1, 9, false);
        let table = vec![
            process(2, 1, 2, true),
            process(3, 2, 3, false),
            process(4, 1, 3, false),
            unrelated,
        ];
        assert_eq!(pids(table), [2, 3, 4]);
        assert_eq!(pids(vec![process(4, 1, 3, false), unrelated]), [4]);
        assert_eq!(pids(vec![process(5, 1, 5, false), process(6, 5, 5, true)]), [5, 6]);
    }
}
