//! Running a program on a pseudo-console that mirrors the user's.

use std::os::windows::io::BorrowedHandle;
use std::time::Duration;

use parking_lot::Mutex;
use portable_pty::{CommandBuilder, PtyPair, native_pty_system};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

use super::{CMD_FLAGS, PipeReader, Process, check_cmd_folder, cmd, reader, writer};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::process::portable::{command, programs};
use crate::process::spawn::RunningProcess;
use crate::process::{Spawn, Terminal, TerminalSize};

/// A pseudo-console has no end of output while it is open, and draws a moment late.
const LAST_FRAME: Duration = Duration::from_millis(150);

/// Undoes what a pseudo-console asks of the real one: keys as Windows events, and focus reports.
const RESET_INPUT: &[u8] = b"\x1b[?9001l\x1b[?1004l";

pub async fn run(mut spawn: Spawn, terminal: &Terminal, cancel: &Cancel) -> Result<i32> {
    let tree = spawn.mark();
    let unavailable = |why| Error::plain(format!("cannot open a pseudo-console: {why}"));
    // portable-pty would fall back to the home folder.
    if !spawn.cwd.is_dir() {
        return Err(spawn.cannot_start(&"no such folder"));
    }
    let command = command(&spawn).map_err(|error| spawn.cannot_start(&error))?;
    let size = terminal.size();
    let PtyPair { master, slave } =
        native_pty_system().openpty(size.into()).map_err(unavailable)?;
    let screen = reader(master.try_clone_reader().map_err(unavailable)?)?;
    // Kept to the end: closing it would hang up on a program that is still being stopped.
    let mut keys = writer(master.take_writer().map_err(unavailable)?)?;
    terminal.make_raw()?;

    let mut child = slave.spawn_command(command).map_err(|error| spawn.cannot_start(&error))?;
    drop(slave);
    let handle = child.as_raw_handle().ok_or_else(|| spawn.cannot_start(&"it has no handle"))?;
    // SAFETY: `child` keeps the handle open, and outlives the borrow.
    let handle = unsafe { BorrowedHandle::borrow_raw(handle) };
    // portable-pty can't start it suspended. A child that escapes the job ends with the console.
    let process = Process::new(handle, Some(&tree), &spawn.env).map_err(|error| {
        child.kill().ok();
        spawn.cannot_start(&error)
    })?;
    let running = RunningProcess::new(tree, process);

    let master = Mutex::new(master);
    let resize = |size: TerminalSize| drop(master.lock().resize(size.into()));
    let session = async {
        let typing = async {
            tokio::select! {
                failed = copy_input(&mut keys, terminal) => failed,
                failed = terminal.follow_size(size, resize) => failed,
                // Input after the exit is for the script.
                _ = running.exit() => std::future::pending().await,
            }
        };
        tokio::select! {
            code = copy_output(screen, &running, terminal) => code,
            failed = typing => failed,
        }
    };
    let result = running.supervise(session, cancel).await;
    // Closing can wait for whatever is still attached.
    tokio::task::spawn_blocking(move || drop(master));
    terminal.write(RESET_INPUT.into()).await.ok();
    result
}

fn command(spawn: &Spawn) -> std::io::Result<CommandBuilder> {
    let mut env = spawn.env.clone();
    let mut command = if programs::is_batch(&spawn.program) {
        check_cmd_folder(&spawn.cwd)?;
        // portable-pty would quote the line for a program, and `cmd` would run parts of it.
        env.insert("SANDCASTLE_LINE".into(), command::batch_line(&spawn.program, &spawn.args)?);
        let mut command = CommandBuilder::new(cmd(&env));
        command.args(CMD_FLAGS);
        command.arg("%SANDCASTLE_LINE%");
        command
    } else {
        let mut command = CommandBuilder::new(&spawn.program);
        command.args(&spawn.args);
        command
    };
    command.cwd(&spawn.cwd);
    command.env_clear();
    env.iter().for_each(|(key, value)| command.env(key, value));
    Ok(command)
}

/// Copies the program's output to the user until it has exited.
async fn copy_output(
    mut screen: PipeReader,
    running: &RunningProcess,
    terminal: &Terminal,
) -> Result<i32> {
    let mut drawn = std::pin::pin!(async {
        let code = running.exit().await;
        tokio::time::sleep(LAST_FRAME).await;
        code
    });
    let mut buffer = vec![0; 64 * 1024];
    loop {
        tokio::select! {
            count = screen.read(&mut buffer) => {
                let Ok(count @ 1..) = count else { return running.exit().await };
                terminal.write(buffer[..count].to_vec().into()).await?;
            }
            code = &mut drawn => return code,
        }
    }
}

async fn copy_input(console: &mut DuplexStream, terminal: &Terminal) -> Result<i32> {
    loop {
        let keys = terminal.read(4096).await?;
        if keys.is_empty() || console.write_all(&keys).await.is_err() {
            return std::future::pending().await;
        }
    }
}
