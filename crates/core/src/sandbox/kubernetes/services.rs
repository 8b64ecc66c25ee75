//! A pod's [services](crate::sandbox::services), which are sidecars: they end when the pod's own
//! container does, and so with its lease.

use futures_util::future::try_join_all;
use serde_json::{Value, json};

use super::heartbeat::Heartbeat;
use super::status;
use crate::cancel::timeout;
use crate::error::{Error, Result};
use crate::sandbox::services::{ADDRESS, POLL_INTERVAL, Service};

/// Kubernetes expands `$(NAME)`, and reads `$$` as `$`.
pub fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn container_name(service: &Service) -> String {
    format!("service-{}", service.name)
}

/// Adds `services` to a pod's `spec`.
pub fn add_to(spec: &mut Value, services: &[Service]) {
    if !services.is_empty() {
        let names = Vec::from_iter(services.iter().map(|service| &service.name));
        spec["hostAliases"] = json!([{ "ip": ADDRESS, "hostnames": names }]);
        spec["initContainers"] = services.iter().map(sidecar).collect();
    }
}

/// With a startup probe, a service that never starts would keep the lease from ever running.
fn sidecar(service: &Service) -> Value {
    let words = |words: &Option<Vec<String>>| {
        Some(Vec::from_iter(words.as_ref()?.iter().map(|it| literal(it))))
    };
    let env =
        service.env.iter().map(|(name, value)| json!({ "name": name, "value": literal(value) }));
    let probe = words(&service.ready).map(|command| {
        json!({ "exec": { "command": command }, "periodSeconds": 1, "timeoutSeconds": 10 })
    });
    json!({
        "name": container_name(service),
        "image": service.image,
        "restartPolicy": "Always",
        "command": words(&service.entrypoint),
        "args": words(&service.command),
        "env": Value::from_iter(env),
        "readinessProbe": probe,
        "securityContext": { "allowPrivilegeEscalation": false },
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

/// The status of `service` in `pod`, or null.
fn status_of<'p>(pod: &'p Value, service: &Service) -> &'p Value {
    let (mut all, name) =
        (status::items(&pod["status"]["initContainerStatuses"]), container_name(service));
    all.find(|status| status["name"] == name).unwrap_or(&Value::Null)
}

/// Fails if a service has exited, which the kubelet answers by starting it again.
pub fn check_running(pod: &Value, services: &[Service]) -> Result<()> {
    services.iter().try_for_each(|service| {
        let ends = ["state", "lastState"].map(|key| &status_of(pod, service)[key]["terminated"]);
        let Some(end) = ends.into_iter().find(|end| end.is_object()) else { return Ok(()) };
        Err(service.exited(&end["exitCode"], end["message"].as_str().unwrap_or_default()))
    })
}

pub async fn until_ready(heartbeat: &Heartbeat, services: &[Service]) -> Result<()> {
    let Heartbeat { cluster, pod: name, .. } = heartbeat;
    let wait = async |service: &Service| {
        let poll = async {
            loop {
                if let Ok(pod) = cluster.get(name).await {
                    if let Some(why) = status::end_reason(pod.as_ref()) {
                        return Err(Error::plain(format!("pod {name} {why}")));
                    }
                    let pod = pod.unwrap_or_default();
                    check_running(&pod, services)?;
                    if status_of(&pod, service)["ready"] == true {
                        return Ok(());
                    }
                }
                tokio::time::sleep(POLL_INTERVAL * 3).await;
            }
        };
        let Ok(outcome) = timeout(service.ready_timeout.duration(), poll).await else {
            let log = cluster.log(name, &container_name(service)).await.unwrap_or_else(|error| {
                format!("It can't be read without `get` on pods/log: {}", error.message)
            });
            return Err(service.timed_out("its check does not pass", &log));
        };
        outcome
    };
    try_join_all(services.iter().map(wait)).await.map(drop)
}
