//! Reaching Podman, which has no daemon: through a private service, or through its own command.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use super::stderr::LastStderrLine;
use crate::cancel::{Timeout, timeout};
use crate::error::{AtPath, Error, Result};
use crate::process::{self, Env, Host, Spawn, Tunnel, TunnelStream, kill_by_argv, os};

const COMMAND_TIMEOUT: Timeout = Timeout::seconds(30.0);
const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Longer than the five seconds after which `service.sh` kills the service.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// The `podman` command. Its environment locates its storage, so the sweeper needs that too.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PodmanCli {
    program: PathBuf,
    pub env: Env,
    /// Keeps the temporary home alive, if `env` names one.
    #[serde(skip)]
    _home: Option<Arc<TempDir>>,
}

impl PartialEq for PodmanCli {
    fn eq(&self, other: &Self) -> bool {
        self.program == other.program && self.env == other.env
    }
}

impl PodmanCli {
    pub fn find(host: &Host) -> Result<Self> {
        let missing = "podman is not on PATH. Install Podman 4.3 or later, or use docker().";
        let program = host.which("podman").ok_or_else(|| Error::plain(missing))?;
        let mut env = host.env.clone();
        // Podman would act on the systemd variables that are meant for this process.
        env.retain(|name, _| !name.starts_with("LISTEN_") && name != "NOTIFY_SOCKET");
        Ok(Self { program, env, _home: None })
    }

    /// Starts a private service, unless the command is a client of a remote one.
    pub async fn serve(&self) -> Result<Option<PodmanService>> {
        if self.has_connection() || !cfg!(target_os = "linux") {
            return Ok(None);
        }
        match PodmanService::start(&self.program, &self.env).await {
            Err(_) if self.is_only_a_client().await => Ok(None),
            started => started.map(Some),
        }
    }

    /// Fails with advice if Podman's virtual machine is not running.
    pub async fn check_machine(&self) -> Result<()> {
        if self.has_connection() || cfg!(target_os = "linux") {
            return Ok(());
        }
        let machines = self.stdout(&["machine", "list", "--format", "json"]).await;
        if machines.is_ok_and(|machines| none_running(&machines)) {
            return Err(Error::plain(
                "Podman Machine is not running. Start it with `podman machine start`, after \
                 `podman machine init` if there is none.",
            ));
        }
        Ok(())
    }

    /// A remote-only `podman`, by its build or by `remote = true`, hides the `service` subcommand.
    async fn is_only_a_client(&self) -> bool {
        let help = self.stdout(&["system", "--help"]).await;
        help.is_ok_and(|help| !help.lines().any(|line| line.trim_start().starts_with("service ")))
    }

    fn has_connection(&self) -> bool {
        ["CONTAINER_HOST", "CONTAINER_CONNECTION"].iter().any(|name| self.env.contains_key(*name))
    }

    async fn stdout(&self, args: &[&str]) -> Result<String> {
        let stdout = self.command(args).run_helper(COMMAND_TIMEOUT).await?;
        stdout.ok_or_else(|| Error::plain(format!("podman took over {COMMAND_TIMEOUT}")))
    }

    pub fn command(&self, args: &[&str]) -> Spawn {
        Spawn::new(&self.program, "/", self.env.clone()).args(args.iter().copied())
    }

    /// Returns the command, configured so that `system dial-stdio` logs in as other subcommands do.
    /// That one uses only a connection's address: not its SSH key, nor that it is a machine.
    pub async fn for_dialing(&self, host: &Host) -> Result<Self> {
        let mut podman = self.clone();
        let Some(connection) = self.connection().await else { return Ok(podman) };
        podman.env.insert("CONTAINER_SSHKEY".into(), connection.identity);
        if connection.is_machine {
            // Podman does not check a machine's host key, which changes whenever the machine is
            // recreated. With a temporary home, dialing neither reads nor writes `known_hosts`.
            let home = podman._home.insert(Arc::new(host.private_temp_dir()?));
            let path = home.path().to_string_lossy();
            podman.env.extend(["HOME", "USERPROFILE"].map(|name| (name.into(), path.to_string())));
            podman.env.remove("CONTAINER_CONNECTION");
            podman.env.insert("CONTAINER_HOST".into(), connection.uri);
        }
        Ok(podman)
    }

    /// The active connection, if it has an SSH key. If listing fails, dialing will report why.
    async fn connection(&self) -> Option<SystemConnection> {
        let variable = |name| self.env.get(name).filter(|value| !value.is_empty());
        if variable("CONTAINER_HOST").is_some() {
            return None;
        }
        let list = self.stdout(&["system", "connection", "list", "--format", "json"]).await.ok()?;
        let named = variable("CONTAINER_CONNECTION");
        let mut list = serde_json::from_str::<Vec<SystemConnection>>(&list).ok()?.into_iter();
        let chosen = list.find(|it| named.map_or(it.default, |name| *name == it.name));
        chosen.filter(|it| !it.identity.is_empty())
    }
}

fn none_running(machines: &str) -> bool {
    serde_json::from_str::<Vec<Value>>(machines)
        .is_ok_and(|machines| machines.iter().all(|machine| machine["Running"] != true))
}

/// An entry of `podman system connection list`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct SystemConnection {
    name: String,
    #[serde(rename = "URI")]
    uri: String,
    identity: String,
    default: bool,
    is_machine: bool,
}

/// Kills a removed container's `conmon` processes. Podman keeps one for five minutes after each
/// command, to store its exit code, so a long job would leave hundreds behind.
pub async fn kill_monitors(container: &str) {
    let container = container.to_owned();
    let kill = move || kill_by_argv(|argv| is_monitor(argv, &container));
    tokio::task::spawn_blocking(kill).await.ok();
}

fn is_monitor(argv: &str, container: &str) -> bool {
    let argv: Vec<_> = argv.split('\0').collect();
    argv.first().is_some_and(|program| program.ends_with("/conmon"))
        && argv.contains(&"--exit-delay")
        && argv.windows(2).any(|pair| pair == ["-n", container])
}

/// A private `podman system service`, which ends with its sandbox or with this process.
pub struct PodmanService {
    pub socket: PathBuf,
    pub stderr_line: LastStderrLine,
    /// The service stops when this end closes, even by SIGKILL. The other end closes once it has.
    lifetime_pipe: Mutex<TunnelStream>,
}

impl PodmanService {
    async fn start(podman: &Path, env: &Env) -> Result<Self> {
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
                let why = stderr_line.last().unwrap_or_else(|| "it gave no reason".into());
                let advice = "Check that `podman info` works.";
                Err(Error::plain(format!("Podman could not start: {why}. {advice}")))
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
    // Podman reads the path as a URL, and a socket's whole path must fit in 108 bytes.
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
    let fits = |dir: &&str| dir.starts_with('/') && dir.len() <= 64 && dir.chars().all(is_plain);
    let create = |parent| process::private_temp_dir_in(parent, "sandcastle-podman-");
    let parents = [variable("XDG_RUNTIME_DIR"), Some("/run"), variable("TMPDIR")];
    let folder = parents.into_iter().flatten().filter(fits).find_map(|parent| create(parent).ok());
    folder.map_or_else(|| create("/tmp"), Ok).at("write", Path::new("/tmp"))
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn only_a_readable_list_can_say_that_no_machine_runs() {
        let lists = ["[]", r#"[{"Running":false}]"#, r#"[{},{"Running":true}]"#, "oops"];
        assert_eq!(lists.map(none_running), [true, true, false, false]);
    }

    #[test]
    fn only_the_waiting_monitors_of_that_container_match() {
        let matches = |argv: &str| is_monitor(&argv.replace(' ', "\0"), "box");
        assert!(matches("/usr/bin/conmon -n box -e --exit-delay 300"));
        assert!(!matches("/usr/bin/conmon -n box2 -e --exit-delay 300"));
        assert!(!matches("/usr/bin/conmon -n box"));
        assert!(!matches("/usr/bin/grep -n box --exit-delay"));
    }
}
