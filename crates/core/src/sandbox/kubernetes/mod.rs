//! `kubernetes()`: one pod per sandbox, driven through the API server alone.
//!
//! The pod's PID 1, `init.sh`, exits unless a `heartbeat` keeps renewing its lease, so a pod can't
//! outlive its owner for long. `launch` starts a pod, `pod` is the running sandbox, `job` is one of
//! its commands and `api` talks to the cluster.

mod api;
mod heartbeat;
mod job;
mod launch;
mod marker;
mod network_policy;
mod options;
mod pod;
mod record;
mod services;
mod status;

use std::time::Duration;

use backon::{Backoff, ExponentialBuilder};

pub use self::api::{ROLE_HINT, missing_permissions};
pub use self::options::{KubernetesOptions, START_TIMEOUT};
pub use self::record::PodRecord;

/// The name of the sandbox's own container.
const CONTAINER: &str = "agent";

/// How long a pod lives without a heartbeat.
const LEASE: Duration = Duration::from_secs(90);

/// The pauses between retries. Jitter keeps many pods from retrying at once.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(50))
    .with_max_delay(Duration::from_millis(1600))
    .with_jitter()
    .without_max_times();

async fn pause(backoff: &mut impl Backoff) {
    tokio::time::sleep(backoff.next().unwrap_or_default()).await;
}
