//! Launching a pod: register its removal, create it, wait for it to run, start its heartbeat.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use backon::Retryable;
use tokio::sync::Mutex;
use tokio_util::task::TaskTracker;

use super::api::cluster::{Cluster, ClusterError};
use super::exec::PodExecutor;
use super::heartbeat::Heartbeat;
use super::options::KubernetesOptions;
use super::pod::Pod;
use super::record::PodRecord;
use super::start::PodStart;
use super::{BACKOFF, LEASE};
use crate::cancel::{Cancel, Timeout, unless_cancelled};
use crate::error::{Error, Result};
use crate::sandbox::{
    HOME, LaunchRequest, Launcher, Sandbox, SandboxInfo, WORKSPACE, allow_root, remove_unstarted,
};

/// How long closing keeps trying to reach the cluster.
const DELETE_TIMEOUT: Duration = Duration::from_secs(15);

#[async_trait]
impl Launcher for KubernetesOptions {
    /// `launch` applies the timeout itself, so that the error can say what the pod was waiting for.
    fn start_timeout(&self) -> Timeout {
        Timeout { ms: f64::INFINITY }
    }

    async fn launch(&self, request: LaunchRequest, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        let repo = request.repo_or_open(&request.host.cwd).await.ok();
        let LaunchRequest { host, mut env, notices, .. } = request;
        let (context, namespace) = (self.context.as_deref(), self.namespace.as_deref());
        let cluster = Cluster::find(&host, context, namespace).await?;
        let name = format!("sandcastle-{}", uuid::Uuid::new_v4());
        let heartbeat = Arc::new(Heartbeat::new(Arc::clone(&cluster), name.clone()));

        let (record, lock) = PodRecord::create(repo.as_deref(), &name, cluster.location());
        let (may_exist, heartbeat_task) = (Arc::new(Mutex::new(false)), TaskTracker::new());
        let removal = host.cleanup.register_with_sweeper(&record.clone(), {
            let (heartbeat, may_exist) = (Arc::clone(&heartbeat), Arc::clone(&may_exist));
            let heartbeat_task = heartbeat_task.clone();
            async move {
                let _lock = lock;
                heartbeat.closed.cancel();
                heartbeat_task.close();
                let may_exist = *may_exist.lock().await;
                let deleted = async { if may_exist { delete(&heartbeat).await } else { Ok(()) } };
                let (deleted, ()) = tokio::join!(deleted, heartbeat_task.wait());
                deleted.map(|()| record.erase()).err().map(|error| error.message)
            }
        });

        let mut start = PodStart::new(&cluster, &name, &notices);
        let started = self.start_timeout.run(cancel, |cancel| {
            let (start, heartbeat, may_exist) = (&mut start, &heartbeat, &may_exist);
            async move {
                start.create(self, may_exist, &cancel).await?;
                unless_cancelled(&cancel, start.until_running()).await??;
                unless_cancelled(&cancel, heartbeat.start()).await?
            }
        });
        let started = started.await.transpose();
        let socket = match started.unwrap_or_else(|| Err(start.timeout_error(self.start_timeout))) {
            Ok(socket) => socket,
            Err(error) => {
                remove_unstarted(&removal, &notices).await;
                return Err(error);
            }
        };
        let info = SandboxInfo {
            workspace: WORKSPACE.into(),
            home: Some(HOME.into()),
            id: Some(name),
            history: self.history,
            has_own_programs: true,
            owns_workspace: true,
            streams_stdin: socket.can_close_stdin,
            ..SandboxInfo::default()
        };
        heartbeat_task.spawn(Box::pin(Arc::clone(&heartbeat).keep_alive(socket)));

        // The pod's own `HOME` wins, as a container's does.
        env.remove("HOME");
        // The image's user may be root.
        allow_root(&mut env);
        let executor = PodExecutor::new(heartbeat, removal);
        Ok(Arc::new(Pod { executor, host, info, env, tail_chars: self.tail_chars }))
    }
}

async fn delete(Heartbeat { cluster, pod, .. }: &Heartbeat) -> Result<()> {
    let mut last_error = "the cluster does not answer".to_owned();
    let attempts = (|| cluster.delete(pod))
        .retry(BACKOFF)
        .when(ClusterError::is_transient)
        .notify(|error, _| last_error.clone_from(&error.message));
    let outcome = tokio::time::timeout(DELETE_TIMEOUT, attempts).await;
    let reason = match outcome {
        Ok(Ok(_)) => return Ok(()),
        Ok(Err(error)) => error.message,
        Err(_) => last_error,
    };
    Err(Error::plain(format!(
        "Pod {pod} could not be deleted: {reason}\nIt stops by itself within {} s, and \
         `sandcastle clean` removes it.",
        LEASE.as_secs()
    )))
}
