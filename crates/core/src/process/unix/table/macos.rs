//! The process table, from `libproc` and `sysctl`. They describe only this user's processes.

use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use libc::{c_int, proc_bsdinfo, proc_vnodepathinfo};

use super::{ProcessInfo, descriptor_mark, session_of};
use crate::process::ProcessTree;

/// The kernel's `PID_MAX`. Asking for the count first would race with new processes.
const MAX_PIDS: usize = 99_999;

fn pids() -> Vec<i32> {
    let mut pids = vec![0; MAX_PIDS];
    let size = size_of_val(pids.as_slice()) as c_int;
    // SAFETY: the kernel writes at most `size` bytes, which `pids` has.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size) };
    pids.truncate(count.try_into().unwrap_or(0));
    pids
}

/// `None` for a zombie, and for another user's process.
///
/// # Safety
/// `T` must be the C struct that `flavor` fills.
unsafe fn describe<T>(pid: i32, flavor: c_int) -> Option<T> {
    let (mut info, size) = (MaybeUninit::<T>::zeroed(), size_of::<T>() as c_int);
    // SAFETY: the kernel writes at most `size` bytes, and any bytes are valid in such a struct.
    unsafe {
        let written = libc::proc_pidinfo(pid, flavor, 0, info.as_mut_ptr().cast(), size);
        (written == size).then(|| info.assume_init())
    }
}

/// A process's path, arguments and environment, each ended by a NUL. The kernel leaves out the
/// environment of a system program.
fn strings(pid: i32) -> Option<Vec<u8>> {
    let (mut name, mut size) = ([libc::CTL_KERN, libc::KERN_PROCARGS2, pid], 0);
    let mut read = |buffer: *mut u8, size: &mut usize| {
        // SAFETY: `buffer` is null, which asks for the size, or has `size` bytes.
        unsafe { libc::sysctl(name.as_mut_ptr(), 3, buffer.cast(), size, null_mut(), 0) == 0 }
    };
    let mut bytes = read(null_mut(), &mut size).then(|| vec![0; size])?;
    read(bytes.as_mut_ptr(), &mut size).then(|| bytes.truncate(size))?;
    Some(bytes)
}

/// Every process but zombies.
pub fn list(tree: &ProcessTree) -> Vec<ProcessInfo> {
    // Searched for, since a program that sets its title hides where its arguments end.
    let variable = format!("\0{}=", tree.mark());
    let has_variable = |all: Vec<u8>| memchr::memmem::find(&all, variable.as_bytes()).is_some();
    let read = |pid| {
        // SAFETY: that is the flavor's struct.
        let info: proc_bsdinfo = unsafe { describe(pid, libc::PROC_PIDTBSDINFO) }?;
        (info.pbi_status != libc::SZOMB).then(|| ProcessInfo {
            pid,
            parent: info.pbi_ppid.cast_signed(),
            session: session_of(pid),
            started: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
            marked: descriptor_mark::of(pid).is_some_and(|mark| tree.matches_rlimit(mark))
                || strings(pid).is_some_and(has_variable),
        })
    };
    // Pid 0 is the kernel, and `getsid` would take it to mean this process.
    pids().into_iter().filter(|pid| *pid > 0).filter_map(read).collect()
}

/// macOS has no limit on file locks, so the number goes in a descriptor. Async-signal-safe.
pub fn set_mark(rlimit: u64) {
    descriptor_mark::set(rlimit);
}

/// Start times follow the wall clock, which can be set back, so no process is skipped for its age.
pub fn own_start() -> u64 {
    0
}

/// A process whose working directory is in `folder`.
pub fn process_working_in(folder: &Path) -> Option<i32> {
    // The kernel reports real paths, as `/private/var` for `/var`.
    let folder = folder.canonicalize().ok()?;
    let works_there = |info: proc_vnodepathinfo| {
        let bytes = info.pvi_cdir.vip_path.as_flattened().iter().map(|byte| byte.cast_unsigned());
        let path = Vec::from_iter(bytes.take_while(|byte| *byte != 0));
        Path::new(OsStr::from_bytes(&path)).starts_with(&folder)
    };
    // SAFETY: that is the flavor's struct.
    let paths = |pid| unsafe { describe::<proc_vnodepathinfo>(pid, libc::PROC_PIDVNODEPATHINFO) };
    pids().into_iter().find(|pid| paths(*pid).is_some_and(works_there))
}

/// Only Podman's monitors are killed this way, and here they run in its virtual machine.
pub fn kill_by_argv(_matches: impl Fn(&str) -> bool) {}
