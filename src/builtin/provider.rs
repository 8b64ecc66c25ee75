//! A built-in sandbox provider's `create`, and the options that the providers share.

use std::sync::Arc;

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::error::Result;
use sandcastle_core::process::{DEFAULT_TAIL_CHARS, Host};
use sandcastle_core::sandbox::mounts::Mount;
use sandcastle_core::sandbox::{
    FileSharing, HOME, LaunchRequest, Launcher, NoticeSender, forward_notices,
};
use serde_json::json;

use crate::custom::launcher::{Launch, tag_of};
use crate::js::{BuiltIn, Call, Js, Json, Pending, async_export};
use crate::running_sandbox::RunningSandbox;

/// Checks the options that every provider has, and returns `maxOutputTailChars`.
pub fn common_options(options: &Js<'_>) -> Result<usize> {
    options.env()?;
    let read = |js: &Js<'_>| js.number("a non-negative number", |n| n >= 0.0);
    Ok(options.optional("maxOutputTailChars", read)?.map_or(DEFAULT_TAIL_CHARS, |n| n as usize))
}

pub fn user_mounts(call: &Call, options: &Js<'_>) -> Result<Vec<Mount>> {
    options.optional_list("mounts", |js| {
        let path = |key| js.get(key)?.non_empty_string();
        let (host_path, sandbox_path) = (path("hostPath")?, path("sandboxPath")?);
        Mount::resolve(&call.caller.host, &host_path, &sandbox_path, js.flag("readonly")?)
    })
}

#[napi]
pub struct BuiltInProvider {
    name: &'static str,
    files: FileSharing,
    launcher: Arc<dyn Launcher>,
}

impl BuiltIn for dyn Launcher {
    fn from_instance(js: &Js<'_>) -> Option<Arc<Self>> {
        js.instance::<BuiltInProvider>().map(|provider| Arc::clone(&provider.launcher))
    }
}

#[napi]
impl BuiltInProvider {
    /// The provider object's plain fields.
    #[napi(getter)]
    pub fn info(&self) -> Json {
        let mut info = json!({ "tag": tag_of(self.files), "name": self.name });
        if self.files == FileSharing::Mounted {
            info["sandboxHomedir"] = HOME.into();
        }
        Json::of(info)
    }

    /// Only a user calls this, since a run calls the launcher directly. `launch` is set if the call
    /// comes from the user's own `create`.
    #[napi]
    pub fn create<'a>(
        &self,
        call: &'a Call,
        options: Unknown<'_>,
        launch: Option<&Launch>,
    ) -> Pending<'a, RunningSandbox> {
        let launcher = Arc::clone(&self.launcher);
        async_export(call, |caller| {
            let (sender, notices) = tokio::sync::mpsc::unbounded_channel();
            let request = self.request(&Js::options(options)?, &caller.host, sender)?;
            let wrapper = launch.and_then(|launch| launch.wrapping(self.files, &request));
            Ok(async move {
                if let Some(wrapper) = wrapper {
                    return Ok(RunningSandbox {
                        inner: wrapper.launch(&*launcher, request).await?,
                    });
                }
                let show = |notice: &str| caller.console.err(format!("{notice}\n"));
                let launch = launcher.launch(request, &caller.cancel);
                Ok(RunningSandbox { inner: forward_notices(notices, show, launch).await? })
            })
        })
    }
}

impl BuiltInProvider {
    pub fn new(name: &'static str, files: FileSharing, launcher: impl Launcher + 'static) -> Self {
        Self { name, files, launcher: Arc::new(launcher) }
    }

    fn request(
        &self,
        options: &Js<'_>,
        host: &Arc<Host>,
        notices: NoticeSender,
    ) -> Result<LaunchRequest> {
        let mount = |js: &Js<'_>| {
            let host_path = host.resolve(js.get("hostPath")?.string()?);
            let sandbox_path = js.get("sandboxPath")?.string()?;
            Ok(Mount { host_path, sandbox_path, readonly: js.flag("readonly")? })
        };
        let path = options.get("worktreePath")?;
        // An isolated provider's `create` is given no worktree.
        let has_none = self.files == FileSharing::Synced && path.is_absent();
        let worktree_path = host.resolve(if has_none { ".".into() } else { path.string()? });
        let host_repo_path = options.optional("hostRepoPath", Js::string)?;
        Ok(LaunchRequest {
            host: Arc::clone(host),
            host_repo_path: host_repo_path.map_or_else(|| worktree_path.clone(), Into::into),
            mounts: options.optional_list("mounts", mount)?,
            env: options.env()?,
            repo: None,
            git: None,
            interactive: false,
            worktree_path,
            notices,
        })
    }
}
