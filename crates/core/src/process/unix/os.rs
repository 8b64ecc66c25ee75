//! Small calls that differ between operating systems. `windows/os.rs` has the same ones.

use std::ffi::OsStr;
use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cap_std::fs::Dir;
use rustix::fs::{CWD, Mode, OFlags, mkdirat, openat};
use rustix::io::Errno;

use crate::process::Env;

pub const SHELL: &str = "/bin/sh";
pub const NULL_DEVICE: &str = "/dev/null";
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
pub const HOME_VARIABLE: &str = "HOME";
pub const USES_CRLF: bool = false;

/// The scheme and path of a local Docker engine's usual address.
pub const DOCKER_SOCKET: (&str, &str) = ("unix", "/var/run/docker.sock");

/// The characters that need no quoting in a shell, besides letters and digits.
pub const SHELL_SAFE_PUNCTUATION: &str = "_-./:@%+,";

/// The caller's variables. Windows normalises the case of their names here.
pub fn environment(variables: impl IntoIterator<Item = (String, String)>) -> Env {
    variables.into_iter().collect()
}

pub fn temp_dir(env: &Env) -> PathBuf {
    env.get("TMPDIR").filter(|folder| !folder.is_empty()).map_or("/tmp", String::as_str).into()
}

/// The path at which a Linux sandbox mounts a host path that keeps its location.
pub fn linux_path(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

pub fn user_ids() -> (u32, u32) {
    (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw())
}

pub fn is_owned_by_root(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.uid() == 0)
}

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Tells this machine from others that share a folder with it. A Mac's name follows its network, so
/// there it is the hardware's id.
pub fn machine_id() -> String {
    #[cfg(target_os = "macos")]
    {
        let (mut id, timeout) = ([0; 16], libc::timespec { tv_sec: 1, tv_nsec: 0 });
        // SAFETY: the kernel writes 16 bytes, which `id` has.
        if unsafe { libc::gethostuuid(id.as_mut_ptr(), &raw const timeout) } == 0 {
            return uuid::Uuid::from_bytes(id).to_string();
        }
    }
    hostname()
}

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

pub fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|meta| meta.is_file() && meta.mode() & 0o111 != 0)
}

pub fn find_program(name: &str, dirs: &[PathBuf]) -> Option<PathBuf> {
    dirs.iter().map(|dir| dir.join(name)).find(|path| is_program(path))
}

/// The program that a shell in `cwd` would run for `name`.
pub fn find_command(name: &str, cwd: &Path, env: &Env) -> Option<PathBuf> {
    if name.contains('/') {
        return find_program(name, &[cwd.into()]);
    }
    let path = env.get("PATH").map_or(DEFAULT_PATH, String::as_str);
    find_program(name, &Vec::from_iter(std::env::split_paths(path).map(|dir| cwd.join(dir))))
}

/// Opens a regular file in a folder that a sandbox can write: a link or a FIFO left in its place
/// is an error.
pub fn open_regular(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    let refused = || io::Error::other("it is not a regular file");
    match options.custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path) {
        Ok(file) if file.metadata()?.is_file() => Ok(file),
        Ok(_) => Err(refused()),
        Err(error) if error.raw_os_error() == Some(libc::ELOOP) => Err(refused()),
        Err(error) => Err(error),
    }
}

/// Opens a regular file one component at a time, so that a link anywhere in `path` is an error even if
/// it is made meanwhile. With `write_mode`, the file is emptied, or created with its folders.
pub fn open_without_links(path: &Path, write_mode: Option<u32>) -> io::Result<File> {
    // O_PATH needs no permission to list the folder.
    #[cfg(target_os = "linux")]
    const SEARCH: OFlags = OFlags::PATH;
    #[cfg(not(target_os = "linux"))]
    const SEARCH: OFlags = OFlags::RDONLY;

    let refused = || io::Error::other("it is not a regular file, or its path has a symbolic link");
    let failed = |errno| match errno {
        Errno::LOOP | Errno::NOTDIR | Errno::NXIO => refused(),
        other => other.into(),
    };
    let (parent, name) = path.parent().zip(path.file_name()).ok_or_else(refused)?;
    let no_follow = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let traverse = no_follow | SEARCH | OFlags::DIRECTORY;
    let mut folder = openat(CWD, "/", traverse, Mode::empty())?;
    for component in parent.iter().skip(1) {
        if write_mode.is_some() {
            // A real failure shows when the folder is opened.
            mkdirat(&folder, component, Mode::from_raw_mode(0o777)).ok();
        }
        folder = openat(&folder, component, traverse, Mode::empty()).map_err(failed)?;
    }
    let access = write_mode.map_or(OFlags::RDONLY, |_| OFlags::WRONLY | OFlags::CREATE);
    let opened = openat(&folder, name, no_follow | access, Mode::RUSR | Mode::WUSR);
    let file = File::from(opened.map_err(failed)?);
    if !file.metadata()?.is_file() {
        return Err(refused());
    }
    if let Some(mode) = write_mode {
        file.set_len(0)?;
        file.set_permissions(fs::Permissions::from_mode(mode))?;
    }
    Ok(file)
}

/// Whether `file` is still the one that `path` names.
pub fn is_at(file: &File, path: &Path) -> bool {
    let identity = |meta: fs::Metadata| (meta.dev(), meta.ino());
    let open = file.metadata().map(identity).ok();
    fs::metadata(path).is_ok_and(|named| open == Some(identity(named)))
}

/// Locks `file` against other lockers, but not against readers.
pub fn try_lock(file: &File, exclusive: bool) -> Result<(), TryLockError> {
    if exclusive { file.try_lock() } else { file.try_lock_shared() }
}

/// Turns an exclusive lock into a shared one.
pub fn share_lock(file: &File) -> io::Result<()> {
    file.lock_shared()
}

pub fn unlock(file: &File) -> io::Result<()> {
    file.unlock()
}

pub fn canonicalize(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    fs::canonicalize(path)
}

/// Makes the folder's entries survive a power cut.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    use io::ErrorKind::{InvalidInput, Unsupported};
    match sync(&File::open(folder)?) {
        // Some network file systems can't sync a folder.
        Err(error) if matches!(error.kind(), InvalidInput | Unsupported) => Ok(()),
        synced => synced,
    }
}

/// Flushes `file` to the disk.
pub fn sync(file: &File) -> io::Result<()> {
    let Err(error) = file.sync_all() else { return Ok(()) };
    // On macOS that is F_FULLFSYNC, which network shares refuse.
    let is_refused =
        matches!(error.raw_os_error(), Some(libc::ENOTSUP | libc::ENOTTY | libc::EINVAL));
    if is_refused { Ok(rustix::fs::fsync(file)?) } else { Err(error) }
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)
}

/// Removes a file or any link.
pub fn remove_file(path: &Path) -> io::Result<()> {
    fs::remove_file(path)
}

pub fn is_socket(kind: fs::FileType) -> bool {
    kind.is_socket()
}

pub fn mode(meta: &fs::Metadata) -> u32 {
    meta.mode() & 0o777
}

pub fn permissions(mode: u32) -> Option<fs::Permissions> {
    Some(fs::Permissions::from_mode(mode))
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

/// Whether the file system of `folder` stores the executable bit.
pub fn stores_modes(folder: &Path) -> bool {
    let keeps = |file: &File, wanted| {
        file.set_permissions(fs::Permissions::from_mode(wanted)).is_ok()
            && file.metadata().is_ok_and(|meta| mode(&meta) == wanted)
    };
    tempfile::tempfile_in(folder).is_ok_and(|file| keeps(&file, 0o700) && keeps(&file, 0o600))
}

/// The file's ctime, which no program can set.
pub fn changed(meta: &fs::Metadata) -> Option<SystemTime> {
    let since = Duration::new(meta.ctime().try_into().ok()?, meta.ctime_nsec().try_into().ok()?);
    UNIX_EPOCH.checked_add(since)
}

/// A write sets both mtime and ctime, and `touch` can put back only mtime.
pub fn may_be_backdated(meta: &fs::Metadata) -> bool {
    meta.ctime() != meta.mtime()
}

pub fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

pub fn copy_link(from: &Path, to: &Path) -> io::Result<()> {
    symlink(&fs::read_link(from)?, to)
}

/// Makes `link`, which is in `folder`, a link to `target` of the same kind as `original`.
pub fn link_like(_original: &Path, target: &Path, folder: &Dir, link: &Path) -> io::Result<()> {
    folder.symlink_contents(target, link.file_name().ok_or(io::ErrorKind::InvalidInput)?)
}

/// Makes a reflink of `source` in `folder`, where a plain copy would make none. Returns whether it did.
#[cfg(target_os = "macos")]
pub fn clone_file(source: &File, folder: &Dir, name: &OsStr) -> bool {
    rustix::fs::fclonefileat(source, folder, name, rustix::fs::CloneFlags::NOFOLLOW).is_ok()
}

#[cfg(not(target_os = "macos"))]
pub fn clone_file(_source: &File, _folder: &Dir, _name: &OsStr) -> bool {
    false
}

pub async fn connect_socket(path: &Path) -> io::Result<tokio::net::UnixStream> {
    tokio::net::UnixStream::connect(path).await
}
