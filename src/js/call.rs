//! The context of a call: the Node thread that makes it, and a snapshot of the environment.

use std::sync::Arc;
use std::time::Duration;

use napi::Env;
use napi::bindgen_prelude::{Unknown, block_on};
use napi_derive::napi;
use sandcastle_core::process::{self, CleanupRegistry, Sweeper, os};
use sandcastle_core::run::Caller;
use sandcastle_core::secrets;

use super::callback::Callback;
use super::console::JsConsole;
use super::value::Js;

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
    block_on(async {
        tokio::time::timeout(EXIT_TIMEOUT, registry.run_all()).await.unwrap_or_default()
    })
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
        let console = Arc::new(JsConsole::new(snapshot.write.clone(), has_colour));
        let host = Arc::clone(&snapshot.host);
        let cancel = host.cleanup.exiting.child_token();
        Self { caller: Caller { host, console, cancel }, env: *env }
    }

    #[napi]
    pub fn abort(&self) {
        self.caller.cancel.cancel();
    }
}
