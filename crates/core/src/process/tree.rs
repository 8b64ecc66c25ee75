//! Finding and killing everything that a command started.
//!
//! A process group is not enough, since children call `setsid` and daemons are reparented. So a
//! command also gets a unique variable, which its descendants inherit wherever they go. On Linux it
//! gets a unique RLIMIT_LOCKS too, which the kernel ignores, to mark descendants that clear or
//! overwrite their environment. macOS hides the environment of its own programs, so there the same
//! number is the offset of a descriptor, which shells pass on but Node does not. On Windows, a tree
//! is a job object.

use serde::{Deserialize, Serialize};

use super::{CleanupGuard, Env, Host, sys};

const TAGS: u64 = 1_000_000_000;
const SCOPE_TAG: &str = "SANDCASTLE_SCOPE";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ProcessTree {
    pub(super) mark: String,
    /// Nine digits, as they appear in the rlimit.
    pub(super) tag: u32,
    /// No member started before this process did.
    pub(super) not_before: u64,
}

impl ProcessTree {
    pub fn unique() -> Self {
        static OWN_START: std::sync::LazyLock<u64> = std::sync::LazyLock::new(sys::own_start);
        let id = uuid::Uuid::new_v4();
        let tag = (TAGS / 10 + u64::from(id.as_fields().0) % (TAGS - TAGS / 10)) as u32;
        Self { mark: format!("SANDCASTLE_TREE_{}", id.simple()), tag, not_before: *OWN_START }
    }

    /// The variable's name. The name is unique, rather than the value, so that trees can nest.
    pub fn mark(&self) -> &str {
        &self.mark
    }

    pub fn add_to(&self, env: &mut Env) {
        env.insert(self.mark.clone(), "1".into());
    }

    /// Like [`Self::add_to`], for a tree that spans many commands.
    pub fn add_as_scope(&self, env: &mut Env) {
        self.add_to(env);
        env.insert(SCOPE_TAG.into(), self.tag.to_string());
    }

    /// The rlimit for a command of this tree: its scope's tag, if `env` names one, then its own.
    pub fn rlimit(&self, env: &Env) -> u64 {
        Self::scope_tag(env).unwrap_or(self.tag.into()) * TAGS + u64::from(self.tag)
    }

    pub(super) fn scope_tag(env: &Env) -> Option<u64> {
        env.get(SCOPE_TAG).and_then(|tag| tag.parse().ok()).filter(|tag| *tag < TAGS)
    }

    #[cfg(unix)]
    pub(super) fn matches_rlimit(&self, rlimit: u64) -> bool {
        rlimit >= TAGS && [rlimit / TAGS, rlimit % TAGS].contains(&self.tag.into())
    }

    /// Returns once the tree is gone. `leader` is its first process, if that is not yet reaped.
    pub async fn kill(&self, leader: Option<u32>) {
        let tree = self.clone();
        tokio::task::spawn_blocking(move || sys::kill(tree, leader)).await.ok();
    }
}

/// A process tree that is killed when it is closed or dropped, or when this process dies.
pub struct ProcessScope {
    tree: ProcessTree,
    cleanup: CleanupGuard,
    kill_on_exit: sys::KillOnExit,
}

impl ProcessScope {
    pub fn new(host: &Host) -> Self {
        let tree = ProcessTree::unique();
        let kill_on_exit = sys::KillOnExit::new(&tree);
        let owned = (tree.clone(), kill_on_exit.clone());
        let cleanup = host.cleanup.register_with_sweeper(&tree, async move {
            let (tree, _kill_on_exit) = owned;
            tree.kill(None).await;
            None
        });
        Self { tree, cleanup, kill_on_exit }
    }

    pub fn add_to(&self, env: &mut Env) {
        self.tree.add_as_scope(env);
    }

    pub async fn close(&self) {
        self.cleanup.run().await;
    }

    /// Leaves the remaining processes running.
    pub fn disown(&self) {
        self.kill_on_exit.disable();
        self.cleanup.dismiss();
    }
}
