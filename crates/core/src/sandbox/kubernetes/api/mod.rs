//! Talking to the Kubernetes API server: finding it, signing in, and making requests.

pub mod cluster;
mod credential_plugin;
pub mod kubeconfig;
mod oidc;
pub mod role;
pub mod socket;
mod transport;

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub const ROLE_HINT: &str = "Sandcastle needs a Role with create, get, watch and delete on pods, \
                             and create and get on pods/exec.";

/// Whether a credential is far enough from its expiry to be used.
fn is_fresh(expiry: Timestamp) -> bool {
    Timestamp::now().duration_until(expiry) > SignedDuration::from_secs(10)
}
