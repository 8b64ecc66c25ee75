//! What both sides had at the last sync. It is stored, so that any process can make the next one.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::index::Staged;
use super::operation::Operation;
use super::volume::Location;
use crate::error::{AtPath, Error, Result};
use crate::git::guard::TamperGuard;
use crate::git::{Checkout, Head, RefMap};
use crate::state::atomic;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FolderState {
    pub mounts: Vec<GitMount>,
    /// The checkout's own repository, then each submodule after its parent.
    pub repos: Vec<RepoState>,
    /// Submodules that are not checked out, ready for `git submodule update` inside.
    pub dormant: Vec<RepoState>,
    pub guard: TamperGuard,
    /// What the user has yet to be told.
    pub notices: Vec<String>,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Stage {
    Open,
    /// It has had a last sync, but its sandbox may still be running.
    Abandoned,
    Stopped,
}

impl FolderState {
    /// `None` if the folder's creator died before a sandbox could use it.
    pub fn load(folder: &Path) -> Result<Option<Self>> {
        let file = folder.join(FILE);
        match std::fs::read(&file) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            read => serde_json::from_slice(&read.at("read", &file)?)
                .map_err(|error| Error::plain(format!("{} is damaged: {error}", file.display()))),
        }
    }

    pub fn save(&self, folder: &Path) -> Result<()> {
        let file = folder.join(FILE);
        let json = serde_json::to_vec(self).map_err(std::io::Error::from);
        json.and_then(|json| atomic::write(&file, &json)).at("write", &file)
    }
}

const FILE: &str = "state.json";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct GitMount {
    pub source: PathBuf,
    /// In the sandbox: absolute, or relative to the checkout's root.
    pub target: String,
    pub readonly: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Role {
    UserCheckout,
    Worktree,
    UserSubmodule,
    /// A submodule that was cloned for a worktree, or by the sandbox.
    OwnSubmodule,
}

impl Role {
    pub fn is_users(self) -> bool {
        matches!(self, Self::UserCheckout | Self::UserSubmodule)
    }

    /// Whether the sandbox's changes to a ref are of any concern to the host.
    pub fn syncs_out(self, name: &str) -> bool {
        let scratch = ["refs/bisect/", "refs/prefetch/", "refs/rewritten/", "refs/worktree/"];
        // The user must be able to believe what their remote-tracking refs say has been pushed.
        let stays = name.starts_with("refs/remotes/") && self != Self::OwnSubmodule;
        !stays && name != "refs/stash" && !scratch.iter().any(|prefix| name.starts_with(prefix))
    }
}

/// One repository on the host, and its private copy.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RepoState {
    pub checkout: Checkout,
    pub location: Location,
    pub role: Role,
    /// The branch that follows the agent, rebases included.
    pub branch: Option<String>,
    /// The branch that only landing may move.
    pub target: Option<String>,

    /// The sandbox's refs, of those that [sync out](Role::syncs_out).
    pub refs: RefMap,
    /// The host's refs that only sync in.
    pub remote_refs: RefMap,
    /// The refs that the sandbox has created or moved on the host, with their earlier values.
    pub moved: BTreeMap<String, Option<String>>,
    /// Tips that the agent did not make, which must stay reachable.
    pub protected: BTreeSet<String>,
    /// For each refused ref, the rescue branch that has its commits.
    pub rescues: BTreeMap<String, String>,
    /// Commits that the sandbox has on no ref, to be rescued when it ends.
    pub leftovers: BTreeSet<Leftover>,

    pub head: Head,
    /// The host's HEAD. `None` if the user had switched branch before the sandbox started.
    pub host_head: Option<Head>,
    /// Tells whether the sandbox's index has been rewritten.
    pub index_version: String,
    /// Likewise for the host's, since the two last agreed.
    pub host_index_version: Option<String>,
    /// What the sandbox has staged.
    pub staged: Staged,
    /// Those of its paths that the user staged.
    pub user_staged: BTreeSet<String>,
    /// Digests of the unfinished merge or rebase on each side.
    pub operation: String,
    pub host_operation: String,
}

impl RepoState {
    /// With both sides at `head`, and no refs.
    pub fn new(checkout: Checkout, location: Location, role: Role, head: Head) -> Self {
        let (branch, target, refs, remote_refs, moved, rescues, leftovers) = Default::default();
        let (index_version, host_index_version, staged, user_staged) = Default::default();
        let operation = Operation::default().digest();
        Self {
            checkout,
            location,
            role,
            branch,
            target,
            refs,
            remote_refs,
            moved,
            rescues,
            leftovers,
            protected: [head.commit.clone()].into(),
            host_head: Some(head.clone()),
            head,
            index_version,
            host_index_version,
            staged,
            user_staged,
            host_operation: operation.clone(),
            operation,
        }
    }

    /// Whether the host's checkout is still where the last sync left it, give or take new commits
    /// on its branch. If not, the sandbox's HEAD and index no longer describe it.
    pub fn is_attached(&self, host: &Head) -> bool {
        let is_same =
            |last: &Head| last == host || (host.branch.is_some() && last.branch == host.branch);
        self.host_head.as_ref().is_some_and(is_same)
    }

    /// Protects the commits that [`Self::branch`] has now.
    pub fn protect_branch(&mut self) {
        let tip =
            self.branch.as_ref().and_then(|branch| self.refs.get(&format!("refs/heads/{branch}")));
        self.protected.extend(tip.cloned());
    }

    /// Names the repository in a notice, if it is a submodule.
    pub fn place(&self) -> String {
        match self.role {
            Role::UserCheckout | Role::Worktree => String::new(),
            _ => format!(" in {}", self.checkout.root.display()),
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Leftover {
    pub commit: String,
    pub kind: LeftoverKind,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LeftoverKind {
    Stash,
    DetachedHead,
    /// Only a reflog has it, since its ref was destroyed.
    LostRef,
}
