//! The options of `kubernetes()`.

use std::sync::atomic::AtomicBool;

use serde_json::Value;

use crate::cancel::Timeout;
use crate::process::DEFAULT_TAIL_CHARS;
use crate::sandbox::History;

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
            history: History::Recent,
            start_timeout: START_TIMEOUT,
            tail_chars: DEFAULT_TAIL_CHARS,
            has_answered: AtomicBool::new(false),
        }
    }
}
