//! Which branches hold commits that another lacks.

use std::collections::{BTreeMap, HashSet};

use crate::error::Result;
use crate::git::Git;

/// The branches that have commits which one target lacks.
#[derive(Default)]
pub struct UnmergedBranches {
    /// Local ones, with their tips.
    pub tips: BTreeMap<String, String>,
    /// The tips of the remote-tracking ones.
    pushed: HashSet<String>,
    /// Those tips again, by the branch's name on its remote.
    remote_tips: BTreeMap<String, String>,
}

impl UnmergedBranches {
    pub async fn list(git: &Git, target_commit: &str) -> Result<Self> {
        let list = ["for-each-ref", "--format=%(objectname) %(refname)", "--no-merged"];
        let args = [&list[..], &[target_commit, "refs/heads", "refs/remotes"]].concat();
        let (listing, mut branches) = (git.run(&args).await?, Self::default());
        for (tip, name) in listing.lines().filter_map(|line| line.split_once(' ')) {
            match name.strip_prefix("refs/heads/") {
                Some(branch) => drop(branches.tips.insert(branch.into(), tip.into())),
                None => {
                    let branch = name.splitn(4, '/').nth(3).unwrap_or_default();
                    branches.remote_tips.insert(branch.into(), tip.into());
                    branches.pushed.insert(tip.into());
                }
            }
        }
        Ok(branches)
    }

    /// Whether any remote branch is at `tip`, or the one of the same name has moved on from it.
    pub async fn is_pushed(&self, git: &Git, branch: &str, tip: &str) -> bool {
        match self.remote_tips.get(branch) {
            _ if self.pushed.contains(tip) => true,
            Some(remote) => git.contains(remote, tip).await.unwrap_or(false),
            None => false,
        }
    }
}
