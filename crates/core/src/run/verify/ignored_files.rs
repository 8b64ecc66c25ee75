//! The ignored files that a speculative check adds. Built from work that did not land, they could
//! decide the next check. The sandbox finds them, since the host may not see them.

use std::time::Duration;

use crate::cancel::{Cancel, Timeout, with_grace};
use crate::error::Result;
use crate::process::os;
use crate::sandbox::{Exec, Sandbox, mount_table};
use crate::workspace::script;

/// After an abort, since a handle's next run gets the same files.
const GRACE: Duration = Duration::from_secs(5);

pub struct AddedFiles<'a> {
    sandbox: &'a dyn Sandbox,
    timeout: Timeout,
    cancel: &'a Cancel,
    pathspecs: Vec<String>,
}

impl<'a> AddedFiles<'a> {
    /// Notes what is there. `None` if the sandbox can't.
    pub async fn before_check(
        sandbox: &'a dyn Sandbox,
        timeout: Timeout,
        cancel: &'a Cancel,
    ) -> Result<Option<Self>> {
        let list = |cancel| async move { mount_table::in_workspace(sandbox, &cancel).await };
        let Some(mounts) = timeout.run(cancel, list).await? else { return Ok(None) };
        // What appears in a mount may be the user's, or another run's.
        let mounts = mounts.iter().map(|it| format!(":(exclude,literal){}", os::linux_path(it)));
        let pathspecs = [".".to_owned()].into_iter().chain(mounts).collect();
        let files = Self { sandbox, timeout, cancel, pathspecs };
        Ok(files.run("before").await.then_some(files))
    }

    /// What appears from now on is not the check's, and stays.
    pub async fn after_check(self) -> Option<Self> {
        self.run("after").await.then_some(self)
    }

    pub async fn remove(self) {
        self.run("remove").await;
    }

    /// Returns whether it succeeded.
    async fn run(&self, action: &str) -> bool {
        let Self { sandbox, timeout, cancel, .. } = *self;
        let args = [action].into_iter().chain(self.pathspecs.iter().map(String::as_str));
        let cwd = Some(sandbox.info().workspace.clone());
        let exec = Exec { cwd, ..script::exec(include_str!("ignored_files.sh"), args) };
        let run = |cancel| async move { sandbox.exec(exec, &cancel).await };
        let ended = with_grace(cancel, GRACE, async |cancel| timeout.run(&cancel, run).await).await;
        matches!(ended, Ok(Some(output)) if output.exit_code == 0)
    }
}
