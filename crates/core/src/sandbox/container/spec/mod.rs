//! Everything that defines one container: the options, completed from the request and the engine.

pub mod docker;
pub mod init;
pub mod podman;
pub mod private_paths;
pub mod probes;

use std::collections::HashMap;

use self::private_paths::PrivatePaths;
use self::probes::MountProbes;
use super::engine::Engine;
use super::engine::podman::AGENT_IDS;
use super::options::{ContainerOptions, EngineKind, default_image_name};
use crate::error::{Error, Result};
use crate::process::{Env, os};
use crate::sandbox::mounts::Mount;
use crate::sandbox::{HOME, LaunchRequest, WORKSPACE, git_setup, labels};
use crate::state::Lock;

pub struct ContainerSpec<'a> {
    pub options: &'a ContainerOptions,
    pub request: LaunchRequest,
    pub name: String,
    pub image: String,
    pub image_command: Vec<String>,
    pub probes: MountProbes,
    pub workspace: String,
    /// uid and gid
    pub ids: (u32, u32),
    /// Whether the host's user is mapped to `ids` in the container.
    pub keep_id: bool,
    /// The variables for root's commands. `None` if git was not set up through the environment.
    pub root_env: Option<Env>,
    pub private: Option<PrivatePaths>,
    /// The private folders' paths in the container.
    pub volumes: Vec<String>,
}

impl<'a> ContainerSpec<'a> {
    /// Also returns the lock that keeps the private folders' mount points in place.
    pub async fn resolve(
        options: &'a ContainerOptions,
        engine: &Engine,
        mut request: LaunchRequest,
    ) -> Result<(Self, Option<Lock>)> {
        let image = options.image_name.clone();
        let image =
            image.unwrap_or_else(|| default_image_name(&request.host_repo_path.to_string_lossy()));
        let (inspected, is_rootless) =
            tokio::try_join!(engine.image(&image), engine.is_rootless())?;
        let (keep_id, (uid, gid)) = match options.engine_kind {
            EngineKind::Podman { keep_id: false } => (false, AGENT_IDS),
            EngineKind::Podman { .. } if is_rootless => (true, AGENT_IDS),
            // A rootful engine maps no ids, so only the host user's own can write the worktree.
            EngineKind::Podman { .. } => (false, os::user_ids()),
            EngineKind::Docker => (false, docker::default_ids(is_rootless)),
        };
        let (uid, gid) = (options.uid.unwrap_or(uid), options.gid.unwrap_or(gid));
        if options.engine_kind == EngineKind::Docker
            && let Some(built_for) = inspected.uid
            && !docker::can_run_as(uid, built_for, is_rootless)
        {
            return Err(Error::plain(format!(
                "UID mismatch: image '{image}' was built for uid {built_for}, but the container would \
                 run as {uid}. Rebuild the image, or pass containerUid: {built_for}."
            )));
        }
        let worktree = request.mounts.iter().find(|mount| mount.host_path == request.worktree_path);
        let workspace = worktree.map_or(WORKSPACE, |mount| &mount.sandbox_path).to_owned();
        let private = PrivatePaths::find(&options.private_paths, &request).await?;
        let mounts = request.mounts.iter().chain(&options.mounts);
        let (volumes, hold) = match &private {
            Some(private) => (private.targets(&workspace, mounts)?, Some(private.lock().await?)),
            None => (Vec::new(), None),
        };
        // Claude Code refuses to skip permissions as root without it.
        if uid == 0 && !inspected.env.iter().any(|entry| entry.starts_with("IS_SANDBOX=")) {
            request.env.entry("IS_SANDBOX".into()).or_insert("1".into());
        }
        let git_config = request.set_up_git(&inspected.env, &workspace)?;
        let spec = Self {
            name: format!("sandcastle-{}", uuid::Uuid::new_v4()),
            root_env: git_config.map(|file| root_env(&file, &request.env)),
            probes: MountProbes::of(request.mounts.iter().chain(&options.mounts)),
            image_command: inspected.command,
            ids: (uid, gid),
            options,
            request,
            image,
            workspace,
            keep_id,
            private,
            volumes,
        };
        Ok((spec, hold))
    }

    pub fn user(&self) -> String {
        format!("{}:{}", self.ids.0, self.ids.1)
    }

    pub fn env(&self) -> Env {
        self.request.env.clone().into_iter().chain([("HOME".into(), HOME.into())]).collect()
    }

    pub fn labels(&self) -> HashMap<String, String> {
        labels::for_new_sandbox(&self.request.host_repo_path).into()
    }

    pub fn mounts(&self) -> impl Iterator<Item = &Mount> {
        self.request.mounts.iter().chain(&self.options.mounts)
    }
}

/// Root may want to write git's real system config, so it gets `git_config` as an include instead.
fn root_env(git_config: &str, env: &Env) -> Env {
    Env::from([
        ("GIT_CONFIG_SYSTEM".into(), "/etc/gitconfig".into()),
        git_setup::include_config(git_config, env),
    ])
}
