//! What a call knows of the Node process that makes it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use napi::Env;
use napi::bindgen_prelude::{Buffer, Unknown, block_on};
use napi_derive::napi;

use super::callback::Callback;
use super::outcome::{Json, Outcome, Pending, async_export, sync_export};
use super::value::Js;
use sandcastle_core::error::Error;
use sandcastle_core::events::Console;
use sandcastle_core::process::{self, CleanupRegistry, Sweeper, os};
use sandcastle_core::run::{self, Caller};
use sandcastle_core::secrets;

/// How long an exiting process waits for clean-up. What is left then falls to the watcher.
const EXIT_TIMEOUT: Duration = Duration::from_secs(8);

/// One JavaScript environment: the main thread or a worker.
#[napi]
pub struct NodeThread {
    registry: Arc<CleanupRegistry>,
    write: Callback<()>,
}

#[napi]
impl NodeThread {
    #[napi(constructor, catch_unwind)]
    pub fn new(
        env: &Env,
        sweeper: Vec<String>,
        variables: String,
        write: Unknown<'_>,
    ) -> napi::Result<Self> {
        let argv = sweeper.into_iter().map(Into::into).collect();
        let registry = CleanupRegistry::new(Some(Sweeper { argv, env: decode_env(&variables) }));
        // A worker that is terminated gets no `exit` event.
        env.add_env_cleanup_hook(Arc::clone(&registry), |registry| drop(clean_up(&registry)))?;
        let write = Callback::read(&Js::new(write, "write"))
            .map_err(|error| napi::Error::from_reason(error.message))?;
        Ok(Self { registry, write })
    }

    /// Stops everything, and returns what the user should be told. The one call that blocks: an
    /// exiting process runs no more promises.
    #[napi(catch_unwind)]
    pub fn shut_down(&self) -> Vec<String> {
        clean_up(&self.registry)
    }
}

/// Reads what `encode()` in `js/host.ts` writes.
fn decode_env(text: &str) -> process::Env {
    let mut fields = text.split_terminator('\0').map(str::to_owned);
    os::environment(std::iter::from_fn(|| fields.next().zip(fields.next())))
}

fn clean_up(registry: &CleanupRegistry) -> Vec<String> {
    block_on(async {
        tokio::time::timeout(EXIT_TIMEOUT, registry.run_all()).await.unwrap_or_default()
    })
}

#[napi]
pub struct Host {
    inner: Arc<process::Host>,
    write: Callback<()>,
}

#[napi]
impl Host {
    #[napi(constructor, catch_unwind)]
    pub fn new(thread: &NodeThread, cwd: String, variables: String) -> Self {
        let (env, registry) = (decode_env(&variables), Arc::clone(&thread.registry));
        secrets::register(&env);
        let inner = Arc::new(process::Host::new(env, cwd.into(), registry));
        Self { inner, write: thread.write.clone() }
    }
}

#[napi]
pub struct Call {
    pub(crate) caller: Caller,
}

#[napi]
impl Call {
    #[napi(constructor, catch_unwind)]
    pub fn new(host: &Host, has_colour: bool) -> Self {
        let console = JsConsole {
            write: host.write.clone(),
            has_colour,
            needs_flush: AtomicBool::new(false),
        };
        let cancel = host.inner.cleanup.exiting.child_token();
        let host = Arc::clone(&host.inner);
        Self { caller: Caller { host, console: Arc::new(console), cancel } }
    }

    #[napi]
    pub fn abort(&self) {
        self.caller.cancel.cancel();
    }
}

struct JsConsole {
    write: Callback<()>,
    has_colour: bool,
    needs_flush: AtomicBool,
}

impl JsConsole {
    fn send(&self, stream: &str, text: &str) {
        self.write.send(Json::of([stream, &secrets::redact(text)]));
        self.needs_flush.store(true, Ordering::SeqCst);
    }
}

#[async_trait]
impl Console for JsConsole {
    fn out(&self, text: String) {
        self.send("stdout", &text);
    }

    fn log(&self, line: String) {
        self.send("log", &line);
    }

    fn err(&self, text: String) {
        self.send("stderr", &text);
    }

    fn has_colour(&self) -> bool {
        self.has_colour
    }

    async fn flush(&self) {
        if self.needs_flush.swap(false, Ordering::SeqCst) {
            self.write.call(Json::of(["stdout", ""])).await.ok();
        }
    }
}

#[napi]
pub struct Terminal {
    pub(crate) inner: Arc<process::Terminal>,
}

#[napi]
impl Terminal {
    /// Keys that no program used.
    #[napi]
    pub fn take_unread(&self) -> Buffer {
        self.inner.take_unread().into()
    }
}

#[napi]
pub fn open_terminal(call: &Call, streams: Unknown<'_>, typed_ahead: Buffer) -> Outcome<Terminal> {
    sync_export(|| {
        let streams = Js::options(streams)?;
        let fd = |name| {
            let fd =
                streams.get(name)?.get("fd")?.count().ok().and_then(|fd| i32::try_from(fd).ok());
            fd.ok_or_else(|| {
                Error::plain(format!(
                    "{name} must be a stream with a file descriptor, such as process.{name}"
                ))
            })
        };
        let registry = Arc::clone(&call.caller.host.cleanup);
        let terminal = process::Terminal::open(
            [fd("stdin")?, fd("stdout")?, fd("stderr")?],
            typed_ahead.to_vec(),
            registry,
        )?;
        Ok(Terminal { inner: Arc::new(terminal) })
    })
}

#[napi]
pub fn sweep<'env>(env: &'env Env, call: &Call, lists: String) -> Pending<'env, ()> {
    async_export(env, call, |caller| {
        Ok(async move {
            run::sweep_until_done(&caller.host, &lists).await;
            Ok(())
        })
    })
}
