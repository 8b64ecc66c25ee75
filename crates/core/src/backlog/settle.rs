//! The steps of a task that need no agent: its pull request, closing it, and asking for a person.

use jiff::Timestamp;

use super::claim::Claim;
use super::context::Backlog;
use super::record::{Step, TaskRecord, text_digest};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::events::markdown::fenced;
use crate::events::sanitize::truncated;
use crate::forge::outage::OutageRetry;
use crate::forge::{Feedback, PullRequest, PullRequestState, Task};
use crate::git::TaskBranch;
use crate::process::shell;
use crate::run::pull_request::{Publisher, Work};
use crate::secrets;

/// How often a pull request's feedback resumes the agent.
const MAX_FOLLOW_UPS: u32 = 3;
const MAX_FEEDBACK_CHARS: usize = 20_000;

pub struct Settlement<'a> {
    pub backlog: &'a Backlog,
    pub claim: &'a Claim,
    pub task: &'a Task,
    /// When the listing that had the task began. `None` if it is no longer listed.
    pub listed_at: Option<Timestamp>,
    /// Whether this call has closed it. A tracker of the user's own may go on listing it.
    pub was_closed: bool,
    pub retry: OutageRetry<'a>,
}

impl Settlement<'_> {
    /// Takes every step that it can, until the task is done, or waits for an agent or a person.
    pub async fn run(&self) -> Result<()> {
        let Self { backlog, claim, .. } = self;
        let record = claim.record();
        if record.step == Step::Done {
            self.check_reopened(&record).await?;
        }
        match (&backlog.publisher, record.step) {
            (_, Step::Close | Step::Done) => {}
            (Some(publisher), Step::Publish) if !record.needs_human && self.listed_at.is_some() => {
                match Box::pin(self.publish(publisher, &record)).await {
                    Err(error) if !error.is_aborted() => {
                        claim.save(|it| it.give_up(&error.message)).await?
                    }
                    published => published?,
                }
            }
            (Some(publisher), _) => Box::pin(self.inspect(publisher, &record)).await?,
            // An earlier call wanted a pull request, but this one merges.
            (None, Step::Publish) => {
                claim.save(|it| (it.step, it.is_agent_done) = (Step::Review, true)).await?
            }
            (None, _) => {}
        }
        let record = claim.record();
        if record.step == Step::Close {
            self.close(&record).await?;
        } else if record.is_withdrawn != self.listed_at.is_none() && !record.has_landed() {
            claim.save(|record| record.is_withdrawn = self.listed_at.is_none()).await?;
        }
        if record.owes_comment && record.needs_human && self.listed_at.is_some() {
            self.ask_for_help(&record).await?;
        }
        Ok(())
    }

    /// For a task that is done, and yet listed.
    async fn check_reopened(&self, record: &TaskRecord) -> Result<()> {
        let Self { backlog, claim, task, retry, .. } = self;
        if self.listed_at <= Some(record.updated_at)
            || !retry.run(|| backlog.tracker.is_open(&task.id)).await?
        {
            return Ok(());
        }
        if backlog.tracker_info.shows_reopening || record.text_digest != text_digest(task) {
            return claim.save(TaskRecord::start_over).await;
        } else if self.was_closed {
            return Ok(());
        }
        claim.edit(|record| {
            record.step = Step::Close;
            record
                .set_reason(&format!("It had landed before. To redo it: {}", self.retry_command()));
        });
        Ok(())
    }

    async fn close(&self, record: &TaskRecord) -> Result<()> {
        let Self { backlog, claim, task, retry, .. } = self;
        let branch = TaskBranch { repo: &backlog.repo, name: &record.branch() };
        // The forge keeps a pull request's commits, even if it squashed them.
        for commit in record.review.pushed.iter().chain(&record.landing) {
            branch.delete_if_within(commit).await.ok();
        }
        if self.listed_at.is_some() || retry.run(|| backlog.tracker.is_open(&task.id)).await? {
            retry.run(|| backlog.tracker.close(&task.id)).await?;
        }
        claim.save(|record| record.step = Step::Done).await
    }

    async fn ask_for_help(&self, record: &TaskRecord) -> Result<()> {
        let Self { backlog, claim, task, retry, .. } = self;
        let text = format!(
            "Sandcastle has stopped working on this task.\n\n{}\n\nAny work is on the branch \
             `{}`. To give it another go:\n\n{}",
            fenced("text", record.reason.as_deref().unwrap_or_default()),
            record.branch(),
            fenced("sh", &self.retry_command()),
        );
        retry.run(|| backlog.tracker.comment(&task.id, &text)).await?;
        claim.save(|record| record.owes_comment = false).await
    }

    fn retry_command(&self) -> String {
        format!("sandcastle retry {}", shell::quote_if_needed(&self.task.id))
    }

    /// Pushes the branch, and opens its pull request or answers the feedback on it.
    async fn publish(&self, publisher: &Publisher, record: &TaskRecord) -> Result<()> {
        let Self { backlog, claim, task, retry, .. } = *self;
        let branch = TaskBranch { repo: &backlog.repo, name: &record.branch() };
        let known = find_known(publisher, record, retry).await?;
        if let Some(ended) = known.as_ref().filter(|it| it.state != PullRequestState::Open) {
            return claim.save(|record| apply_state(record, ended)).await;
        }
        self.follow_remote(publisher, &branch).await?;
        let gone = || Error::plain(format!("The branch '{}' has been deleted", branch.name));
        let tip = branch.tip().await?.ok_or_else(gone)?;
        publisher.push(branch.name, &tip, retry).await?;

        let handled = Vec::from_iter(record.review.feedback.iter().map(|it| it.id.clone()));
        let pull = match known {
            Some(pull) => {
                let has_changed = record.review.pushed.as_ref() != Some(&tip);
                let what = if has_changed {
                    format!("Updated in {tip}.")
                } else {
                    "Nothing was changed.".into()
                };
                let text = format!("{what}\n\n{}", fenced("text", &record.summary));
                retry.run(|| publisher.forge.reply(&pull, &text, &handled)).await.map(|()| pull)?
            }
            None => {
                let closes = backlog.is_on_forge().then(|| format!("Closes #{}\n\n", task.id));
                let work = Work {
                    title: Some(&task.title),
                    heading: Some(closes.unwrap_or_default() + &marker(task)),
                    summary: &record.summary,
                    check: backlog.implementer.options.verify.as_ref().map(|it| &*it.command),
                    was_reviewed: backlog.reviewer.is_some(),
                    agent: &backlog.implementer.prompt.agent.name,
                    spent: record.spent,
                };
                let commits = branch.commits_beyond(&[&record.origin().commit]).await?;
                publisher.open(branch.name, &commits, &work, retry).await?
            }
        };
        claim
            .save(|record| {
                record.go_to(Step::AwaitMerge);
                let review = &mut record.review;
                (review.pull_request, review.pushed, review.conflicting) =
                    (Some(pull.link()), Some(tip), None);
                review.handled.extend(review.feedback.drain(..).map(|it| it.id));
            })
            .await
    }

    /// Merges in what others have pushed to the branch, so that no push need be forced.
    async fn follow_remote(
        &self,
        publisher: &Publisher,
        branch: &TaskBranch<'_>,
    ) -> Result<Option<String>> {
        let Some(theirs) = publisher.fetch(branch.name, self.retry).await? else { return Ok(None) };
        let (name, remote) = (branch.name, &publisher.remote.name);
        // With nothing unpushed, the remote's branch is the truth, even if someone has rebased it.
        if let Some(pushed) = self.claim.record().review.pushed.filter(|it| *it != theirs) {
            branch.delete_if_within(&pushed).await?;
        }
        if branch.merge_in(&theirs, &format!("Merge {remote}/{name}")).await? {
            return Ok(Some(theirs));
        }
        Err(Error::plain(format!(
            "'{name}' conflicts with what was pushed to {remote}/{name}. Merge that into it."
        )))
    }

    /// One fetch serves all the pull requests of a listing.
    async fn base_tip(&self, publisher: &Publisher) -> Result<String> {
        let mut fetched = self.backlog.fetched_base.lock().await;
        match &*fetched {
            Some((at, tip)) if Some(*at) >= self.listed_at => Ok(tip.clone()),
            _ => Ok(fetched
                .insert((Timestamp::now(), publisher.fetch_base(self.retry).await?))
                .1
                .clone()),
        }
    }

    /// Looks at what has become of the task's pull request, if it has one.
    async fn inspect(&self, publisher: &Publisher, record: &TaskRecord) -> Result<()> {
        let Self { backlog, claim, retry, .. } = *self;
        let Some(pull) = find_known(publisher, record, retry).await? else { return Ok(()) };
        if pull.state != PullRequestState::Open {
            return claim.save(|record| apply_state(record, &pull)).await;
        }
        if record.step != Step::AwaitMerge || record.needs_human || self.listed_at.is_none() {
            return Ok(());
        }
        let (branch, handled) =
            (TaskBranch { repo: &backlog.repo, name: &record.branch() }, &record.review.handled);
        let mut feedback = retry.run(|| publisher.forge.feedback(&pull, handled)).await?;
        let pushed = match pull.head.clone().filter(|it| Some(it) == record.review.pushed.as_ref())
        {
            Some(head) if branch.tip().await?.as_ref() == Some(&head) => Some(head),
            _ => self.follow_remote(publisher, &branch).await?,
        };
        let base = self.base_tip(publisher).await?;
        let conflicts = branch.conflicts_with(&base).await?;
        feedback.extend(conflicts.as_ref().map(|conflicts| Feedback {
            id: format!("conflict-{}", pushed.as_deref().unwrap_or_default()),
            text: format!(
                "The branch now conflicts with '{}':\n\n{conflicts}\n\nRun `git merge {base}`, resolve \
                 the conflicts so that both sides' changes keep working, and commit the merge.",
                publisher.base
            ),
        }));
        feedback.retain(|it| !handled.contains(&it.id));
        claim.edit(|record| record.review.pushed = pushed.or(record.review.pushed.take()));
        if feedback.is_empty() {
            return match claim.record().review.pushed == record.review.pushed {
                true => Ok(()),
                false => claim.save(|_| {}).await,
            };
        }
        feedback
            .iter_mut()
            .for_each(|it| it.text = truncated(&secrets::redact(&it.text), MAX_FEEDBACK_CHARS));
        claim
            .save(|record| {
                if record.review.follow_ups >= MAX_FOLLOW_UPS {
                    let why = format!(
                        "Its pull request has more feedback, after {MAX_FOLLOW_UPS} rounds of it."
                    );
                    return record.give_up(&why);
                }
                record.go_to(Step::Implement);
                (record.failed_attempts, record.review.follow_ups) =
                    (0, record.review.follow_ups + 1);
                (record.review.feedback, record.review.conflicting) =
                    (feedback, conflicts.map(|_| base));
            })
            .await
    }
}

async fn find_known(
    publisher: &Publisher,
    record: &TaskRecord,
    retry: OutageRetry<'_>,
) -> Result<Option<PullRequest>> {
    let (Some(known), branch) = (&record.review.pull_request, record.branch()) else {
        return Ok(None);
    };
    retry.run(|| publisher.forge.find(&branch, &publisher.base, Some(known.number))).await
}

/// Finds the pull request of a task that has no record of one, as in a CI job's fresh clone.
pub async fn adopt_pull_request(
    backlog: &Backlog,
    claim: &Claim,
    task: &Task,
    cancel: &Cancel,
) -> Result<()> {
    let record = claim.record();
    let is_unpublished = record.needs_agent() && record.review.pull_request.is_none();
    let Some(publisher) = backlog.publisher.as_ref().filter(|_| is_unpublished) else {
        return Ok(());
    };
    let branch = record.branch();
    let found =
        backlog.retry(cancel).run(|| publisher.forge.find(&branch, &publisher.base, None)).await?;
    // A merge there has closed the issue, so a person has opened it again.
    let merge_closes =
        backlog.is_on_forge() && publisher.info.default_branch.as_ref() == Some(&publisher.base);
    let is_current = |pull: &PullRequest| match pull.state {
        PullRequestState::Open => true,
        PullRequestState::Merged if merge_closes => false,
        _ => {
            !record.review.ignores_ended
                && pull.body.as_ref().is_none_or(|it| it.contains(&marker(task)))
        }
    };
    let Some(pull) = found.filter(is_current) else { return Ok(()) };
    let adopt = |record: &mut TaskRecord| {
        apply_state(record, &pull);
        // Each fresh clone would say the same again.
        (record.target, record.text_digest, record.owes_comment) =
            (backlog.target.clone(), text_digest(task), false);
    };
    claim.save(adopt).await
}

/// Ties a pull request to its task's text, since an id may be used again.
fn marker(task: &Task) -> String {
    format!("<!-- sandcastle task {:.12} -->", text_digest(task))
}

fn apply_state(record: &mut TaskRecord, pull: &PullRequest) {
    record.review.pull_request = Some(pull.link());
    match pull.state {
        PullRequestState::Open => record.go_to(Step::AwaitMerge),
        PullRequestState::Merged => record.go_to(Step::Close),
        PullRequestState::Closed => {
            // Another go then carries on from the branch, and opens a new pull request.
            record.go_to(Step::Implement);
            record.give_up(&format!(
                "Its pull request was closed without being merged: {}",
                pull.url
            ));
            (record.review.pull_request, record.review.ignores_ended) = (None, true);
            record.review.feedback.clear();
        }
    }
}
