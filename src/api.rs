//! The entry points: `run()`, `interactive()`, the two handles, the command and the sweeper.

use std::sync::Arc;

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::run::{self as pipeline, OpenSandbox, OpenWorktree};

use crate::js::{Call, Json, Pending, Terminal, async_export, async_with_options};
use crate::options;
use crate::running_sandbox::ExecCall;

#[napi]
pub fn run<'a>(call: &'a Call, given: Unknown<'_>) -> Pending<'a, Json> {
    async_with_options(call, "run()", given, |caller, given| {
        let (agent_loop, provider) = (options::agent_loop(given)?, options::provider(given)?);
        let (worktree, prompt) = (options::worktree(given, &provider)?, options::prompt(given)?);
        Ok(async move {
            let run = Box::pin(pipeline::run(&caller, worktree, provider, prompt, agent_loop));
            Ok(Json::of(run.await?))
        })
    })
}

#[napi]
pub fn interactive<'a>(
    call: &'a Call,
    given: Unknown<'_>,
    terminal: &Terminal,
) -> Pending<'a, Json> {
    async_with_options(call, "interactive()", given, |caller, given| {
        let (provider, terminal) = (options::provider_or_host(given)?, Arc::clone(&terminal.inner));
        let (worktree, prompt) = (options::worktree(given, &provider)?, options::prompt(given)?);
        Ok(async move {
            let session = pipeline::interactive(&caller, worktree, provider, prompt, &terminal);
            Ok(Json::of(session.await?))
        })
    })
}

#[napi]
pub fn cli(call: &Call, argv: Vec<String>) -> Pending<'_, i32> {
    async_export(call, |caller| Ok(async move { Ok(sandcastle_cli::main(&caller, argv).await) }))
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
pub fn create_sandbox<'a>(call: &'a Call, given: Unknown<'_>) -> Pending<'a, SandboxHandle> {
    async_with_options(call, "createSandbox()", given, |caller, given| {
        let worktree = options::worktree_with(given, options::named_branch(given)?)?;
        let provider = options::provider(given)?;
        Ok(async move {
            let sandbox = OpenSandbox::create(&caller, worktree, provider).await?;
            Ok(SandboxHandle { inner: Arc::new(sandbox) })
        })
    })
}

#[napi]
pub fn create_worktree<'a>(call: &'a Call, given: Unknown<'_>) -> Pending<'a, WorktreeHandle> {
    async_with_options(call, "createWorktree()", given, |caller, given| {
        let worktree = options::worktree_with(given, options::worktree_strategy(given)?)?;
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
    pub fn run<'a>(&self, call: &'a Call, given: Unknown<'_>) -> Pending<'a, Json> {
        let sandbox = Arc::clone(&self.inner);
        async_with_options(call, "sandbox.run()", given, |caller, given| {
            let (agent_loop, prompt) = (options::agent_loop(given)?, options::prompt(given)?);
            Ok(async move { Ok(Json::of(sandbox.run(&caller, prompt, agent_loop).await?)) })
        })
    }

    #[napi]
    pub fn interactive<'a>(
        &self,
        call: &'a Call,
        given: Unknown<'_>,
        terminal: &Terminal,
    ) -> Pending<'a, Json> {
        let (sandbox, terminal) = (Arc::clone(&self.inner), Arc::clone(&terminal.inner));
        async_with_options(call, "sandbox.interactive()", given, |caller, given| {
            let prompt = options::prompt(given)?;
            Ok(async move { Ok(Json::of(sandbox.interactive(&caller, prompt, &terminal).await?)) })
        })
    }

    #[napi]
    pub fn exec<'a>(
        &self,
        call: &'a Call,
        command: Unknown<'_>,
        given: Unknown<'_>,
    ) -> Pending<'a, Json> {
        let sandbox = Arc::clone(&self.inner);
        async_with_options(call, "sandbox.exec()", given, |caller, given| {
            let exec = ExecCall::read(command, given)?;
            Ok(async move { exec.run(&caller.cancel, |exec| sandbox.exec(&caller, exec)).await })
        })
    }

    #[napi]
    pub fn close<'a>(&self, call: &'a Call) -> Pending<'a, Json> {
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
    pub fn run<'a>(&self, call: &'a Call, given: Unknown<'_>) -> Pending<'a, Json> {
        let worktree = Arc::clone(&self.inner);
        async_with_options(call, "worktree.run()", given, |caller, given| {
            let (agent_loop, prompt) = (options::agent_loop(given)?, options::prompt(given)?);
            let (provider, hooks) = (options::provider(given)?, options::hooks(given)?);
            Ok(async move {
                Ok(Json::of(worktree.run(&caller, provider, hooks, prompt, agent_loop).await?))
            })
        })
    }

    #[napi]
    pub fn interactive<'a>(
        &self,
        call: &'a Call,
        given: Unknown<'_>,
        terminal: &Terminal,
    ) -> Pending<'a, Json> {
        let (worktree, terminal) = (Arc::clone(&self.inner), Arc::clone(&terminal.inner));
        async_with_options(call, "worktree.interactive()", given, |caller, given| {
            let prompt = options::prompt(given)?;
            let (provider, hooks) = (options::provider_or_host(given)?, options::hooks(given)?);
            Ok(async move {
                let session = worktree.interactive(&caller, provider, hooks, prompt, &terminal);
                Ok(Json::of(session.await?))
            })
        })
    }

    #[napi]
    pub fn create_sandbox<'a>(
        &self,
        call: &'a Call,
        given: Unknown<'_>,
    ) -> Pending<'a, SandboxHandle> {
        let worktree = Arc::clone(&self.inner);
        async_with_options(call, "worktree.createSandbox()", given, |caller, given| {
            let setup = options::setup(given, worktree.timeouts)?;
            let provider = options::provider(given)?;
            Ok(async move {
                let sandbox = worktree.create_sandbox(&caller, provider, setup).await?;
                Ok(SandboxHandle { inner: Arc::new(sandbox) })
            })
        })
    }

    #[napi]
    pub fn close<'a>(&self, call: &'a Call) -> Pending<'a, Json> {
        let worktree = Arc::clone(&self.inner);
        async_export(call, |caller| Ok(async move { Ok(Json::of(worktree.close(&caller).await)) }))
    }
}
