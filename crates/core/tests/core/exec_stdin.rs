//! Conversations with a command whose stdin stays open, in each built-in sandbox.
//!
//! Docker and Podman need the variables that `scripts/test-engine` and `scripts/test-podman` print.
//! The pod's tests are ignored, except by `npm run test:cluster`.

use std::io::Write;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use sandcastle_core::cancel::Cancel;
use sandcastle_core::error::Result;
use sandcastle_core::process::{DEFAULT_TAIL_CHARS, Env, Output, Stdin, Stdout};
use sandcastle_core::sandbox::container::{ContainerOptions, EngineKind, ResourceLimits};
use sandcastle_core::sandbox::host::NoSandbox;
use sandcastle_core::sandbox::kubernetes::KubernetesOptions;
use sandcastle_core::sandbox::mounts::Mount;
use sandcastle_core::sandbox::native::{Mechanism, NativeLauncher};
use sandcastle_core::sandbox::{Exec, LaunchRequest, Launcher, Sandbox, WORKSPACE};
use sandcastle_core::testing::host;
use tempfile::TempDir;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::timeout;

/// Only turns a hang into a failure.
const HANG_TIMEOUT: Duration = Duration::from_secs(180);

/// Returns `None`, loudly, if the test can't run here. In CI that is a failure, unless the runner
/// is declared to lack it, as for the Node tests.
fn need<T>(what: &str, found: Option<T>) -> Option<T> {
    if found.is_none() {
        let lacking = std::env::var("SANDCASTLE_TEST_MAY_LACK").unwrap_or_default();
        let is_named = |word: &str| !word.is_empty() && what.to_lowercase().contains(word);
        let may_lack = lacking.split(',').any(is_named);
        assert!(may_lack || std::env::var_os("CI").is_none(), "this test needs {what}");
        // The test harness would hide `eprintln!`.
        writeln!(std::io::stderr(), "SKIPPED: a test of exec_stdin needs {what}").ok();
    }
    found
}

fn variable(name: &str) -> Option<String> {
    need(&format!("${name}"), std::env::var(name).ok())
}

struct Fixture {
    sandbox: Arc<dyn Sandbox>,
    /// A sandbox whose commands can see the processes of `sandbox`'s.
    observer: Arc<dyn Sandbox>,
    worktree: TempDir,
}

async fn launch(
    launcher: &dyn Launcher,
    dir: &Path,
    variables: &[(&str, &str)],
) -> Arc<dyn Sandbox> {
    let request = LaunchRequest {
        host: host(dir, variables),
        repo: None,
        notices: mpsc::unbounded_channel().0,
        worktree_path: dir.into(),
        host_repo_path: dir.into(),
        mounts: vec![Mount {
            host_path: dir.into(),
            sandbox_path: WORKSPACE.into(),
            readonly: false,
        }],
        env: Env::new(),
        git: None,
        interactive: false,
        egress: None,
    };
    launcher.launch(request, &Cancel::new()).await.unwrap()
}

impl Fixture {
    async fn new(launcher: &dyn Launcher, variables: &[(&str, &str)]) -> Self {
        let worktree = tempfile::tempdir().unwrap();
        let sandbox = launch(launcher, worktree.path(), variables).await;
        assert!(sandbox.info().streams_stdin);
        Self { observer: Arc::clone(&sandbox), sandbox, worktree }
    }

    async fn host() -> Option<Self> {
        Some(Self::new(&NoSandbox { tail_chars: DEFAULT_TAIL_CHARS }, &[]).await)
    }

    async fn bwrap() -> Option<Self> {
        let (host, tail_chars) = (host(Path::new("/"), &[]), DEFAULT_TAIL_CHARS);
        let launcher = NativeLauncher::new(Mechanism::Bwrap, &host, Vec::new(), tail_chars);
        let fixture = Self::new(&need("Bubblewrap", launcher.ok())?, &[]).await;
        // Each command has a PID namespace of its own.
        let observer = launch(&NoSandbox { tail_chars }, fixture.worktree.path(), &[]).await;
        Some(Self { observer, ..fixture })
    }

    async fn docker() -> Option<Self> {
        Self::container(EngineKind::Docker, &[("DOCKER_HOST", &variable("DOCKER_HOST")?)]).await
    }

    async fn podman() -> Option<Self> {
        let dir = format!("{}/rootful", variable("SANDCASTLE_TEST_PODMAN")?);
        let variables = [
            ("HOME", &*dir),
            ("XDG_RUNTIME_DIR", &format!("{dir}/run")),
            ("CONTAINERS_CONF", &format!("{dir}/containers.conf")),
            ("CONTAINERS_STORAGE_CONF", &format!("{dir}/storage.conf")),
        ];
        Self::container(EngineKind::Podman { keep_id: true }, &variables).await
    }

    async fn container(engine_kind: EngineKind, variables: &[(&str, &str)]) -> Option<Self> {
        let options = ContainerOptions {
            engine_kind,
            image_name: Some(variable("SANDCASTLE_TEST_IMAGE")?),
            uid: None,
            gid: None,
            selinux_label: None,
            mounts: Vec::new(),
            networks: vec!["none".into()],
            groups: Vec::new(),
            cap_drop: Vec::new(),
            devices: Vec::new(),
            cpus: None,
            limits: ResourceLimits::default(),
            ports: Vec::new(),
            private_paths: Vec::new(),
            services: Vec::new(),
            tail_chars: DEFAULT_TAIL_CHARS,
        };
        Some(Self::new(&options, variables).await)
    }

    async fn pod() -> Option<Self> {
        let kubeconfig = format!("{}/kubeconfig", variable("SANDCASTLE_TEST_CLUSTER")?);
        let options = KubernetesOptions::new(variable("SANDCASTLE_TEST_IMAGE")?);
        // Pods with equal environments share a client, which would die with the first test's runtime.
        let unique = uuid::Uuid::new_v4().to_string();
        Some(Self::new(&options, &[("KUBECONFIG", &kubeconfig), ("TEST_ID", &unique)]).await)
    }

    fn start(&self, command: &str) -> Conversation {
        let ((stdin, input), (output, stdout)) = (mpsc::channel(1), mpsc::channel(1));
        let exec = Exec {
            stdin: Stdin::Stream(input),
            stdout: Stdout::Bytes(output),
            ..Exec::new(command)
        };
        let (sandbox, cancel) = (Arc::clone(&self.sandbox), Cancel::new());
        let token = cancel.clone();
        let result = tokio::spawn(async move { sandbox.exec(exec, &token).await });
        Conversation { stdin: Some(stdin), stdout, cancel, result }
    }

    async fn succeeds(&self, command: &str) -> bool {
        self.observer.exec(Exec::new(command), &Cancel::new()).await.unwrap().exit_code == 0
    }
}

struct Conversation {
    stdin: Option<mpsc::Sender<Bytes>>,
    stdout: mpsc::Receiver<Bytes>,
    cancel: Cancel,
    result: JoinHandle<Result<Output>>,
}

impl Conversation {
    async fn send(&self, bytes: &[u8]) {
        self.stdin.as_ref().unwrap().send(Bytes::copy_from_slice(bytes)).await.unwrap();
    }

    /// Reads at least `length` bytes, unless stdout ends first.
    async fn read(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while bytes.len() < length
            && let Some(chunk) = self.stdout.recv().await
        {
            bytes.extend_from_slice(&chunk);
        }
        bytes
    }
}

async fn each_message_is_answered_and_eof_ends_the_command(fixture: &Fixture) {
    let mut talk = fixture
        .start(r#"while read -r line; do echo "<$line>"; done; printf bye; echo oops >&2; exit 3"#);
    for word in ["one", "two", "three"] {
        talk.send(format!("{word}\n").as_bytes()).await;
        assert_eq!(talk.read(word.len() + 3).await, format!("<{word}>\n").as_bytes());
    }
    talk.stdin = None;
    assert_eq!(talk.read(usize::MAX).await, b"bye");
    let expected = Output { stdout: String::new(), stderr: "oops\n".into(), exit_code: 3 };
    assert_eq!(talk.result.await.unwrap().unwrap(), expected);
}

async fn no_byte_is_changed_or_held_back(fixture: &Fixture) {
    let mut talk = fixture.start("cat");
    // 0x10 starts an engine's default detach keys, and 0x1e starts a pod's end marker. A lone 0x1e
    // is left out, since Podman holds it back: see `DETACH_KEYS`.
    let endings = [0x1e, 0x10, 0x00, b'\r'].map(|last| vec![b'x', last]);
    for message in endings.into_iter().chain([(0..=255).collect(), vec![0x10]]) {
        talk.send(&message).await;
        assert_eq!(talk.read(message.len()).await, message);
    }
    talk.stdin = None;
    assert_eq!(talk.result.await.unwrap().unwrap().exit_code, 0);
}

async fn a_command_may_exit_while_stdin_is_open(fixture: &Fixture) {
    let mut talk = fixture.start(r#"read -r line; echo "$line""#);
    talk.send(b"last\n").await;
    assert_eq!(talk.read(usize::MAX).await, b"last\n");
    assert_eq!(talk.result.await.unwrap().unwrap().exit_code, 0);
}

async fn unread_stdout_blocks_stdin_and_nothing_is_lost(fixture: &Fixture) {
    const MORE_THAN_ANY_BUFFER: usize = 256 << 20;
    let (mut talk, mut sent) = (fixture.start("cat"), Vec::new());
    talk.send(b"started").await;
    assert_eq!(talk.read(7).await, b"started");
    for index in 0_u32.. {
        let chunk = index.to_le_bytes().repeat(16 * 1024);
        if timeout(Duration::from_secs(1), talk.send(&chunk)).await.is_err() {
            break;
        }
        sent.extend(chunk);
        assert!(sent.len() < MORE_THAN_ANY_BUFFER, "stdin never blocked");
    }
    talk.stdin = None;
    let received = talk.read(usize::MAX).await;
    assert!(received == sent, "sent {} bytes and received {}", sent.len(), received.len());
    assert_eq!(talk.result.await.unwrap().unwrap().exit_code, 0);
}

async fn output_waits_for_a_reader_that_stalls_at_the_exit(fixture: &Fixture) {
    const LENGTH: usize = 3 << 20;
    let mut talk = fixture.start(&format!("head -c {LENGTH} /dev/zero; touch exited"));
    let mut received = 0;
    // Reading in small steps keeps every buffer full until the command exits.
    while received < LENGTH && !fixture.succeeds("test -e exited").await {
        received += talk.read(64 * 1024).await.len();
    }
    // Longer than the host and the engines wait for a finished command's pipes to drain.
    tokio::time::sleep(Duration::from_secs(4)).await;
    assert_eq!(received + talk.read(usize::MAX).await.len(), LENGTH);
    assert_eq!(talk.result.await.unwrap().unwrap().exit_code, 0);
}

async fn cancelling_kills_a_command_that_is_blocked_on_stdout(fixture: &Fixture) {
    let tag = format!("TAG={}", uuid::Uuid::new_v4());
    // macOS has no /proc, and hides the environment of `sleep` and `cat`.
    let find = format!(
        "if [ -d /proc ]; then grep -qs {tag} /proc/[0-9]*/environ
        else pgrep -qfx 'sleep 601|cat /dev/zero'; fi"
    );
    let mut talk = fixture.start(&format!("export {tag}; sleep 601 & exec cat /dev/zero"));
    talk.read(1).await;
    assert!(fixture.succeeds(&find).await);
    talk.cancel.cancel();
    assert!(talk.result.await.unwrap().unwrap_err().is_aborted());
    assert!(!fixture.succeeds(&find).await);
    assert!(fixture.succeeds("true").await);
}

/// Makes a test of each check above, in the sandbox that `Fixture::$sandbox` starts.
macro_rules! tests_in {
    ($(#[$attribute:meta])? $sandbox:ident) => {
        mod $sandbox {
            tests_in!($(#[$attribute])? $sandbox: each_message_is_answered_and_eof_ends_the_command);
            tests_in!($(#[$attribute])? $sandbox: no_byte_is_changed_or_held_back);
            tests_in!($(#[$attribute])? $sandbox: a_command_may_exit_while_stdin_is_open);
            tests_in!($(#[$attribute])? $sandbox: unread_stdout_blocks_stdin_and_nothing_is_lost);
            tests_in!($(#[$attribute])? $sandbox: output_waits_for_a_reader_that_stalls_at_the_exit);
            tests_in!($(#[$attribute])? $sandbox: cancelling_kills_a_command_that_is_blocked_on_stdout);
        }
    };
    ($(#[$attribute:meta])? $sandbox:ident: $check:ident) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $check() {
            use super::*;
            let Some(fixture) = Fixture::$sandbox().await else { return };
            close_after(&fixture, super::$check(&fixture)).await;
        }
    };
}

/// Closes the sandbox even if `check` fails.
async fn close_after(fixture: &Fixture, check: impl Future<Output = ()>) {
    let outcome = timeout(HANG_TIMEOUT, AssertUnwindSafe(check).catch_unwind()).await;
    fixture.sandbox.close().await.unwrap();
    outcome.expect("the conversation hung").unwrap_or_else(|panic| resume_unwind(panic));
}

tests_in!(host);
tests_in!(bwrap);
tests_in!(docker);
tests_in!(podman);
tests_in! {
    #[ignore = "needs the cluster of `npm run test:cluster`"]
    pod
}
