//! Finding and killing everything that a command started.
//!
//! A process group is not enough, since children call `setsid` and daemons are reparented. So a
//! command also gets a unique variable, which its descendants inherit wherever they go. On Linux it
//! gets a unique limit on file locks too, which the kernel ignores, for those that clear or
//! overwrite their environment.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::table::{self, Process};
use super::{Entry, Env, Host};

/// Time to act on SIGTERM: git drops its lock files, and agents flush their sessions.
const GRACE: Duration = Duration::from_secs(2);

/// Only a process stuck in the kernel, or another user's, outlasts SIGKILL for this long.
const KILL_PATIENCE: Duration = Duration::from_secs(2);

const TAGS: u64 = 1_000_000_000;
const SCOPE_TAG: &str = "SANDCASTLE_SCOPE";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tree {
    pub(super) mark: String,
    /// Nine digits, as they appear in the limit.
    tag: u32,
    pub(super) not_before: u64,
}

impl Tree {
    pub fn unique() -> Self {
        static OWN_START: std::sync::LazyLock<u64> = std::sync::LazyLock::new(table::own_start);
        let id = uuid::Uuid::new_v4();
        let tag = (TAGS / 10 + u64::from(id.as_fields().0) % (TAGS - TAGS / 10)) as u32;
        Self { mark: format!("SANDCASTLE_TREE_{}", id.simple()), tag, not_before: *OWN_START }
    }

    /// The name of the variable. It is the name that is unique, so that trees can nest.
    pub fn mark(&self) -> &str {
        &self.mark
    }

    pub fn add_to(&self, env: &mut Env) {
        env.insert(self.mark.clone(), "1".into());
    }

    /// The limit for a command of this tree: its scope's tag, if `env` names one, then its own.
    pub fn limit(&self, env: &Env) -> u64 {
        let scope =
            env.get(SCOPE_TAG).and_then(|tag| tag.parse::<u64>().ok()).filter(|tag| *tag < TAGS);
        scope.unwrap_or(self.tag.into()) * TAGS + u64::from(self.tag)
    }

    pub(super) fn is_in_limit(&self, limit: u64) -> bool {
        limit >= TAGS && [limit / TAGS, limit % TAGS].contains(&self.tag.into())
    }

    /// Returns once the tree is gone. `leader` is its first process, if that is not yet reaped.
    pub async fn kill(&self, leader: Option<u32>) {
        let mut hunt = Hunt {
            tree: self.clone(),
            leader: leader.and_then(|pid| pid.try_into().ok()),
            seen: HashSet::new(),
        };
        let killing = tokio::task::spawn_blocking(move || {
            // A stopped process acts on SIGTERM only once it is continued.
            if hunt.signal(&[Signal::TERM, Signal::CONT]) && !hunt.repeat(&[], GRACE) {
                hunt.repeat(&[Signal::KILL], KILL_PATIENCE);
            }
        });
        killing.await.ok();
    }
}

struct Hunt {
    tree: Tree,
    leader: Option<i32>,
    /// Remembered, because a member can lose its last tie to the tree when its parent dies.
    seen: HashSet<(i32, u64)>,
}

impl Hunt {
    /// Sends `signals` to every member, and says whether there was one.
    fn signal(&mut self, signals: &[Signal]) -> bool {
        let members = self.members(table::list(&self.tree));
        for pid in members.iter().filter_map(|member| Pid::from_raw(member.pid)) {
            for signal in signals {
                // It may have exited since it was listed.
                kill_process(pid, *signal).ok();
            }
        }
        !members.is_empty()
    }

    /// Keeps signalling, and says whether the tree was gone in time.
    fn repeat(&mut self, signals: &[Signal], patience: Duration) -> bool {
        let start = Instant::now();
        while self.signal(signals) {
            if start.elapsed() > patience {
                return false;
            }
            std::thread::sleep((start.elapsed() / 4).clamp(Duration::from_millis(2), GRACE / 40));
        }
        true
    }

    fn members(&mut self, mut others: Vec<Process>) -> Vec<Process> {
        let own_session = table::session_of(0);
        let mut members: Vec<Process> = Vec::new();
        // The members' pids and sessions: a session's id is the pid of the process that began it.
        let mut ids: HashSet<i32> = self.leader.into_iter().collect();
        loop {
            let found: Vec<_> = others
                .extract_if(.., |p| {
                    p.marked
                        || self.seen.contains(&(p.pid, p.started))
                        || [p.pid, p.parent, p.session].iter().any(|id| ids.contains(id))
                })
                .collect();
            if found.is_empty() {
                self.seen.extend(members.iter().map(|p| (p.pid, p.started)));
                return members;
            }
            ids.extend(found.iter().map(|p| p.pid));
            ids.extend(found.iter().map(|p| p.session).filter(|&id| id > 1 && id != own_session));
            members.extend(found);
        }
    }
}

/// A tree that ends when it is closed or dropped, or when this process dies.
pub struct Scope {
    tree: Tree,
    entry: Entry,
}

impl Scope {
    pub fn new(host: &Host) -> Self {
        let tree = Tree::unique();
        let doomed = tree.clone();
        let entry = host.ledger.enter_watched(&tree, async move {
            doomed.kill(None).await;
            None
        });
        Self { tree, entry }
    }

    pub fn add_to(&self, env: &mut Env) {
        self.tree.add_to(env);
        env.insert(SCOPE_TAG.into(), self.tree.tag.to_string());
    }

    pub async fn close(&self) {
        self.entry.settle().await;
    }

    /// Lets whatever is still running live on.
    pub fn disown(&self) {
        self.entry.dismiss();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn members_are_found_by_mark_parent_and_session_and_then_remembered() {
        const BASE: i32 = 1 << 24;
        let process = |pid, parent, session, marked| Process {
            pid: BASE + pid,
            parent: BASE + parent,
            session: BASE + session,
            started: 0,
            marked,
        };
        let mut hunt = Hunt { tree: Tree::unique(), leader: None, seen: HashSet::new() };
        let mut pids = |table| hunt.members(table).iter().map(|p| p.pid - BASE).collect::<Vec<_>>();
        let stranger = process(9, 1, 9, false);
        let table = vec![
            process(2, 1, 2, true),
            process(3, 2, 3, false),
            process(4, 1, 3, false),
            stranger,
        ];
        assert_eq!(pids(table), [2, 3, 4]);
        assert_eq!(pids(vec![process(4, 1, 3, false), stranger]), [4]);
    }
}
