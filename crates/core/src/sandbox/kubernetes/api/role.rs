//! The RBAC permissions that Sandcastle needs, and checking for them.

use std::sync::Arc;

use super::cluster::Cluster;
use super::kubeconfig::{self, ClusterLocation};
use crate::error::Result;
use crate::process::Host;

/// Each verb used on pods, with its subresource. An `exec` over a WebSocket is a `get`, and from
/// Kubernetes 1.35 a `create` as well.
const PERMISSIONS: [(&str, &str); 6] = [
    ("create", ""),
    ("get", ""),
    ("watch", ""),
    ("delete", ""),
    ("create", "exec"),
    ("get", "exec"),
];

pub const ROLE_HINT: &str = "Sandcastle needs a Role with create, get, watch and delete on pods, and \
                        create and get on pods/exec.";

/// Returns where pods would run, and the permissions that are missing there.
pub async fn missing_permissions(
    host: &Arc<Host>,
    context: Option<&str>,
    namespace: Option<&str>,
) -> Result<(ClusterLocation, Vec<String>)> {
    let found = kubeconfig::find(host, kubeconfig::files(host), context, namespace).await?;
    let (cluster, mut lacking) = (Cluster::open(host, found), Vec::new());
    cluster.client().await?;
    for (verb, subresource) in PERMISSIONS {
        if !cluster.allows(verb, subresource).await? {
            lacking.push(format!("{verb} pods/{subresource}").trim_end_matches('/').to_owned());
        }
    }
    Ok((cluster.location().clone(), lacking))
}
