//! Finding the cluster as kubectl does, from the caller's environment.

use std::path::{Path, PathBuf};

use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::process::Host;

const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const IN_CLUSTER: &str = "in-cluster";
const NO_CLUSTER: &str = "No Kubernetes cluster is configured. Set KUBECONFIG, write \
                          ~/.kube/config, or run in a pod that has a service account's token.";

/// Where pods run, in enough detail for another process to connect. It contains no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ClusterLocation {
    pub kubeconfigs: Vec<PathBuf>,
    pub context: String,
    pub server: String,
    pub namespace: String,
}

#[derive(Clone)]
pub struct ClusterConfig {
    pub location: ClusterLocation,
    pub config: Config,
    /// The name of the context's user.
    pub user: String,
    /// The kubeconfig's `proxy-url`.
    pub proxy: Option<String>,
    /// The merged kubeconfig, secrets included, to detect whether it has changed.
    pub source: Value,
}

/// The files that kubectl would merge.
pub fn files(host: &Host) -> Vec<PathBuf> {
    let listed = match host.var("KUBECONFIG") {
        Some(list) => std::env::split_paths(list).map(|file| host.resolve(file)).collect(),
        None => vec![host.home().join(".kube").join("config")],
    };
    listed.into_iter().filter(|file| file.exists() && !file.is_dir()).collect()
}

pub async fn find(
    host: &Host,
    files: Vec<PathBuf>,
    context: Option<&str>,
    namespace: Option<&str>,
) -> Result<ClusterConfig> {
    let mut merged = Kubeconfig::default();
    for file in &files {
        let read = Kubeconfig::read_from(file).and_then(|next| merged.merge(next));
        merged = read.map_err(|error| unusable(&file.display(), &error))?;
    }
    let current = merged.current_context.take().filter(|name| !name.is_empty());
    let context = context.map(String::from).or(current);
    if context.as_ref().is_none_or(|name| name == IN_CLUSTER)
        && let Some(own) = in_cluster(host)
    {
        merged = merged.merge(own).map_err(|error| unusable(&IN_CLUSTER, &error))?;
    }
    let wanted = context.as_deref().unwrap_or(IN_CLUSTER);
    let Some(named) = merged.contexts.iter().find(|named| named.name == wanted) else {
        return Err(no_context(&merged, context.as_deref()));
    };

    let user = named.context.as_ref().and_then(|context| context.user.clone()).unwrap_or_default();
    let mut source = json!(merged);
    source.sort_all_objects();
    let cluster = named.context.as_ref().map(|context| &context.cluster);
    let cluster = merged.clusters.iter_mut().find(|named| Some(&named.name) == cluster);
    // A placeholder keeps kube from reading proxy settings from the process's own environment.
    let proxy = cluster.and_then(|named| named.cluster.as_mut()?.proxy_url.replace("/".into()));
    let proxy = proxy.filter(|url| !url.is_empty());
    let options = KubeConfigOptions { context: Some(wanted.into()), ..Default::default() };
    let config = Config::from_custom_kubeconfig(merged, &options).await;
    let mut config = config.map_err(|error| unusable(&format!("context '{wanted}'"), &error))?;
    if let Some(told) = config.auth_info.exec.as_mut().and_then(|exec| exec.cluster.as_mut()) {
        told.proxy_url.clone_from(&proxy);
    }

    // The server's URL appears in errors and records, so it must contain no secret.
    if config.cluster_url.authority().is_some_and(|authority| authority.as_str().contains('@')) {
        let problem = format!("The server of context '{wanted}' has credentials in its URL");
        return Err(Error::plain(format!("{problem}. Move them to the kubeconfig's user.")));
    }
    let namespace = namespace.unwrap_or(&config.default_namespace);
    let location = ClusterLocation {
        kubeconfigs: files,
        context: wanted.into(),
        server: config.cluster_url.to_string().trim_end_matches('/').into(),
        namespace: if namespace.is_empty() { "default" } else { namespace }.into(),
    };
    Ok(ClusterConfig { location, config, user, proxy, source })
}

/// The service account of the pod that this process runs in, as a kubeconfig.
fn in_cluster(host: &Host) -> Option<Kubeconfig> {
    let address = host.var("KUBERNETES_SERVICE_HOST")?;
    let address = if address.contains(':') { format!("[{address}]") } else { address.into() };
    let server = format!("https://{address}:{}", host.var("KUBERNETES_SERVICE_PORT")?);
    let file = |name| Path::new(SERVICE_ACCOUNT).join(name);
    let token = Some(file("token")).filter(|token| token.is_file())?;
    let own = || Some(std::fs::read_to_string(file("namespace")).ok()?.trim().to_owned());
    let namespace = host.var("POD_NAMESPACE").map(String::from).or_else(own);
    let name = IN_CLUSTER;
    serde_json::from_value(json!({
        "clusters": [{ "name": name, "cluster": { "server": server, "certificate-authority": file("ca.crt") } }],
        "users": [{ "name": name, "user": { "tokenFile": token } }],
        "contexts": [{ "name": name, "context": { "cluster": name, "user": name, "namespace": namespace } }],
    }))
    .ok()
}

fn no_context(merged: &Kubeconfig, wanted: Option<&str>) -> Error {
    let names = merged.contexts.iter().map(|named| &*named.name).collect::<Vec<_>>().join(", ");
    Error::plain(match wanted {
        _ if names.is_empty() => NO_CLUSTER.into(),
        Some(wanted) => format!("The kubeconfig has no context '{wanted}', only: {names}"),
        None => format!("The kubeconfig has no current context. Pass `context`, one of: {names}"),
    })
}

fn unusable(what: &dyn std::fmt::Display, error: &KubeconfigError) -> Error {
    let why = match error {
        // The parser's message quotes the file, which contains credentials.
        KubeconfigError::Parse(error) => match error.location() {
            Some(at) => format!("it is malformed at line {}", at.line()),
            None => "it is malformed".into(),
        },
        other => other.to_string(),
    };
    Error::plain(format!("Cannot use the kubeconfig ({what}): {why}"))
}
