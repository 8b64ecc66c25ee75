//! Everything that defines one container: the options, completed from the request and the engine.

pub mod docker;
pub mod libpod;
pub mod private_paths;
pub mod probes;

use std::collections::HashMap;

use self::private_paths::PrivatePaths;
use self::probes::MountProbes;
use super::engine::{Engine, Image, image_uid};
use super::options::{ContainerOptions, EngineKind, default_image_name};
use crate::error::{Error, Result};
use crate::process::{Env, os};
use crate::sandbox::mounts::Mount;
use crate::sandbox::services::{ADDRESS, Service};
use crate::sandbox::{HOME, LaunchRequest, WORKSPACE, allow_root, git_setup, labels};
use crate::state::Lock;

pub const ROOT: &str = "0:0";
/// The uid and gid for which `sandcastle init` builds Podman images.
const AGENT_IDS: (u32, u32) = (1000, 1000);
/// Init programs, which reap orphans themselves and must be PID 1.
const INIT_PROGRAMS: [&str; 6] = ["init", "systemd", "s6-svscan", "tini", "dumb-init", "catatonit"];

pub struct ContainerSpec {
    pub options: ContainerOptions,
    pub request: LaunchRequest,
    pub name: String,
    image: String,
    pub image_id: String,
    image_command: Vec<String>,
    labels: HashMap<String, String>,
    mounts: Vec<Mount>,
    pub probes: MountProbes,
    pub workspace: String,
    /// `uid:gid`, which must be able to write the mounted worktree.
    pub user: String,
    /// The ids to which Podman maps the host's user, if it does.
    keep_id: Option<(u32, u32)>,
    /// The variables for root's commands. `None` if git was not set up through the environment.
    pub root_env: Option<Env>,
    pub private: Option<PrivatePaths>,
    /// The private folders' paths in the container.
    pub volumes: Vec<String>,
}

impl ContainerSpec {
    /// Also returns the lock that keeps the private folders' mount points in place.
    pub async fn resolve(
        options: &ContainerOptions,
        engine: &Engine,
        mut request: LaunchRequest,
    ) -> Result<(Self, Option<Lock>)> {
        let default = || default_image_name(&request.host_repo_path.to_string_lossy());
        let image = options.image_name.clone().unwrap_or_else(default);
        let (Image { id: image_id, config }, is_rootless) =
            tokio::try_join!(engine.image(&image), engine.is_rootless())?;

        let (keep_id, (uid, gid)) = match options.engine_kind {
            EngineKind::Podman { keep_id } if !keep_id || is_rootless => (keep_id, AGENT_IDS),
            // A rootful engine maps no ids, so only the host user's own can write the worktree.
            EngineKind::Podman { .. } => (false, os::user_ids()),
            EngineKind::Docker => (false, default_ids(is_rootless)),
        };
        let (uid, gid) = (options.uid.unwrap_or(uid), options.gid.unwrap_or(gid));
        let built_for = image_uid(&config).filter(|_| options.engine_kind == EngineKind::Docker);
        if let Some(built_for) = built_for.filter(|it| !can_run_as(uid, *it, is_rootless)) {
            return Err(Error::plain(format!(
                "UID mismatch: image '{image}' was built for uid {built_for}, but the container would \
                 run as {uid}. Rebuild the image, or pass containerUid: {built_for}."
            )));
        }

        let worktree = request.mounts.iter().find(|mount| mount.host_path == request.worktree_path);
        let workspace = worktree.map_or(WORKSPACE, |mount| &mount.sandbox_path).to_owned();
        let mounts = [&request.mounts[..], &options.mounts].concat();
        let private = PrivatePaths::find(&options.private_paths, &request).await?;
        let (volumes, lock) = match &private {
            Some(private) => (private.targets(&workspace, &mounts)?, Some(private.lock().await?)),
            None => (Vec::new(), None),
        };

        let image_env = config.env.unwrap_or_default();
        if uid == 0 && !image_env.iter().any(|entry| entry.starts_with("IS_SANDBOX=")) {
            allow_root(&mut request.env);
        }
        request.env.insert("HOME".into(), HOME.into());
        let git_config = request.set_up_git(&image_env, &workspace)?;
        // Root may want to write git's real system config, so it gets ours as an include instead.
        let system = ("GIT_CONFIG_SYSTEM".into(), "/etc/gitconfig".into());
        let include = git_config.map(|file| git_setup::include_config(&file, &request.env));
        let spec = Self {
            name: format!("sandcastle-{}", uuid::Uuid::new_v4()),
            image_command: [config.entrypoint, config.cmd].map(Option::unwrap_or_default).concat(),
            labels: labels::for_new_sandbox(&request.host_repo_path).into(),
            probes: MountProbes::of(&mounts),
            user: format!("{uid}:{gid}"),
            keep_id: keep_id.then_some((uid, gid)),
            root_env: include.map(|include| Env::from([system, include])),
            options: options.clone(),
            request,
            image,
            image_id,
            mounts,
            workspace,
            private,
            volumes,
        };
        Ok((spec, lock))
    }

    pub fn service_container(&self, service: &Service) -> String {
        format!("{}-{}", self.name, service.name)
    }

    /// Entries for `/etc/hosts`, as both engines take them.
    fn service_hosts(&self) -> Vec<String> {
        self.options.services.iter().map(|service| format!("{}:{ADDRESS}", service.name)).collect()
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

/// Wraps `command` in `init.sh`, which reaps orphans: each would count against `pidsLimit`. `None`
/// if `command` is empty or names an init program, which an entrypoint script may go on to `exec`.
fn with_init(command: &[String]) -> Option<Vec<String>> {
    // `ENTRYPOINT [""]` is how an image drops its base's.
    let command = command.strip_prefix(&[String::new()]).unwrap_or(command);
    let mut names = command.iter().filter_map(|word| word.rsplit('/').next());
    let has_init = names.any(|name| INIT_PROGRAMS.contains(&name));
    let shell = ["sh", "-c", include_str!("init.sh"), "sh"].map(String::from);
    (!has_init && !command.is_empty()).then(|| [&shell, command].concat())
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn an_images_own_init_stays_first() {
        let is_wrapped = |program: &str| with_init(&[program.into(), "--".into()]).is_some();
        let programs = ["sleep", "/init.sh", "/init", "/usr/bin/tini"];
        assert_eq!(programs.map(is_wrapped), [true, true, false, false]);
        assert_eq!(with_init(&["/entry.sh".into(), "/sbin/init".into()]), None);
        assert_eq!(with_init(&[]), None);
    }
}
