//! Checkpoint stores: the user's own for Rust, and the built-in one for JavaScript.

use std::sync::Arc;

use async_trait::async_trait;
use napi::Env;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;

use super::{misconfigured, words};
use crate::call::Call;
use crate::callback::{Callback, Reply};
use crate::js::Js;
use crate::outcome::{Json, Outcome, Pending, later, now};
use sandcastle_core::error::Result;
use sandcastle_core::workflow::{Checkpoint, Encoded, Folder, Lease, Store};

pub(super) fn read(js: &Js<'_>) -> Result<Arc<dyn Store>> {
    let acquire = js.extensible().get("acquire")?;
    Ok(match acquire.instance::<CheckpointFolder>() {
        Some(built_in) => Arc::new(built_in.inner.clone()),
        None => Arc::new(Callback::<JsLease>::read(&acquire)?),
    })
}

/// Its checkpoints cross as JSON.
struct JsLease {
    read: Callback<Option<String>>,
    write: Callback<()>,
    release: Callback<()>,
}

impl Reply for JsLease {
    fn read(js: &Js<'_>) -> Result<Self> {
        Ok(Self {
            read: Callback::read(&js.get("read")?)?,
            write: Callback::read(&js.get("write")?)?,
            release: Callback::read(&js.get("release")?)?,
        })
    }
}

#[async_trait]
impl Store for Callback<JsLease> {
    async fn acquire(&self, run_id: &str) -> Result<Box<dyn Lease>> {
        Ok(Box::new(self.call(Json::of([run_id])).await?))
    }
}

#[async_trait]
impl Lease for JsLease {
    async fn read(&self) -> Result<Option<Checkpoint>> {
        let json = self.read.call(Json::of([(); 0])).await?;
        json.map(|json| Checkpoint::parse(json.as_bytes(), "in checkpoint.store")).transpose()
    }

    async fn write(&self, checkpoint: Encoded) -> Result<()> {
        self.write.call(Json::of([checkpoint.json])).await
    }

    async fn release(&self) -> Result<()> {
        self.release.call(Json::of([(); 0])).await
    }
}

#[napi]
pub struct CheckpointFolder {
    inner: Folder,
}

#[napi]
pub fn checkpoint_folder(call: &Call, transport: Unknown<'_>) -> Outcome<CheckpointFolder> {
    now(|| {
        let directory = Js::options(transport).and_then(|given| words(&given.get("directory")?));
        let path = call.caller.host.resolve(directory.map_err(misconfigured)?);
        Ok(CheckpointFolder { inner: Folder { path } })
    })
}

#[napi]
impl CheckpointFolder {
    #[napi(getter)]
    pub fn directory(&self) -> Json {
        Json::of(&self.inner.path)
    }

    #[napi]
    pub fn acquire<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        run_id: Unknown<'_>,
    ) -> Pending<'env, CheckpointLease> {
        later(env, call, |_| {
            let (folder, run_id) = (self.inner.clone(), words(&Js::new(run_id, "runId"))?);
            Ok(async move { Ok(CheckpointLease { inner: folder.acquire(&run_id).await?.into() }) })
        })
    }
}

#[napi]
pub struct CheckpointLease {
    inner: Arc<dyn Lease>,
}

#[napi]
impl CheckpointLease {
    #[napi]
    pub fn read<'env>(&self, env: &'env Env, call: &Call) -> Pending<'env, Option<String>> {
        let lease = Arc::clone(&self.inner);
        later(env, call, |_| {
            Ok(async move { lease.read().await?.map(|read| Ok(read.encode()?.json)).transpose() })
        })
    }

    #[napi]
    pub fn write<'env>(&self, env: &'env Env, call: &Call, json: String) -> Pending<'env, ()> {
        let lease = Arc::clone(&self.inner);
        later(env, call, |_| {
            Ok(async move {
                lease.write(Checkpoint::parse(json.as_bytes(), "to write")?.encode()?).await
            })
        })
    }

    #[napi]
    pub fn release<'env>(&self, env: &'env Env, call: &Call) -> Pending<'env, ()> {
        let lease = Arc::clone(&self.inner);
        later(env, call, |_| Ok(async move { lease.release().await }))
    }
}
