//! The context of a call: its Node thread, a snapshot of the environment, and the console.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use napi::Env;
use napi::bindgen_prelude::{Unknown, block_on};
use napi_derive::napi;
use sandcastle_core::events::Console;
use sandcastle_core::process::{self, CleanupRegistry, Sweeper, os};
use sandcastle_core::run::Caller;
use sandcastle_core::secrets;
use tokio::time::timeout;

use super::callback::Callback;
use super::value::{Js, Json};

/// How long an exiting process waits for clean-up. The sweeper does whatever is left.
const EXIT_TIMEOUT: Duration = Duration::from_secs(8);

/// Node's main thread, or a worker. Each has its own clean-up registry.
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

    /// Stops everything, and returns notices for the user. This is the only export that blocks,
    /// since an exiting process runs no more promises.
    #[napi(catch_unwind)]
    pub fn shut_down(&self) -> Vec<String> {
        clean_up(&self.registry)
    }
}

fn clean_up(registry: &CleanupRegistry) -> Vec<String> {
    block_on(async { timeout(EXIT_TIMEOUT, registry.run_all()).await }).unwrap_or_default()
}

/// Reads what `encode()` in `js/host.ts` writes.
fn decode_env(text: &str) -> process::Env {
    let mut fields = text.split_terminator('\0').map(str::to_owned);
    os::environment(std::iter::from_fn(|| fields.next().zip(fields.next())))
}

/// A snapshot of the working directory and the environment, which many calls may share.
#[napi]
pub struct HostSnapshot {
    host: Arc<process::Host>,
    write: Callback<()>,
}

#[napi]
impl HostSnapshot {
    #[napi(constructor, catch_unwind)]
    pub fn new(thread: &NodeThread, cwd: String, variables: String) -> Self {
        let env = decode_env(&variables);
        secrets::register(&env);
        let host = Arc::new(process::Host::new(env, cwd.into(), Arc::clone(&thread.registry)));
        Self { host, write: thread.write.clone() }
    }
}

/// One call into the addon, which the facade can abort.
#[napi]
pub struct Call {
    pub(crate) caller: Caller,
    /// The thread that made the call, which a JavaScript object can't leave.
    pub(super) env: Env,
}

#[napi]
impl Call {
    #[napi(constructor, catch_unwind)]
    pub fn new(env: &Env, snapshot: &HostSnapshot, has_colour: bool) -> Self {
        let (host, write) = (Arc::clone(&snapshot.host), snapshot.write.clone());
        let console = Arc::new(JsConsole { write, has_colour, needs_flush: false.into() });
        let cancel = host.cleanup.exiting.child_token();
        Self { caller: Caller { host, console, cancel }, env: *env }
    }

    #[napi]
    pub fn abort(&self) {
        self.caller.cancel.cancel();
    }
}

/// Writes to the script's stdout and stderr, through `write()` in `js/host.ts`.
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

    /// Calls run in order, so an empty write returns only after all earlier ones.
    async fn flush(&self) {
        if self.needs_flush.swap(false, Ordering::SeqCst) {
            self.write.call(Json::of(["stdout", ""])).await.ok();
        }
    }
}
