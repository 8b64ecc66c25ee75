//! Checkpoint stores: the user's store as Rust calls it, and the file store as JavaScript does.

use std::sync::Arc;

use async_trait::async_trait;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::error::Error;
use sandcastle_core::workflow::checkpoint::Checkpoint;
use sandcastle_core::workflow::store::{CheckpointStore, FileStore, RunLease};
use sandcastle_core::workflow::{ErrorCode, Result, WithCode};

use super::non_blank;
use crate::js::{Call, Callback, FromJs, Js, Json, Outcome, Pending, async_export, sync_export};

pub(super) fn read(js: &Js<'_>) -> Result<Arc<dyn CheckpointStore>, Error> {
    let acquire = js.untracked().get("acquire")?;
    Ok(match acquire.instance::<BuiltInStore>() {
        Some(built_in) => Arc::new(built_in.inner.clone()),
        None => Arc::new(Callback::<JsLease>::read(&acquire)?),
    })
}

/// A lease from the user's store. Checkpoints cross as JSON text.
struct JsLease {
    read: Callback<Option<String>>,
    write: Callback<()>,
    release: Callback<()>,
}

impl FromJs for JsLease {
    fn read(js: &Js<'_>) -> Result<Self, Error> {
        let (read, write) = (Callback::read(&js.get("read")?)?, Callback::read(&js.get("write")?)?);
        Ok(Self { read, write, release: Callback::read(&js.get("release")?)? })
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
        let json = self.read.call(Json::NO_ARGS).await?;
        json.map(|json| Checkpoint::parse(json.as_bytes(), "in checkpoint.store")).transpose()
    }

    async fn write(&self, json: String) -> Result<()> {
        Ok(self.write.call(Json::of([json])).await?)
    }

    async fn release(&self) -> Result<()> {
        Ok(self.release.call(Json::NO_ARGS).await?)
    }
}

#[napi]
pub struct BuiltInStore {
    inner: FileStore,
}

#[napi]
pub fn file_store(call: &Call, transport: Unknown<'_>) -> Outcome<BuiltInStore> {
    sync_export(|| {
        let directory = Js::options(transport).and_then(|js| non_blank(&js.get("directory")?));
        let path = call.caller.host.resolve(directory.with_code(ErrorCode::Configuration)?);
        Ok(BuiltInStore { inner: FileStore { path } })
    })
}

#[napi]
impl BuiltInStore {
    #[napi(getter)]
    pub fn directory(&self) -> Json {
        Json::of(&self.inner.path)
    }

    #[napi]
    pub fn acquire<'a>(&self, call: &'a Call, run_id: Unknown<'_>) -> Pending<'a, BuiltInLease> {
        async_export(call, |_| {
            let (store, run_id) = (self.inner.clone(), non_blank(&Js::new(run_id, "runId"))?);
            Ok(async move { Ok(BuiltInLease { inner: store.acquire(&run_id).await?.into() }) })
        })
    }
}

#[napi]
pub struct BuiltInLease {
    inner: Arc<dyn RunLease>,
}

#[napi]
impl BuiltInLease {
    #[napi]
    pub fn read<'a>(&self, call: &'a Call) -> Pending<'a, Option<String>> {
        let lease = Arc::clone(&self.inner);
        let read = async move { lease.read().await?.map(|it| Ok(it.encode()?)).transpose() };
        async_export(call, |_| Ok(read))
    }

    #[napi]
    pub fn write<'a>(&self, call: &'a Call, json: String) -> Pending<'a, ()> {
        let lease = Arc::clone(&self.inner);
        let checked = move || Checkpoint::parse(json.as_bytes(), "to write")?.encode();
        async_export(call, |_| Ok(async move { Ok(lease.write(checked()?).await?) }))
    }

    #[napi]
    pub fn release<'a>(&self, call: &'a Call) -> Pending<'a, ()> {
        let lease = Arc::clone(&self.inner);
        async_export(call, |_| Ok(async move { Ok(lease.release().await?) }))
    }
}
