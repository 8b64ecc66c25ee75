//! Reads a sandbox provider, and calls its `create` if that is written in JavaScript.

use std::sync::{Arc, Weak};

use async_trait::async_trait;
use napi_derive::napi;
use sandcastle_core::cancel::{self, Cancel, Timeout};
use sandcastle_core::error::Result;
use sandcastle_core::sandbox::FileSharing::{self, Host, Mounted, Synced};
use sandcastle_core::sandbox::wrapped::WrappedLaunch;
use sandcastle_core::sandbox::{Capabilities, LaunchRequest, Launcher, Provider, Sandbox};
use serde_json::json;

use super::sandbox::JsSandbox;
use crate::js::{Callback, Js, Json, Method};

pub fn tag_of(files: FileSharing) -> &'static str {
    match files {
        Host => "none",
        Mounted => "bind-mount",
        Synced => "isolated",
    }
}

pub fn provider(js: &Js<'_>) -> Result<Provider> {
    let js = js.untracked();
    let tag = js.object("a sandbox provider, such as docker() or noSandbox()")?.get("tag")?;
    let expected = r#""bind-mount", "isolated" or "none", as the provider factories set it"#;
    let capabilities = [Capabilities::HOST, Capabilities::BIND_MOUNT, Capabilities::ISOLATED]
        .into_iter()
        .find(|it| tag.string().is_ok_and(|tag| tag == tag_of(it.files)))
        .ok_or_else(|| tag.invalid(expected))?;
    let (name, files) = (js.get("name")?.string()?, capabilities.files);
    let launcher = match Method::<dyn Launcher, _, _>::read(&js.get("create")?)? {
        Method::BuiltIn(launcher) => launcher,
        Method::Js(create) => Arc::new(JsLauncher { create, files, name: name.clone() }),
    };
    let mut provider = Provider::new(&name, capabilities, launcher);
    provider.env = js.env()?;
    Ok(provider)
}

struct JsLauncher {
    create: Callback<JsSandbox, (Json, Launch)>,
    files: FileSharing,
    name: String,
}

#[async_trait]
impl Launcher for JsLauncher {
    /// [`WrappedLaunch`] applies the timeout, since a wrapped provider may need a longer one.
    fn start_timeout(&self) -> Timeout {
        Timeout { ms: f64::INFINITY }
    }

    /// It may wrap a provider that does.
    fn may_enforce_egress(&self) -> bool {
        true
    }

    async fn launch(&self, request: LaunchRequest, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        cancel::check(cancel)?;
        let launch = Arc::new(WrappedLaunch::new(request, self.files, cancel));
        launch.with_timeout(&self.name, cancel, self.start(&launch)).await
    }
}

impl JsLauncher {
    async fn start(&self, launch: &Arc<WrappedLaunch>) -> Result<Arc<dyn Sandbox>> {
        let args = (self.create_options(&launch.request), Launch { inner: Arc::downgrade(launch) });
        let create = self.create.clone();
        let (mut sandbox, launched) = launch.create(async move { create.call(args).await }).await?;
        if let Err(error) = sandbox.adopt(launch, launched.as_deref()).await {
            sandbox.close().await.ok();
            return Err(error);
        }
        Ok(Arc::new(sandbox))
    }

    fn create_options(&self, request: &LaunchRequest) -> Json {
        let LaunchRequest { worktree_path, host_repo_path, mounts, env, interactive, .. } = request;
        Json::of(match self.files {
            Host => json!({ "worktreePath": worktree_path, "env": env }),
            Mounted => json!({
                "worktreePath": worktree_path,
                "hostRepoPath": host_repo_path,
                "mounts": mounts,
                "env": env,
            }),
            Synced if *interactive => json!({ "env": env, "interactive": true }),
            Synced => json!({ "env": env }),
        })
    }
}

/// A pending call of a user's `create`. The facade passes it to any built-in `create` inside.
#[napi]
pub struct Launch {
    pub(crate) inner: Weak<WrappedLaunch>,
}
