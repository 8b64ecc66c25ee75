//! An attempt at a task: recovering what a kill left, and then the implementer's and reviewer's runs.

use std::sync::Arc;

use super::agent_run::{AgentRun, JobEnd};
use super::claim::Claim;
use super::context::Backlog;
use super::record::{Step, TaskRecord, TaskStore, text_digest};
use super::settle::adopt_pull_request;
use crate::cancel::{Cancel, blocking};
use crate::error::Result;
use crate::forge::Task;
use crate::git::TaskBranch;
use crate::run;

/// A task may itself be why its process is killed, as by using all the memory.
const MAX_KILLS: u32 = 10;

/// Runs agents until the task needs none, or a run fails. Cancelling `cancel` withdraws the task.
pub async fn attempt(
    backlog: &Arc<Backlog>,
    claim: &Arc<Claim>,
    task: &Task,
    cancel: &Cancel,
) -> Result<JobEnd> {
    let retry = backlog.retry(cancel);
    recover(backlog, claim).await?;
    if claim.record().needs_agent() && !retry.run(|| backlog.tracker.is_open(&task.id)).await? {
        return Ok(JobEnd::Withdrawn);
    }
    adopt_pull_request(backlog, claim, task, cancel).await?;
    loop {
        let has_work = Box::pin(prepare_branch(backlog, claim, cancel)).await?;
        if !claim.record().needs_agent() {
            return Ok(JobEnd::Normal);
        }
        claim.edit(|record| record.text_digest = text_digest(task));
        let end = Box::pin(AgentRun::new(backlog, claim, task, cancel).run(has_work)).await;
        claim.save(|record| record.owner = None).await?;
        if let Some(end) = end? {
            return Ok(end);
        }
    }
}

/// Cleans up after a backlog that was killed while it had the task.
async fn recover(backlog: &Backlog, claim: &Claim) -> Result<()> {
    let (record, repo) = (claim.record(), &backlog.repo);
    let Some(owner) = &record.owner else { return Ok(()) };
    // An owner that failed to write the record may be alive, and running other tasks.
    if !repo.locks.is_held(owner) {
        run::recover_from_journal(repo, owner).await;
    }
    run::recover_killed_runs(&backlog.caller, repo).await;
    TaskBranch { repo, name: &record.branch() }.remove_index_lock().await?;
    claim
        .save(|record| {
            (record.owner, record.kills) = (None, record.kills + 1);
            if record.kills >= MAX_KILLS {
                record.give_up(&format!(
                    "The backlog was killed {MAX_KILLS} times while it ran this task."
                ));
            }
        })
        .await
}

/// Notices work that has landed, and starts a branch with no work from the target as it is now.
/// Returns whether the branch has work.
async fn prepare_branch(backlog: &Backlog, claim: &Claim, cancel: &Cancel) -> Result<bool> {
    let (record, repo) = (claim.record(), &*backlog.repo);
    if !record.needs_agent() {
        return Ok(false);
    }
    let (branch, target) =
        (TaskBranch { repo, name: &record.branch() }, backlog.target_tip(cancel).await?);
    let git = repo.reader(&repo.checkout)?;
    let base = match record.base.clone() {
        Some(base) if git.has_commit(&base).await? => base,
        _ => target.clone(),
    };
    let has_work = !branch.commits_beyond(&[&target, &base]).await?.is_empty();
    if backlog.has_landed(&record).await? {
        return claim.save(|record| record.go_to(Step::Close)).await.map(|()| false);
    }
    if has_work && record.base.is_none() && record.review.pull_request.is_none() {
        let store = TaskStore::new(repo);
        let is_rival = |it: &TaskRecord| {
            it.id == record.id
                && it.tracker != record.tracker
                && it.base.is_some()
                && !it.has_landed()
        };
        if blocking(move || Ok(store.records())).await?.iter().any(is_rival) {
            let why = format!(
                "'{}' has the work of another tracker's task. Rename that branch.",
                branch.name
            );
            return claim.save(|record| record.give_up(&why)).await.map(|()| false);
        }
    }
    if !has_work {
        branch.delete_if_within(&target).await?;
        branch.delete_if_within(&base).await?;
    }
    claim.edit(|record| {
        record.target.clone_from(&backlog.target);
        record.base = Some(if has_work && backlog.publisher.is_none() { base } else { target });
        if !has_work {
            (record.step, record.is_agent_done) = (Step::Implement, false);
        } else if record.step == Step::Review && backlog.reviewer.is_none() {
            (record.step, record.is_agent_done) = (Step::Implement, true);
        }
    });
    Ok(has_work)
}
