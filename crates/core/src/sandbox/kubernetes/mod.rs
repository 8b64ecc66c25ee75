//! `kubernetes()`: one pod per sandbox, driven through the API server alone.
//!
//! The pod's first process, the keeper, ends it unless a [heartbeat] keeps renewing its lease. Commands
//! are [jobs](job), which outlive a dropped connection.

mod api;
mod copy;
mod exec;
mod heartbeat;
mod manifest;
mod pod;
mod record;
mod start;
mod status;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio_util::task::TaskTracker;

pub use self::api::role::{ROLE_HINT, missing_permissions};
pub use record::PodRecord;

use self::api::cluster::Cluster;
use self::api::kubeconfig;
use self::heartbeat::Heartbeat;
use self::pod::Pod;
use self::start::PodStart;
use super::{HOME, History, LaunchRequest, Launcher, Sandbox, SandboxInfo, WORKSPACE};
use crate::cancel::{Cancel, Timeout, unless_cancelled};
use crate::error::{Error, ErrorKind, Result};
use crate::git::Repo;
use crate::process::DEFAULT_TAIL_CHARS;

/// Enough for a new node to join, and pull the image.
pub const START_TIMEOUT: Timeout = Timeout::seconds(600.0);

/// How long a pod lives without a word from its owner.
const LEASE: Duration = Duration::from_secs(90);

/// How long closing keeps trying to reach the cluster.
const DELETE_TIMEOUT: Duration = Duration::from_secs(15);

pub struct KubernetesOptions {
    pub image: String,
    pub namespace: Option<String>,
    pub context: Option<String>,
    pub service_account: Option<String>,
    pub runtime_class: Option<String>,
    pub pull_secrets: Vec<String>,
    /// These four are as the Pod API has them, or null.
    pub resources: Value,
    pub node_selector: Value,
    pub tolerations: Value,
    pub pod_overrides: Value,
    pub history: History,
    pub start_timeout: Timeout,
    pub tail_chars: usize,
    pub has_answered: AtomicBool,
}

#[async_trait]
impl Launcher for KubernetesOptions {
    /// It keeps its own, to say what the pod was waiting for.
    fn start_timeout(&self) -> Timeout {
        Timeout { ms: f64::INFINITY }
    }

    async fn launch(&self, request: LaunchRequest, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        let LaunchRequest { host, repo, mut env, notices, .. } = request;
        let (context, namespace) = (self.context.as_deref(), self.namespace.as_deref());
        let found = kubeconfig::find(&host, kubeconfig::files(&host), context, namespace).await?;
        let name = format!("sandcastle-{}", uuid::Uuid::new_v4());
        let heartbeat = Arc::new(Heartbeat::new(Cluster::open(&host, found), name.clone()));
        // A script that calls `create` itself names no repository.
        let repo = match repo {
            None => Repo::open(Arc::clone(&host), host.cwd.clone(), false).await.ok(),
            told => told,
        };

        let (record, lock) =
            PodRecord::create(repo.as_deref(), &name, heartbeat.cluster.location());
        let (may_exist, holding) = (Arc::new(Mutex::new(false)), TaskTracker::new());
        let removal = host.cleanup.register_with_sweeper(&record.clone(), {
            let (heartbeat, may_exist) = (Arc::clone(&heartbeat), Arc::clone(&may_exist));
            let holding = holding.clone();
            async move {
                let _lock = lock;
                heartbeat.closed.cancel();
                holding.close();
                let may_exist = *may_exist.lock().await;
                let deleted = async { if may_exist { delete(&heartbeat).await } else { Ok(()) } };
                let (deleted, ()) = tokio::join!(deleted, holding.wait());
                deleted.map(|()| record.erase()).err().map(|error| error.message)
            }
        });

        let (cluster, has_answered) = (&*heartbeat.cluster, &self.has_answered);
        let mut start =
            PodStart { cluster, name: &name, notices: &notices, has_answered, waiting: None };
        let started = self.start_timeout.run(cancel, |cancel| {
            let (start, heartbeat, may_exist) = (&mut start, &heartbeat, &may_exist);
            async move {
                start.create(&self.manifest(&heartbeat.pod), may_exist, &cancel).await?;
                unless_cancelled(&cancel, start.until_running()).await??;
                unless_cancelled(&cancel, heartbeat.start()).await?
            }
        });
        let socket =
            match started.await.and_then(|socket| socket.ok_or_else(|| self.timeout_error(&start)))
            {
                Ok(socket) => socket,
                Err(error) => {
                    if let Some(left) = removal.run().await {
                        notices.send(left).ok();
                    }
                    return Err(error);
                }
            };
        holding.spawn({
            let heartbeat = Arc::clone(&heartbeat);
            async move { Box::pin(heartbeat.keep_alive(socket)).await }
        });

        // As in a container.
        env.remove("HOME");
        // The image's user may be root, as whom Claude Code refuses to skip permissions without it.
        env.entry("IS_SANDBOX".into()).or_insert("1".into());
        let (workspace, home) = (WORKSPACE.into(), Some(HOME.into()));
        let info = SandboxInfo {
            workspace,
            home,
            id: Some(name),
            history: self.history,
            has_own_programs: true,
            owns_workspace: true,
            ..SandboxInfo::default()
        };
        let (folder, oom_kills) = Default::default();
        let tail_chars = self.tail_chars;
        Ok(Arc::new(Pod {
            heartbeat: heartbeat,
            info,
            env,
            tail_chars,
            removal,
            spool_dir: folder,
            oom_kills,
        }))
    }
}

impl KubernetesOptions {
    pub fn new(image: String) -> Self {
        Self {
            image,
            namespace: None,
            context: None,
            service_account: None,
            runtime_class: None,
            pull_secrets: Vec::new(),
            resources: Value::Null,
            node_selector: Value::Null,
            tolerations: Value::Null,
            pod_overrides: Value::Null,
            history: History::Recent,
            start_timeout: START_TIMEOUT,
            tail_chars: DEFAULT_TAIL_CHARS,
            has_answered: AtomicBool::new(false),
        }
    }

    fn timeout_error(&self, start: &PodStart<'_>) -> Error {
        let (name, limit) = (start.name, self.start_timeout);
        let waiting = start.waiting.as_ref();
        let waiting = waiting.map(|(what, why)| format!(" It was waiting for {what}: {why}"));
        let message = format!(
            "Starting pod {name} timed out after {limit} (startTimeoutMs).{}",
            waiting.unwrap_or_default()
        );
        Error::new(ErrorKind::ContainerStartTimeout { timeout_ms: limit.ms }, message)
    }
}

async fn delete(Heartbeat { cluster, pod, .. }: &Heartbeat) -> Result<()> {
    let (mut backoff, mut last_error) =
        (Backoff::default(), "the cluster does not answer".to_owned());
    let attempts = async {
        while let Err(error) = cluster.delete(pod).await {
            let is_transient = error.is_transient();
            last_error = error.message;
            if !is_transient {
                return false;
            }
            backoff.wait().await;
        }
        true
    };
    if tokio::time::timeout(DELETE_TIMEOUT, attempts).await.unwrap_or(false) {
        return Ok(());
    }
    Err(Error::plain(format!(
        "Pod {pod} could not be deleted: {last_error}\nIt stops by itself within {} s, and \
         `sandcastle clean` removes it.",
        LEASE.as_secs()
    )))
}

/// Growing pauses between tries, spread so that many pods don't all try at once.
#[derive(Default)]
struct Backoff(u32);

impl Backoff {
    async fn wait(&mut self) {
        let longest = Duration::from_millis(100 << self.0.min(5));
        let spread = f64::from(uuid::Uuid::new_v4().as_bytes()[0]) / 512.0;
        self.0 += 1;
        tokio::time::sleep(longest.mul_f64(1.0 - spread)).await;
    }
}
