//! Whether a run needs a person, and what they should do. This is judged from the repository as it
//! is now, so a run stops asking once its work has been merged or deleted.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use sandcastle_core::error::{FailureReason, Result};
use sandcastle_core::events::history::{Outcome, RunSummary};
use sandcastle_core::events::{Commit, RunId, Target, plural};
use sandcastle_core::git::{self, Git, Head, Reservation, TargetBranch, UnmergedBranches, names};
use sandcastle_core::workflow::dialogue::DialogueRecord;
use serde::Serialize;

use super::{ReportSource, RunReport};
use crate::text;

#[derive(Clone, Serialize)]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Step {
    pub label: &'static str,
    pub command: String,
}

/// A branch on which Sandcastle saved work that would have been lost.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct RescuedBranch {
    pub branch: String,
    pub next_steps: Vec<Step>,
}

/// A branch that runs are to be merged into, as it is now.
#[derive(Default)]
struct TargetState {
    /// `None` for the user's HEAD, which stands in for a target that is gone.
    branch: Option<String>,
    tip: String,
    unmerged: UnmergedBranches,
}

pub(super) struct Inspector<'a> {
    source: &'a ReportSource,
    git: Git,
    /// `None` in a repository with no commit.
    head: Option<Head>,
    /// Only the newest run on a branch answers for it.
    newest_on_branch: HashMap<&'a str, RunId>,
    /// A failure needs nobody once the same task has been run again.
    last_start_of_task: HashMap<Task<'a>, Timestamp>,
    /// Those that `clean` has not dealt with.
    dead: HashSet<String>,
    targets: HashMap<Option<&'a str>, Arc<TargetState>>,
    /// Whether a target's tip still has the commit that a run began at.
    has_commit: HashMap<(String, &'a str), bool>,
}

/// A run's name, the digest of its prompt, and its branch unless that is temporary.
type Task<'a> = [Option<&'a str>; 3];

/// The task of a run that failed before its agent started is its name alone, since what is then
/// put right may be the prompt's path or the branch.
fn tasks_of(run: &RunSummary) -> [Task<'_>; 2] {
    let branch = Some(&*run.source_branch).filter(|it| !names::is_temporary(it));
    [[run.name.as_deref(), Some(&run.prompt_digest), branch], [run.name.as_deref(), None, None]]
}

impl<'a> Inspector<'a> {
    /// `runs` are newest first.
    pub async fn new(source: &'a ReportSource, runs: &'a [Arc<RunSummary>]) -> Result<Self> {
        let git = source.repo.reader(&source.repo.checkout)?;
        let (head, registered) = (git.head().await.ok(), source.history.registry.list().await);
        let dead =
            registered.into_iter().filter(|it| !it.is_alive).map(|it| it.status.id).collect();
        // A run that was refused its branch has not taken it over.
        let started = runs.iter().rev().filter(|run| run.has_started());
        let newest_on_branch = started.map(|run| (&*run.source_branch, run.id)).collect();
        let starts = |run: &'a Arc<RunSummary>| tasks_of(run).map(|task| (task, run.started_at));
        let last_start_of_task = runs.iter().rev().flat_map(starts).collect();
        let (targets, has_commit) = Default::default();
        Ok(Self {
            source,
            git,
            head,
            newest_on_branch,
            last_start_of_task,
            dead,
            targets,
            has_commit,
        })
    }

    pub async fn inspect(&mut self, run: &'a Arc<RunSummary>) -> Result<RunReport> {
        let (needs_you, next_steps) = Default::default();
        let mut report =
            RunReport { run: Arc::clone(run), needs_you, next_steps, has_unsaved_work: false };
        if run.outcome == Outcome::Landed && run.worktree.is_none() && run.handle_worktree.is_none()
        {
            return Ok(report);
        }
        // Until it has landed, a task's work is its backlog's to deal with, and a dialogue's its workflow's.
        let is_in_backlog = run.task.is_some() && run.outcome != Outcome::Landed;
        let is_newest = self.is_newest(run) && !self.is_in_dialogue(run) && !is_in_backlog;
        // Work that has landed as copies leaves its originals unmerged.
        let target = run.target.as_ref().filter(|_| is_newest && run.outcome != Outcome::Landed);
        let mut unmerged = None;
        if let Some(target) = target {
            let state = self.target(target.branch.as_deref()).await?;
            if let Some(tip) = state.unmerged.tips.get(&run.source_branch) {
                self.add_unrecorded_commits(&mut report.run, tip, &state).await;
                let is_pushed = state.unmerged.is_pushed(&self.git, &run.source_branch, tip).await;
                unmerged = (!is_pushed).then(|| (target, Arc::clone(&state)));
            }
        }
        if run.outcome == Outcome::Running {
            return Ok(report);
        }

        let (mut needs, steps) = (Vec::new(), &mut report.next_steps);
        if run.outcome == Outcome::Died && self.dead.contains(&run.id.to_string()) && !is_in_backlog
        {
            needs.push("It has not been cleaned up.".into());
            steps.push(self.source.own_step("Clean up", ["clean"]));
        }
        let kept = run.worktree.as_ref().filter(|path| is_newest && path.exists());
        let is_left = |path: &&PathBuf| is_newest && git::is_left_over(&self.source.repo, path);
        let worktree = kept.or(run.handle_worktree.as_ref().filter(is_left));
        if let Some((target, state)) = &unmerged {
            let work = match report.run.commits.len() {
                0 => "Unmerged work".into(),
                count => plural(count, "unmerged commit"),
            };
            needs.push(format!("{work} on {}.", run.source_branch));
            steps.extend(self.merge_steps(run, target, state).await);
            // Git refuses to delete a branch that a worktree is on.
            steps.extend(worktree.is_none().then(|| discard(&run.source_branch)));
        }
        if let Some(path) = worktree.map(|path| path.to_string_lossy()) {
            needs.push("Its worktree was kept.".into());
            steps.push(git_step("Inspect", ["-C", &path, "status"]));
            steps.push(self.source.own_step("Save, remove", ["clean", "--save", &path]));
        }
        report.has_unsaved_work =
            worktree.is_some() || (unmerged.is_some() && run.outcome != Outcome::Finished);

        let task = tasks_of(run)[usize::from(run.title.is_none())];
        let is_last_try =
            self.last_start_of_task.get(&task).copied() < run.ended_at && !is_in_backlog;
        // If it had work which is gone now, the user has dealt with it.
        let had_work = run.target.is_some()
            && (run.commits.len() > run.landed_commits || run.worktree.is_some());
        if run.outcome == Outcome::Failed && is_last_try && !had_work && needs.is_empty() {
            needs.push("It has not been run again.".into());
        }
        if run.outcome == Outcome::Failed && !needs.is_empty() {
            let is_auth = run.agent_failure == Some(FailureReason::Auth);
            steps.extend(is_auth.then(|| self.source.own_step("Check the key", ["doctor"])));
            steps.insert(0, self.source.own_step("See why", ["report", &run.id.to_string()]));
        }
        report.needs_you = (!needs.is_empty()).then(|| needs.join(" "));
        Ok(report)
    }

    pub fn is_newest(&self, run: &RunSummary) -> bool {
        self.newest_on_branch.get(&*run.source_branch) == Some(&run.id)
    }

    pub fn is_in_dialogue(&self, run: &RunSummary) -> bool {
        let reservation = DialogueRecord::reservation(&self.source.repo, &run.source_branch);
        run.outcome == Outcome::Finished && matches!(reservation, Some(Reservation::Active(_)))
    }

    /// A run lists an iteration's commits as that ends, so a live or killed run's are looked up.
    async fn add_unrecorded_commits(&self, run: &mut Arc<RunSummary>, tip: &str, to: &TargetState) {
        let Some(base) = run.base.as_deref().filter(|it| names::is_object_id(it)) else { return };
        let found = self.git.commits(tip, &[base, &to.tip]).await.unwrap_or_default();
        Arc::make_mut(run).commits.extend(found.into_iter().map(|sha| Commit { sha }));
    }

    async fn merge_steps(
        &mut self,
        run: &RunSummary,
        start: &'a Target,
        to: &TargetState,
    ) -> [Step; 2] {
        let (branch, target) = (&*run.source_branch, to.branch.as_deref().unwrap_or("HEAD"));
        let review = git_step("Review", ["log", "-p", &format!("{target}..{branch}"), "--"]);
        let mut command = text::command(["git", "merge", branch]);
        if self.was_rewritten(start, to).await {
            // A merge would bring back the commits that the user has dropped.
            let (repo, commit) = (&self.source.repo, start.commit.clone());
            if let Ok(target) =
                TargetBranch::new(repo, Head { branch: to.branch.clone(), commit }).await
            {
                command = git::merge_command(&target, repo, branch).await;
            }
        } else if to.branch.is_some() && self.head.as_ref().is_some_and(|it| it.branch != to.branch)
        {
            command = format!("{} && {command}", text::command(["git", "switch", target]));
        }
        let label = if run.check_passed == Some(false) { "Merge anyway" } else { "Merge" };
        [review, Step { label, command }]
    }

    async fn was_rewritten(&mut self, start: &'a Target, now: &TargetState) -> bool {
        let key = (now.tip.clone(), &*start.commit);
        if !self.has_commit.contains_key(&key) && names::is_object_id(&start.commit) {
            let has_commit = self.git.contains(&now.tip, &start.commit).await.unwrap_or(true);
            self.has_commit.insert(key.clone(), has_commit);
        }
        self.has_commit.get(&key) == Some(&false)
    }

    async fn target(&mut self, branch: Option<&'a str>) -> Result<Arc<TargetState>> {
        let name = branch.or(self.head.as_ref().and_then(|head| head.branch.as_deref()));
        let known = self.targets.values().find(|it| it.branch.as_deref() == name);
        if let Some(state) = self.targets.get(&branch).or(known) {
            return Ok(Arc::clone(state));
        }
        let tip = match name {
            Some(name) => self.git.tip(name).await.ok().flatten(),
            None => None,
        };
        let mut state = TargetState {
            branch: tip.as_ref().and(name).map(Into::into),
            ..TargetState::default()
        };
        if let Some(tip) = tip.or(self.head.as_ref().map(|head| head.commit.clone())) {
            (state.unmerged, state.tip) = (UnmergedBranches::list(&self.git, &tip).await?, tip);
        }
        Ok(Arc::clone(self.targets.entry(branch).or_insert(Arc::new(state))))
    }

    /// Those that have not been merged into the user's branch.
    pub async fn rescued_branches(&mut self) -> Result<Vec<RescuedBranch>> {
        let head = self.target(None).await?;
        let describe = |branch: &String| {
            let [review, apply] = match branch.ends_with("-uncommitted") {
                true => [
                    git_step("Review", ["diff", &format!("{branch}^"), branch, "--"]),
                    git_step("Apply", ["cherry-pick", "--no-commit", "-m", "1", branch]),
                ],
                false => [
                    git_step("Review", ["log", "-p", &format!("HEAD..{branch}"), "--"]),
                    git_step("Merge", ["merge", branch]),
                ],
            };
            RescuedBranch {
                branch: branch.clone(),
                next_steps: vec![review, apply, discard(branch)],
            }
        };
        Ok(head.unmerged.tips.keys().filter(|it| names::is_rescue(it)).map(describe).collect())
    }
}

fn git_step<const N: usize>(label: &'static str, args: [&str; N]) -> Step {
    Step { label, command: format!("git {}", text::command(args)) }
}

fn discard(branch: &str) -> Step {
    git_step("Discard", ["branch", "-D", branch])
}
