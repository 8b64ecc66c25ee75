//! The entry points: `run()`, `interactive()`, the two handles, the command and the sweeper.

use std::sync::Arc;

use async_trait::async_trait;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_cli::DashboardFiles;
use sandcastle_core::error::Result;
use sandcastle_core::run::{self as pipeline, OpenSandbox, OpenWorktree};

use crate::js::{Call, Callback, Js, Json, Pending, Terminal, async_export, async_with_options};
use crate::options;
use crate::running_sandbox::ExecCall;

#[napi]
pub fn run<'a>(call: &'a Call, js: Unknown<'_>) -> Pending<'a> {
    async_with_options(call, "run()", js, |caller, js| {
        let (agent_loop, provider) = (options::agent_loop(js)?, options::provider(js)?);
        let (worktree, prompt) = (options::worktree(js, &provider)?, options::prompt(js)?);
        Ok(async move {
            let run = Box::pin(pipeline::run(&caller, worktree, provider, prompt, agent_loop));
            Ok(Json::of(run.await?))
        })
    })
}

#[napi]
pub fn interactive<'a>(call: &'a Call, js: Unknown<'_>, tty: &Terminal) -> Pending<'a> {
    async_with_options(call, "interactive()", js, |caller, js| {
        let (provider, tty) = (options::provider_or_host(js)?, Arc::clone(&tty.inner));
        let (worktree, prompt) = (options::worktree(js, &provider)?, options::prompt(js)?);
        Ok(async move {
            Ok(Json::of(pipeline::interactive(&caller, worktree, provider, prompt, &tty).await?))
        })
    })
}

#[napi]
pub fn cli<'a>(call: &'a Call, argv: Vec<String>, read_file: Unknown<'_>) -> Pending<'a, i32> {
    async_export(call, |caller| {
        let files = Callback::<String>::read(&Js::new(read_file, "readDashboardFile"))?;
        Ok(async move { Ok(sandcastle_cli::main(&caller, argv, &files).await) })
    })
}

#[async_trait]
impl DashboardFiles for Callback<String> {
    async fn read(&self, name: &str) -> Result<String> {
        self.call(Json::of([name])).await
    }
}

/// Cleans up after a dead process. `records` is its clean-up registry, as a JSON array.
#[napi]
pub fn sweep(call: &Call, records: String) -> Pending<'_, ()> {
    async_export(call, |caller| {
        Ok(async move {
            pipeline::sweep_until_done(&caller.host, &records).await;
            Ok(())
        })
    })
}

#[napi]
pub fn create_sandbox<'a>(call: &'a Call, js: Unknown<'_>) -> Pending<'a, SandboxHandle> {
    async_with_options(call, "createSandbox()", js, |caller, js| {
        let worktree = options::worktree_with(js, options::named_branch(js)?)?;
        let provider = options::provider(js)?;
        Ok(async move {
            let inner = Arc::new(OpenSandbox::create(&caller, worktree, provider).await?);
            Ok(SandboxHandle { inner })
        })
    })
}

#[napi]
pub fn create_worktree<'a>(call: &'a Call, js: Unknown<'_>) -> Pending<'a, WorktreeHandle> {
    async_with_options(call, "createWorktree()", js, |caller, js| {
        options::refuse_egress(js)?;
        let worktree = options::worktree_with(js, options::worktree_strategy(js)?)?;
        Ok(async move {
            Ok(WorktreeHandle { inner: Arc::new(OpenWorktree::create(&caller, worktree).await?) })
        })
    })
}

#[napi]
pub struct SandboxHandle {
    inner: Arc<OpenSandbox>,
}

#[napi]
impl SandboxHandle {
    #[napi(getter)]
    pub fn info(&self) -> Json {
        Json::of(&self.inner.info)
    }

    #[napi]
    pub fn run<'a>(&self, call: &'a Call, js: Unknown<'_>) -> Pending<'a> {
        let sandbox = Arc::clone(&self.inner);
        async_with_options(call, "sandbox.run()", js, |caller, js| {
            options::refuse_egress(js)?;
            let (agent_loop, prompt) = (options::agent_loop(js)?, options::prompt(js)?);
            Ok(async move { Ok(Json::of(sandbox.run(&caller, prompt, agent_loop).await?)) })
        })
    }

    #[napi]
    pub fn interactive<'a>(&self, call: &'a Call, js: Unknown<'_>, tty: &Terminal) -> Pending<'a> {
        let (sandbox, tty) = (Arc::clone(&self.inner), Arc::clone(&tty.inner));
        async_with_options(call, "sandbox.interactive()", js, |caller, js| {
            options::refuse_egress(js)?;
            let prompt = options::prompt(js)?;
            Ok(async move { Ok(Json::of(sandbox.interactive(&caller, prompt, &tty).await?)) })
        })
    }

    #[napi]
    pub fn exec<'a>(&self, call: &'a Call, command: Unknown<'_>, js: Unknown<'_>) -> Pending<'a> {
        let sandbox = Arc::clone(&self.inner);
        async_with_options(call, "sandbox.exec()", js, |caller, js| {
            let exec = ExecCall::read(command, js)?;
            Ok(async move { exec.run(&caller.cancel, |exec| sandbox.exec(&caller, exec)).await })
        })
    }

    #[napi]
    pub fn close<'a>(&self, call: &'a Call) -> Pending<'a> {
        let sandbox = Arc::clone(&self.inner);
        async_export(call, |caller| Ok(async move { Ok(Json::of(sandbox.close(&caller).await?)) }))
    }
}

#[napi]
pub struct WorktreeHandle {
    inner: Arc<OpenWorktree>,
}

#[napi]
impl WorktreeHandle {
    #[napi(getter)]
    pub fn info(&self) -> Json {
        Json::of(&self.inner.info)
    }

    #[napi]
    pub fn run<'a>(&self, call: &'a Call, js: Unknown<'_>) -> Pending<'a> {
        let worktree = Arc::clone(&self.inner);
        async_with_options(call, "worktree.run()", js, |caller, js| {
            let (agent_loop, prompt) = (options::agent_loop(js)?, options::prompt(js)?);
            let (provider, hooks) = (options::provider(js)?, options::hooks(js)?);
            Ok(async move {
                Ok(Json::of(worktree.run(&caller, provider, hooks, prompt, agent_loop).await?))
            })
        })
    }

    #[napi]
    pub fn interactive<'a>(&self, call: &'a Call, js: Unknown<'_>, tty: &Terminal) -> Pending<'a> {
        let (worktree, tty) = (Arc::clone(&self.inner), Arc::clone(&tty.inner));
        async_with_options(call, "worktree.interactive()", js, |caller, js| {
            let prompt = options::prompt(js)?;
            let (provider, hooks) = (options::provider_or_host(js)?, options::hooks(js)?);
            Ok(async move {
                Ok(Json::of(worktree.interactive(&caller, provider, hooks, prompt, &tty).await?))
            })
        })
    }

    #[napi]
    pub fn create_sandbox<'a>(
        &self,
        call: &'a Call,
        js: Unknown<'_>,
    ) -> Pending<'a, SandboxHandle> {
        let worktree = Arc::clone(&self.inner);
        async_with_options(call, "worktree.createSandbox()", js, |caller, js| {
            let setup = options::setup(js, worktree.timeouts)?;
            let provider = options::provider(js)?;
            Ok(async move {
                let inner = Arc::new(worktree.create_sandbox(&caller, provider, setup).await?);
                Ok(SandboxHandle { inner })
            })
        })
    }

    #[napi]
    pub fn close<'a>(&self, call: &'a Call) -> Pending<'a> {
        let worktree = Arc::clone(&self.inner);
        async_export(call, |caller| Ok(async move { Ok(Json::of(worktree.close(&caller).await)) }))
    }
}
