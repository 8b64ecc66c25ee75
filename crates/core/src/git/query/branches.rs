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
}

impl UnmergedBranches {
    pub async fn list(git: &Git, target_commit: &str) -> Result<Self> {
        let list = ["for-each-ref", "--format=%(objectname) %(refname)", "--no-merged"];
        let args = [&list[..], &[target_commit, "refs/heads", "refs/remotes"]].concat();
        let (listing, mut branches) = (git.run(&args).await?, Self::default());
        for (tip, name) in listing.lines().filter_map(|line| line.split_once(' ')) {
            match name.strip_prefix("refs/heads/") {
                Some(branch) => drop(branches.tips.insert(branch.into(), tip.into())),
                None => drop(branches.pushed.insert(tip.into())),
            }
        }
        Ok(branches)
    }

    /// Whether a remote's branch is at `tip`.
    pub fn is_pushed(&self, tip: &str) -> bool {
        self.pushed.contains(tip)
    }
}
