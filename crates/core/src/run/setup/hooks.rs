//! The steps of set-up that write files: hooks, `copyToWorktree` and submodules.
//!
//! What they write is recorded, so that it isn't later mistaken for the agent's work.

use std::sync::Arc;

use futures_util::FutureExt;

use super::cached_hook::{HookContext, run_or_restore};
use super::sandbox::{ActiveSandbox, SandboxSpec};
use super::worktree::WorkingTree;
use crate::cancel::{Cancel, try_join_cancelling};
use crate::error::{AtPath, Error, ErrorKind, Result};
use crate::events::tail;
use crate::git::{self, CopiedFiles, SetupBaseline};
use crate::process::{Capture, DEFAULT_TAIL_CHARS, Output, ProcessScope, Spawn};
use crate::run::caller::RunContext;
use crate::run::exec::run_with_tail;
use crate::run::options::{Hook, Hooks};
use crate::sandbox::Exec;
use crate::workspace::{self, copy_timed_out};

/// Fills in submodules, copies `copy` in, then runs the `onWorktreeReady` hooks.
pub async fn prepare_worktree(
    context @ RunContext { report, cancel, .. }: RunContext<'_>,
    tree: &WorkingTree,
    copy: &[String],
    Hooks { worktree_ready: hooks, .. }: &Hooks,
) -> Result<()> {
    // A subfolder that holds no tracked file is not checked out.
    let dir = tree.dir();
    tokio::fs::create_dir_all(&dir).await.at("create", &dir)?;
    fill_submodules(context, tree).await?;
    if copy.is_empty() && hooks.is_empty() {
        return Ok(());
    }
    let step = |is_untouched| async move {
        if !copy.is_empty() {
            report.task("Copying to worktree...", copy_in(tree, copy, false, cancel)).await?;
        }
        run_worktree_ready(HookContext { run: context, tree, sandbox: None, is_untouched }, hooks)
            .await
    };
    Box::pin(record_as_setup(context, tree, copy, step)).await
}

/// Makes the copied files work in this sandbox, then runs the `onSandboxReady` hooks.
pub async fn prepare_sandbox(
    context: RunContext<'_>,
    tree: &WorkingTree,
    sandbox: &ActiveSandbox,
    spec: &SandboxSpec,
) -> Result<()> {
    let (sync, root) = (sandbox.sync(context, tree), &sandbox.inner.info().workspace);
    let shares_files = workspace::shares_files(&spec.provider);
    let copied_files = || tree.copied_files.lock().clone();
    let broken_links = sandbox.workspace.broken_links(sync.context, &copied_files()).await?;
    // Such as a Python environment, whose scripts name the folder that it is in.
    let is_misplaced = |copies: &Arc<CopiedFiles>| shares_files && !copies.are_valid_at(root);
    let writes_inside = !spec.hooks.sandbox_ready.is_empty() || !spec.sandbox_copies().is_empty();
    let writes_copies = !broken_links.is_empty() || copied_files().iter().any(is_misplaced);
    if !writes_inside && !writes_copies && spec.hooks.host_ready.is_empty() {
        return Ok(());
    }
    let step = |is_untouched| async move {
        if !broken_links.is_empty() {
            copy_in(tree, &broken_links, true, context.cancel).await?;
        }
        for copies in copied_files().into_iter().filter(is_misplaced).collect::<Vec<_>>() {
            copies.relocate_to(root.clone()).await?;
        }
        let hooks = run_sandbox_ready(
            HookContext { run: context, tree, sandbox: None, is_untouched },
            sandbox,
            spec,
        );
        if shares_files {
            sync.around(hooks.boxed()).await?
        } else {
            hooks.await?
        }
        if shares_files && !spec.hooks.host_ready.is_empty() {
            // A host hook may have switched branch.
            sync.sync_in(&[]).await?;
        }
        if writes_inside && !shares_files {
            // Otherwise these files would come out along with the agent's, and count as its work.
            sync.sync_out().await?;
        }
        Ok(())
    };
    Box::pin(record_as_setup(context, tree, spec.sandbox_copies(), step)).await
}

async fn fill_submodules(context: RunContext<'_>, tree: &WorkingTree) -> Result<()> {
    let RunContext { report, cancel, .. } = context;
    let Some(worktree) = &tree.worktree else { return Ok(()) };
    let empty = git::empty_submodules(worktree).await?;
    if empty.is_empty() {
        return Ok(());
    }
    if !tree.branches.options.submodules {
        let problem = format!("These submodules are empty in the worktree: {}", empty.join(", "));
        report.notice(&format!("{problem}. Pass `submodules: true` to fill them in."));
        return Ok(());
    }
    let fill = |cancel| async move { git::fill_submodules(worktree, &cancel).await };
    report.task("Filling in submodules", tree.with_timeout("Worktree creation", cancel, fill)).await
}

/// Copies `paths` from the user's checkout. With `follows_links`, a link is copied as its target.
async fn copy_in(
    tree: &WorkingTree,
    paths: &[String],
    follows_links: bool,
    cancel: &Cancel,
) -> Result<()> {
    let (worktree, timeout) = (tree.worktree()?, tree.timeouts.copy);
    let copy = |cancel| async move {
        let plan = git::plan_copy(worktree, paths, follows_links, &cancel).await?;
        CopiedFiles::create(plan, &worktree.path, &worktree.path.to_string_lossy(), &cancel).await
    };
    let copied = timeout.run(cancel, copy).await?.ok_or_else(|| copy_timed_out(timeout, paths))?;
    tree.copied_files.lock().push(copied);
    Ok(())
}

/// Saves the edits that `copy` would overwrite, runs `step`, and records what it wrote as set-up's.
///
/// Whatever goes unrecorded counts as work and is kept, so failing to record is no error. `step` is
/// told whether the worktree [is untouched](HookContext::is_untouched).
async fn record_as_setup<F: Future<Output = Result<()>>>(
    RunContext { report, cancel, .. }: RunContext<'_>,
    tree: &WorkingTree,
    copy: &[String],
    step: impl FnOnce(bool) -> F,
) -> Result<()> {
    let Some(worktree) = &tree.worktree else { return step(false).await };
    let (was_alone, timeout) = (tree.is_alone(), tree.timeouts.worktree_create);
    let baseline = timeout.run(cancel, |_| SetupBaseline::take(worktree)).await;
    let Ok(Some(mut baseline)) = baseline else { return step(false).await };
    let is_untouched = was_alone && baseline.is_empty();
    baseline.save_overwritten(worktree, copy, report).await?;
    let outcome = step(is_untouched).await;
    if was_alone && tree.is_alone() {
        timeout.run(cancel, |_| baseline.record(worktree)).await.ok();
    }
    outcome
}

/// Runs the `onWorktreeReady` hooks, in order.
async fn run_worktree_ready(context: HookContext<'_>, hooks: &[Hook]) -> Result<()> {
    if hooks.is_empty() {
        return Ok(());
    }
    let processes = context.tree.hook_processes.get_or_init(|| ProcessScope::new(context.run.host));
    run_on_host(context, hooks, processes).await
}

/// Runs the `onSandboxReady` hooks of both sides concurrently. The first failure stops the others.
async fn run_sandbox_ready(
    context: HookContext<'_>,
    sandbox: &ActiveSandbox,
    SandboxSpec { hooks, serial_hooks, .. }: &SandboxSpec,
) -> Result<()> {
    let siblings = &context.run.cancel.child_token();
    let context = HookContext { run: RunContext { cancel: siblings, ..context.run }, ..context };
    let group_size = if *serial_hooks { usize::MAX } else { 1 };
    let mut steps = Vec::new();
    for group in hooks.host_ready.chunks(group_size) {
        let processes = sandbox.hook_processes.get_or_init(|| ProcessScope::new(context.run.host));
        steps.push(run_on_host(context, group, processes).boxed());
    }
    let inside = HookContext { sandbox: Some(sandbox), ..context };
    for hook in &hooks.sandbox_ready {
        steps.push(
            run_or_restore(inside, hook, run_in_sandbox(hook, sandbox, siblings).boxed()).boxed(),
        );
    }
    try_join_cancelling(siblings, steps).await.map(drop)
}

/// Runs `hooks` in order, with the host's own environment and not `.env`. What they leave running
/// is killed with `processes`.
async fn run_on_host(
    context: HookContext<'_>,
    hooks: &[Hook],
    processes: &ProcessScope,
) -> Result<()> {
    let HookContext { run: RunContext { host, cancel, .. }, tree, .. } = context;
    for hook @ Hook { command, timeout, .. } in hooks {
        let mut env = host.env.clone();
        processes.add_to(&mut env);
        let start = |stdout, cancel| async move {
            let capture = Capture::new(stdout, DEFAULT_TAIL_CHARS);
            Spawn::shell(command, tree.dir(), env).run(capture, &cancel).await
        };
        let run = async move {
            let outcome = run_with_tail(command, *timeout, cancel, start).await?;
            check(hook, outcome, "Host hook", |code| {
                format!("Host hook failed: {command} (exit {code})")
            })
        };
        run_or_restore(context, hook, run.boxed()).await?;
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
