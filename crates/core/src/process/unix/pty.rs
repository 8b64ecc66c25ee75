//! Running a program on a pseudo-terminal that mirrors the user's.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use portable_pty::native_pty_system;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::{Signal, ioctl_tiocsctty, kill_current_process_group, kill_process_group};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcgetpgrp, tcsetattr};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::streams::{TerminalModes, duplicate};
use super::{Process, command, launch, without_other_spawns};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::process::spawn::RunningProcess;
use crate::process::{Detach, ProcessTree, Spawn, Terminal};

type Master = AsyncFd<File>;

/// More than a pseudo-terminal buffers. It bounds the last reads if a child keeps writing.
const BUFFER_BYTES: usize = 128 * 1024;

pub async fn run(mut spawn: Spawn, terminal: &Terminal, cancel: &Cancel) -> Result<i32> {
    let tree = spawn.mark();
    let unavailable = |why: String| Error::plain(format!("cannot open a pseudo-terminal: {why}"));
    let size = terminal.size();
    let pair = without_other_spawns(|| native_pty_system().openpty(size.into()));
    let pair = pair.map_err(|error| unavailable(error.to_string()))?;
    let (Some(fd), Some(name)) = (pair.master.as_raw_fd(), pair.master.tty_name()) else {
        return Err(unavailable("it has no device".into()));
    };
    let master = duplicate(fd)?;
    fcntl_setfl(&master, OFlags::NONBLOCK).map_err(io::Error::from)?;
    // SAFETY: a `File` owns one descriptor, and keeps it open until it is dropped.
    let master = unsafe { AsyncFd::register(master) }.map_err(io::Error::from)?;
    let slave = OpenOptions::new()
        .read(true)
        .custom_flags(libc::O_NOCTTY | libc::O_NONBLOCK)
        .open(&name)?;
    // The program starts from the user's own erase key, UTF-8 mode and so on.
    let modes = terminal.streams.settings()?;
    tcsetattr(&slave, OptionalActions::Now, &modes.0).map_err(io::Error::from)?;
    terminal.make_raw()?;

    spawn.detach = Detach::Session;
    let process = start(&spawn, &tree, &name).map_err(|error| spawn.cannot_start(&error))?;
    let running = RunningProcess::new(tree, process);

    let session = async {
        tokio::select! {
            code = copy_output(&master, &running, terminal) => code,
            failed = copy_input(&master, terminal, &modes) => failed,
            failed = terminal.follow_size(size, move |size| drop(pair.master.resize(size.into()))) => failed,
        }
    };
    let result = running.supervise(session, cancel).await;
    terminal.put_back(&unread_input(&slave));
    result
}

/// Not portable-pty's `spawn_command`, which closes the descriptor that marks a tree on macOS.
fn start(spawn: &Spawn, tree: &ProcessTree, device: &Path) -> io::Result<Process> {
    let slave = File::options().read(true).write(true).custom_flags(libc::O_NOCTTY).open(device)?;
    let streams = [slave.try_clone()?, slave.try_clone()?, slave].map(Stdio::from);
    let mut command = command(spawn, Some(tree), streams);
    if spawn.controlling_terminal {
        // SAFETY: the hook makes one system call, on the stdin that the child has just been given.
        unsafe { command.pre_exec(|| Ok(ioctl_tiocsctty(BorrowedFd::borrow_raw(0))?)) };
    }
    launch(command).map(|(_, process)| process)
}

/// Copies the program's output to the user until it has exited.
async fn copy_output(pty: &Master, running: &RunningProcess, terminal: &Terminal) -> Result<i32> {
    let mut buffer = vec![0; BUFFER_BYTES];
    loop {
        tokio::select! {
            count = pty.async_io(Interest::READABLE, |mut file| file.read(&mut buffer)) => {
                // Some systems hang the terminal up as its program exits.
                let Ok(count @ 1..) = count else { return running.exit().await };
                terminal.write(buffer[..count].to_vec().into()).await?;
            }
            code = running.exit() => {
                terminal.write(read_available(pty.get_ref()).into()).await?;
                return code;
            }
        }
    }
}

async fn copy_input(pty: &Master, terminal: &Terminal, modes: &TerminalModes) -> Result<i32> {
    loop {
        let keys = terminal.read(4096).await?;
        if keys.is_empty() {
            return std::future::pending().await;
        }
        let mut rest = keys.as_slice();
        while !rest.is_empty() {
            let written = pty.async_io(Interest::WRITABLE, |mut file| file.write(rest)).await;
            let Ok(count) = written else { return std::future::pending().await };
            rest = &rest[count..];
        }
        if Terminal::asks_to_suspend(&keys).await {
            suspend(pty.get_ref(), terminal, modes).await?;
        }
    }
}

/// Does for Ctrl-Z what a shared terminal would: stops the program and the script until `fg`.
async fn suspend(master: &File, terminal: &Terminal, modes: &TerminalModes) -> io::Result<()> {
    let Ok(group) = tcgetpgrp(master) else { return Ok(()) };
    // A program that has kept the terminal raw has its own use for the key, or is slow to react.
    if tcgetattr(master)?.local_modes.contains(LocalModes::ISIG) {
        kill_process_group(group, Signal::STOP).ok();
        terminal.streams.apply(modes)?;
        kill_current_process_group(Signal::TSTP)?;
        // The stop takes a moment to reach this thread.
        tokio::time::sleep(Duration::from_millis(100)).await;
        terminal.make_raw()?;
    }
    kill_process_group(group, Signal::CONT).ok();
    Ok(())
}

/// Keys that were typed ahead and that the program left unread: they belong to the script.
fn unread_input(slave: &File) -> Vec<u8> {
    // An unfinished line can only be read outside canonical mode.
    if let Ok(mut settings) = tcgetattr(slave) {
        settings.local_modes -= LocalModes::ICANON;
        tcsetattr(slave, OptionalActions::Now, &settings).ok();
    }
    read_available(slave)
}

/// The bytes that a non-blocking file has ready.
fn read_available(file: &File) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Ends with `WouldBlock`, having kept what it read.
    file.take(BUFFER_BYTES as u64).read_to_end(&mut bytes).ok();
    bytes
}
