//! `bwrap()` and `seatbelt()`: the host's own programs, confined afresh for each command.

mod bwrap;
mod check;
mod mechanism;
mod policy;
mod record;
mod resolved_path;
mod sandbox;
mod seatbelt;
mod supervisor;
mod toolchain;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::task::TaskTracker;

use self::check::{SystemPaths, Unavailable};
pub use self::mechanism::Mechanism;
use self::policy::Policy;
pub use self::record::NativeRecord;
use self::sandbox::{NativeSandbox, forced_env};
use super::mounts::Mount;
use super::{LaunchRequest, Launcher, Sandbox, SandboxInfo, allow_root};
use crate::cancel::{self, Cancel, blocking};
use crate::error::{Error, Result};
use crate::process::{Host, os};

/// Longer than killing a command can take.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct NativeLauncher {
    mechanism: Mechanism,
    program: PathBuf,
    paths: SystemPaths,
    mounts: Vec<Mount>,
    tail_chars: usize,
}

impl NativeLauncher {
    /// The first call blocks while it checks the host, since `bwrap()` must throw synchronously.
    pub fn new(
        mechanism: Mechanism,
        host: &Host,
        mounts: Vec<Mount>,
        tail_chars: usize,
    ) -> Result<Self> {
        type Checked = OnceLock<Result<(PathBuf, SystemPaths), Unavailable>>;
        static BWRAP: Checked = OnceLock::new();
        static SEATBELT: Checked = OnceLock::new();

        if let Some(moved) = mounts.iter().find(|m| m.host_path != Path::new(&m.sandbox_path)) {
            return Err(Error::plain(format!(
                "{}() shows a mount at its host path, so sandboxPath must equal hostPath. \
                 Change {} to {}.",
                mechanism.name(),
                moved.sandbox_path,
                moved.host_path.display()
            )));
        }
        let checked = match mechanism {
            Mechanism::Bwrap => BWRAP.get_or_init(|| check::bwrap(host)),
            Mechanism::Seatbelt => SEATBELT.get_or_init(check::seatbelt),
        };
        let (program, paths) = checked.clone()?;
        Ok(Self { mechanism, program, paths, mounts, tail_chars })
    }

    fn start(self, mut request: LaunchRequest) -> Result<NativeSandbox> {
        let record = NativeRecord::create(self.mechanism.name(), &request.host)?;
        let (closed, commands) = (Cancel::new(), TaskTracker::new());
        let removal = request.host.cleanup.register_with_sweeper(&record, {
            let (record, closed, commands) = (record.clone(), closed.clone(), commands.clone());
            async move {
                closed.cancel();
                commands.close();
                tokio::time::timeout(STOP_TIMEOUT, commands.wait()).await.ok();
                record.sweep().await.err().map(|error| error.message)
            }
        });

        let (home, tmp) = (record.create_folder("home")?, record.create_folder("tmp")?);
        let mut policy = Policy::for_request(&request, &self.mounts)?;
        let search_path = toolchain::grant(&mut policy, &self.paths, &request, &tmp);
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut info = SandboxInfo {
            workspace: text(&request.worktree_path),
            streams_stdin: true,
            ..SandboxInfo::default()
        };
        match self.mechanism {
            Mechanism::Bwrap => policy.mount_private(&home, &tmp)?,
            Mechanism::Seatbelt => {
                policy.grant_private(&home, &tmp);
                (info.home, info.tmp) = (Some(text(&home)), Some(text(&tmp)));
            }
        }

        info.git_is_set_up = request.set_up_git(&[], &info.workspace)?.is_some();
        if os::user_ids().0 == 0 {
            allow_root(&mut request.env);
        }
        Ok(NativeSandbox {
            mechanism: self.mechanism,
            program: self.program,
            tail_chars: self.tail_chars,
            host: request.host,
            policy: Arc::new(policy),
            env: request.env,
            forced_env: forced_env(&info, search_path),
            info,
            record,
            removal,
            closed,
            commands,
        })
    }
}

#[async_trait]
impl Launcher for NativeLauncher {
    async fn launch(&self, request: LaunchRequest, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        cancel::check(cancel)?;
        let launcher = self.clone();
        Ok(Arc::new(blocking(move || launcher.start(request)).await?))
    }
}
