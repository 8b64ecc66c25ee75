//! Running the user's hooks.

use std::path::Path;

use futures_util::FutureExt;

use super::sandbox::{ActiveSandbox, SandboxSpec};
use super::worktree::WorkingTree;
use crate::cancel::{Cancel, try_join_cancelling};
use crate::error::{Error, ErrorKind, Result};
use crate::events::tail;
use crate::git;
use crate::process::{Capture, DEFAULT_TAIL_CHARS, Host, Output, ProcessScope, Spawn};
use crate::run::caller::RunContext;
use crate::run::exec::run_with_tail;
use crate::run::options::Hook;
use crate::sandbox::Exec;

/// Runs the `onWorktreeReady` hooks, in order.
pub async fn run_worktree_ready(tree: &WorkingTree, hooks: &[Hook], cancel: &Cancel) -> Result<()> {
    if hooks.is_empty() {
        return Ok(());
    }
    let repo = &tree.branches.repo;
    let processes = tree.hook_processes.get_or_init(|| ProcessScope::new(&repo.host));
    run_on_host(hooks, &repo.host, &tree.dir(), processes, cancel).await?;
    git::approve_settings(repo).await
}

/// Runs the `onSandboxReady` hooks of both sides concurrently. The first failure stops the others.
pub async fn run_sandbox_ready(
    RunContext { host, cancel, .. }: RunContext<'_>,
    tree: &WorkingTree,
    sandbox: &ActiveSandbox,
    SandboxSpec { hooks, serial_hooks, .. }: &SandboxSpec,
) -> Result<()> {
    let (dir, siblings) = (&tree.dir(), &cancel.child_token());
    let group_size = if *serial_hooks { usize::MAX } else { 1 };
    let mut steps = Vec::new();
    for group in hooks.host_ready.chunks(group_size) {
        let processes = sandbox.hook_processes.get_or_init(|| ProcessScope::new(host));
        steps.push(run_on_host(group, host, dir, processes, siblings).boxed());
    }
    for hook in &hooks.sandbox_ready {
        steps.push(run_in_sandbox(hook, sandbox, siblings).boxed());
    }
    let outcome = try_join_cancelling(siblings, steps).await;
    if !hooks.host_ready.is_empty() {
        git::approve_settings(&tree.branches.repo).await?;
    }
    outcome.map(drop)
}

/// Runs `hooks` in order, with the host's own environment and not `.env`. What they leave running
/// is killed with `processes`.
async fn run_on_host(
    hooks: &[Hook],
    host: &Host,
    dir: &Path,
    processes: &ProcessScope,
    cancel: &Cancel,
) -> Result<()> {
    for hook @ Hook { command, timeout, .. } in hooks {
        let mut env = host.env.clone();
        processes.add_to(&mut env);
        let start = |stdout, cancel| async move {
            let capture = Capture::new(stdout, DEFAULT_TAIL_CHARS);
            Spawn::shell(command, dir, env).run(capture, &cancel).await
        };
        let outcome = run_with_tail(command, *timeout, cancel, start).await?;
        let headline = |code| format!("Host hook failed: {command} (exit {code})");
        check(hook, outcome, "Host hook", headline)?;
    }
    Ok(())
}

async fn run_in_sandbox(hook: &Hook, sandbox: &ActiveSandbox, cancel: &Cancel) -> Result<()> {
    let (command, sudo) = (&hook.command, hook.sudo);
    let start = |stdout, cancel| async move {
        sandbox.inner.exec(Exec { sudo, stdout, ..sandbox.command(command) }, &cancel).await
    };
    let outcome = run_with_tail(command, hook.timeout, cancel, start).await?;
    check(hook, outcome, "Hook", |code| format!("Command failed (exit {code}): {command}"))
}

/// Turns a hook's timeout or non-zero exit into an error that ends with its output.
fn check(
    hook: &Hook,
    (output, streamed): (Option<Output>, String),
    noun: &str,
    exit_headline: impl FnOnce(i32) -> String,
) -> Result<()> {
    let (command, timeout) = (hook.command.clone(), hook.timeout);
    let (kind, headline) = match output.as_ref().map(|output| output.exit_code) {
        Some(0) => return Ok(()),
        Some(code) => (ErrorKind::Exec { command, exit_code: Some(code) }, exit_headline(code)),
        None => {
            let advice = "Raise its timeoutMs if it needs longer.";
            let headline = format!("{noun} '{command}' timed out after {timeout}. {advice}");
            (ErrorKind::HookTimeout { timeout_ms: timeout.ms, command }, headline)
        }
    };
    let mut output = output.unwrap_or_default();
    if output.stdout.is_empty() {
        output.stdout = streamed;
    }
    Err(Error::new(kind, tail::with_output(&headline, &output)))
}
