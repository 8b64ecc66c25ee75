//! An agent's `sessionStorage`, whose methods may be written in JavaScript.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use sandcastle_core::agent::session::{SessionLookup, SessionStore, SessionTransfer};
use sandcastle_core::cancel::unless_cancelled;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process::Host;
use serde_json::json;

use super::sandbox::JsSandbox;
use crate::js::{Callback, FromJs, Js, Json, Method};
use crate::running_sandbox::RunningSandbox;

/// The transfer's fields, the sandbox, and the key of the user's own handle for it, if any.
type TransferArgs = (Json, RunningSandbox, Option<u32>);

/// A missing method is an error only once it is needed.
type OptionalMethod<R, A = Json> = Option<Method<dyn SessionStore, R, A>>;

pub struct JsSessionStore {
    capture: OptionalMethod<(), TransferArgs>,
    resume: OptionalMethod<(), TransferArgs>,
    read: OptionalMethod<Option<String>>,
    exists: OptionalMethod<bool>,
    path: OptionalMethod<Option<String>>,
    find: OptionalMethod<SessionLookup>,
}

impl JsSessionStore {
    pub fn read(js: &Js<'_>) -> Result<Self> {
        Ok(Self {
            capture: js.optional("captureToHost", Method::read)?,
            resume: js.optional("resumeIntoSandbox", Method::read)?,
            read: js.optional("readHostSession", Method::read)?,
            exists: js.optional("existsOnHost", Method::read)?,
            path: js.optional("hostSessionFilePath", Method::read)?,
            find: js.optional("findByIdOnHost", Method::read)?,
        })
    }

    /// The built-in store, unless the user's own code says where sessions are on the host.
    fn built_in_store(&self) -> Option<&dyn SessionStore> {
        self.find.as_ref()?.built_in()
    }
}

fn required<'a, M>(method: &'a Option<M>, name: &str) -> Result<&'a M> {
    let missing = || Error::plain(format!("agent.sessionStorage.{name} must be a function"));
    method.as_ref().ok_or_else(missing)
}

async fn run_transfer(
    js: &Callback<(), TransferArgs>,
    transfer: &SessionTransfer<'_>,
) -> Result<()> {
    let mut fields = json!({
        "hostCwd": transfer.host_cwd,
        "sandboxCwd": transfer.sandbox_cwd,
        "sessionId": transfer.id,
    });
    if transfer.fork {
        fields["forkSession"] = true.into();
    }
    let any: &dyn Any = &**transfer.sandbox;
    let key = any.downcast_ref::<JsSandbox>().and_then(|sandbox| sandbox.key);
    let sandbox = RunningSandbox { inner: Arc::clone(transfer.sandbox) };
    unless_cancelled(transfer.cancel, js.call((Json::of(fields), sandbox, key))).await?
}

#[async_trait]
impl SessionStore for JsSessionStore {
    async fn capture(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        match required(&self.capture, "captureToHost")? {
            Method::BuiltIn(store) => store.capture(transfer).await,
            Method::Js(js) => run_transfer(js, transfer).await,
        }
    }

    async fn resume(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        match required(&self.resume, "resumeIntoSandbox")? {
            Method::BuiltIn(store) => store.resume(transfer).await,
            Method::Js(js) => run_transfer(js, transfer).await,
        }
    }

    async fn relocate(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let Some(store) = self.built_in_store() else { return Ok(()) };
        store.relocate(transfer).await
    }

    async fn export(&self, transfer: &SessionTransfer<'_>) -> Result<Option<PathBuf>> {
        match self.built_in_store() {
            Some(store) => store.export(transfer).await,
            None => Ok(self.find(transfer.host, transfer.id).await?.path),
        }
    }

    async fn delete_imported(&self, transfer: &SessionTransfer<'_>) -> Result<()> {
        let Some(store) = self.built_in_store() else { return Ok(()) };
        store.delete_imported(transfer).await
    }

    async fn read_in_place(&self, host: &Host, id: &str) -> Result<Option<String>> {
        let Some(store) = self.built_in_store() else { return Ok(None) };
        store.read_in_place(host, id).await
    }

    async fn path(&self, host: &Host, cwd: &Path, id: &str) -> Result<Option<PathBuf>> {
        match required(&self.path, "hostSessionFilePath")? {
            Method::BuiltIn(store) => store.path(host, cwd, id).await,
            Method::Js(js) => Ok(js.call(Json::of((cwd, id))).await?.map(PathBuf::from)),
        }
    }

    async fn find(&self, host: &Host, id: &str) -> Result<SessionLookup> {
        match required(&self.find, "findByIdOnHost")? {
            Method::BuiltIn(store) => store.find(host, id).await,
            Method::Js(js) => js.call(Json::of([id])).await,
        }
    }

    async fn exists(&self, host: &Host, cwd: &Path, id: &str) -> Result<bool> {
        match required(&self.exists, "existsOnHost")? {
            Method::BuiltIn(store) => store.exists(host, cwd, id).await,
            Method::Js(js) => js.call(Json::of((cwd, id))).await,
        }
    }

    async fn read(&self, host: &Host, cwd: &Path, id: &str) -> Result<Option<String>> {
        match required(&self.read, "readHostSession")? {
            Method::BuiltIn(store) => store.read(host, cwd, id).await,
            Method::Js(js) => js.call(Json::of((cwd, id))).await,
        }
    }
}

impl FromJs for SessionLookup {
    fn read(js: &Js<'_>) -> Result<Self> {
        let path = |key| Ok::<_, Error>(js.optional(key, Js::string)?.map(PathBuf::from));
        Ok(Self { path: path("path")?, searched_root: path("searchedRoot")?.unwrap_or_default() })
    }
}
