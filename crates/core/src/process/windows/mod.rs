//! Windows 10 version 1809 and later: starting a child, and its exit.

mod job;
mod named_pipe;
pub mod os;
mod pty;
mod streams;

use std::io;
use std::os::windows::io::{AsHandle, AsRawHandle, BorrowedHandle, OwnedHandle, RawHandle};
use std::os::windows::process::CommandExt;
use std::path::{Component, Path, PathBuf, Prefix};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use tokio::io::{DuplexStream, Join};
use windows_sys::Win32::System::Console::GetConsoleCP;
use windows_sys::Win32::System::Threading::{
    CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW, CREATE_SUSPENDED, GetExitCodeProcess, GetProcessId,
    INFINITE, WaitForSingleObject,
};

use self::job::Job;
pub use self::job::{KillOnExit, kill};
pub use self::pty::run as run_on_pty;
pub use self::streams::Streams;
use super::portable::command::{self, SimpleCommand};
pub use super::portable::pipes::{PipeReader, reader, writer};
use super::portable::{programs, variable};
use super::{Detach, Env, ProcessTree, Spawn, Sweeper};
use crate::error::{Error, Result};

pub type TunnelStream = Join<PipeReader, DuplexStream>;

/// The limit for the whole command line.
pub const MAX_ARG_BYTES: usize = 32 * 1024;

/// No start-up script and no `!name!`. The rest of the line, less its outer quotes, is the command.
const CMD_FLAGS: [&str; 4] = ["/d", "/v:off", "/s", "/c"];

#[link(name = "ntdll", kind = "raw-dylib")]
unsafe extern "system" {
    /// `ResumeThread` needs a handle that `std` does not give out.
    fn NtResumeProcess(process: RawHandle) -> i32;
}

#[derive(Clone)]
pub struct Process {
    handle: Arc<OwnedHandle>,
    _job: Option<Arc<Job>>,
}

impl Process {
    fn new(handle: BorrowedHandle<'_>, tree: Option<&ProcessTree>, env: &Env) -> io::Result<Self> {
        let job = tree.map(|tree| Job::enclosing(handle, tree, env)).transpose()?;
        Ok(Self { handle: Arc::new(handle.try_clone_to_owned()?), _job: job.map(Arc::new) })
    }

    pub fn id(&self) -> u32 {
        // SAFETY: the handle is open.
        unsafe { GetProcessId(self.handle.as_raw_handle()) }
    }

    pub fn wait(self) -> Option<i32> {
        let (handle, mut code) = (self.handle.as_raw_handle(), 0);
        // SAFETY: the handle is open, and `code` outlives the calls.
        let read = unsafe {
            WaitForSingleObject(handle, INFINITE);
            GetExitCodeProcess(handle, &mut code)
        };
        win32_result(read).ok().map(|()| code.cast_signed())
    }
}

/// Runs `script` directly if it needs no shell, else with the shell that it was written for.
pub fn shell(script: &str, cwd: PathBuf, mut env: Env) -> Spawn {
    if let Some(SimpleCommand { exports, program, args }) = SimpleCommand::parse(script) {
        let env: Env = env.clone().into_iter().chain(exports).collect();
        if let Some(program) = os::find_command(&program, &cwd, &env) {
            return Spawn::new(program, cwd, env).args(args);
        }
    }
    if !command::is_posix(script) {
        return Spawn::new(cmd(&env), cwd, env).args(CMD_FLAGS).args([script.trim()]);
    }
    // Git's shell splits its command line by rules of its own, so the script goes in a variable.
    env.insert("SANDCASTLE_SCRIPT".into(), script.into());
    let sh = os::find_command("git", &cwd, &env).and_then(|git| programs::shell_of(&git));
    Spawn::new(sh.unwrap_or_else(|| "sh.exe".into()), cwd, env)
        .args(["-c", r#"eval "unset SANDCASTLE_SCRIPT; $SANDCASTLE_SCRIPT""#])
}

fn cmd(env: &Env) -> PathBuf {
    variable(env, "COMSPEC").unwrap_or(os::SHELL).into()
}

/// `cmd` can't start in a network folder, and would run the command in `C:\Windows` instead.
fn check_cmd_folder(cwd: &Path) -> io::Result<()> {
    match cwd.components().next() {
        Some(Component::Prefix(it))
            if matches!(it.kind(), Prefix::UNC(..) | Prefix::VerbatimUNC(..)) =>
        {
            Err(io::Error::other(format!(
                "cmd can't work in the network folder {}. Map it to a drive letter, and set cwd to that.",
                cwd.display()
            )))
        }
        _ => Ok(()),
    }
}

/// The sweeper reads the pipe itself.
pub fn watcher(Sweeper { argv, env }: &Sweeper) -> Option<Spawn> {
    let (program, args) = argv.split_first()?;
    // A folder can't be removed while a process is in it.
    let cwd = program.parent().unwrap_or(Path::new("/"));
    Some(Spawn::new(program, cwd, env.clone()).args(args))
}

/// A console's streams are of no use to a process that has another console.
pub fn detach_on_inherited_streams(detach: Detach) -> Detach {
    if detach == Detach::Session { Detach::Group } else { detach }
}

pub fn start(
    spawn: &Spawn,
    tree: Option<&ProcessTree>,
    [stdin, stdout, stderr]: [Stdio; 3],
) -> io::Result<(Child, Process)> {
    if programs::is_batch(&spawn.program) {
        check_cmd_folder(&spawn.cwd)?;
        // `std` escapes these arguments itself, but would not say what is wrong with them.
        command::batch_line(&spawn.program, &spawn.args)?;
    }
    let mut command = Command::new(&spawn.program);
    match spawn.args.split_last() {
        Some((script, flags)) if *flags == CMD_FLAGS => {
            check_cmd_folder(&spawn.cwd)?;
            command.args(flags).raw_arg(format!("\"{}\"", script.display()))
        }
        _ => command.args(&spawn.args),
    };
    // SAFETY: it takes no arguments.
    let has_console = unsafe { GetConsoleCP() } != 0;
    let detach = match spawn.detach {
        // Windows would open a window for each child.
        _ if !has_console => CREATE_NO_WINDOW,
        Detach::No => 0,
        Detach::Group => CREATE_NEW_PROCESS_GROUP,
        Detach::Session => CREATE_NO_WINDOW,
    };
    command.current_dir(&spawn.cwd).env_clear().envs(&spawn.env);
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    // Suspended, so that it starts nothing before it is in its job.
    let mut child = command.creation_flags(detach | CREATE_SUSPENDED).spawn()?;
    let started = Process::new(child.as_handle(), tree, &spawn.env).and_then(|process| {
        // SAFETY: the handle is open.
        match unsafe { NtResumeProcess(child.as_raw_handle()) } {
            0.. => Ok(process),
            status => Err(io::Error::other(format!("it could not be resumed ({status:#x})"))),
        }
    });
    if started.is_err() {
        child.kill().ok();
    }
    Ok((child, started?))
}

pub fn tunnel(start: impl FnOnce(Stdio, Stdio) -> Result<Child>) -> Result<(TunnelStream, Child)> {
    let mut child = start(Stdio::piped(), Stdio::piped())?;
    let pipes = child.stdout.take().zip(child.stdin.take());
    let (stdout, stdin) = pipes.ok_or_else(|| Error::plain("no pipes"))?;
    Ok((tokio::io::join(reader(stdout)?, writer(stdin)?), child))
}

pub fn remove_tree(path: &Path) -> io::Result<()> {
    os::retry_while_busy(|| std::fs::remove_dir_all(path))
}

/// Only Podman's monitors are killed this way, and here they run in a virtual machine.
pub fn kill_by_argv(_matches: impl Fn(&str) -> bool) {}

/// Windows has no list of working directories, but refuses to rename one that is in use.
pub fn process_working_in(_folder: &Path) -> Option<i32> {
    None
}

/// A job knows its members, so start times are not needed.
pub fn own_start() -> u64 {
    0
}

/// The result of a call that returns zero when it fails.
fn win32_result(succeeded: i32) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
