//! The options of `kubernetes()`, and the pod's manifest that they define.
//!
//! The sandbox's variables are not in the manifest: they are sent with each command.

use std::sync::atomic::AtomicBool;

use serde_json::{Value, json};

use super::{CONTAINER, LEASE, services};
use crate::cancel::Timeout;
use crate::error::{Error, Result};
use crate::process::DEFAULT_TAIL_CHARS;
use crate::sandbox::services::Service;
use crate::sandbox::{HOME, History, labels};

/// The exit code of `init.sh` when its lease expires.
pub const LEASE_EXPIRED: i32 = 75;

/// The variable that contains `init.sh`.
pub const INIT_SCRIPT_VARIABLE: &str = "SANDCASTLE_KEEPER";

/// Enough for a new node to join and pull the image.
pub const START_TIMEOUT: Timeout = Timeout::seconds(600.0);

pub struct KubernetesOptions {
    pub image: String,
    pub namespace: Option<String>,
    pub context: Option<String>,
    pub service_account: Option<String>,
    pub runtime_class: Option<String>,
    pub pull_secrets: Vec<String>,
    /// These four have the Pod API's format, or are null.
    pub resources: Value,
    pub node_selector: Value,
    pub tolerations: Value,
    pub pod_overrides: Value,
    pub services: Vec<Service>,
    pub history: History,
    pub start_timeout: Timeout,
    pub tail_chars: usize,
    /// Whether this provider has ever reached the cluster. If so, a start waits out an outage.
    pub has_answered: AtomicBool,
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
            services: Vec::new(),
            history: History::Recent,
            start_timeout: START_TIMEOUT,
            tail_chars: DEFAULT_TAIL_CHARS,
            has_answered: AtomicBool::new(false),
        }
    }

    /// Refuses overrides that would let a pod outlive its owner, or hide from it.
    pub fn checked(self) -> Result<Self> {
        if let Some(Service { name, .. }) = self.services.iter().find(|it| it.ready.is_none()) {
            return Err(Error::plain(format!(
                "services.{name} needs `ready`, since Kubernetes knows nothing of an image's ports or \
                 health check. Give a command that connects over TCP, or \"true\" for no wait."
            )));
        }
        let (ours, merged) = (self.standard("name"), self.manifest("name"));
        let fixed = [
            "/metadata/name",
            "/metadata/namespace",
            "/metadata/labels/app.kubernetes.io~1managed-by",
            "/spec/restartPolicy",
            "/spec/containers/0/name",
            "/spec/containers/0/command",
            "/spec/containers/0/args",
            "/spec/containers/0/env/0",
        ];
        match fixed.into_iter().find(|path| ours.pointer(path) != merged.pointer(path)) {
            None if merged.pointer("/spec/containers/1").is_none() => Ok(self),
            None => Err(Error::plain(format!(
                "podOverrides can't add a container beside `{CONTAINER}`, since it would keep an \
                 abandoned pod running. Put it in `services`, or in initContainers with \
                 restartPolicy: \"Always\"."
            ))),
            Some(path) => Err(Error::plain(format!(
                "podOverrides can't change {}, which Sandcastle needs to find and stop the pod",
                path[1..].replace("/0", "[0]").replace('/', ".").replace("~1", "/")
            ))),
        }
    }

    pub(super) fn manifest(&self, name: &str) -> Value {
        let mut pod = self.standard(name);
        if self.pod_overrides.is_object() {
            merge(&mut pod, &self.pod_overrides);
        }
        pod
    }

    fn standard(&self, name: &str) -> Value {
        let script = services::literal(include_str!("init.sh"));
        let init = format!("lease={} lease_expired={LEASE_EXPIRED}\n{script}", LEASE.as_secs());
        let secrets: Vec<_> = self.pull_secrets.iter().map(|it| json!({ "name": it })).collect();
        let mut pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "labels": { "app.kubernetes.io/managed-by": "sandcastle" },
                "annotations": {
                    labels::OWNER: labels::owner(),
                    // The pod has the only copy of the agent's work.
                    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                    "karpenter.sh/do-not-disrupt": "true",
                },
            },
            "spec": {
                "restartPolicy": "Never",
                "enableServiceLinks": false,
                "automountServiceAccountToken": self.service_account.is_some(),
                "serviceAccountName": self.service_account,
                "runtimeClassName": self.runtime_class,
                "nodeSelector": self.node_selector,
                "tolerations": self.tolerations,
                "imagePullSecrets": secrets,
                "securityContext": { "seccompProfile": { "type": "RuntimeDefault" } },
                "containers": [{
                    "name": CONTAINER,
                    "image": self.image,
                    // The script stays out of argv, where an agent's `pkill -f` might match it.
                    "command": ["sh", "-c", format!(r#"eval "${INIT_SCRIPT_VARIABLE}""#)],
                    "env": [{ "name": INIT_SCRIPT_VARIABLE, "value": init }, { "name": "HOME", "value": HOME }],
                    "resources": self.resources,
                    "securityContext": { "allowPrivilegeEscalation": false },
                    "terminationMessagePolicy": "FallbackToLogsOnError",
                }],
            },
        });
        services::add_to(&mut pod["spec"], &self.services);
        pod
    }
}

/// Objects merge, null removes, and a list's items merge by `name` or else are added.
fn merge(base: &mut Value, patch: &Value) {
    match (base, patch) {
        (Value::Object(base), Value::Object(patch)) => {
            for (key, value) in patch {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
            base.retain(|_, value| !value.is_null());
        }
        (Value::Array(base), Value::Array(patch)) => {
            for item in patch {
                let name = item.get("name");
                match base.iter_mut().find(|ours| name.is_some() && ours.get("name") == name) {
                    Some(ours) => merge(ours, item),
                    None => base.push(item.clone()),
                }
            }
        }
        (base, patch) => base.clone_from(patch),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overrides_merge_by_key_and_by_name() {
        let mut base = json!({ "a": 1, "b": 2, "list": [{ "name": "x", "v": 1 }, { "key": "k" }] });
        let list = json!([{ "name": "y" }, { "name": "x", "w": 2 }, { "key": "l" }]);
        merge(&mut base, &json!({ "a": null, "c": { "d": 3 }, "list": list }));
        let list = json!([{ "name": "x", "v": 1, "w": 2 }, { "key": "k" }, { "name": "y" }, { "key": "l" }]);
        assert_eq!(base, json!({ "b": 2, "c": { "d": 3 }, "list": list }));
    }
}
