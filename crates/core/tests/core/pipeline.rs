//! The pipeline from end to end, with a scripted agent on the host.

use std::time::Duration;

use sandcastle_core::error::ErrorKind;
use sandcastle_core::run::options::{DEFAULT_VERIFY_TIMEOUT, Hooks, LoopOptions, VerifyOptions};
use sandcastle_core::run::{OpenSandbox, OpenWorktree};

use crate::support::{Fixture, commit, hook, scripted};

fn verified(command: &str, max_repairs: u32) -> LoopOptions {
    let verify = VerifyOptions {
        command: command.into(),
        timeout: DEFAULT_VERIFY_TIMEOUT,
        max_repairs,
        protect: Vec::new(),
        concurrency: None,
    };
    LoopOptions { verify: Some(verify), ..LoopOptions::default() }
}

fn twice() -> LoopOptions {
    LoopOptions { max_iterations: 2.0, ..LoopOptions::default() }
}

fn recorded_hooks(f: &Fixture) -> Hooks {
    Hooks {
        worktree_ready: hook(f.step("worktree-hook")),
        sandbox_ready: hook(f.step("sandbox-hook")),
        ..Hooks::default()
    }
}

#[tokio::test]
async fn the_steps_run_in_order_and_the_target_moves_only_after_the_check() {
    let f = Fixture::new().await;
    let agent = format!("{} && {}", f.step("agent"), commit("a"));
    let check = f.step("check-with-main-at-$(git log -1 --format=%s main)");
    f.run(&[&agent], recorded_hooks(&f), verified(&check, 0)).await.unwrap();
    assert_eq!(
        f.steps(),
        ["worktree-hook", "start", "sandbox-hook", "agent", "check-with-main-at-initial", "close"]
    );
    assert_eq!(f.log("main"), ["initial", "a"]);
}

#[tokio::test]
async fn a_merge_lands_in_the_checkout_and_leaves_no_branch_or_worktree() {
    let f = Fixture::new().await;
    let users_commit = format!("cd '{}' && {}", f.repo.path("").display(), commit("users"));
    let agent = format!("{} && {users_commit}", commit("a"));
    let result = f.run(&[&agent], Hooks::default(), LoopOptions::default()).await.unwrap();

    let subjects: Vec<_> =
        result.git.commits.iter().map(|commit| f.log(&format!("-1 {}", commit.sha))).collect();
    assert_eq!(subjects, [["a"]]);
    assert_eq!(result.git.branch, "main");
    assert_eq!(f.repo.sh("ls; git status --porcelain"), "a\nusers\n");
    assert_eq!((f.branches(), f.worktrees()), (vec!["main".into()], vec![]));
}

#[tokio::test]
async fn a_failed_check_keeps_the_branch_and_leaves_the_target_alone() {
    let f = Fixture::new().await;
    let options = verified("echo broken; exit 1", 0);
    let failure = f.run(&[&commit("a")], Hooks::default(), options).await.unwrap_err();

    assert_eq!(*failure.error.kind, ErrorKind::Verification { output: "broken".into() });
    assert_eq!(f.log("main"), ["initial"]);
    assert_eq!(f.log(&failure.partial.branch.unwrap()), ["initial", "a"]);
    assert_eq!(failure.partial.commits.unwrap().len(), 1);
}

#[tokio::test]
async fn a_repair_runs_in_the_same_sandbox_and_lands_with_its_iteration() {
    let f = Fixture::new().await;
    let options = verified(&format!("{} && test -e fix", f.step("check")), 1);
    let result = f.run(&[&commit("a"), &commit("fix")], Hooks::default(), options).await.unwrap();

    assert_eq!(f.steps(), ["start", "check", "check", "close"]);
    assert_eq!(f.log("main"), ["initial", "a", "fix"]);
    assert_eq!((result.iterations.len(), result.git.commits.len()), (1, 2));
}

#[tokio::test]
async fn a_failed_hook_closes_the_sandbox_and_removes_the_worktree() {
    let f = Fixture::new().await;
    let hooks = Hooks { sandbox_ready: hook("exit 3".into()), ..Hooks::default() };
    let failure = f.run(&[], hooks, LoopOptions::default()).await.unwrap_err();

    assert!(matches!(*failure.error.kind, ErrorKind::Exec { exit_code: Some(3), .. }));
    assert_eq!(f.steps(), ["start", "close"]);
    assert_eq!((f.branches(), f.worktrees()), (vec!["main".into()], vec![]));
}

#[tokio::test]
async fn a_failed_agent_keeps_its_commits_and_its_uncommitted_files() {
    let f = Fixture::new().await;
    let agent = format!("{} && touch draft && exit 1", commit("a"));
    let failure = f.run(&[&agent], Hooks::default(), LoopOptions::default()).await.unwrap_err();

    assert!(matches!(*failure.error.kind, ErrorKind::Agent { .. }));
    assert_eq!(f.steps(), ["start", "close"]);
    assert_eq!(f.log("main"), ["initial"]);
    assert_eq!(f.log(&failure.partial.branch.unwrap()), ["initial", "a"]);
    assert!(failure.partial.preserved_worktree_path.unwrap().join("draft").exists());
}

#[tokio::test]
async fn an_abort_closes_the_sandbox_and_keeps_even_a_clean_worktree() {
    let f = Fixture::new().await;
    let agent = [&*format!("{} && exec sleep 600", f.step("agent"))];
    let abort = async {
        while !f.repo.path(".git/steps").exists() || f.steps().len() < 2 {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        f.caller.cancel.cancel();
    };
    let (outcome, ()) =
        tokio::join!(f.run(&agent, Hooks::default(), LoopOptions::default()), abort);

    let failure = outcome.unwrap_err();
    assert!(failure.error.is_aborted());
    assert_eq!(f.steps(), ["start", "agent", "close"]);
    assert!(failure.partial.preserved_worktree_path.unwrap().exists());
}

#[tokio::test]
async fn run_makes_a_worktree_and_a_sandbox_for_each_iteration() {
    let f = Fixture::new().await;
    f.run(&["true", "true"], recorded_hooks(&f), twice()).await.unwrap();
    assert_eq!(f.steps(), ["worktree-hook", "start", "sandbox-hook", "close"].repeat(2));
}

#[tokio::test]
async fn a_worktree_handle_starts_one_sandbox_for_a_call_and_runs_its_hooks_each_iteration() {
    let f = Fixture::new().await;
    let handle =
        OpenWorktree::create(&f.caller, f.worktree_options(recorded_hooks(&f))).await.unwrap();
    let agent = scripted(&[&commit("a"), &commit("b")]);
    handle.run(&f.caller, f.provider(), recorded_hooks(&f), agent, twice()).await.unwrap();

    assert_eq!(f.steps(), ["worktree-hook", "start", "sandbox-hook", "sandbox-hook", "close"]);
    assert_eq!(f.log("main"), ["initial", "a", "b"]);
    assert_eq!(f.worktrees().len(), 1);
    assert_eq!((handle.close(&f.caller).await, f.worktrees()), (None, vec![]));
}

#[tokio::test]
async fn a_sandbox_handle_is_set_up_once_and_outlives_a_failed_run() {
    let f = Fixture::new().await;
    let options = f.worktree_options(recorded_hooks(&f));
    let handle = OpenSandbox::create(&f.caller, options, f.provider()).await.unwrap();
    handle.run(&f.caller, scripted(&["false"]), LoopOptions::default()).await.unwrap_err();
    let agent = f.step("agent");
    handle.run(&f.caller, scripted(&[&agent, &agent]), twice()).await.unwrap();
    assert_eq!(handle.close(&f.caller).await.unwrap(), None);

    assert_eq!(f.steps(), ["worktree-hook", "start", "sandbox-hook", "agent", "agent", "close"]);
    assert!(f.worktrees().is_empty());
}
