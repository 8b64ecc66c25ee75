//! A private `podman system service`, which ends with its sandbox or with this process.

use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use super::Podman;
use crate::cancel::timeout;
use crate::error::{AtPath, Error, Result};
use crate::process::{Spawn, Tunnel, TunnelStream, os, private_folder_in};
use crate::sandbox::container::client::REQUEST_PATIENCE;
use crate::sandbox::container::transport::Complaint;

/// Leaves room for our own names within the 108 bytes that a socket's path may have.
const MAX_PARENT_BYTES: usize = 64;

/// The script kills a service that is still there after five seconds.
const STOP_PATIENCE: Duration = Duration::from_secs(10);

pub struct Service {
    pub socket: PathBuf,
    pub complaint: Complaint,
    /// The service ends when our side closes, however that happens. Theirs closes once it has.
    leash: Mutex<TunnelStream>,
}

impl Service {
    pub async fn start(podman: &Podman) -> Result<Self> {
        let folder = private_folder(podman)?;
        let socket = folder.path().join("api.sock");
        let mut env = podman.env.clone();
        let path = env.entry("PATH".into()).or_default();
        *path = format!("{path}:{}", os::DEFAULT_PATH).trim_start_matches(':').into();
        let Tunnel { stream: mut leash, stderr } =
            Spawn::shell(include_str!("service.sh"), "/", env)
                .args([Path::new("sandcastle-podman"), folder.path(), &podman.program])
                .args(["system", "service", "--time=0", &format!("unix://{}", socket.display())])
                .tunnel()?;
        // The script deletes it.
        drop(folder.keep());
        let complaint = Complaint::default();
        let heard = complaint.listen(stderr);
        tokio::select! {
            () = listening(&socket) => Ok(Self { socket, complaint, leash: Mutex::new(leash) }),
            _ = timeout(REQUEST_PATIENCE, leash.read_u8()) => {
                tokio::time::timeout(Duration::from_secs(1), heard).await.ok();
                Err(Error::plain(format!(
                    "Podman could not start: {}. Check that `podman info` works.",
                    complaint.last().unwrap_or_else(|| "it gave no reason".into())
                )))
            }
        }
    }

    /// Returns once the service and its folder are gone.
    pub async fn stop(&self) {
        let mut leash = self.leash.lock().await;
        leash.shutdown().await.ok();
        tokio::time::timeout(STOP_PATIENCE, leash.read_u8()).await.ok();
    }
}

async fn listening(socket: &Path) {
    while os::connect_socket(socket).await.is_err() {
        tokio::time::sleep(Duration::from_millis(4)).await;
    }
}

/// Whoever reaches the socket can act as the user, so folders that users mount come last.
fn private_folder(podman: &Podman) -> Result<TempDir> {
    let variable = |name| podman.env.get(name).map(String::as_str);
    // Podman reads the path as a URL.
    let fits = |parent: &&str| {
        parent.starts_with('/')
            && parent.len() <= MAX_PARENT_BYTES
            && parent.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c))
    };
    let create = |parent| private_folder_in(parent, "sandcastle-podman-");
    let parents = [variable("XDG_RUNTIME_DIR"), Some("/run"), variable("TMPDIR")];
    let folder = parents.into_iter().flatten().filter(fits).find_map(|parent| create(parent).ok());
    folder.map_or_else(|| create("/tmp"), Ok).at("write", Path::new("/tmp"))
}
