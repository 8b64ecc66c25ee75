//! Sandbox providers whose `create` is in JavaScript, where it may wrap a built-in one.

use std::sync::{Arc, Mutex, Weak};

use async_trait::async_trait;
use napi::ValueType;
use napi_derive::napi;
use serde_json::{Value, json};
use tokio_util::task::TaskTracker;

use super::callback::{Callback, Method};
use super::js::Js;
use super::js_sandbox::JsSandbox;
use super::outcome::Json;
use sandcastle_core::cancel::{self, Cancel, Limit, unless_cancelled};
use sandcastle_core::error::{Error, Kind, Result};
use sandcastle_core::process::Locked;
use sandcastle_core::sandbox::{Launcher, Provider, Request, Sandbox, Tag};

const START_LIMIT: Limit = Limit::seconds(120.0);

pub fn provider(js: &Js<'_>) -> Result<Provider> {
    let js = js.extensible();
    js.expect(ValueType::Object, "a sandbox provider, such as docker() or noSandbox()")?;
    let given_tag = js.get("tag")?;
    let tag = match given_tag.string().as_deref() {
        Ok("none") => Tag::None,
        Ok("bind-mount") => Tag::BindMount,
        Ok("isolated") => Tag::Isolated,
        _ => {
            return Err(given_tag.refuse(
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
    Ok(Provider { name, tag, env: js.env()?, launcher })
}

struct JsLauncher {
    create: Callback<JsSandbox, (Json, Launch)>,
    tag: Tag,
    name: String,
}

#[async_trait]
impl Launcher for JsLauncher {
    /// It keeps its own, which waits for a wrapped provider that has a longer one.
    fn start_limit(&self) -> Limit {
        Limit { ms: f64::INFINITY }
    }

    async fn launch(&self, request: Request, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        cancel::check(cancel)?;
        let context = Arc::new(Context::new(request, self.tag, cancel.child_token()));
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
                "Sandbox container start timed out after {START_LIMIT} (provider '{name}')"
            );
            Error::new(Kind::ContainerStartTimeout { timeout_ms: START_LIMIT.ms }, message)
        })
    }
}

impl JsLauncher {
    async fn start(&self, context: &Arc<Context>) -> Result<Arc<dyn Sandbox>> {
        let Context { request, cancel, .. } = &**context;
        let args = (Json::of(self.options(request)), Launch { context: Arc::downgrade(context) });
        // It can't be interrupted. A sandbox that arrives too late is dropped, which closes it.
        let create = self.create.clone();
        let creating = tokio::spawn(async move { create.call(args).await });
        let mut sandbox = match unless_cancelled(cancel, creating).await {
            Ok(created) => created?.map_err(|error| context.original(error))?,
            Err(aborted) => {
                context.close_all().await;
                return Err(aborted);
            }
        };
        let inner = context.started.locked().pop();
        sandbox.adopt(&request.host, inner.as_ref().map(|inner| inner.info()), cancel);
        if self.tag == Tag::Isolated
            && let Err(error) = sandbox.find_home(cancel).await
        {
            sandbox.close().await.ok();
            return Err(error);
        }
        Ok(Arc::new(sandbox))
    }

    fn options(&self, request: &Request) -> Value {
        let Request { worktree_path, host_repo_path, mounts, env, .. } = request;
        match self.tag {
            Tag::None => json!({ "worktreePath": worktree_path, "env": env }),
            Tag::BindMount => json!({
                "worktreePath": worktree_path,
                "hostRepoPath": host_repo_path,
                "mounts": mounts,
                "env": env,
            }),
            Tag::Isolated if request.interactive => json!({ "env": env, "interactive": true }),
            Tag::Isolated => json!({ "env": env }),
        }
    }
}

/// A launch in progress. The facade hands it to any built-in `create` that the user's own calls.
#[napi]
pub struct Launch {
    context: Weak<Context>,
}

impl Launch {
    /// `None` if the launch is over, or `request` is for another worktree.
    pub(super) fn context_for(&self, request: &Request) -> Option<Arc<Context>> {
        self.context.upgrade().filter(|context| {
            context.tag == Tag::Isolated || context.request.worktree_path == request.worktree_path
        })
    }
}

/// What a wrapped provider would have been given, and has given back, that JavaScript never sees.
pub(super) struct Context {
    request: Request,
    tag: Tag,
    cancel: Cancel,
    launching: TaskTracker,
    /// Those launches that have a limit beyond [`START_LIMIT`].
    slow: TaskTracker,
    started: Mutex<Vec<Arc<dyn Sandbox>>>,
    failure: Mutex<Option<Error>>,
}

impl Context {
    fn new(request: Request, tag: Tag, cancel: Cancel) -> Self {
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
        given: Request,
    ) -> Result<Arc<dyn Sandbox>> {
        let _launching = self.launching.token();
        let _slow = (launcher.start_limit().ms > START_LIMIT.ms).then(|| self.slow.token());
        cancel::check(&self.cancel)?;
        let outer = &self.request;
        let request = Request {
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
            Ok(sandbox) => self.started.locked().push(Arc::clone(sandbox)),
            Err(error) => {
                let copy = Error::new((*error.kind).clone(), &error.message);
                *self.failure.locked() = Some(copy.with_fields(&error.fields));
            }
        }
        launched
    }

    async fn timed_out(&self) {
        cancel::sleep(START_LIMIT.duration()).await;
        while !self.slow.is_empty() {
            self.slow.wait().await;
            cancel::sleep(START_LIMIT.duration()).await;
        }
    }

    /// The built-in provider's own error, if the wrapper only let that through.
    fn original(&self, thrown: Error) -> Error {
        let failure = self.failure.locked().take();
        failure.filter(|failure| thrown.message.ends_with(&failure.message)).unwrap_or(thrown)
    }

    /// Closes what a wrapper that was given up on has started, since it may never return it.
    async fn close_all(&self) {
        self.launching.wait().await;
        let started = std::mem::take(&mut *self.started.locked());
        for sandbox in started {
            sandbox.close().await.ok();
        }
    }
}
