//! Small calls that differ between operating systems.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub const SHELL: &str = "/bin/sh";
pub const NULL_DEVICE: &str = "/dev/null";
pub const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub fn user_ids() -> (u32, u32) {
    (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw())
}

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn find_program(name: &str, dirs: &[PathBuf]) -> Option<PathBuf> {
    let runnable = |meta: fs::Metadata| meta.is_file() && meta.mode() & 0o111 != 0;
    dirs.iter().map(|dir| dir.join(name)).find(|path| fs::metadata(path).is_ok_and(runnable))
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

/// Whether `file` is still the one that `path` names.
pub fn is_at(file: &File, path: &Path) -> bool {
    let identity = |meta: fs::Metadata| (meta.dev(), meta.ino());
    match (file.metadata(), fs::metadata(path)) {
        (Ok(open), Ok(named)) => identity(open) == identity(named),
        _ => false,
    }
}

pub fn mode(meta: &fs::Metadata) -> u32 {
    meta.mode() & 0o777
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

pub fn symlink(target: &Path, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

pub async fn connect_socket(path: &Path) -> io::Result<tokio::net::UnixStream> {
    tokio::net::UnixStream::connect(path).await
}
