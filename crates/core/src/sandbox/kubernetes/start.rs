//! Creating a pod and waiting for it to run, while telling the user what it is waiting for.

use std::sync::atomic::Ordering;
use std::time::Duration;

use backon::BackoffBuilder;
use futures_util::StreamExt;
use tokio::sync::Mutex;

use super::api::cluster::{Cluster, ClusterError};
use super::options::KubernetesOptions;
use super::status::{self, StartProgress};
use super::{BACKOFF, pause};
use crate::cancel::{self, Cancel, Timeout, unless_cancelled, with_grace};
use crate::error::{Error, ErrorKind, Result};
use crate::sandbox::NoticeSender;

/// How long a pod's status may stay unchanged before its events are checked.
const STALL_TIMEOUT: Duration = Duration::from_secs(10);

/// How long an aborted start still waits for the cluster's response. A pod that appears later runs
/// no agent, and stops when its lease expires.
const ABORT_GRACE: Duration = Duration::from_secs(5);

pub struct PodStart<'a> {
    cluster: &'a Cluster,
    name: &'a str,
    notices: &'a NoticeSender,
    /// What the pod last waited for, and why.
    waiting: Option<(&'static str, String)>,
}

impl<'a> PodStart<'a> {
    pub fn new(cluster: &'a Cluster, name: &'a str, notices: &'a NoticeSender) -> Self {
        Self { cluster, name, notices, waiting: None }
    }

    pub fn timeout_error(&self, timeout: Timeout) -> Error {
        let mut message =
            format!("Starting pod {} timed out after {timeout} (startTimeoutMs).", self.name);
        if let Some((what, why)) = &self.waiting {
            message += &format!(" It was waiting for {what}: {why}");
        }
        Error::new(ErrorKind::ContainerStartTimeout { timeout_ms: timeout.ms }, message)
    }

    /// Sends a notice only when `what` changes, since `why` contains counts that keep changing.
    fn wait_for(&mut self, what: &'static str, why: String) {
        if self.waiting.as_ref().is_none_or(|(last, _)| *last != what) {
            self.notices.send(format!("Pod {} is waiting for {what}: {why}", self.name)).ok();
        }
        self.waiting = Some((what, why));
    }

    /// `may_exist` stays locked during a request, so that a deletion can't overtake the creation.
    pub async fn create(
        &mut self,
        options: &KubernetesOptions,
        may_exist: &Mutex<bool>,
        cancel: &Cancel,
    ) -> Result<()> {
        unless_cancelled(cancel, self.cluster.client()).await??;
        let (pod, mut backoff) = (options.manifest(self.name), BACKOFF.build());
        loop {
            let mut may_exist = may_exist.lock().await;
            cancel::check(cancel)?;
            let request = |late: Cancel| late.run_until_cancelled_owned(self.cluster.create(&pod));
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

    pub async fn until_running(&mut self) -> Result<()> {
        self.waiting = None;
        let (mut backoff, mut was_throttled) = (BACKOFF.build(), false);
        loop {
            let mut changes = match self.cluster.watch(self.name).await {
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
                let progress = status::progress(&pod, was_throttled);
                is_stuck = progress == StartProgress::Starting;
                match progress {
                    StartProgress::Running => return Ok(()),
                    StartProgress::Failed(why) => return Err(self.failed(&why)),
                    StartProgress::Unscheduled(why) => self.wait_for("a node", why),
                    StartProgress::Throttled => {
                        was_throttled = true;
                        self.wait_for("its image", "the node is pulling too many at once".into());
                    }
                    StartProgress::Starting => {}
                }
            }
            // A new watch would not report a pod that has been deleted.
            match self.cluster.get(self.name).await {
                Ok(None) => return Err(self.failed("was deleted before it started")),
                Ok(Some(pod))
                    if is_stuck && status::progress(&pod, false) == StartProgress::Starting =>
                {
                    self.explain_delay().await;
                }
                _ => pause(&mut backoff).await,
            }
        }
    }

    /// Only events report a failing volume or runtime. The Role need not allow reading them.
    async fn explain_delay(&mut self) {
        let events = self.cluster.warnings(self.name).await.unwrap_or_default();
        let mut warnings = events["items"].as_array().into_iter().flatten();
        match warnings.rfind(|event| event["reason"] != "FailedScheduling") {
            Some(warning) => self.wait_for("its node to set it up", status::describe(warning)),
            None => self.wait_for(
                "its container",
                "the image is being pulled, or see `kubectl describe pod`".into(),
            ),
        }
    }

    fn failed(&self, why: &str) -> Error {
        Error::plain(format!("pod {} {why}", self.name))
    }
}

/// The API gives a quota no reason of its own, so only the message tells.
/// This excludes "failed quota", which means that the pod must declare its resources.
fn is_about_quota(message: &str) -> bool {
    message.contains("exceeded quota") || message.contains("status unknown for quota")
}
