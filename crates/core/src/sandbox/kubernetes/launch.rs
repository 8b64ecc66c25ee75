//! Launching a pod: register its removal, create it, wait for it to run, start its heartbeat.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_trait::async_trait;
use backon::{BackoffBuilder, Retryable};
use futures_util::StreamExt;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio_util::task::TaskTracker;

use super::api::socket::ExecSocket;
use super::api::{Cluster, ClusterError};
use super::heartbeat::Heartbeat;
use super::options::KubernetesOptions;
use super::pod::Pod;
use super::record::PodRecord;
use super::status::{self, StartProgress};
use super::{BACKOFF, LEASE, pause, services};
use crate::cancel::{self, Cancel, Timeout, unless_cancelled, with_grace};
use crate::error::{Error, ErrorKind, Result};
use crate::sandbox::egress::{FOLDER, Route};
use crate::sandbox::{
    HOME, LaunchRequest, Launcher, NoticeSender, Sandbox, SandboxInfo, WORKSPACE, allow_root,
    remove_unstarted,
};

/// How long closing keeps trying to reach the cluster.
const DELETE_TIMEOUT: Duration = Duration::from_secs(15);

/// How long a pod's status may stay unchanged before its events are checked.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// How long an aborted start still waits for the cluster's response. A pod that appears later runs
/// no agent, and stops when its lease expires.
const ABORT_GRACE: Duration = Duration::from_secs(5);

#[async_trait]
impl Launcher for KubernetesOptions {
    /// `launch` applies the timeout itself, so that the error can say what the pod was waiting for.
    fn start_timeout(&self) -> Timeout {
        Timeout { ms: f64::INFINITY }
    }

    fn may_enforce_egress(&self) -> bool {
        true
    }

    async fn launch(
        &self,
        mut request: LaunchRequest,
        cancel: &Cancel,
    ) -> Result<Arc<dyn Sandbox>> {
        if let Some(egress) = request.egress.clone() {
            egress.bypass_for(&self.services);
            egress.prepare(&mut request, sandcastle_relay::PORT, FOLDER);
        }
        let repo = request.repo_or_open(&request.host.cwd).await.ok();
        let LaunchRequest { host, mut env, notices, egress, .. } = request;
        let (context, namespace) = (self.context.as_deref(), self.namespace.as_deref());
        let cluster = Cluster::find(&host, context, namespace).await?;
        let name = format!("sandcastle-{}", uuid::Uuid::new_v4());
        let heartbeat = Arc::new(Heartbeat::new(Arc::clone(&cluster), name.clone()));

        let (record, lock) = PodRecord::create(repo.as_deref(), &name, &cluster);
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

        let mut start = PodStart { options: self, heartbeat: &heartbeat, notices, waiting: None };
        let started = self.start_timeout.run(cancel, |cancel| start.run(&may_exist, cancel)).await;
        let started = started.transpose().unwrap_or_else(|| Err(start.timeout_error()));
        if started.is_err() {
            remove_unstarted(&removal, &start.notices).await;
        }
        let (pod, socket) = started?;
        let info = SandboxInfo {
            workspace: WORKSPACE.into(),
            home: Some(HOME.into()),
            id: Some(name),
            history: self.history,
            has_own_programs: true,
            has_own_network: pod["spec"]["hostNetwork"] != true,
            image: status::image_id(&pod),
            streams_stdin: socket.can_close_stdin,
            ..SandboxInfo::default()
        };
        heartbeat_task.spawn(Box::pin(Arc::clone(&heartbeat).keep_alive(socket)));
        let ready = unless_cancelled(cancel, services::until_ready(&heartbeat, &self.services));
        if let Err(error) = ready.await.flatten() {
            remove_unstarted(&removal, &start.notices).await;
            return Err(error);
        }

        // The pod's own `HOME` wins, as a container's does.
        env.remove("HOME");
        // The image's user may be root.
        allow_root(&mut env);
        let (tail_chars, spool, oom_kills) = (self.tail_chars, 0.into(), 0.into());
        let pod: Arc<dyn Sandbox> =
            Arc::new(Pod { heartbeat, removal, host, info, env, tail_chars, spool, oom_kills });
        egress.inspect(|egress| egress.route(Route::Relay(Arc::downgrade(&pod))));
        Ok(pod)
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

/// Creates a pod and waits for it to run, while telling the user what it is waiting for.
struct PodStart<'a> {
    options: &'a KubernetesOptions,
    heartbeat: &'a Heartbeat,
    notices: NoticeSender,
    /// What the pod last waited for, and why.
    waiting: Option<(&'static str, String)>,
}

impl PodStart<'_> {
    async fn run(
        &mut self,
        may_exist: &Mutex<bool>,
        cancel: Cancel,
    ) -> Result<(Value, ExecSocket)> {
        self.create(may_exist, &cancel).await?;
        let pod = unless_cancelled(&cancel, self.until_running()).await??;
        Ok((pod, unless_cancelled(&cancel, self.heartbeat.start()).await??))
    }

    fn timeout_error(&self) -> Error {
        let (pod, timeout) = (&self.heartbeat.pod, self.options.start_timeout);
        let mut message = format!("Starting pod {pod} timed out after {timeout} (startTimeoutMs).");
        if let Some((what, why)) = &self.waiting {
            message += &format!(" It was waiting for {what}: {why}");
        }
        Error::new(ErrorKind::ContainerStartTimeout { timeout_ms: timeout.ms }, message)
    }

    /// Sends a notice only when `what` changes, since `why` contains counts that keep changing.
    fn wait_for(&mut self, what: &'static str, why: String) {
        if self.waiting.as_ref().is_none_or(|(last, _)| *last != what) {
            let pod = &self.heartbeat.pod;
            self.notices.send(format!("Pod {pod} is waiting for {what}: {why}")).ok();
        }
        self.waiting = Some((what, why));
    }

    /// `may_exist` stays locked during a request, so that a deletion can't overtake the creation.
    async fn create(&mut self, may_exist: &Mutex<bool>, cancel: &Cancel) -> Result<()> {
        let (Heartbeat { cluster, pod, .. }, options) = (self.heartbeat, self.options);
        unless_cancelled(cancel, cluster.client()).await??;
        let (manifest, mut backoff) = (options.manifest(pod), BACKOFF.build());
        loop {
            let mut may_exist = may_exist.lock().await;
            cancel::check(cancel)?;
            let request = |late: Cancel| late.run_until_cancelled_owned(cluster.create(&manifest));
            let Some(created) = with_grace(cancel, ABORT_GRACE, request).await else {
                *may_exist = true;
                return Err(Error::aborted());
            };
            let code = created.as_ref().map_or_else(|error| error.code, |_| Some(201));
            let has_answered = options.has_answered.fetch_or(code.is_some(), Ordering::Relaxed);
            *may_exist |= created.as_ref().err().is_none_or(|error| error.may_have_acted);
            drop(may_exist);
            match created {
                Ok(_) => return Ok(()),
                // An earlier attempt succeeded, but its response was lost.
                Err(error) if error.reason == "AlreadyExists" => return Ok(()),
                // Concurrent creations conflicted in updating one quota.
                Err(ClusterError { code: Some(409), .. }) => {}
                Err(ClusterError { code: Some(403), message, .. }) if is_about_quota(&message) => {
                    let why = message.split_once("forbidden: ").map_or(&*message, |(_, why)| why);
                    self.wait_for("quota", why.into());
                }
                Err(error) if error.is_transient() && (has_answered || code.is_some()) => {
                    self.wait_for("the cluster", error.message);
                }
                Err(error) => return Err(error.into()),
            }
            unless_cancelled(cancel, pause(&mut backoff)).await?;
        }
    }

    async fn until_running(&mut self) -> Result<Value> {
        self.waiting = None;
        let Heartbeat { cluster, pod: name, .. } = self.heartbeat;
        let failed = |why: &str| Err(Error::plain(format!("pod {name} {why}")));
        let (mut backoff, mut was_throttled) = (BACKOFF.build(), false);
        loop {
            let mut changes = match cluster.watch(name).await {
                Ok(changes) => changes,
                Err(error) if error.is_transient() => {
                    self.wait_for("the cluster", error.message);
                    pause(&mut backoff).await;
                    continue;
                }
                Err(error) => return Err(error.into()),
            };
            let mut is_stuck = false;
            while let Ok(Some(pod)) = tokio::time::timeout(STALL_TIMEOUT, changes.next()).await {
                services::check_running(&pod, &self.options.services)?;
                let progress = status::progress(&pod, was_throttled);
                is_stuck = progress == StartProgress::Starting;
                match progress {
                    StartProgress::Running => return Ok(pod),
                    StartProgress::Failed(why) => return failed(&why),
                    StartProgress::Unscheduled(why) => self.wait_for("a node", why),
                    StartProgress::Throttled => {
                        was_throttled = true;
                        self.wait_for("its image", "the node is pulling too many at once".into());
                    }
                    StartProgress::Starting => {}
                }
            }
            let is_starting = |pod: &Value| status::progress(pod, false) == StartProgress::Starting;
            // A new watch would not report a pod that has been deleted.
            match cluster.get(name).await {
                Ok(None) => return failed("was deleted before it started"),
                Ok(Some(pod)) if is_stuck && is_starting(&pod) => self.explain_delay().await,
                _ => pause(&mut backoff).await,
            }
        }
    }

    /// Only events report a failing volume or runtime. The Role need not allow reading them.
    async fn explain_delay(&mut self) {
        let events = self.heartbeat.cluster.warnings(&self.heartbeat.pod).await.unwrap_or_default();
        let mut warnings = events["items"].as_array().into_iter().flatten();
        let guess = "the image is being pulled, or see `kubectl describe pod`";
        match warnings.rfind(|event| event["reason"] != "FailedScheduling") {
            Some(warning) => self.wait_for("its node to set it up", status::describe(warning)),
            None => self.wait_for("its container", guess.into()),
        }
    }
}

/// The API gives a quota no reason of its own, so only the message tells.
/// This excludes "failed quota", which means that the pod must declare its resources.
fn is_about_quota(message: &str) -> bool {
    message.contains("exceeded quota") || message.contains("status unknown for quota")
}
