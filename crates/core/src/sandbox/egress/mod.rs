//! A sandbox's side of `egress`: its variables and certificates, and its route to the proxy.
//!
//! A launcher that cuts its sandbox off from the network says so, with [`SandboxEgress::route`].
//! One that doesn't is refused, so enforcement never rests on what a provider claims to be.

pub mod relay;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::mounts::Mount;
use super::services::Service;
use super::{Exec, LaunchRequest, Sandbox, mounts};
use crate::cancel::{Cancel, Timeout, blocking, unless_cancelled};
use crate::egress::{Admission, EgressOptions, Proxy, is_model_key};
use crate::error::{Error, Result};
use crate::events::{EventKind, Refusal, Reporter};
use crate::http::{Roots, pem};
use crate::process::{Env, Host, Stdin};

/// Where the relay and the certificates are, in a sandbox that has a `/tmp` of its own.
pub const FOLDER: &str = "/tmp/.sandcastle-egress";

const START_TIMEOUT: Timeout = Timeout::seconds(120.0);
const RECONNECT_DELAY: Duration = Duration::from_secs(1);
const MAX_RECONNECTS: u32 = 100;

/// A file that is not our stand-in may be the host's own, mounted.
const WRITE_CODEX_LOGIN: &str = r#"home=${CODEX_HOME:-$HOME/.codex}
if [ -s "$home/auth.json" ] && ! grep -q '"refresh_token": *"none"' "$home/auth.json"; then
  echo "egress.login would replace $home/auth.json. Don't mount or copy it into the sandbox." >&2
  exit 1
fi
mkdir -p "$home" && cat >"$home/auth.json""#;

const PROXY_VARIABLES: [&str; 10] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "http_proxy",
    "https_proxy",
    "ALL_PROXY",
    "all_proxy",
    "npm_config_proxy",
    "npm_config_https_proxy",
    "YARN_HTTP_PROXY",
    "YARN_HTTPS_PROXY",
];

/// Most replace a tool's own authorities, so they name a bundle of all.
const BUNDLE_VARIABLES: [&str; 8] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "npm_config_cafile",
];

pub struct SandboxEgress {
    pub proxy: Arc<Proxy>,
    host: Arc<Host>,
    /// The host's authorities, since an image may have none.
    roots_pem: String,
    /// The sandbox's variables, with their real values.
    env: Env,
    /// A file of the worktree that holds a real key, and an empty one to show in its place.
    pub hidden: Option<(PathBuf, PathBuf)>,
    state: Mutex<State>,
    refusals: tokio::sync::Mutex<mpsc::UnboundedReceiver<Refusal>>,
}

#[derive(Default)]
struct State {
    route: Option<Route>,
    /// Whether a user's `create` stands between the run and the launcher.
    is_wrapped: bool,
    has_admitted: bool,
    folder: String,
    /// The names of the sandbox's services, which are not for the proxy.
    services: Vec<String>,
    /// The certificate that the sandbox has been given.
    certificate: Vec<u8>,
    /// Why the sandbox has lost its network, until that has been reported.
    loss: Option<String>,
}

#[derive(Clone)]
pub enum Route {
    /// The launcher passes connections to the proxy itself.
    Direct,
    /// A relay is to be started in this sandbox, which has no other network.
    Relay(Weak<dyn Sandbox>),
}

pub fn unenforced(provider: &str) -> Error {
    Error::plain(format!(
        "The sandbox '{provider}' can't enforce egress. Use docker(), podman(), bwrap(), seatbelt() or \
         kubernetes(), or a provider that wraps one."
    ))
}

/// The variables for one agent's commands, with their real values.
#[derive(Clone, Default)]
pub struct AgentEnv {
    /// What the run's first agent overrode, as it was. A key there does not displace a login.
    pub restored: Env,
    pub own: Env,
}

impl AgentEnv {
    pub fn of(own: &Env) -> Self {
        Self { restored: Env::new(), own: own.clone() }
    }

    pub fn merged(&self) -> Env {
        self.restored.clone().into_iter().chain(self.own.clone()).collect()
    }
}

impl SandboxEgress {
    /// Also returns the sandbox's variables, with stand-ins.
    pub async fn new(
        options: &Arc<EgressOptions>,
        host: &Arc<Host>,
        agent: Option<&str>,
        env: Env,
    ) -> Result<(Self, Admission)> {
        let (sender, refusals) = mpsc::unbounded_channel();
        let (options, host, proxy_host) = (Arc::clone(options), Arc::clone(host), Arc::clone(host));
        let make = move || {
            let roots = Roots::load(&proxy_host);
            Ok((Arc::new(Proxy::new(options, proxy_host, &roots, sender)?), roots.pem()))
        };
        let (proxy, roots_pem) = blocking(make).await?;
        let admission = proxy.admit(agent, env.clone(), false).await?;
        Ok((
            Self {
                proxy,
                host,
                roots_pem,
                env,
                hidden: None,
                state: Mutex::default(),
                refusals: refusals.into(),
            },
            admission,
        ))
    }

    /// Sets a launch's variables and mounts, after any wrapper has had its say. The sandbox has the
    /// proxy at `port`, and its certificates in `folder`.
    pub fn prepare(&self, request: &mut LaunchRequest, port: u16, folder: &str) {
        self.state.lock().folder = folder.into();
        let env = &mut request.env;
        self.proxy.rules().conceal(env);
        env.extend(PROXY_VARIABLES.map(|name| (name.into(), format!("http://127.0.0.1:{port}"))));
        env.extend(BUNDLE_VARIABLES.map(|name| (name.into(), format!("{folder}/bundle.pem"))));
        env.insert("NODE_USE_ENV_PROXY".into(), "1".into());
        env.extend(self.no_proxy());
        let tree = request.mounts.iter().find(|mount| mount.host_path == request.worktree_path);
        if let Some(((path, empty), tree)) = self.hidden.as_ref().zip(tree.cloned()) {
            let inside = |path: &Path| {
                mounts::join(&tree.sandbox_path, &path.to_string_lossy().replace('\\', "/"))
            };
            // A mount point can't be renamed, so the next sandbox finds the file where it was.
            for folder in path.ancestors().skip(1).filter(|it| it.parent().is_some()) {
                let (host_path, sandbox_path) = (tree.host_path.join(folder), inside(folder));
                request.mounts.push(Mount { host_path, sandbox_path, ..tree });
            }
            request.mounts.push(Mount {
                host_path: empty.clone(),
                sandbox_path: inside(path),
                readonly: true,
            });
        }
    }

    /// `localhost` is always the sandbox's own. `127.0.0.1` is the host's if that is listed.
    fn no_proxy(&self) -> [(String, String); 2] {
        let own = if self.proxy.rules().lists_loopback() {
            "localhost"
        } else {
            "localhost,127.0.0.1,::1"
        };
        let hosts = [&[own.to_owned()], &self.state.lock().services[..]].concat().join(",");
        ["NO_PROXY", "no_proxy"].map(|name| (name.into(), hosts.clone()))
    }

    /// For a launcher, before [`Self::prepare`].
    pub fn bypass_for(&self, services: &[Service]) {
        self.state.lock().services = services.iter().map(|it| it.name.clone()).collect();
    }

    /// For a launcher whose sandbox has no network but this route.
    pub fn route(&self, route: Route) {
        self.state.lock().route = Some(route);
    }

    /// For the launch inside a user's `create`.
    pub fn for_wrapped(self: &Arc<Self>) -> Arc<Self> {
        self.state.lock().is_wrapped = true;
        Arc::clone(self)
    }

    /// The current certificate, which the caller is to give the sandbox.
    fn authority_pem(&self) -> String {
        let certificate = self.proxy.certificate();
        let text = pem(&certificate);
        self.state.lock().certificate = certificate;
        text
    }

    /// The text of `bundle.pem`, which the caller is to give the sandbox.
    pub fn bundle(&self) -> String {
        self.authority_pem() + &self.roots_pem
    }

    /// Connects the sandbox that `provider` has launched, or refuses it.
    pub async fn connect(
        self: &Arc<Self>,
        provider: &str,
        launched: &Arc<dyn Sandbox>,
        cancel: &Cancel,
    ) -> Result<()> {
        let is_wrapped = self.state.lock().is_wrapped;
        let route = self.state.lock().route.clone().ok_or_else(|| unenforced(provider))?;
        if let Route::Relay(sandbox) = route {
            let sandbox = sandbox.upgrade().ok_or_else(|| unenforced(provider))?;
            let start = |cancel| async move {
                unless_cancelled(&cancel, self.start_relay(Arc::clone(&sandbox))).await??;
                sandbox.cut_network(&cancel).await
            };
            let late =
                || Error::plain(format!("The relay for egress did not start in {START_TIMEOUT}"));
            START_TIMEOUT.run(cancel, start).await?.ok_or_else(late)?;
        }
        if !is_wrapped {
            return Ok(());
        }
        // A wrapper's own `exec` may run commands somewhere else altogether.
        let command = format!("head -n 40 '{}/bundle.pem'", self.state.lock().folder);
        let seen = launched.exec(Exec::new(command), cancel).await?.stdout;
        seen.starts_with(&self.authority_pem()).then_some(()).ok_or_else(|| unenforced(provider))
    }

    /// Returns once the relay listens. It runs on in the background, until the proxy is closed.
    async fn start_relay(self: &Arc<Self>, sandbox: Arc<dyn Sandbox>) -> Result<()> {
        let (egress, ready) = (Arc::clone(self), Cancel::new());
        let is_ready = ready.clone();
        let relay = tokio::spawn(async move {
            let mut reconnects = 0..MAX_RECONNECTS;
            let why = loop {
                match Box::pin(relay::run(&egress, &*sandbox, &ready)).await {
                    Ok(output) => {
                        break output.checked().err().map_or("it exited".into(), |it| it.message);
                    }
                    Err(error) if !ready.is_cancelled() || reconnects.next().is_none() => {
                        break error.message;
                    }
                    Err(_)
                        if unless_cancelled(
                            &egress.proxy.closed,
                            tokio::time::sleep(RECONNECT_DELAY),
                        )
                        .await
                        .is_ok() => {}
                    Err(error) => break error.message,
                }
            };
            egress.state.lock().loss = Some(why.clone())
                .filter(|_| ready.is_cancelled() && !egress.proxy.closed.is_cancelled());
            why
        });
        let Some(why) = is_ready.run_until_cancelled(relay).await else { return Ok(()) };
        Err(Error::plain(format!(
            "The relay for egress could not start: {}\nIt needs a /tmp from which programs can run.",
            why?
        )))
    }

    /// Lets `agent` work in the running sandbox. Returns `given`, with stand-ins.
    pub async fn admit(
        &self,
        agent: &str,
        given: &AgentEnv,
        sandbox: &dyn Sandbox,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<Env> {
        let own = &given.merged();
        let all = self.env.clone().into_iter().chain(own.clone()).collect();
        let has_own_key =
            given.own.iter().any(|(name, value)| is_model_key(name) && !value.is_empty());
        let Admission { mut env, codex_login, unset } =
            self.proxy.admit(Some(agent), all, has_own_key).await?;
        let is_first = !std::mem::replace(&mut self.state.lock().has_admitted, true);
        for variable in unset.iter().filter(|_| is_first) {
            report.notice(&format!("egress.secrets names {variable}, which is not set."));
        }
        let write = async |command: String, text: String| {
            let exec = Exec { stdin: Stdin::bytes(text), env: own_home(own), ..Exec::new(command) };
            sandbox.exec(exec, cancel).await?.checked()
        };
        if self.state.lock().certificate != self.proxy.certificate() {
            let folder = self.state.lock().folder.clone();
            write(format!("cat >>'{folder}/bundle.pem'"), self.authority_pem()).await?;
        }
        if let Some(login) = codex_login {
            write(WRITE_CODEX_LOGIN.into(), login).await?;
        }
        // The sandbox has the others already, and its own value of some.
        env.retain(|name, value| own.contains_key(name) || self.env.get(name) != Some(value));
        env.retain(|name, _| !PROXY_VARIABLES.contains(&&**name));
        env.extend(self.no_proxy());
        Ok(env)
    }

    /// Awaits `work`, and reports each refusal meanwhile.
    pub async fn reporting<T>(&self, report: &Reporter, work: impl Future<Output = T>) -> T {
        let emit = async {
            let mut refusals = self.refusals.lock().await;
            while let Some(refusal) = refusals.recv().await {
                report.emit(EventKind::Refused(refusal));
            }
            std::future::pending().await
        };
        let output = tokio::select! {
            biased;
            never = emit => never,
            output = work => output,
        };
        if let Some(why) = self.state.lock().loss.take() {
            report.notice(&format!(
                "The sandbox has no network any more, since its relay ended: {why}"
            ));
        }
        output
    }

    /// Also gives a notice of each refusal that no run has reported.
    pub fn close(&self, report: &Reporter) {
        self.proxy.closed.cancel();
        if let Ok(mut refusals) = self.refusals.try_lock() {
            std::iter::from_fn(|| refusals.try_recv().ok())
                .for_each(|it| report.notice(&it.to_string()));
        }
    }
}

/// Of an agent's own variables, those that say where its files are.
fn own_home(env: &Env) -> Env {
    env.clone().into_iter().filter(|(name, _)| name == "CODEX_HOME").collect()
}
