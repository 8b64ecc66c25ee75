//! Sandbox providers whose `create` is in JavaScript, where it may wrap a built-in one.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use napi::ValueType;
use napi_derive::napi;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use crate::custom::sandbox::JsSandbox;
use crate::js::Js;
use crate::js::Json;
use crate::js::{Callback, Method};
use sandcastle_core::cancel::{self, Cancel, Timeout, unless_cancelled};
use sandcastle_core::error::{Error, ErrorKind, Result};
use sandcastle_core::sandbox::{FileSharing, LaunchRequest, Launcher, Provider, Sandbox};

const START_TIMEOUT: Timeout = Timeout::seconds(120.0);

pub fn provider(js: &Js<'_>) -> Result<Provider> {
    let js = js.untracked();
    js.expect(ValueType::Object, "a sandbox provider, such as docker() or noSandbox()")?;
    let given_tag = js.get("tag")?;
    let tag = match given_tag.string().as_deref() {
        Ok("none") => FileSharing::Host,
        Ok("bind-mount") => FileSharing::Mounted,
        Ok("isolated") => FileSharing::Synced,
        _ => {
            return Err(given_tag.invalid(
                r#""bind-mount", "isolated" or "none", as the provider factories set it"#,
            ));
        }
    };
    let name = js.get("name")?.string()?;
    let launcher: Arc<dyn Launcher> = match Method::<dyn Launcher, _, _>::read(&js.get("create")?)?
    {
        Method::BuiltIn(launcher) => launcher,
        Method::Js(create) => Arc::new(JsLauncher { create, tag, name: name.clone() }),
    };
    Ok(Provider { name, files: tag, env: js.env()?, launcher })
}

struct JsLauncher {
    create: Callback<JsSandbox, (Json, Launch)>,
    tag: FileSharing,
    name: String,
}

#[async_trait]
impl Launcher for JsLauncher {
    /// It keeps its own, which waits for a wrapped provider that has a longer one.
    fn start_timeout(&self) -> Timeout {
        Timeout { ms: f64::INFINITY }
    }

    async fn launch(&self, request: LaunchRequest, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        cancel::check(cancel)?;
        let context = Arc::new(WrappedLaunch::new(request, self.tag, cancel.child_token()));
        let mut start = std::pin::pin!(self.start(&context));
        tokio::select! {
            started = &mut start => return started,
            () = context.timed_out() => context.cancel.cancel(),
        }
        start.await.map_err(|error| {
            if cancel.is_cancelled() {
                return error;
            }
            let name = &self.name;
            let message = format!(
                "Sandbox container start timed out after {START_TIMEOUT} (provider '{name}')"
            );
            Error::new(ErrorKind::ContainerStartTimeout { timeout_ms: START_TIMEOUT.ms }, message)
        })
    }
}

impl JsLauncher {
    async fn start(&self, context: &Arc<WrappedLaunch>) -> Result<Arc<dyn Sandbox>> {
        let WrappedLaunch { request, cancel, .. } = &**context;
        let args = (Json::of(self.options(request)), Launch { context: Arc::downgrade(context) });
        // It can't be interrupted. A sandbox that arrives too late is dropped, which closes it.
        let create = self.create.clone();
        let creating = tokio::spawn(async move { create.call(args).await });
        let mut sandbox = match unless_cancelled(cancel, creating).await {
            Ok(created) => created?.map_err(|error| context.original_error(error))?,
            Err(aborted) => {
                context.close_all().await;
                return Err(aborted);
            }
        };
        let inner = context.started.lock().pop();
        sandbox.adopt(&request.host, inner.as_ref().map(|inner| inner.info()), cancel);
        if self.tag == FileSharing::Synced
            && let Err(error) = sandbox.find_home(cancel).await
        {
            sandbox.close().await.ok();
            return Err(error);
        }
        Ok(Arc::new(sandbox))
    }

    fn options(&self, request: &LaunchRequest) -> Value {
        let LaunchRequest { worktree_path, host_repo_path, mounts, env, .. } = request;
        match self.tag {
            FileSharing::Host => json!({ "worktreePath": worktree_path, "env": env }),
            FileSharing::Mounted => json!({
                "worktreePath": worktree_path,
                "hostRepoPath": host_repo_path,
                "mounts": mounts,
                "env": env,
            }),
            FileSharing::Synced if request.interactive => {
                json!({ "env": env, "interactive": true })
            }
            FileSharing::Synced => json!({ "env": env }),
        }
    }
}

/// A launch in progress. The facade hands it to any built-in `create` that the user's own calls.
#[napi]
pub struct Launch {
    context: Weak<WrappedLaunch>,
}

impl Launch {
    /// `None` if the launch is over, or `request` is for another worktree.
    pub(crate) fn context_for(&self, request: &LaunchRequest) -> Option<Arc<WrappedLaunch>> {
        self.context.upgrade().filter(|context| {
            context.tag == FileSharing::Synced
                || context.request.worktree_path == request.worktree_path
        })
    }
}

/// What a wrapped provider would have been given, and has given back, that JavaScript never sees.
pub(crate) struct WrappedLaunch {
    request: LaunchRequest,
    tag: FileSharing,
    cancel: Cancel,
    launching: TaskTracker,
    /// Those launches that have a limit beyond [`START_TIMEOUT`].
    slow: TaskTracker,
    started: Mutex<Vec<Arc<dyn Sandbox>>>,
    failure: Mutex<Option<Error>>,
}

impl WrappedLaunch {
    fn new(request: LaunchRequest, tag: FileSharing, cancel: Cancel) -> Self {
        let (launching, slow, started, failure) = Default::default();
        let context = Self { request, tag, cancel, launching, slow, started, failure };
        // Only a closed tracker's `wait` returns. It still tracks.
        context.launching.close();
        context.slow.close();
        context
    }

    /// Launches a built-in provider, with `given` as the wrapper passed it on.
    pub async fn launch(
        &self,
        launcher: &dyn Launcher,
        given: LaunchRequest,
    ) -> Result<Arc<dyn Sandbox>> {
        let _launching = self.launching.token();
        let _slow = (launcher.start_timeout().ms > START_TIMEOUT.ms).then(|| self.slow.token());
        cancel::check(&self.cancel)?;
        let outer = &self.request;
        let request = LaunchRequest {
            repo: outer.repo.clone(),
            notices: outer.notices.clone(),
            interactive: outer.interactive,
            // Git's settings reach the sandbox through one of the mounts.
            git: outer
                .git
                .clone()
                .filter(|_| outer.mounts.iter().all(|m| given.mounts.contains(m))),
            ..given
        };
        let launched = launcher.launch(request, &self.cancel).await;
        match &launched {
            Ok(sandbox) => self.started.lock().push(Arc::clone(sandbox)),
            Err(error) => {
                let copy = Error::new((*error.kind).clone(), &error.message);
                *self.failure.lock() = Some(copy.with_fields(&error.fields));
            }
        }
        launched
    }

    async fn timed_out(&self) {
        cancel::sleep(START_TIMEOUT.duration()).await;
        while !self.slow.is_empty() {
            self.slow.wait().await;
            cancel::sleep(START_TIMEOUT.duration()).await;
        }
    }

    /// The built-in provider's own error, if the wrapper only let that through.
    fn original_error(&self, thrown: Error) -> Error {
        let failure = self.failure.lock().take();
        failure.filter(|failure| thrown.message.ends_with(&failure.message)).unwrap_or(thrown)
    }

    /// Closes what a wrapper that was given up on has started, since it may never return it.
    async fn close_all(&self) {
        self.launching.wait().await;
        let started = std::mem::take(&mut *self.started.lock());
        for sandbox in started {
            sandbox.close().await.ok();
        }
    }
}
