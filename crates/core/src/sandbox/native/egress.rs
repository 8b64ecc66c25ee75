//! A native sandbox's route to the proxy: a Unix socket for Bubblewrap, and a port for Seatbelt.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;

use super::Mechanism;
use crate::error::{AtPath, Result};
use crate::process::os;
use crate::sandbox::LaunchRequest;
use crate::sandbox::egress::{FOLDER, Route, SandboxEgress, relay};

/// Shell code that starts a command's relay. Each command has a network namespace of its own.
pub fn start_relay() -> String {
    format!("{FOLDER}/relay --socket {FOLDER}/proxy || exit 126; ")
}

/// Fills a folder in the sandbox's private `tmp`, and listens. Returns the port that commands use. Blocks.
pub fn listen(
    egress: &Arc<SandboxEgress>,
    mechanism: Mechanism,
    request: &mut LaunchRequest,
    tmp: &Path,
) -> Result<u16> {
    let folder =
        PathBuf::from_iter([tmp.as_os_str(), Path::new(FOLDER).file_name().unwrap_or_default()]);
    std::fs::create_dir(&folder).at("create", &folder)?;
    std::fs::write(folder.join("bundle.pem"), egress.bundle()).at("write to", &folder)?;
    egress.route(Route::Direct);
    if mechanism == Mechanism::Seatbelt {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let listener = Arc::new(TcpListener::from_std(listener)?);
        let port = listener.local_addr()?.port();
        serve(egress, listener, async |listener| listener.accept().await.map(|it| it.0));
        egress.prepare(request, port, &folder.to_string_lossy());
        return Ok(port);
    }
    let (program, socket) = (folder.join("relay"), folder.join("proxy"));
    std::fs::write(&program, relay::program(&request.host, std::env::consts::ARCH)?)
        .at("write", &program)?;
    os::set_mode(&program, 0o755).at("write", &program)?;
    #[cfg(unix)]
    {
        let listener = tokio::net::UnixListener::bind(&socket)
            .at("listen, perhaps since TMPDIR is too long, at", &socket)?;
        serve(egress, Arc::new(listener), async |listener| listener.accept().await.map(|it| it.0));
    }
    #[cfg(not(unix))]
    drop(socket);
    egress.prepare(request, sandcastle_relay::PORT, FOLDER);
    Ok(sandcastle_relay::PORT)
}

fn serve<L: Send + Sync + 'static, S, F>(
    egress: &SandboxEgress,
    listener: Arc<L>,
    accept: impl Fn(Arc<L>) -> F + Send + 'static,
) where
    S: AsyncRead + AsyncWrite + Send + Unpin + 'static,
    F: Future<Output = std::io::Result<S>> + Send,
{
    let proxy = Arc::clone(&egress.proxy);
    tokio::spawn(proxy.closed.clone().run_until_cancelled_owned(async move {
        loop {
            match accept(Arc::clone(&listener)).await {
                Ok(connection) => proxy.accept(connection),
                // As when the process is out of file descriptors.
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }));
}
