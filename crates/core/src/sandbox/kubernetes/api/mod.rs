//! Requests to the API server. Pods are plain JSON, which keeps their types out of the addon.

mod auth;
pub mod kubeconfig;
pub mod socket;
mod transport;

use std::collections::BTreeMap;
use std::future::ready;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hyper::Request;
use jiff::Timestamp;
use kube::Client;
use kube::api::{AttachParams, WatchEvent};
use kube::client::Connection;
use kube::core::Status;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::kubeconfig::{ClusterConfig, ClusterLocation};
use self::transport::REQUEST_TIMEOUT;
use super::CONTAINER;
use crate::cancel::timeout;
use crate::error::{Error, Result};
use crate::process::Host;
use crate::sandbox::root_cause;
use crate::sandbox::services::LOG_LINES;
use crate::state::digest;

pub const ROLE_HINT: &str = "Sandcastle needs a Role with create, get, watch and delete on pods, \
                             and create and get on pods/exec.";

/// Admission webhooks may take this long to admit a pod.
const CREATE_TIMEOUT: Duration = Duration::from_secs(35);

pub type ClusterResult<T> = Result<T, ClusterError>;

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ClusterError {
    /// The HTTP status, if the server answered.
    pub code: Option<u16>,
    /// The API's machine-readable reason, such as `AlreadyExists`. It may be empty.
    pub reason: String,
    pub message: String,
    /// False if it is certain that the server did not act on the request.
    pub may_have_acted: bool,
}

impl ClusterError {
    /// Whether a retry may succeed.
    pub fn is_transient(&self) -> bool {
        matches!(self.code, None | Some(429 | 502..=504))
    }
}

impl From<ClusterError> for Error {
    fn from(error: ClusterError) -> Self {
        Self::plain(&error.message).caused_by(error)
    }
}

pub struct Cluster {
    host: Arc<Host>,
    kubeconfig: ClusterConfig,
    /// The client and its credential's expiry. Locked while a credential plugin runs, so that
    /// concurrent callers share one run of it.
    client: tokio::sync::Mutex<Option<(Client, Option<Timestamp>)>>,
}

impl Cluster {
    /// Opens the cluster that kubectl would use.
    pub async fn find(
        host: &Arc<Host>,
        context: Option<&str>,
        namespace: Option<&str>,
    ) -> Result<Arc<Self>> {
        let files = kubeconfig::files(host);
        Ok(Self::open(host, kubeconfig::find(host, files, context, namespace).await?))
    }

    /// Pods with the same configuration share one client, with its connections and credential.
    pub fn open(host: &Arc<Host>, kubeconfig: ClusterConfig) -> Arc<Self> {
        static OPEN: Mutex<BTreeMap<String, Weak<Cluster>>> = Mutex::new(BTreeMap::new());
        let key = digest(json!([kubeconfig.location, kubeconfig.source, host.env]).to_string());
        let mut open = OPEN.lock();
        open.retain(|_, cluster| cluster.strong_count() > 0);
        let new = || Arc::new(Self { host: Arc::clone(host), kubeconfig, client: None.into() });
        let cluster = open.get(&key).and_then(Weak::upgrade).unwrap_or_else(new);
        open.insert(key, Arc::downgrade(&cluster));
        cluster
    }

    pub fn location(&self) -> &ClusterLocation {
        &self.kubeconfig.location
    }

    /// Signs in if needed. An error here is not worth retrying.
    pub async fn client(&self) -> Result<Client> {
        let mut cached = self.client.lock().await;
        if let Some((client, expiry)) = &*cached
            && expiry.is_none_or(auth::is_fresh)
        {
            return Ok(client.clone());
        }
        let mut signed_in = self.kubeconfig.clone();
        let expiry = auth::sign_in(&self.host, &mut signed_in).await?;
        let (ClusterConfig { config, proxy, .. }, context) = (signed_in, &self.location().context);
        let unusable = |why| Error::plain(format!("Cannot use context '{context}': {why}"));
        let client = transport::client(&self.host, &config, proxy).map_err(unusable)?;
        Ok(cached.insert((client, expiry)).0.clone())
    }

    pub async fn create(&self, pod: &Value) -> ClusterResult<Value> {
        // Strict validation refuses a misspelt override rather than dropping it.
        let path = self.path("pods?fieldValidation=Strict");
        self.call(CREATE_TIMEOUT, |client| send(client, "POST", &path, Some(pod))).await
    }

    pub async fn patch(&self, pod: &str, changes: &Value) -> ClusterResult<Value> {
        let path = self.path(&format!("pods/{pod}"));
        self.call(REQUEST_TIMEOUT, |client| send(client, "PATCH", &path, Some(changes))).await
    }

    pub async fn create_network_policy(&self, policy: &Value) -> ClusterResult<Value> {
        let path = self.path("networkpolicies").replacen("/api/", "/apis/networking.k8s.io/", 1);
        self.call(REQUEST_TIMEOUT, |client| send(client, "POST", &path, Some(policy))).await
    }

    /// `None` if there is no such pod.
    pub async fn get(&self, name: &str) -> ClusterResult<Option<Value>> {
        self.send_to_pod("GET", name).await
    }

    /// Deletes the pod with no grace period. Returns whether it existed.
    pub async fn delete(&self, name: &str) -> ClusterResult<bool> {
        Ok(self.send_to_pod("DELETE", &format!("{name}?gracePeriodSeconds=0")).await?.is_some())
    }

    pub async fn warnings(&self, name: &str) -> ClusterResult<Value> {
        let path = self.path("events?fieldSelector=type%3DWarning,involvedObject.name%3D") + name;
        self.call(REQUEST_TIMEOUT, |client| send(client, "GET", &path, None)).await
    }

    pub async fn log(&self, pod: &str, container: &str) -> ClusterResult<String> {
        let path =
            &self.path(&format!("pods/{pod}/log?container={container}&tailLines={LOG_LINES}"));
        let read = |api: Client| async move { api.request_text(request("GET", path, None)?).await };
        self.call(REQUEST_TIMEOUT, read).await
    }

    /// Yields the pod's state, if it exists, and then each change. The stream may end early.
    pub async fn watch(&self, name: &str) -> ClusterResult<BoxStream<'static, Value>> {
        let path = &self.path(&format!("pods?watch=true&fieldSelector=metadata.name%3D{name}"));
        let watch =
            |api: Client| async move { api.request_events(request("GET", path, None)?).await };
        let pod_of = |event: kube::Result<WatchEvent<Value>>| match event {
            Ok(WatchEvent::Added(pod) | WatchEvent::Modified(pod)) => Some(pod),
            _ => None,
        };
        let events = self.call(REQUEST_TIMEOUT, watch).await?;
        Ok(events.scan((), move |(), event| ready(pod_of(event))).boxed())
    }

    pub async fn exec(&self, pod: &str, argv: &[&str], tty: bool) -> ClusterResult<Connection> {
        let params = AttachParams::default().container(CONTAINER).stdin(true).stderr(!tty).tty(tty);
        let pods = kube::core::Request::new(self.path("pods"));
        let request = || pods.exec(pod, argv.to_vec(), &params).map_err(kube::Error::BuildRequest);
        let connect = |client: Client| async move { client.connect(request()?).await };
        self.call(REQUEST_TIMEOUT, connect).await
    }

    fn path(&self, rest: &str) -> String {
        format!("/api/v1/namespaces/{}/{rest}", self.location().namespace)
    }

    async fn send_to_pod(&self, method: &str, pod: &str) -> ClusterResult<Option<Value>> {
        let path = self.path(&format!("pods/{pod}"));
        match self.call(REQUEST_TIMEOUT, |client| send(client, method, &path, None)).await {
            Err(ClusterError { code: Some(404), .. }) => Ok(None),
            other => other.map(Some),
        }
    }

    async fn call<T, F>(&self, duration: Duration, call: impl Fn(Client) -> F) -> ClusterResult<T>
    where
        F: Future<Output = kube::Result<T>>,
    {
        let ClusterLocation { server, context, .. } = self.location();
        let unreachable = |why: &dyn std::fmt::Display, may_have_acted| {
            let message =
                format!("cannot reach the cluster of context '{context}' at {server}: {why}");
            ClusterError { code: None, reason: String::new(), message, may_have_acted }
        };
        let mut may_renew = true;
        loop {
            let client = self.client().await.map_err(|error| unreachable(&error, false))?;
            let Status { code, reason, message, .. } = match timeout(duration, call(client)).await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(kube::Error::Api(status))) => *status,
                Ok(Err(error)) => return Err(unreachable(&root_cause(&error), was_sent(&error))),
                Err(_) => return Err(unreachable(&"it does not answer", true)),
            };
            let message = match code {
                401 if std::mem::take(&mut may_renew) => {
                    self.client.lock().await.take();
                    continue;
                }
                401 => format!("the cluster refused the credentials of context '{context}'"),
                403 if message.contains(" cannot ") => format!("{message}. {ROLE_HINT}"),
                // This 404 is from a gateway that lost its route, so the pod may still exist.
                404 if reason != "NotFound" => {
                    return Err(unreachable(&"something else answers there, with a 404", false));
                }
                _ => message,
            };
            let may_have_acted = code >= 500;
            return Err(ClusterError { code: Some(code), reason, message, may_have_acted });
        }
    }
}

async fn send(api: Client, method: &str, path: &str, body: Option<&Value>) -> kube::Result<Value> {
    api.request(request(method, path, body)?).await
}

fn request(method: &str, path: &str, body: Option<&Value>) -> kube::Result<Request<Vec<u8>>> {
    let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
    let request = Request::builder().method(method).uri(path);
    let kind = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
    request.header("content-type", kind).body(body).map_err(kube::Error::HttpError)
}

fn was_sent(error: &kube::Error) -> bool {
    let kube::Error::Service(error) = error else { return true };
    error.downcast_ref::<hyper_util::client::legacy::Error>().is_none_or(|it| !it.is_connect())
}

/// The verbs used on pods, by subresource. An `exec` over a WebSocket is a `get`, and from
/// Kubernetes 1.35 a `create` as well.
const PERMISSIONS: [(&str, &[&str]); 2] =
    [("", &["create", "get", "watch", "delete"]), ("exec", &["create", "get"])];

/// Returns where pods would run, and the permissions that are missing there. Any user may ask.
pub async fn missing_permissions(
    host: &Arc<Host>,
    context: Option<&str>,
    namespace: Option<&str>,
) -> Result<(ClusterLocation, Vec<String>)> {
    let (cluster, mut missing) = (Cluster::find(host, context, namespace).await?, Vec::new());
    cluster.client().await?;
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
    for (subresource, verbs) in PERMISSIONS {
        for verb in verbs {
            let review = json!({ "spec": { "resourceAttributes": {
                "namespace": cluster.location().namespace,
                "resource": "pods",
                "subresource": subresource,
                "verb": verb,
            } } });
            let ask = |client| send(client, "POST", path, Some(&review));
            if cluster.call(REQUEST_TIMEOUT, ask).await?["status"]["allowed"] != true {
                missing.push(format!("{verb} pods/{subresource}").trim_end_matches('/').to_owned());
            }
        }
    }
    Ok((cluster.location().clone(), missing))
}
