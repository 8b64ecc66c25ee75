//! A private `podman system service`, which ends with its sandbox or with this process.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use crate::cancel::timeout;
use crate::error::{AtPath, Error, Result};
use crate::process::{Env, Spawn, Tunnel, TunnelStream, os, private_temp_dir_in};
use crate::sandbox::container::engine::stderr::LastStderrLine;

/// Leaves room for the folder's and the socket's names within a socket path's 108 bytes.
const MAX_PARENT_BYTES: usize = 64;

const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Longer than the five seconds after which `service.sh` kills the service.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

pub struct PodmanService {
    pub socket: PathBuf,
    pub stderr_line: LastStderrLine,
    /// The service stops when this end closes, even by SIGKILL. The other end closes once it has.
    lifetime_pipe: Mutex<TunnelStream>,
}

impl PodmanService {
    pub async fn start(podman: &Path, env: &Env) -> Result<Self> {
        let folder = private_folder(env)?;
        let socket = folder.path().join("api.sock");
        let mut env = env.clone();
        let path = env.entry("PATH".into()).or_default();
        *path = format!("{path}:{}", os::DEFAULT_PATH).trim_start_matches(':').into();
        let Tunnel { mut stream, stderr } = Spawn::shell(include_str!("service.sh"), "/", env)
            .args([Path::new("sandcastle-podman"), folder.path(), podman])
            .args(["system", "service", "--time=0", &format!("unix://{}", socket.display())])
            .tunnel()?;
        // `service.sh` deletes the folder.
        drop(folder.keep());
        let stderr_line = LastStderrLine::default();
        let stderr_closed = stderr_line.listen(stderr);
        tokio::select! {
            () = listening(&socket) => Ok(Self { socket, stderr_line, lifetime_pipe: stream.into() }),
            _ = timeout(START_TIMEOUT, stream.read_u8()) => {
                tokio::time::timeout(Duration::from_secs(1), stderr_closed).await.ok();
                Err(Error::plain(format!(
                    "Podman could not start: {}. Check that `podman info` works.",
                    stderr_line.last().unwrap_or_else(|| "it gave no reason".into())
                )))
            }
        }
    }

    /// Returns once the service and its folder are gone.
    pub async fn stop(&self) {
        let mut lifetime_pipe = self.lifetime_pipe.lock().await;
        lifetime_pipe.shutdown().await.ok();
        tokio::time::timeout(STOP_TIMEOUT, lifetime_pipe.read_u8()).await.ok();
    }
}

async fn listening(socket: &Path) {
    while os::connect_socket(socket).await.is_err() {
        tokio::time::sleep(Duration::from_millis(4)).await;
    }
}

/// The socket lets anyone act as the user, so prefer folders that users don't mount in sandboxes.
fn private_folder(env: &Env) -> Result<TempDir> {
    let variable = |name| env.get(name).map(String::as_str);
    // Podman reads the path as a URL.
    let fits = |parent: &&str| {
        parent.starts_with('/')
            && parent.len() <= MAX_PARENT_BYTES
            && parent.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
    };
    let create = |parent| private_temp_dir_in(parent, "sandcastle-podman-");
    let parents = [variable("XDG_RUNTIME_DIR"), Some("/run"), variable("TMPDIR")];
    let folder = parents.into_iter().flatten().filter(fits).find_map(|parent| create(parent).ok());
    folder.map_or_else(|| create("/tmp"), Ok).at("write", Path::new("/tmp"))
}
