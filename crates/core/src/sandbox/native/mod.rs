//! `bwrap()` and `seatbelt()`: the host's own programs, confined afresh for each command.

mod bwrap;
mod egress;
mod mechanism;
mod mounting;
mod policy;
mod resolve;
mod seatbelt;
mod shared_git;

use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tokio_util::task::TaskTracker;

use self::mechanism::Installation;
pub use self::mechanism::Mechanism;
use self::policy::{Access, Grant, Policy};
use self::shared_git::SharedGit;
use super::mounts::{self, Mount};
use super::{
    Exec, HOME, InteractiveExec, LaunchRequest, Launcher, Sandbox, SandboxInfo, allow_root,
    closed_error, remove,
};
use crate::cancel::{self, Cancel, blocking};
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::process::{
    Capture, CleanupGuard, Env, Host, Output, ProcessTree, Spawn, os, private_temp_dir_in,
    remove_tree, shell,
};
use crate::state::atomic;

/// Longer than killing a command can take.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

/// The host's variables that an interactive session inherits.
const TERMINAL_ENV: [&str; 6] = ["TERM", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL", "LC_CTYPE"];

#[derive(Clone)]
pub struct NativeLauncher {
    mechanism: Mechanism,
    installation: &'static Installation,
    mounts: Vec<Mount>,
    tail_chars: usize,
}

impl NativeLauncher {
    /// The first call blocks while it checks the host.
    pub fn new(
        mechanism: Mechanism,
        host: &Host,
        mounts: Vec<Mount>,
        tail_chars: usize,
    ) -> Result<Self> {
        if let Some(bad) = mounts.iter().find(|m| m.host_path != Path::new(&m.sandbox_path)) {
            let (name, old, new) = (mechanism.name(), &bad.sandbox_path, bad.host_path.display());
            return Err(Error::plain(format!(
                "{name}() shows a mount at its host path, so sandboxPath must equal hostPath. \
                 Change {old} to {new}."
            )));
        }
        Ok(Self { mechanism, installation: mechanism.check(host)?, mounts, tail_chars })
    }

    fn start(self, mut request: LaunchRequest, git: Option<SharedGit>) -> Result<NativeSandbox> {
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

        let [home, tmp] = ["home", "tmp"].map(|name| record.folder.join(name));
        [&home, &tmp].into_iter().try_for_each(|path| fs::create_dir(path).at("create", path))?;
        let mut policy = Policy::new(&request.host, self.installation.hidden);
        let can_remap = self.mechanism == Mechanism::Bwrap;
        if let Some(egress) = request.egress.clone() {
            policy.proxy_port = Some(egress::listen(&egress, self.mechanism, &mut request, &tmp)?);
            // Seatbelt can't show another file in its place.
            let hidden = egress.hidden.iter().map(|(path, _)| request.worktree_path.join(path));
            policy.hidden.extend(hidden.filter_map(|path| os::canonicalize(&path).ok()));
        }
        mounting::add_own(&mut policy, &request.worktree_path, &request.mounts, can_remap)?;
        mounting::add_users(&mut policy, &self.mounts)?;
        git.inspect(|git| git.grant(&mut policy));
        let search_path = policy.add_tools(&self.installation.system, &request, &tmp);
        let text = |path: &Path| path.to_string_lossy().into_owned();
        let workspace = text(&request.worktree_path);
        let mut info = SandboxInfo { workspace, streams_stdin: true, ..SandboxInfo::default() };
        match self.mechanism {
            Mechanism::Bwrap => {
                policy.mount_private(&home, &tmp)?;
                info.has_own_network = request.egress.is_some();
            }
            Mechanism::Seatbelt => {
                policy.grant_private(&home, &tmp);
                info.shares_git_dir = true;
                (info.home, info.tmp) = (Some(text(&home)), Some(text(&tmp)));
            }
        }

        info.git_is_set_up = request.set_up_git(&[], &info.workspace)?.is_some();
        if os::user_ids().0 == 0 {
            allow_root(&mut request.env);
        }
        Ok(NativeSandbox {
            launcher: self,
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
    fn may_enforce_egress(&self) -> bool {
        true
    }

    async fn launch(&self, request: LaunchRequest, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        cancel::check(cancel)?;
        let git = match self.mechanism {
            Mechanism::Bwrap => None,
            Mechanism::Seatbelt => Box::pin(SharedGit::find(&request)).await?,
        };
        let launcher = self.clone();
        Ok(Arc::new(blocking(move || launcher.start(request, git)).await?))
    }
}

struct NativeSandbox {
    launcher: NativeLauncher,
    host: Arc<Host>,
    info: SandboxInfo,
    policy: Arc<Policy>,
    env: Env,
    forced_env: Env,
    record: NativeRecord,
    removal: CleanupGuard,
    closed: Cancel,
    commands: TaskTracker,
}

impl NativeSandbox {
    fn check_open(&self) -> Result<()> {
        if self.closed.is_cancelled() { Err(closed_error()) } else { Ok(()) }
    }

    /// Builds the confined command. `inside` marks its processes, but not Bubblewrap itself.
    fn spawn(&self, mut exec: Exec, inside: &ProcessTree, on_terminal: bool) -> Spawn {
        let NativeLauncher { mechanism, installation, .. } = self.launcher;
        exec.env = self.env.clone().into_iter().chain(exec.env).collect();
        exec.env.extend(self.forced_env.clone());
        if mechanism == Mechanism::Bwrap && self.policy.proxy_port.is_some() {
            exec.command.insert_str(0, &egress::start_relay());
        }
        let cwd = mounts::join(&self.info.workspace, exec.cwd.as_deref().unwrap_or_default());
        let (argv, mut env) = mechanism.wrap(&exec, &cwd, inside.mark(), on_terminal);
        self.record.processes.add_as_scope(&mut env);
        let confining = match mechanism {
            Mechanism::Bwrap => bwrap::args(&self.policy, on_terminal),
            Mechanism::Seatbelt => seatbelt::args(&self.policy),
        };
        let spawn = Spawn::new(&installation.program, "/", env).args(confining).args(argv);
        let spawn = Spawn { stdin: exec.stdin, ..spawn };
        match mechanism {
            // Bubblewrap must not get the terminal's signals: Ctrl-C would end the sandbox.
            Mechanism::Bwrap => Spawn { controlling_terminal: false, ..spawn },
            // The variable alone would not find a system program, whose environment macOS hides.
            Mechanism::Seatbelt => Spawn { tree: Some(inside.clone()), ..spawn },
        }
    }

    /// Runs the confined command through `run`, and kills it on cancellation or close.
    async fn supervise<T, F: Future<Output = Result<T>>>(
        &self,
        exec: Exec,
        on_terminal: bool,
        cancel: &Cancel,
        run: impl FnOnce(Spawn, Cancel) -> F,
    ) -> Result<T> {
        let _running = self.commands.token();
        self.check_open()?;
        cancel::check(cancel)?;
        self.policy.verify()?;

        let (inside, force) = (ProcessTree::unique(), Cancel::new());
        let mut running = pin!(run(self.spawn(exec, &inside, on_terminal), force.clone()));
        let error = tokio::select! {
            () = cancel.cancelled() => Error::aborted(),
            () = self.closed.cancelled() => closed_error(),
            output = &mut running => {
                // Under Bubblewrap, leftover processes have died with the PID namespace.
                if self.launcher.mechanism == Mechanism::Seatbelt {
                    inside.kill(None).await;
                }
                return output;
            }
        };
        // Stop the command before Bubblewrap, whose death would give git no time to drop its locks.
        let stopping = async {
            inside.kill(None).await;
            force.cancel();
        };
        drop(tokio::join!(stopping, running));
        Err(error)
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
        copied.map_err(|error| error.context(ErrorKind::Plain, format!("{method} failed")))
    }
}

#[async_trait]
impl Sandbox for NativeSandbox {
    fn info(&self) -> &SandboxInfo {
        &self.info
    }

    async fn exec(&self, mut exec: Exec, cancel: &Cancel) -> Result<Output> {
        if exec.sudo {
            return Err(Error::plain(format!(
                "{}() has no root: it can't run a command with `sudo: true`. Install what that \
                 needs on the host, or use docker() or podman().",
                self.launcher.mechanism.name()
            )));
        }
        let capture = Capture::new(std::mem::take(&mut exec.stdout), self.launcher.tail_chars);
        let run = |spawn: Spawn, force| async move { spawn.run(capture, &force).await };
        self.supervise(exec, false, cancel, run).await
    }

    async fn interactive(&self, exec: InteractiveExec<'_>, cancel: &Cancel) -> Result<i32> {
        let InteractiveExec { argv, cwd, env: own, terminal } = exec;
        let names = TERMINAL_ENV.into_iter().filter(|name| !self.env.contains_key(*name));
        let inherited = names.filter_map(|name| Some((name.into(), self.host.var(name)?.into())));
        let env: Env = inherited.chain(own).collect();
        let words: Vec<_> = argv.iter().map(|word| shell::quote(word)).collect();
        let exec = Exec { cwd, env, ..Exec::new(format!("exec {}", words.join(" "))) };
        let run = |spawn: Spawn, force| async move { spawn.run_relayed(terminal, &force).await };
        self.supervise(exec, terminal.stdin_is_tty(), cancel, run).await
    }

    async fn copy_file_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        cancel::check(cancel)?;
        let (from, to) = (from.to_owned(), mounts::join(&self.info.workspace, to));
        self.copy("copyFileIn", move |policy| copy_in(policy, &from, Path::new(&to))).await
    }

    async fn copy_file_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        cancel::check(cancel)?;
        let (from, to) = (mounts::join(&self.info.workspace, from), to.to_owned());
        self.copy("copyFileOut", move |policy| copy_out(policy, Path::new(&from), &to)).await
    }

    async fn close(&self) -> Result<()> {
        remove(&self.removal).await
    }
}

/// Variables that describe the sandbox, and so override all others.
fn forced_env(info: &SandboxInfo, search_path: String) -> Env {
    let mut env = Env::from([
        ("HOME".into(), info.home.as_deref().unwrap_or(HOME).into()),
        ("TMPDIR".into(), info.tmp_dir().into()),
        ("PATH".into(), search_path),
    ]);
    // On macOS these ignore `TMPDIR`, in favour of folders that are not writable: Claude Code, zsh
    // for a here-document, and `xcrun`, which `/usr/bin/git` starts with, for its cache.
    if let Some(tmp) = &info.tmp {
        let moved = [("CLAUDE_CODE_TMPDIR", ""), ("TMPPREFIX", "/zsh"), ("xcrun_db", "/xcrun_db")];
        env.extend(moved.map(|(name, file)| (name.into(), format!("{tmp}{file}"))));
    }
    env
}

/// The host copies with its own permissions, so it must follow no symlink that the sandbox made.
fn copy_in(policy: &Policy, from: &Path, to: &Path) -> Result<()> {
    let grant = locate(policy, to)?;
    if grant.access != Access::Write {
        return Err(Error::plain(format!("{} is read-only in the sandbox", to.display())));
    }
    // Read before writing, since `from` and `to` may be the same file.
    let mode = os::mode(&fs::metadata(from).at("read", from)?);
    let bytes = fs::read(from).at("read", from)?;
    let mut file = os::open_without_links(&grant.source, Some(mode)).at("write", to)?;
    io::Write::write_all(&mut file, &bytes).at("write", to)
}

/// Copies only the content: the sandbox chooses no symlink, name or mode on the host.
fn copy_out(policy: &Policy, from: &Path, to: &Path) -> Result<()> {
    let mut file = os::open_without_links(&locate(policy, from)?.source, None).at("read", from)?;
    fs::create_dir_all(to.parent().unwrap_or(to)).at("write", to)?;
    atomic::write_with(to, |draft| io::copy(&mut file, draft).map(drop)).at("write", to)
}

fn locate(policy: &Policy, path: &Path) -> Result<Grant> {
    let hint = "Use a path in its worktree, home, temp folder or mounts.";
    let outside = || Error::plain(format!("{} is not in the sandbox. {hint}", path.display()));
    policy.grant_for(&policy.resolve(path)).ok_or_else(outside)
}

/// The clean-up record of a native sandbox: its processes and its private folders.
#[derive(Clone, Serialize, Deserialize)]
pub struct NativeRecord {
    processes: ProcessTree,
    folder: PathBuf,
}

impl NativeRecord {
    fn create(provider: &str, host: &Host) -> Result<Self> {
        let base = ["TMPDIR", "TMP", "TEMP"].iter().find_map(|name| host.var(name));
        let base = host.resolve(base.unwrap_or("/tmp"));
        let prefix = format!("sandcastle-{provider}-");
        let made = fs::canonicalize(&base).and_then(|base| private_temp_dir_in(base, &prefix));
        let folder = made.at("create the sandbox's private folder in TMPDIR,", &base)?.keep();
        Ok(Self { processes: ProcessTree::unique(), folder })
    }

    pub async fn sweep(self) -> Result<()> {
        self.processes.kill(None).await;
        blocking(move || match remove_tree(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.at("remove", &self.folder),
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_that_ignore_tmpdir_are_sent_to_a_temporary_folder_that_has_moved() {
        let moved = SandboxInfo { tmp: Some("/private/t".into()), ..SandboxInfo::default() };
        let env = forced_env(&moved, String::new());
        assert_eq!(
            ["CLAUDE_CODE_TMPDIR", "TMPPREFIX", "xcrun_db"].map(|name| &env[name]),
            ["/private/t", "/private/t/zsh", "/private/t/xcrun_db"]
        );
        assert!(
            !forced_env(&SandboxInfo::default(), String::new()).contains_key("CLAUDE_CODE_TMPDIR")
        );
    }
}
