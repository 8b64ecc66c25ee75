//! Marking a process and its descendants on macOS, with a number that survives `exec`.
//!
//! The kernel withholds the environment of system programs such as `/bin/sh` and `/bin/sleep`, but
//! shows their descriptors. So the number is the offset of a read-only file that they inherit.

/// Above those that scripts use, and below the usual limit of 256.
const DESCRIPTOR: libc::c_int = 251;

/// Marks this process, between `fork` and `exec`. Async-signal-safe.
pub fn set(number: u64) {
    // SAFETY: the path is a C string, and the other calls take any number. Whatever `dup2`
    // replaces is this child's own copy, which it does not use.
    unsafe {
        let file = libc::open(c"/bin/sh".as_ptr(), libc::O_RDONLY);
        libc::lseek(file, number.cast_signed(), libc::SEEK_SET);
        if file != DESCRIPTOR {
            libc::dup2(file, DESCRIPTOR);
            libc::close(file);
        }
    }
}

/// The mark of a process that this user owns.
#[cfg(target_os = "macos")]
pub fn of(pid: i32) -> Option<u64> {
    const PROC_PIDFDVNODEINFO: libc::c_int = 1;
    // Room for a `vnode_fdinfo`, which starts with two 32-bit fields and then the offset.
    let mut info = [0_u64; 32];
    let (buffer, size) = (info.as_mut_ptr().cast(), size_of_val(&info) as libc::c_int);
    // SAFETY: the kernel writes at most `size` bytes, which `buffer` has.
    let written =
        unsafe { libc::proc_pidfdinfo(pid, DESCRIPTOR, PROC_PIDFDVNODEINFO, buffer, size) };
    (written > 0).then_some(info[1])
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use super::*;

    #[test]
    fn the_mark_survives_shells_and_a_cleared_environment() {
        let mut command = Command::new("sh");
        let show = format!("(env -i sh -c 'head -n 1 /proc/self/fdinfo/{DESCRIPTOR}' &)");
        let mark = || {
            set(123_456_789_012);
            Ok(())
        };
        // SAFETY: `set` is async-signal-safe.
        let output = unsafe { command.args(["-c", &show]).pre_exec(mark) }.output().unwrap();
        assert_eq!(output.stdout, b"pos:\t123456789012\n");
    }
}
