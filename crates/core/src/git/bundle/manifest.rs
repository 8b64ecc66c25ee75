//! Describes what a bundle holds.

/// A working tree at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct WorktreeState {
    pub commit: String,
    /// The tree of its files, committed or not, without ignored ones.
    pub tree: String,
}

/// What a sandbox claims that its bundle holds.
pub struct SyncManifest {
    pub state: WorktreeState,
    /// A commit of `state.tree`, on top of `state.commit`.
    pub snapshot: String,
    pub is_on_branch: bool,
    /// The tips of its other branches, tags and stashes, which HEAD does not reach.
    pub other_commits: Vec<String>,
}

impl SyncManifest {
    pub fn has_changes(&self, base: &WorktreeState) -> bool {
        self.state != *base || !self.other_commits.is_empty()
    }
}
