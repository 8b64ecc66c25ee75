//! Each task's progress, in `<git folder>/sandcastle/backlog.v1/`.
//!
//! `<digest>.json` is a task's record. `<digest>.waiting` lists a tracker's tasks that have none
//! yet, for `sandcastle report`.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::{Path, PathBuf};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::result::{TaskOutcome, TaskResult};
use crate::error::{AtPath, Error, Result};
use crate::events::sanitize::truncated;
use crate::events::{PullRequestLink, RunId, Spend};
use crate::forge::{Feedback, Task};
use crate::git::{Head, Repo, task_branch_name};
use crate::process::os;
use crate::secrets;
use crate::state::{atomic, digest};

const MAX_REASON_CHARS: usize = 10_000;
const CLOSED_KEPT_FOR: SignedDuration = SignedDuration::from_hours(90 * 24);

/// What comes next for a task.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    #[default]
    Implement,
    Review,
    /// Pushing the branch, and opening or answering its pull request.
    Publish,
    AwaitMerge,
    /// The work has landed, and the tracker has yet to be told.
    Close,
    Done,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct TaskRecord {
    pub tracker: String,
    /// The one under which it was last listed.
    pub label: Option<String>,
    pub id: String,
    pub title: String,
    /// Of the title and body that were worked on.
    pub text_digest: String,
    pub updated_at: Timestamp,
    pub step: Step,
    /// Whether the agent of [`Self::step`] has finished, so that only checking and landing are left.
    pub is_agent_done: bool,
    pub needs_human: bool,
    /// Whether it has left the tracker's list unfinished.
    pub is_withdrawn: bool,
    pub reason: Option<String>,
    /// Whether the tracker has yet to be told why it needs a human.
    pub owes_comment: bool,
    pub failed_attempts: u32,
    /// The backlog that is running an agent for it. If that has let go of its claim, it was killed.
    pub owner: Option<String>,
    pub kills: u32,
    /// The target, and the commit of it that the work began at.
    pub target: Option<String>,
    pub base: Option<String>,
    /// Written before the target moves to it.
    pub landing: Option<String>,
    pub run_ids: Vec<RunId>,
    pub spent: Spend,
    /// The implementer's last answer and session.
    pub summary: String,
    pub session_id: Option<String>,
    pub review: ReviewState,
}

/// The task's pull request.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ReviewState {
    pub pull_request: Option<PullRequestLink>,
    /// Whether the branch's merged or closed pull requests belong to an earlier round of work.
    pub ignores_ended: bool,
    /// The commit that was pushed last.
    pub pushed: Option<String>,
    /// What the agent is to act on.
    pub feedback: Vec<Feedback>,
    /// The commit of the base that the agent is to merge, if the two conflict.
    pub conflicting: Option<String>,
    /// The ids of what it has acted on.
    pub handled: BTreeSet<String>,
    pub follow_ups: u32,
}

pub fn text_digest(task: &Task) -> String {
    digest(format!("{}\0{}", task.title, task.body))
}

impl TaskRecord {
    pub fn branch(&self) -> String {
        task_branch_name(&self.id)
    }

    pub fn origin(&self) -> Head {
        Head { branch: self.target.clone(), commit: self.base.clone().unwrap_or_default() }
    }

    pub fn needs_agent(&self) -> bool {
        matches!(self.step, Step::Implement | Step::Review) && !self.needs_human
    }

    pub fn has_landed(&self) -> bool {
        matches!(self.step, Step::Close | Step::Done)
    }

    pub fn set_reason(&mut self, reason: &str) {
        self.reason = Some(truncated(secrets::redact(reason).trim(), MAX_REASON_CHARS));
    }

    pub fn go_to(&mut self, step: Step) {
        (self.step, self.is_agent_done, self.reason, self.needs_human) = (step, false, None, false);
    }

    pub fn give_up(&mut self, reason: &str) {
        self.set_reason(reason);
        (self.needs_human, self.owes_comment) = (true, true);
    }

    /// Forgets finished work, so that the task is done anew.
    pub fn start_over(&mut self) {
        let Self { tracker, label, id, title, run_ids, spent, .. } = std::mem::take(self);
        let review = ReviewState { ignores_ended: true, ..ReviewState::default() };
        *self = Self { tracker, label, id, title, run_ids, spent, review, ..Self::default() };
    }

    pub fn result(&self) -> TaskResult {
        let (outcome, branch) = match self.step {
            _ if self.needs_human => (TaskOutcome::NeedsHuman, None),
            Step::Close | Step::Done => (TaskOutcome::Landed, self.target.clone()),
            Step::AwaitMerge => (TaskOutcome::InReview, None),
            _ => (TaskOutcome::Pending, None),
        };
        let has_branch = self.base.is_some() || self.review.pull_request.is_some();
        TaskResult {
            id: self.id.clone(),
            title: self.title.clone(),
            outcome,
            reason: self.reason.clone(),
            branch: branch.or_else(|| has_branch.then(|| self.branch())),
            run_ids: self.run_ids.clone(),
            cost_usd: self.spent.usd,
            url: self.review.pull_request.as_ref().map(|it| it.url.clone()),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct WaitingTasks {
    tracker: String,
    time: Timestamp,
    tasks: Vec<TaskResult>,
}

/// Its methods block.
#[derive(Clone)]
pub struct TaskStore {
    folder: PathBuf,
}

/// Names a task's record and its lock.
pub fn task_key(tracker: &str, id: &str) -> String {
    format!("{:.32}", digest(format!("{tracker}\0{id}")))
}

impl TaskStore {
    pub fn new(repo: &Repo) -> Self {
        Self { folder: repo.checkout.state_dir().join("backlog.v1") }
    }

    fn path(&self, tracker: &str, id: &str) -> PathBuf {
        self.folder.join(task_key(tracker, id) + ".json")
    }

    /// A damaged record is an error, since to start anew might repeat work that has landed.
    pub(super) fn read(&self, tracker: &str, id: &str) -> Result<Option<TaskRecord>> {
        let path = self.path(tracker, id);
        let json = match fs::read(&path) {
            Err(error) if error.kind() == NotFound => return Ok(None),
            json => json.at("read", &path)?,
        };
        serde_json::from_slice(&json).map_err(|error| {
            let problem = format!("The task's record is damaged ({error})");
            Error::plain(format!("{problem}. To start it anew, delete {}", path.display()))
        })
    }

    /// The caller must hold the task's lock.
    pub(super) fn write(&self, record: &TaskRecord) -> Result<()> {
        self.create_folder()?;
        let json = serde_json::to_vec(record).map_err(std::io::Error::from)?;
        atomic::write_synced(&self.path(&record.tracker, &record.id), &json)
    }

    fn create_folder(&self) -> Result<()> {
        if !self.folder.is_dir() {
            atomic::create_dir_synced(&self.folder)?;
            os::set_mode(&self.folder, 0o700).ok();
        }
        Ok(())
    }

    fn read_all<T: serde::de::DeserializeOwned>(&self, extension: &str) -> Vec<T> {
        let paths = fs::read_dir(&self.folder).into_iter().flatten().flatten().map(|it| it.path());
        let read = |path: &Path| serde_json::from_slice(&fs::read(path).ok()?).ok();
        paths
            .filter(|it| it.extension().is_some_and(|it| it == extension))
            .filter_map(|it| read(&it))
            .collect()
    }

    /// Of every tracker, without the damaged ones.
    pub(super) fn records(&self) -> Vec<TaskRecord> {
        self.read_all("json")
    }

    /// Deletes the record of a task that the tracker no longer lists, if it was done long ago.
    pub(super) fn prune(&self, record: &TaskRecord) {
        if record.step == Step::Done
            && Timestamp::now().duration_since(record.updated_at) > CLOSED_KEPT_FOR
        {
            fs::remove_file(self.path(&record.tracker, &record.id)).ok();
        }
    }

    pub(super) fn write_waiting(&self, tracker: &str, tasks: Vec<TaskResult>) -> Result<()> {
        self.create_folder()?;
        let waiting = WaitingTasks { tracker: tracker.into(), time: Timestamp::now(), tasks };
        let json = serde_json::to_vec(&waiting).map_err(std::io::Error::from)?;
        let path = self.folder.join(task_key(tracker, "") + ".waiting");
        atomic::write(&path, &json).at("write", &path)
    }

    /// The tasks that wait for a person, and those on which a backlog has been at work `since`.
    pub fn tasks(&self, since: Option<Timestamp>) -> Vec<TaskResult> {
        let (mut records, waiting) = (self.records(), self.read_all::<WaitingTasks>("waiting"));
        records.sort_by_key(|record| record.updated_at);
        let recorded: HashSet<_> = records.iter().map(|it| (&it.tracker, &it.id)).collect();
        let is_shown = |record: &&TaskRecord| {
            let is_waiting = record.needs_human || record.step == Step::AwaitMerge;
            !record.is_withdrawn && (is_waiting || Some(record.updated_at) >= since)
        };
        let mut tasks = Vec::from_iter(records.iter().filter(is_shown).map(TaskRecord::result));
        for list in waiting.iter().filter(|it| Some(it.time) >= since) {
            tasks.extend(
                list.tasks
                    .iter()
                    .filter(|it| !recorded.contains(&(&list.tracker, &it.id)))
                    .cloned(),
            );
        }
        tasks.sort_by_key(|task| task.outcome);
        tasks
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_version_1_opens() {
        let json = r#"{"tracker":"t","id":"7","title":"Fix","updatedAt":"2030-01-01T00:00:00Z",
            "step":"await-merge","runIds":["0000000a"],"spent":{"costUsd":1.5},"later":true,
            "review":{"pullRequest":{"number":3,"url":"https://forge.example/3"}}}"#;
        let result = serde_json::from_str::<TaskRecord>(json).unwrap().result();
        let expected = TaskResult {
            id: "7".into(),
            title: "Fix".into(),
            outcome: TaskOutcome::InReview,
            reason: None,
            branch: Some("sandcastle/task-7".into()),
            run_ids: RunId::parse("0000000a").into_iter().collect(),
            cost_usd: Some(1.5),
            url: Some("https://forge.example/3".into()),
        };
        assert_eq!(result, expected);
    }
}
