//! What a provider's sandboxes can do. Behaviour depends on this, never on a provider's name.

/// What is known before a sandbox starts. [`SandboxInfo`](super::SandboxInfo) has the rest.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Capabilities {
    pub files: FileSharing,
    /// Commands can't reach the user's other files, so an agent needs no permission prompts.
    pub is_confined: bool,
    /// The home folder is not the user's, so an agent's sessions must be copied in and out.
    pub has_own_home: bool,
    /// Calls may cross a network, so they can be slow or fail.
    pub is_remote: bool,
}

/// How a sandbox gets the worktree's files.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum FileSharing {
    /// Commands run in the worktree itself.
    Host,
    /// The worktree is mounted in the sandbox.
    Mounted,
    /// Nothing is shared, so work is synced in and out.
    Synced,
}

impl Capabilities {
    pub const HOST: Self = Self {
        files: FileSharing::Host,
        is_confined: false,
        has_own_home: false,
        is_remote: false,
    };
    pub const BIND_MOUNT: Self = Self {
        files: FileSharing::Mounted,
        is_confined: true,
        has_own_home: true,
        is_remote: false,
    };
    pub const ISOLATED: Self =
        Self { files: FileSharing::Synced, is_remote: true, ..Self::BIND_MOUNT };
}
