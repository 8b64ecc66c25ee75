//! The user that a container runs as. It must be able to write the mounted worktree.

use std::fmt;

use crate::error::{Error, Result};
use crate::process::os;
use crate::sandbox::container::options::{ContainerOptions, EngineKind};

pub const ROOT: &str = "0:0";

/// The uid and gid for which `sandcastle init` builds Podman images.
const AGENT_IDS: (u32, u32) = (1000, 1000);

pub struct ContainerUser {
    pub uid: u32,
    pub gid: u32,
    /// Whether Podman maps the host's user to these ids.
    pub keep_id: bool,
}

impl ContainerUser {
    /// `built_for` is the `USER` of the image called `image`, if that is a number.
    pub fn choose(
        options: &ContainerOptions,
        is_rootless: bool,
        image: &str,
        built_for: Option<u32>,
    ) -> Result<Self> {
        let (keep_id, (uid, gid)) = match options.engine_kind {
            EngineKind::Podman { keep_id: false } => (false, AGENT_IDS),
            EngineKind::Podman { .. } if is_rootless => (true, AGENT_IDS),
            // A rootful engine maps no ids, so only the host user's own can write the worktree.
            EngineKind::Podman { .. } => (false, os::user_ids()),
            EngineKind::Docker => (false, default_ids(is_rootless)),
        };
        let (uid, gid) = (options.uid.unwrap_or(uid), options.gid.unwrap_or(gid));
        if options.engine_kind == EngineKind::Docker
            && let Some(built_for) = built_for
            && !can_run_as(uid, built_for, is_rootless)
        {
            return Err(Error::plain(format!(
                "UID mismatch: image '{image}' was built for uid {built_for}, but the container would \
                 run as {uid}. Rebuild the image, or pass containerUid: {built_for}."
            )));
        }
        Ok(Self { uid, gid, keep_id })
    }
}

impl fmt::Display for ContainerUser {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.uid, self.gid)
    }
}

/// The host user's uid and gid in a Docker container. A rootless engine maps that user to root.
pub fn default_ids(is_rootless: bool) -> (u32, u32) {
    if is_rootless { (0, 0) } else { os::user_ids() }
}

/// Whether `uid` may use an image built for `built_for`. A rootless engine leaves root no choice.
pub fn can_run_as(uid: u32, built_for: u32, is_rootless: bool) -> bool {
    uid == built_for || (is_rootless && uid == 0)
}
