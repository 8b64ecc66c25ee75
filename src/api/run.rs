//! `run`, `interactive`, `createSandbox` and `createWorktree`, and the handles' methods.

use std::sync::Arc;

use napi::Env;
use napi::bindgen_prelude::Unknown;
use napi_derive::napi;

use crate::builtin::provider::ExecCall;
use crate::js::Js;
use crate::js::async_with_options;
use crate::js::{Call, Terminal};
use crate::js::{Json, Pending, async_export};
use crate::{custom, options};
use sandcastle_core::error::Result;
use sandcastle_core::run::options::{BranchStrategy, PromptOptions};
use sandcastle_core::run::{self as pipeline, OpenSandbox, OpenWorktree};
use sandcastle_core::sandbox::{Provider, host};

fn provider(options: &Js<'_>) -> Result<Provider> {
    custom::launcher::provider(&options.get("sandbox")?)
}

fn provider_or_host(options: &Js<'_>) -> Result<Provider> {
    Ok(options
        .optional("sandbox", custom::launcher::provider)?
        .unwrap_or_else(host::default_provider))
}

#[napi]
pub fn run<'env>(env: &'env Env, call: &Call, options: Unknown<'_>) -> Pending<'env, Json> {
    async_with_options(env, call, "run()", options, |caller, options| {
        let (looping, provider) = (options::agent_loop(options)?, provider(options)?);
        let place = options::workspace(options, provider.files)?;
        let brief = PromptOptions {
            allows_prompt_and_file: place.max_parallel.is_some(),
            ..options::prompt(options)?
        };
        Ok(async move {
            Box::pin(pipeline::run(&caller, place, provider, brief, looping)).await.map(Json::of)
        })
    })
}

#[napi]
pub fn interactive<'env>(
    env: &'env Env,
    call: &Call,
    options: Unknown<'_>,
    terminal: &Terminal,
) -> Pending<'env, Json> {
    async_with_options(env, call, "interactive()", options, |caller, options| {
        let (provider, terminal) = (provider_or_host(options)?, Arc::clone(&terminal.inner));
        let (place, brief) =
            (options::workspace(options, provider.files)?, options::prompt(options)?);
        Ok(async move {
            pipeline::interactive(&caller, place, provider, brief, &terminal).await.map(Json::of)
        })
    })
}

#[napi]
pub fn create_sandbox<'env>(
    env: &'env Env,
    call: &Call,
    options: Unknown<'_>,
) -> Pending<'env, SandboxHandle> {
    async_with_options(env, call, "createSandbox()", options, |caller, options| {
        let (place, provider) = (
            options::workspace_with(options, options::named_branch(options)?)?,
            provider(options)?,
        );
        Ok(
            async move { OpenSandbox::create(&caller, place, provider).await.map(SandboxHandle::from) },
        )
    })
}

#[napi]
pub fn create_worktree<'env>(
    env: &'env Env,
    call: &Call,
    options: Unknown<'_>,
) -> Pending<'env, WorktreeHandle> {
    async_with_options(env, call, "createWorktree()", options, |caller, options| {
        let strategy = options.get("branchStrategy")?;
        let place = match strategy.if_present(options::strategy)? {
            None | Some(BranchStrategy::Head) => {
                return Err(strategy.invalid(
                    r#""merge-to-head" or { type: "branch", branch }, as "head" has no worktree"#,
                ));
            }
            Some(strategy) => options::workspace_with(options, strategy)?,
        };
        Ok(async move {
            Ok(WorktreeHandle { inner: Arc::new(OpenWorktree::create(&caller, place).await?) })
        })
    })
}

#[napi]
pub struct SandboxHandle {
    inner: Arc<OpenSandbox>,
}

impl From<OpenSandbox> for SandboxHandle {
    fn from(sandbox: OpenSandbox) -> Self {
        Self { inner: Arc::new(sandbox) }
    }
}

#[napi]
impl SandboxHandle {
    #[napi(getter)]
    pub fn info(&self) -> Json {
        Json::of(&self.inner.info)
    }

    #[napi]
    pub fn run<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        options: Unknown<'_>,
    ) -> Pending<'env, Json> {
        async_with_options(env, call, "sandbox.run()", options, |caller, options| {
            let sandbox = Arc::clone(&self.inner);
            let (looping, brief) = (options::agent_loop(options)?, options::prompt(options)?);
            Ok(async move { sandbox.run(&caller, brief, looping).await.map(Json::of) })
        })
    }

    #[napi]
    pub fn interactive<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        options: Unknown<'_>,
        terminal: &Terminal,
    ) -> Pending<'env, Json> {
        async_with_options(env, call, "sandbox.interactive()", options, |caller, options| {
            let (sandbox, terminal) = (Arc::clone(&self.inner), Arc::clone(&terminal.inner));
            let brief = options::prompt(options)?;
            Ok(async move { sandbox.interactive(&caller, brief, &terminal).await.map(Json::of) })
        })
    }

    #[napi]
    pub fn exec<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        command: Unknown<'_>,
        options: Unknown<'_>,
    ) -> Pending<'env, Json> {
        async_with_options(env, call, "sandbox.exec()", options, |caller, options| {
            let (sandbox, exec) = (Arc::clone(&self.inner), ExecCall::read(command, options)?);
            Ok(async move { exec.run(&caller.cancel, |exec| sandbox.exec(&caller, exec)).await })
        })
    }

    #[napi]
    pub fn close<'env>(&self, env: &'env Env, call: &Call) -> Pending<'env, Json> {
        let sandbox = Arc::clone(&self.inner);
        async_export(env, call, |caller| {
            Ok(async move { sandbox.close(&caller).await.map(Json::of) })
        })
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
    pub fn run<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        options: Unknown<'_>,
    ) -> Pending<'env, Json> {
        async_with_options(env, call, "worktree.run()", options, |caller, options| {
            let worktree = Arc::clone(&self.inner);
            let (looping, brief) = (options::agent_loop(options)?, options::prompt(options)?);
            let (provider, hooks) = (provider(options)?, options::hooks(options)?);
            Ok(
                async move {
                    worktree.run(&caller, provider, hooks, brief, looping).await.map(Json::of)
                },
            )
        })
    }

    #[napi]
    pub fn interactive<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        options: Unknown<'_>,
        terminal: &Terminal,
    ) -> Pending<'env, Json> {
        async_with_options(env, call, "worktree.interactive()", options, |caller, options| {
            let (worktree, terminal) = (Arc::clone(&self.inner), Arc::clone(&terminal.inner));
            let (brief, provider, hooks) =
                (options::prompt(options)?, provider_or_host(options)?, options::hooks(options)?);
            Ok(async move {
                worktree.interactive(&caller, provider, hooks, brief, &terminal).await.map(Json::of)
            })
        })
    }

    #[napi]
    pub fn create_sandbox<'env>(
        &self,
        env: &'env Env,
        call: &Call,
        options: Unknown<'_>,
    ) -> Pending<'env, SandboxHandle> {
        async_with_options(env, call, "worktree.createSandbox()", options, |caller, options| {
            let worktree = Arc::clone(&self.inner);
            let (setup, provider) =
                (options::setup(options, worktree.timeouts)?, provider(options)?);
            Ok(async move {
                worktree.create_sandbox(&caller, provider, setup).await.map(SandboxHandle::from)
            })
        })
    }

    #[napi]
    pub fn close<'env>(&self, env: &'env Env, call: &Call) -> Pending<'env, Json> {
        let worktree = Arc::clone(&self.inner);
        async_export(env, call, |caller| {
            Ok(async move { Ok(Json::of(worktree.close(&caller).await)) })
        })
    }
}
