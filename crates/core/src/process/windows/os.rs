//! Small calls that differ between operating systems. `unix/os.rs` has the same ones.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io;
use std::os::windows::fs::{FileTypeExt, OpenOptionsExt, symlink_dir, symlink_file};
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use windows_sys::Win32::Foundation::{
    ERROR_ACCESS_DENIED, ERROR_DELETE_PENDING, ERROR_LOCK_VIOLATION, ERROR_PRIVILEGE_NOT_HELD,
    ERROR_SHARING_VIOLATION,
};
use windows_sys::Win32::Storage::FileSystem::{
    BY_HANDLE_FILE_INFORMATION, FILE_FLAG_BACKUP_SEMANTICS, FILE_FLAG_OPEN_REPARSE_POINT,
    GetFileInformationByHandle, LOCKFILE_EXCLUSIVE_LOCK, LOCKFILE_FAIL_IMMEDIATELY, LockFileEx,
    UnlockFile,
};
use windows_sys::Win32::System::IO::OVERLAPPED;
use windows_sys::Win32::System::SystemInformation::{ComputerNameDnsHostname, GetComputerNameExW};

use super::named_pipe::NamedPipe;
use super::win32_result;
use crate::process::Env;
pub use crate::process::portable::environment;
use crate::process::portable::{paths, programs, variable};

pub const SHELL: &str = r"C:\Windows\System32\cmd.exe";
/// As git spells it here too. `NUL/` would be a folder in the working tree.
pub const NULL_DEVICE: &str = "/dev/null";
pub const DEFAULT_PATH: &str = r"C:\Windows\System32;C:\Windows";
pub const HOME_VARIABLE: &str = "USERPROFILE";
pub const USES_CRLF: bool = true;
pub const DOCKER_SOCKET: (&str, &str) = ("npipe", "//./pipe/docker_engine");

/// Without `%`, with which `cmd` names a variable.
pub const SHELL_SAFE_PUNCTUATION: &str = "_-./:@+,";

/// The high half of the offset of the byte that is locked. Nobody else can read a locked byte, so
/// it is one far past the end.
const LOCKED_BYTE: u32 = 1 << 30;

pub fn temp_dir(env: &Env) -> PathBuf {
    variable(env, "TEMP").or_else(|| variable(env, "TMP")).unwrap_or(r"C:\Windows\Temp").into()
}

pub fn linux_path(path: &Path) -> String {
    paths::to_linux(&path.to_string_lossy())
}

/// Windows has no uid or gid, so these are the defaults that images are built for.
pub fn user_ids() -> (u32, u32) {
    (1000, 1000)
}

/// Windows has no root.
pub fn is_owned_by_root(_path: &Path) -> bool {
    false
}

/// `std` can't read a file's change time here.
pub fn changed(_meta: &fs::Metadata) -> Option<std::time::SystemTime> {
    None
}

pub fn machine_id() -> String {
    hostname()
}

pub fn sync(file: &File) -> io::Result<()> {
    file.sync_all()
}

pub fn hostname() -> String {
    let mut name = [0; 256];
    let mut length = name.len() as u32;
    // SAFETY: `name` has room for `length` units.
    let asked =
        unsafe { GetComputerNameExW(ComputerNameDnsHostname, name.as_mut_ptr(), &mut length) };
    let name = win32_result(asked).ok().and_then(|()| name.get(..length as usize));
    String::from_utf16_lossy(name.unwrap_or_default())
}

/// Only macOS's release is ever checked.
pub fn kernel_release() -> String {
    String::new()
}

pub fn is_program(path: &Path) -> bool {
    programs::is_startable(path) && path.is_file()
}

pub fn find_program(name: &str, dirs: &[PathBuf]) -> Option<PathBuf> {
    programs::find(name, dirs, None)
}

/// Unlike `cmd`, this looks in `cwd` only if `name` is a path.
pub fn find_command(name: &str, cwd: &Path, env: &Env) -> Option<PathBuf> {
    let path = variable(env, "PATH").unwrap_or(DEFAULT_PATH);
    let dirs: Vec<_> = if name.contains(['/', '\\']) {
        vec![cwd.into()]
    } else {
        let dirs = std::env::split_paths(path).filter(|dir| !dir.as_os_str().is_empty());
        dirs.map(|dir| cwd.join(dir)).collect()
    };
    // Normalised, since `cmd` takes a forward slash for the start of an option.
    std::path::absolute(programs::find(name, &dirs, variable(env, "PATHEXT"))?).ok()
}

pub fn open_regular(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    let refused = || io::Error::other("it is not a regular file");
    if path.is_dir() {
        return Err(refused());
    }
    let file = retry_while_busy(|| options.custom_flags(FILE_FLAG_OPEN_REPARSE_POINT).open(path))?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(refused()) }
}

/// Only the native sandboxes need this, and neither runs here.
pub fn open_without_links(_path: &Path, _write_mode: Option<u32>) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn is_at(file: &File, path: &Path) -> bool {
    let identity = |file: &File| {
        let mut info = BY_HANDLE_FILE_INFORMATION::default();
        // SAFETY: the handle is open, and `info` outlives the call.
        win32_result(unsafe { GetFileInformationByHandle(file.as_raw_handle(), &mut info) })
            .ok()?;
        Some((info.dwVolumeSerialNumber, info.nFileIndexHigh, info.nFileIndexLow))
    };
    let named = OpenOptions::new().access_mode(0).open(path);
    named.is_ok_and(|named| identity(&named) == identity(file))
}

pub fn try_lock(file: &File, exclusive: bool) -> Result<(), TryLockError> {
    let flags = LOCKFILE_FAIL_IMMEDIATELY | if exclusive { LOCKFILE_EXCLUSIVE_LOCK } else { 0 };
    let mut overlapped = OVERLAPPED::default();
    overlapped.Anonymous.Anonymous.OffsetHigh = LOCKED_BYTE;
    // SAFETY: the handle is open and synchronous, so the call is done with `overlapped` on return.
    match win32_result(unsafe { LockFileEx(file.as_raw_handle(), flags, 0, 1, 0, &mut overlapped) })
    {
        Err(error) if is_one_of(&error, &[ERROR_LOCK_VIOLATION]) => Err(TryLockError::WouldBlock),
        locked => locked.map_err(TryLockError::Error),
    }
}

/// One handle can hold both kinds, and unlocking takes the exclusive one first.
pub fn share_lock(file: &File) -> io::Result<()> {
    try_lock(file, false)?;
    unlock(file)
}

pub fn unlock(file: &File) -> io::Result<()> {
    // SAFETY: the handle is open.
    win32_result(unsafe { UnlockFile(file.as_raw_handle(), 0, LOCKED_BYTE, 1, 0) })
}

/// Without the `\\?\` that git refuses, unless the path would then name something else, as it does
/// if it ends in a dot. A long path needs none here, since `std` adds it to each call.
pub fn canonicalize(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    let verbatim = fs::canonicalize(path)?;
    let plain = verbatim.to_str().and_then(paths::without_verbatim_prefix);
    let is_same =
        |plain: &String| std::path::absolute(plain).is_ok_and(|it| *it.as_os_str() == **plain);
    Ok(plain.filter(is_same).map_or(verbatim, PathBuf::from))
}

/// Only a local file system can, and only for a user who may write in the folder.
pub fn sync_folder(folder: &Path) -> io::Result<()> {
    let opened = File::options().write(true).custom_flags(FILE_FLAG_BACKUP_SEMANTICS).open(folder);
    opened.and_then(|folder| folder.sync_all()).ok();
    Ok(())
}

pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    retry_while_busy(|| fs::rename(from, to))
}

pub fn remove_file(path: &Path) -> io::Result<()> {
    if fs::symlink_metadata(path)?.file_type().is_symlink_dir() {
        fs::remove_dir(path)
    } else {
        fs::remove_file(path)
    }
}

/// Windows has no executable bit, so any file may be a program.
pub fn mode(_meta: &fs::Metadata) -> u32 {
    0o755
}

/// A file has the rights of its folder, and the user's temporary one is private.
pub fn set_mode(_path: &Path, _mode: u32) -> io::Result<()> {
    Ok(())
}

pub fn permissions(_mode: u32) -> Option<fs::Permissions> {
    None
}

pub fn stores_modes(_folder: &Path) -> bool {
    false
}

/// The standard library gives no ctime here.
pub fn may_be_backdated(_meta: &fs::Metadata) -> bool {
    false
}

pub fn is_socket(_kind: fs::FileType) -> bool {
    false
}

pub fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    make_link(target, link, link.with_file_name(target).is_dir())
}

pub fn copy_link(from: &Path, to: &Path) -> io::Result<()> {
    make_link(&fs::read_link(from)?, to, is_folder_link(from)?)
}

pub fn link_like(
    original: &Path,
    target: &Path,
    _folder: &cap_std::fs::Dir,
    link: &Path,
) -> io::Result<()> {
    make_link(target, link, is_folder_link(original)?)
}

pub fn clone_file(_source: &File, _folder: &cap_std::fs::Dir, _name: &std::ffi::OsStr) -> bool {
    false
}

fn is_folder_link(link: &Path) -> io::Result<bool> {
    Ok(fs::symlink_metadata(link)?.file_type().is_symlink_dir())
}

/// A symbolic link takes Developer Mode. A junction, which only a folder can have, does not.
fn make_link(target: &Path, link: &Path, is_folder: bool) -> io::Result<()> {
    // Windows stores a forward slash in a link's target, and then can't follow it.
    let target = &PathBuf::from_iter(target.components());
    match if is_folder { symlink_dir(target, link) } else { symlink_file(target, link) } {
        Err(error) if !is_one_of(&error, &[ERROR_PRIVILEGE_NOT_HELD]) => Err(error),
        Err(_) if is_folder => junction::create(link.with_file_name(target), link),
        Err(_) => Err(io::Error::other("making a symbolic link needs Windows's Developer Mode")),
        Ok(()) => Ok(()),
    }
}

pub async fn connect_socket(path: &Path) -> io::Result<NamedPipe> {
    NamedPipe::connect(path).await
}

/// Retries for two seconds: a virus scanner, an indexer, an exiting process or a pending deletion
/// holds a file for a moment.
pub(super) fn retry_while_busy<T>(attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    const BUSY: [u32; 3] = [ERROR_ACCESS_DENIED, ERROR_SHARING_VIOLATION, ERROR_DELETE_PENDING];
    let delays = ExponentialBuilder::new().with_min_delay(Duration::from_millis(1));
    attempt.retry(delays.with_max_times(11)).when(|error| is_one_of(error, &BUSY)).call()
}

fn is_one_of(error: &io::Error, codes: &[u32]) -> bool {
    error.raw_os_error().is_some_and(|code| codes.contains(&code.cast_unsigned()))
}
