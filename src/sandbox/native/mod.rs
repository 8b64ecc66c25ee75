//! `bwrap()` and `seatbelt()`: the host's own programs, confined afresh for each command.

mod bwrap;
mod check;
mod copy;
mod policy;
mod private;
mod route;
mod seatbelt;
mod supervisor;
mod toolchain;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use tokio_util::task::TaskTracker;

pub use private::NativeRecord;

use self::check::{Facts, Unavailable};
use self::policy::Policy;
use super::mounts::{self, Mount};
use super::{Exec, HOME, Info, Launcher, Request, Sandbox, Session};
use crate::cancel::{self, Cancel, blocking};
use crate::error::{Error, Kind, Result};
use crate::process::{Capture, Entry, Env, Host, Output, Spawn, Tree};

/// Longer than a command may take to stop when asked.
const STOP_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mechanism {
    Bwrap,
    Seatbelt,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bwrap => "bwrap",
            Self::Seatbelt => "seatbelt",
        }
    }

    /// The arguments of the confining program, up to the command that it runs.
    fn args(self, policy: &Policy) -> Vec<OsString> {
        match self {
            Self::Bwrap => bwrap::args(policy),
            Self::Seatbelt => seatbelt::args(policy),
        }
    }

    fn no_terminal(self) -> Error {
        let provider = self.name();
        Error::new(
            Kind::NativeInteractiveNotSupported { provider: provider.into() },
            format!(
                "interactive() is not supported by {provider}(): a sandbox that shared your \
                 terminal could type into it. Use docker(), podman() or noSandbox()."
            ),
        )
    }
}

#[derive(Clone)]
pub struct Native {
    mechanism: Mechanism,
    program: PathBuf,
    facts: Facts,
    mounts: Vec<Mount>,
    tail_chars: usize,
}

impl Native {
    /// Blocks the first time, to check the host: the factory has to throw, not reject.
    pub fn new(
        mechanism: Mechanism,
        host: &Host,
        mounts: Vec<Mount>,
        tail_chars: usize,
    ) -> Result<Self> {
        type Checked = OnceLock<Result<(PathBuf, Facts), Unavailable>>;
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
        let (program, facts) = checked.clone()?;
        Ok(Self { mechanism, program, facts, mounts, tail_chars })
    }

    fn start(self, mut request: Request) -> Result<Confined> {
        let record = NativeRecord::create(self.mechanism.name(), &request.host)?;
        let (closed, commands) = (Cancel::new(), TaskTracker::new());
        let removal = request.host.ledger.enter_watched(&record, {
            let (record, closed, commands) = (record.clone(), closed.clone(), commands.clone());
            async move {
                closed.cancel();
                commands.close();
                tokio::time::timeout(STOP_PATIENCE, commands.wait()).await.ok();
                record.sweep().await.err().map(|error| error.message)
            }
        });

        let (home, tmp) = (record.make("home")?, record.make("tmp")?);
        let mut policy = Policy::for_request(&request, &self.mounts)?;
        let search_path = toolchain::grant(&mut policy, &self.facts, &request, &tmp);
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let mut info = Info { workspace: text(&request.worktree_path), ..Info::default() };
        match self.mechanism {
            Mechanism::Bwrap => policy.mount_private(&home, &tmp)?,
            Mechanism::Seatbelt => {
                policy.grant_private(&home, &tmp);
                (info.home, info.tmp) = (Some(text(&home)), Some(text(&tmp)));
            }
        }

        info.git_is_set_up = request.set_up_git(&[], &info.workspace)?.is_some();
        let forced = Env::from([
            ("HOME".into(), info.home.as_deref().unwrap_or(HOME).into()),
            ("TMPDIR".into(), info.tmp.as_deref().unwrap_or("/tmp").into()),
            ("PATH".into(), search_path),
        ]);
        let (policy, env) = (Arc::new(policy), request.env);
        Ok(Confined { native: self, info, policy, env, forced, record, removal, closed, commands })
    }
}

#[async_trait]
impl Launcher for Native {
    fn check_interactive(&self) -> Result<()> {
        Err(self.mechanism.no_terminal())
    }

    async fn launch(&self, request: Request, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        cancel::check(cancel)?;
        let native = self.clone();
        Ok(Arc::new(blocking(move || native.start(request)).await?))
    }
}

struct Confined {
    native: Native,
    info: Info,
    policy: Arc<Policy>,
    env: Env,
    /// Variables that describe the sandbox, and so beat all others.
    forced: Env,
    record: NativeRecord,
    removal: Entry,
    closed: Cancel,
    commands: TaskTracker,
}

impl Confined {
    fn check_open(&self) -> Result<()> {
        if self.closed.is_cancelled() { Err(super::closed()) } else { Ok(()) }
    }

    /// `inside` marks the command's processes, but not the confining program.
    fn spawn(&self, exec: Exec, inside: &Tree) -> Spawn {
        let Native { mechanism, program, .. } = &self.native;
        let cwd = mounts::join(&self.info.workspace, exec.cwd.as_deref().unwrap_or_default());
        let env = self.env.clone().into_iter().chain(exec.env).chain(self.forced.clone());
        let (argv, mut env) =
            supervisor::wrap(*mechanism, exec.command, cwd, env.collect(), inside.mark());
        self.record.processes.add_to(&mut env);
        let spawn = Spawn::new(program, "/", env).args(mechanism.args(&self.policy)).args(argv);
        Spawn { stdin: exec.stdin, ..spawn }
    }

    async fn copy(
        &self,
        method: &str,
        work: impl FnOnce(&Policy) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let _copying = self.commands.token();
        self.check_open()?;
        let policy = Arc::clone(&self.policy);
        let copied = blocking(move || work(&policy)).await;
        copied.map_err(|error| error.during(Kind::Plain, format!("{method} failed")))
    }
}

#[async_trait]
impl Sandbox for Confined {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn exec(&self, mut exec: Exec, cancel: &Cancel) -> Result<Output> {
        let _running = self.commands.token();
        self.check_open()?;
        if exec.sudo {
            return Err(Error::plain(format!(
                "{}() has no root, so it can't run a command with sudo. Install what it needs \
                 on the host, or use docker() or podman().",
                self.native.mechanism.name()
            )));
        }
        cancel::check(cancel)?;
        self.policy.verify()?;

        let capture = Capture::new(exec.lines.take(), self.native.tail_chars);
        let (inside, force) = (Tree::unique(), Cancel::new());
        let mut running = std::pin::pin!(self.spawn(exec, &inside).run(capture, &force));
        let why = tokio::select! {
            () = cancel.cancelled() => Error::aborted(),
            () = self.closed.cancelled() => super::closed(),
            output = &mut running => {
                // Bubblewrap's PID namespace has already taken the rest with it.
                if self.native.mechanism == Mechanism::Seatbelt {
                    inside.kill(None).await;
                }
                return output;
            }
        };
        // From the inside out: Bubblewrap's death would leave git no time to drop its locks.
        let stopping = async {
            inside.kill(None).await;
            force.cancel();
        };
        drop(tokio::join!(stopping, running));
        Err(why)
    }

    async fn interactive(&self, _: Session<'_>, _: &Cancel) -> Result<i32> {
        Err(self.native.mechanism.no_terminal())
    }

    async fn copy_file_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        cancel::check(cancel)?;
        let (from, to) = (from.to_owned(), mounts::join(&self.info.workspace, to));
        self.copy("copyFileIn", move |policy| copy::file_in(policy, &from, Path::new(&to))).await
    }

    async fn copy_file_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        cancel::check(cancel)?;
        let (from, to) = (mounts::join(&self.info.workspace, from), to.to_owned());
        self.copy("copyFileOut", move |policy| copy::file_out(policy, Path::new(&from), &to)).await
    }

    async fn close(&self) -> Result<()> {
        super::remove(&self.removal).await
    }
}
