//! Interpreting a pod's status.

use serde_json::Value;

use super::options::LEASE_EXPIRED;
use super::{CONTAINER, LEASE};

/// A container that is waiting for one of these reasons will not start.
const FATAL_WAIT_REASONS: [&str; 7] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "CreateContainerConfigError",
    "CreateContainerError",
    "RunContainerError",
];

#[derive(Debug, PartialEq)]
pub enum StartProgress {
    Running,
    /// With the scheduler's reason.
    Unscheduled(String),
    /// The kubelet is pulling too many images at once, and will try again.
    Throttled,
    Starting,
    Failed(String),
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default().trim()
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// Joins the `reason` and `message` of a state, a condition or an event.
pub fn describe(value: &Value) -> String {
    let parts = [text(&value["reason"]), text(&value["message"])];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

fn container(pod: &Value) -> &Value {
    let ours = items(&pod["status"]["containerStatuses"]).find(|it| it["name"] == CONTAINER);
    ours.unwrap_or(&Value::Null)
}

fn state(pod: &Value) -> &Value {
    &container(pod)["state"]
}

/// The digest of the image that a running pod has.
pub fn image_id(pod: &Value) -> Option<String> {
    Some(text(&container(pod)["imageID"]).to_owned()).filter(|id| !id.is_empty())
}

fn condition<'a>(pod: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    items(&pod["status"]["conditions"]).find(|it| it["type"] == kind && it["status"] == status)
}

pub fn progress(pod: &Value, was_throttled: bool) -> StartProgress {
    if let Some(end_reason) = end_reason(Some(pod)) {
        return StartProgress::Failed(end_reason);
    }
    if state(pod)["running"].is_object() {
        return StartProgress::Running;
    }
    let containers = ["initContainerStatuses", "containerStatuses"];
    let containers = containers.iter().flat_map(|list| items(&pod["status"][list]));
    let mut waits = containers.map(|container| &container["state"]["waiting"]);
    if let Some(wait) = waits.find(|wait| FATAL_WAIT_REASONS.contains(&text(&wait["reason"]))) {
        let is_throttled = text(&wait["message"]).contains("QPS exceeded")
            || (was_throttled && wait["reason"] == "ImagePullBackOff");
        let why = format!("cannot start: {}", describe(wait));
        return if is_throttled { StartProgress::Throttled } else { StartProgress::Failed(why) };
    }
    let unscheduled = condition(pod, "PodScheduled", "False");
    unscheduled.map_or(StartProgress::Starting, |why| StartProgress::Unscheduled(describe(why)))
}

pub fn has_ended(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Failed" | "Succeeded")
        || state(pod)["terminated"].is_object()
}

/// Why a pod has ended or is ending, worded to follow "pod NAME".
pub fn end_reason(pod: Option<&Value>) -> Option<String> {
    let Some(pod) = pod else { return Some("was deleted".into()) };
    let (status, ended) = (&pod["status"], &state(pod)["terminated"]);
    let is_deleted = pod["metadata"]["deletionTimestamp"].is_string();
    if !is_deleted && !has_ended(pod) {
        return None;
    }
    Some(if status["reason"] == "Evicted" {
        format!("was evicted: {}", text(&status["message"]))
    } else if let Some(disruption) = condition(pod, "DisruptionTarget", "True") {
        format!("was evicted: {}", describe(disruption))
    } else if is_deleted {
        "was deleted".into()
    } else if status["reason"].is_string() {
        format!("failed: {}", describe(status))
    } else if ended["exitCode"] == LEASE_EXPIRED {
        lease_expired()
    } else if ended["reason"] == "OOMKilled" {
        OUT_OF_MEMORY.into()
    } else if ended.is_object() {
        format!("exited with code {}: {}", ended["exitCode"], describe(ended))
    } else {
        let inits = items(&status["initContainerStatuses"]).map(|it| &it["state"]["terminated"]);
        let failed = inits.filter(|ended| ended.is_object() && ended["exitCode"] != 0);
        format!("failed in an init container: {}", failed.map(describe).collect::<String>())
    })
}

pub const OUT_OF_MEMORY: &str = "ran out of memory (OOMKilled). Raise resources.limits.memory.";

pub fn lease_expired() -> String {
    format!("has stopped itself, after {} s without a connection to this process", LEASE.as_secs())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(state: Value) -> Value {
        json!({ "status": { "containerStatuses": [{ "name": CONTAINER, "state": state }] } })
    }

    #[test]
    fn a_throttled_pull_is_waited_for_and_a_failed_one_is_not() {
        let waiting =
            |reason, message| pod(json!({ "waiting": { "reason": reason, "message": message } }));
        let backing_off = waiting("ImagePullBackOff", "later");
        assert_eq!(
            progress(&waiting("ErrImagePull", "pull QPS exceeded"), false),
            StartProgress::Throttled
        );
        assert_eq!(progress(&backing_off, true), StartProgress::Throttled);
        let failed = |why: &str| StartProgress::Failed(format!("cannot start: {why}"));
        assert_eq!(progress(&backing_off, false), failed("ImagePullBackOff: later"));
        assert_eq!(
            progress(&waiting("ErrImagePull", "denied"), true),
            failed("ErrImagePull: denied")
        );
    }

    #[test]
    fn an_eviction_outranks_how_the_container_died() {
        let mut pod = pod(json!({ "terminated": { "reason": "OOMKilled", "exitCode": 137 } }));
        assert_eq!(end_reason(Some(&pod)).unwrap(), OUT_OF_MEMORY);
        pod["status"]["reason"] = "Evicted".into();
        pod["status"]["message"] = "The node was low on memory. ".into();
        assert_eq!(end_reason(Some(&pod)).unwrap(), "was evicted: The node was low on memory.");
    }
}
