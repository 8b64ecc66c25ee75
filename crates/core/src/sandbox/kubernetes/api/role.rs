//! The RBAC permissions that Sandcastle needs, and checking for them.

use std::sync::Arc;

use super::cluster::Cluster;
use super::kubeconfig::ClusterLocation;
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

/// Returns where pods would run, and the permissions that are missing there.
pub async fn missing_permissions(
    host: &Arc<Host>,
    context: Option<&str>,
    namespace: Option<&str>,
) -> Result<(ClusterLocation, Vec<String>)> {
    let (cluster, mut missing) = (Cluster::find(host, context, namespace).await?, Vec::new());
    cluster.client().await?;
    for (verb, subresource) in PERMISSIONS {
        if !cluster.allows(verb, subresource).await? {
            missing.push(format!("{verb} pods/{subresource}").trim_end_matches('/').to_owned());
        }
    }
    Ok((cluster.location().clone(), missing))
}
