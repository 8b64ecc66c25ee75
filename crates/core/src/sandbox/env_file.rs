//! Passes environment variables to a sandbox whose `exec` takes none.
//!
//! They may be secrets, so they go in a private file that the command loads and deletes.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;

use super::{Exec, Sandbox};
use crate::cancel::{self, Cancel, Timeout};
use crate::error::{AtPath, Error, Result};
use crate::process::shell::quote;
use crate::process::{Env, Host, Output, Stdin, os};

const DELIVERY_TIMEOUT: Timeout = Timeout::seconds(30.0);
const NOT_DELIVERED: &str = "cannot pass the agent's env. The sandbox needs mktemp, and the \
    provider a working copy into it or `stdin`. Or set the variables in the provider's env";

#[derive(Default)]
pub struct EnvFile {
    /// Shell code to put before the command.
    pub prelude: String,
    /// Keeps the host's copy until the command ends, if the sandbox reads that copy.
    _folder: Option<TempDir>,
}

pub struct EnvLoader {
    host: Arc<Host>,
    /// Whether copying into the sandbox has worked, so that later copies need no check.
    can_copy: AtomicBool,
}

impl EnvLoader {
    pub fn new(host: &Arc<Host>) -> Self {
        Self { host: Arc::clone(host), can_copy: AtomicBool::new(false) }
    }

    pub async fn write(
        &self,
        sandbox: &dyn Sandbox,
        env: &Env,
        cancel: &Cancel,
    ) -> Result<EnvFile> {
        // A provider that runs commands on the host may pass on all of `process.env`.
        let unset: String =
            self.host.dropped_git_variables.iter().map(|name| format!("unset {name}; ")).collect();
        if env.is_empty() {
            return Ok(EnvFile { prelude: unset, _folder: None });
        }
        let exports: String =
            env.iter().map(|(key, value)| format!("export {key}={}\n", quote(value))).collect();
        let folder = self.host.private_temp_dir()?;
        let file = folder.path().join("env");
        tokio::fs::write(&file, &exports).await.at("write", &file)?;
        // World-readable, since some providers keep the owner in a copy. Its folder is private.
        os::set_mode(&file, 0o644).at("write", &file)?;

        let deliver = |cancel| async move { self.deliver(sandbox, &file, exports, &cancel).await };
        let inside = DELIVERY_TIMEOUT.run(cancel, deliver).await?.flatten();
        let inside = inside.ok_or_else(|| Error::plain(NOT_DELIVERED))?;
        let is_on_host = Path::new(&inside) == folder.path();
        let inside = quote(&inside);
        Ok(EnvFile {
            prelude: format!("{unset}. {inside}/env; rm -f {inside}/env; rmdir {inside}; "),
            _folder: is_on_host.then_some(folder),
        })
    }

    /// Makes `file` readable in the sandbox, and returns its folder there. Tries the host's path, a
    /// copy, and then stdin. Stdin is last, since `cat` hangs if the provider doesn't pass it on.
    async fn deliver(
        &self,
        sandbox: &dyn Sandbox,
        file: &Path,
        exports: String,
        cancel: &Cancel,
    ) -> Result<Option<String>> {
        let run = |command: String, stdin| {
            let cwd = Some(sandbox.info().workspace.clone());
            sandbox.exec(Exec { cwd, stdin, ..Exec::new(command) }, cancel)
        };
        let on_host = file.parent().unwrap_or(file).to_string_lossy();
        let find = format!("[ -r {0}/env ] && echo {0} || mktemp -d", quote(&on_host));
        let Output { exit_code: 0, stdout, .. } = run(find, Stdin::Closed).await? else {
            return Ok(None);
        };
        let Some(folder) = stdout.trim().lines().last() else { return Ok(None) };
        if folder == on_host {
            return Ok(Some(folder.into()));
        }

        let inside = format!("{folder}/env");
        let check = format!("[ -s {0} ] && [ -r {0} ]", quote(&inside));
        if sandbox.copy_file_in(file, &inside, cancel).await.is_ok()
            && (self.can_copy.load(Ordering::SeqCst)
                || run(check.clone(), Stdin::Closed).await?.exit_code == 0)
        {
            self.can_copy.store(true, Ordering::SeqCst);
            return Ok(Some(folder.into()));
        }
        cancel::check(cancel)?;
        let write = format!("rm -f {0} && cat >{0} && {check}", quote(&inside));
        Ok((run(write, Stdin::bytes(exports)).await?.exit_code == 0).then(|| folder.into()))
    }
}
