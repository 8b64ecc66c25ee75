//! The built-in sandbox providers: their factories, and their `create`.

use std::sync::Arc;

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::DEFAULT_TAIL_CHARS;
use sandcastle_core::sandbox::FileSharing::{self, Host, Mounted, Synced};
use sandcastle_core::sandbox::container::{self, EngineKind};
use sandcastle_core::sandbox::host::NoSandbox;
use sandcastle_core::sandbox::mounts::Mount;
use sandcastle_core::sandbox::native::{Mechanism, NativeLauncher};
use sandcastle_core::sandbox::{HOME, LaunchRequest, Launcher, NoticeSender, forward_notices};
use serde_json::json;

use super::provider_options::{self as read, keeps_id, user_mounts};
use crate::custom::launcher::{Launch, tag_of};
use crate::js::{BuiltIn, Call, Js, Json, Outcome, Pending, async_export, sync_with_options};
use crate::running_sandbox::RunningSandbox;

/// Calls the factory of that `name`, such as `docker`.
#[napi]
pub fn built_in_provider(call: &Call, name: String, js: Unknown<'_>) -> Outcome<BuiltInProvider> {
    sync_with_options(&format!("{name}()"), js, |js| {
        let (host, tail_chars) = (&call.caller.host, common_options(js)?);
        let native = |kind| NativeLauncher::new(kind, host, user_mounts(call, js)?, tail_chars);
        let container = |engine| read::container(call, js, engine, tail_chars)?.checked();
        let (files, launcher): (_, Arc<dyn Launcher>) = match name.as_str() {
            "noSandbox" => (Host, Arc::new(NoSandbox { tail_chars })),
            "bwrap" => (Mounted, Arc::new(native(Mechanism::Bwrap)?)),
            "seatbelt" => (Mounted, Arc::new(native(Mechanism::Seatbelt)?)),
            "docker" => (Mounted, Arc::new(container(EngineKind::Docker)?)),
            "podman" => {
                let keep_id = js.optional("userns", keeps_id)?.unwrap_or(true);
                (Mounted, Arc::new(container(EngineKind::Podman { keep_id })?))
            }
            "kubernetes" => (Synced, Arc::new(read::kubernetes(js, tail_chars)?.checked()?)),
            _ => return Err(Error::plain(format!("{name} is not a built-in provider")).into()),
        };
        Ok(BuiltInProvider { name: name.replace("noSandbox", "no-sandbox"), files, launcher })
    })
}

#[napi]
pub fn default_image_name(repo_dir: String) -> String {
    container::default_image_name(&repo_dir)
}

/// Checks the options that every provider has, and returns `maxOutputTailChars`.
pub fn common_options(options: &Js<'_>) -> Result<usize> {
    options.env()?;
    let read = |js: &Js<'_>| js.number("a non-negative number", |n| n >= 0.0);
    Ok(options.optional("maxOutputTailChars", read)?.map_or(DEFAULT_TAIL_CHARS, |n| n as usize))
}

#[napi]
pub struct BuiltInProvider {
    name: String,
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
        if self.files == Mounted {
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
            let request = self.request(&Js::options(options)?, call, sender)?;
            let pending = launch.and_then(|launch| launch.inner.upgrade());
            let wrapper = pending.filter(|launch| launch.wraps(self.files, &request));
            Ok(async move {
                let (console, cancel) = (&caller.console, &caller.cancel);
                let show = |notice: &str| console.err(format!("{notice}\n"));
                let inner = match wrapper {
                    Some(wrapper) => wrapper.launch(&*launcher, request).await?,
                    None => {
                        forward_notices(notices, show, launcher.launch(request, cancel)).await?
                    }
                };
                Ok(RunningSandbox { inner })
            })
        })
    }

    fn request(&self, js: &Js<'_>, call: &Call, notices: NoticeSender) -> Result<LaunchRequest> {
        let host = &call.caller.host;
        let mount = |js: &Js<'_>| {
            let host_path = host.resolve(js.get("hostPath")?.string()?);
            let sandbox_path = js.get("sandboxPath")?.string()?;
            Ok(Mount { host_path, sandbox_path, readonly: js.flag("readonly")? })
        };
        let path = js.get("worktreePath")?;
        // An isolated provider's `create` is given no worktree.
        let has_none = self.files == Synced && path.is_absent();
        let worktree_path = host.resolve(if has_none { ".".into() } else { path.string()? });
        let host_repo_path = js.optional("hostRepoPath", Js::string)?;
        Ok(LaunchRequest {
            host: Arc::clone(host),
            host_repo_path: host_repo_path.map_or_else(|| worktree_path.clone(), Into::into),
            mounts: js.optional_list("mounts", mount)?,
            env: js.env()?,
            repo: None,
            git: None,
            interactive: false,
            egress: None,
            worktree_path,
            notices,
        })
    }
}
