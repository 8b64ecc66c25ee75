//! Linux and macOS: starting a child, its pipes, and its exit.

mod kill;
pub mod os;
mod pty;
mod remove;
mod streams;
mod table;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, waitpid};
use tokio::net::unix::pipe;

pub use self::kill::{KillOnExit, kill};
pub use self::pty::run as run_on_pty;
pub use self::remove::remove_tree;
pub use self::streams::Streams;
pub use self::table::{kill_by_argv, own_start, process_working_in};
use crate::error::Result;
use crate::process::{Detach, Env, ProcessTree, Spawn, Sweeper};

pub type PipeReader = pipe::Receiver;
pub type TunnelStream = tokio::net::UnixStream;

/// Linux's limit. Other systems have a larger one for all arguments together.
pub const MAX_ARG_BYTES: usize = 128 * 1024;

#[derive(Clone)]
pub struct Process(u32);

impl Process {
    pub fn id(&self) -> u32 {
        self.0
    }

    /// Death by signal N is code 128 + N, as in a shell.
    pub fn wait(self) -> Option<i32> {
        let pid = Pid::from_raw(self.0.try_into().ok()?)?;
        let status = loop {
            match waitpid(Some(pid), WaitOptions::empty()) {
                Err(Errno::INTR) => {}
                waited => break waited.ok()??.1,
            }
        };
        status.exit_status().or(status.terminating_signal().map(|n| 128 + n))
    }
}

pub fn shell(script: &str, cwd: PathBuf, env: Env) -> Spawn {
    Spawn::new(os::SHELL, cwd, env).args(["-c", script])
}

/// The watcher is a shell, which is cheap. It starts the sweeper, which is Node, only if needed.
pub fn watcher(Sweeper { argv, env }: &Sweeper) -> Option<Spawn> {
    const SCRIPT: &str = "changes=$(cat)
        case $changes in '' | *'\n[]') ;; *) printf %s \"$changes\" | \"$@\" ;; esac";
    let mut env = env.clone();
    let path = env.entry("PATH".into()).or_default();
    *path = format!("{}:{path}", os::DEFAULT_PATH);
    Some(Spawn::shell(SCRIPT, "/", env).args(["sandcastle-watcher"]).args(argv))
}

pub fn detach_on_inherited_streams(detach: Detach) -> Detach {
    detach
}

pub fn start(
    spawn: &Spawn,
    tree: Option<&ProcessTree>,
    streams: [Stdio; 3],
) -> io::Result<(Child, Process)> {
    launch(command(spawn, tree, streams))
}

fn command(spawn: &Spawn, tree: Option<&ProcessTree>, streams: [Stdio; 3]) -> Command {
    let [stdin, stdout, stderr] = streams;
    let mut command = Command::new(&spawn.program);
    command.args(&spawn.args).current_dir(&spawn.cwd).env_clear().envs(&spawn.env);
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    match spawn.detach {
        Detach::No => {}
        Detach::Group => drop(command.process_group(0)),
        // `pre_exec` slows a spawn, so only sessions, which need it anyway and run an agent's code,
        // get the rlimit.
        Detach::Session => {
            let limit = tree.map(|tree| tree.rlimit(&spawn.env));
            let hook = move || {
                rustix::process::setsid()?;
                limit.inspect(|limit| table::set_mark(*limit));
                Ok(())
            };
            // SAFETY: the hook makes only async-signal-safe system calls, and allocates nothing.
            unsafe { command.pre_exec(hook) };
        }
    }
    command
}

fn launch(mut command: Command) -> io::Result<(Child, Process)> {
    let child = without_other_spawns(|| command.spawn())?;
    let process = Process(child.id());
    Ok((child, process))
}

/// macOS makes a pipe, and marks it close-on-exec, in two calls. A child that another thread started
/// in between would hold it open: git would wait for ever for the end of its input, and the watcher
/// would miss this process's death.
fn without_other_spawns<T>(open: impl FnOnce() -> T) -> T {
    static SPAWNING: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _guard = cfg!(target_os = "macos").then(|| SPAWNING.lock());
    open()
}

pub fn reader(pipe: impl Into<OwnedFd>) -> io::Result<PipeReader> {
    pipe::Receiver::from_owned_fd(pipe.into())
}

pub fn writer(pipe: impl Into<OwnedFd>) -> io::Result<pipe::Sender> {
    pipe::Sender::from_owned_fd(pipe.into())
}

/// A socket rather than two pipes, since the connection must be able to half-close.
pub fn tunnel(start: impl FnOnce(Stdio, Stdio) -> Result<Child>) -> Result<(TunnelStream, Child)> {
    let (ours, theirs) = without_other_spawns(std::os::unix::net::UnixStream::pair)?;
    let theirs = OwnedFd::from(theirs);
    let child = start(theirs.try_clone()?.into(), theirs.into())?;
    ours.set_nonblocking(true)?;
    Ok((TunnelStream::from_std(ours)?, child))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cancel::Cancel;
    use crate::process::{Capture, Output, Stdin};
    use crate::testing::path_only;

    async fn run(script: &str, stdin: Stdin) -> Output {
        let spawn = Spawn { stdin, ..Spawn::shell(script, "/", path_only()) };
        spawn.run(Capture::default(), &Cancel::new()).await.unwrap()
    }

    #[tokio::test]
    async fn death_by_signal_is_a_failure() {
        assert_eq!(run("kill -9 $$", Stdin::Closed).await.exit_code, 137);
    }

    #[tokio::test]
    async fn input_may_go_unread() {
        let output = run("echo out; echo err >&2; exit 3", Stdin::bytes(vec![0; 1 << 22])).await;
        assert_eq!(output, Output { stdout: "out\n".into(), stderr: "err\n".into(), exit_code: 3 });
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn cancelling_kills_children_that_hide_or_resist() {
        let script = r#"
            (setsid sh -c 'trap "" TERM; echo $$; exec sleep 60' &)
            (env -i /usr/bin/setsid /bin/sh -c 'echo $$; exec /bin/sleep 60' &)
            sleep 60"#;
        let (sender, mut lines) = crate::process::line_channel();
        let cancel = Cancel::new();
        let running = Spawn::shell(script, "/", path_only())
            .run(Capture::new(crate::process::Stdout::Lines(sender), 9), &cancel);
        let (result, pids) = tokio::join!(running, async {
            let mut pids = Vec::new();
            while pids.len() < 2 {
                pids.extend(lines.recv().await.unwrap());
            }
            cancel.cancel();
            pids
        });
        assert!(result.unwrap_err().is_aborted());
        let live = table::list(&ProcessTree::unique());
        assert!(live.iter().all(|process| !pids.contains(&process.pid.to_string())));
    }
}
