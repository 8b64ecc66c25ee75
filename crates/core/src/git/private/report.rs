//! When a sync happens, and what it found.

/// What the sandbox is doing during a sync.
#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    Working,
    Idle,
    Closed,
}

#[derive(Default)]
pub struct SyncReport {
    pub notices: Vec<String>,
    /// What is wrong with the private git folder, each as a clause. Every sync finds these again.
    pub problems: Vec<String>,
    /// Whether the folder may hold work that is not home.
    pub is_incomplete: bool,
    /// Whether the host's index has gained a nested repository.
    pub has_new_gitlink: bool,
    /// Whether the sandbox had changed anything.
    pub has_changed: bool,
    /// The branches that it deleted after merging them into a temporary branch, with their tips.
    pub merged: Vec<(String, String)>,
}

impl SyncReport {
    pub fn fail(&mut self, problem: String) {
        self.problems.push(problem);
        self.is_incomplete = true;
    }
}
