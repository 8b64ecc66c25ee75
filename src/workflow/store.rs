//! Checkpoint stores: the user's own for Rust, and the built-in one for JavaScript.

use std::sync::Arc;

use async_trait::async_trait;
use napi::Env;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;

use super::{misconfigured, non_blank};
use crate::call::Call;
use crate::callback::{Callback, FromJs};
use crate::js::Js;
use crate::outcome::{Json, Outcome, Pending, async_export, sync_export};
use sandcastle_core::error::Result;
use sandcastle_core::workflow::{
    Checkpoint, CheckpointStore, EncodedCheckpoint, FileStore, RunLease,
};

pub(super) fn read(js: &Js<'_>) -> Result<Arc<dyn CheckpointStore>> {
    let acquire = js.untracked().get("acquire")?;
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

impl FromJs for JsLease {
    fn read(js: &Js<'_>) -> Result<Self> {
        Ok(Self {
            read: Callback::read(&js.get("read")?)?,
            write: Callback::read(&js.get("write")?)?,
            release: Callback::read(&js.get("release")?)?,
        })
    }
}

#[async_trait]
impl CheckpointStore for Callback<JsLease> {
    async fn acquire(&self, run_id: &str) -> Result<Box<dyn RunLease>> {
        Ok(Box::new(self.call(Json::of([run_id])).await?))
    }
}

#[async_trait]
impl RunLease for JsLease {
    async fn read(&self) -> Result<Option<Checkpoint>> {
        let json = self.read.call(Json::of([(); 0])).await?;
        json.map(|json| Checkpoint::parse(json.as_bytes(), "in checkpoint.store")).transpose()
    }

    async fn write(&self, checkpoint: EncodedCheckpoint) -> Result<()> {
        self.write.call(Json::of([checkpoint.json])).await
    }

    async fn release(&self) -> Result<()> {
        self.release.call(Json::of([(); 0])).await
    }
}

#[napi]
pub struct CheckpointFolder {
    inner: FileStore,
}

#[napi]
pub fn checkpoint_folder(call: &Call, transport: Unknown<'_>) -> Outcome<CheckpointFolder> {
    sync_export(|| {
        let directory =
            Js::options(transport).and_then(|given| non_blank(&given.get("directory")?));
        let path = call.caller.host.resolve(directory.map_err(misconfigured)?);
        Ok(CheckpointFolder { inner: FileStore { path } })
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
        async_export(env, call, |_| {
            let (folder, run_id) = (self.inner.clone(), non_blank(&Js::new(run_id, "runId"))?);
            Ok(async move { Ok(CheckpointLease { inner: folder.acquire(&run_id).await?.into() }) })
        })
    }
}

#[napi]
pub struct CheckpointLease {
    inner: Arc<dyn RunLease>,
}

#[napi]
impl CheckpointLease {
    #[napi]
    pub fn read<'env>(&self, env: &'env Env, call: &Call) -> Pending<'env, Option<String>> {
        let lease = Arc::clone(&self.inner);
        async_export(env, call, |_| {
            Ok(async move { lease.read().await?.map(|read| Ok(read.encode()?.json)).transpose() })
        })
    }

    #[napi]
    pub fn write<'env>(&self, env: &'env Env, call: &Call, json: String) -> Pending<'env, ()> {
        let lease = Arc::clone(&self.inner);
        async_export(env, call, |_| {
            Ok(async move {
                lease.write(Checkpoint::parse(json.as_bytes(), "to write")?.encode()?).await
            })
        })
    }

    #[napi]
    pub fn release<'env>(&self, env: &'env Env, call: &Call) -> Pending<'env, ()> {
        let lease = Arc::clone(&self.inner);
        async_export(env, call, |_| Ok(async move { lease.release().await }))
    }
}
