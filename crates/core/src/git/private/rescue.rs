//! Rescue branches for what a sync refuses or displaces, and the notices that name them.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;

use super::policy::branch_of;
use super::state::{Leftover, LeftoverKind, RepoState, Role};
use crate::error::{Error, Result};
use crate::events::{abbreviated_list, sanitize};
use crate::git::quarantine::lines;
use crate::git::query::index;
use crate::git::rescue::{DETACHED_HEAD, rescue_branch_name, save_stash};
use crate::git::staging::{TempIndex, commit_snapshot};
use crate::git::{Git, Repo, names};

/// Each gets a branch and a notice.
const MAX_LEFTOVERS: usize = 100;

/// A ref change that does not come home.
pub struct Refusal {
    pub name: String,
    /// `None` for a deletion.
    pub new: Option<String>,
    /// A clause. `None` if the sync's error covers it.
    pub reason: Option<&'static str>,
}

pub struct Rescuer<'a> {
    pub repo: &'a Repo,
    pub git: &'a Git,
    pub state: &'a mut RepoState,
    pub notices: &'a mut Vec<String>,
}

impl Rescuer<'_> {
    /// Reports `refusals`, and keeps the commits that only they have.
    pub async fn refused(&mut self, refusals: Vec<Refusal>) -> Result<()> {
        let orphans = self.orphans(refusals.iter().filter_map(|it| it.new.as_ref())).await?;
        let (mut commands, mut saved) = (Vec::new(), BTreeMap::new());
        let mut groups = BTreeMap::<_, (Vec<String>, Vec<String>)>::new();
        let stem = rescue_branch_name(self.repo).await?;
        for Refusal { name, new, reason } in refusals {
            let (mut branch, is_deletion) = (None, new.is_none());
            if let Some(commit) = new.and_then(|id| orphans.get(&id)) {
                if let Some(command) = self.extend_rescue(&name, commit).await? {
                    commands.push(command);
                    continue;
                }
                branch = Some(saved.entry(commit).or_insert_with(|| {
                    let branch = renumbered(&stem);
                    commands.push(format!("create refs/heads/{branch} {commit}"));
                    self.state.rescues.insert(name.clone(), branch.clone());
                    branch
                }));
            }
            if reason.is_some() || branch.is_some() {
                let (names, branches) = groups.entry((reason, is_deletion)).or_default();
                names.push(describe(&name));
                branches.extend(branch.map(|branch| format!("'{branch}'")));
            }
        }
        if !commands.is_empty() {
            self.git
                .run_with_stdin(&["update-ref", "--no-deref", "--stdin"], lines(commands))
                .await?;
        }
        for ((reason, is_deletion), (names, mut branches)) in groups {
            branches.dedup();
            let (names, place) = (abbreviated_list(&names, 5), self.state.place());
            let reason = reason.map(|reason| format!(": {reason}")).unwrap_or_default();
            let change = if is_deletion { "deletion of" } else { "change to" };
            let mut notice =
                format!("The sandbox's {change} {names}{place} did not come home{reason}.");
            if !branches.is_empty() {
                notice +=
                    &format!(" Its commits are saved on branch {}", abbreviated_list(&branches, 5));
            }
            self.notices.push(notice);
        }
        Ok(())
    }

    /// The command that moves the rescue branch of `name` on to `commit`, if that is a fast-forward.
    async fn extend_rescue(&self, name: &str, commit: &str) -> Result<Option<String>> {
        let Some(branch) = self.state.rescues.get(name) else { return Ok(None) };
        let Some(tip) = self.git.tip(branch).await? else { return Ok(None) };
        let checked_out =
            ["for-each-ref", "--format=%(worktreepath)", &format!("refs/heads/{branch}")];
        let can_extend =
            self.git.contains(commit, &tip).await? && self.git.run(&checked_out).await?.is_empty();
        Ok(can_extend.then(|| format!("update refs/heads/{branch} {commit} {tip}")))
    }

    /// Saves `old` if moving the ref `name` from there to `new` drops commits that the agent did
    /// not make.
    pub async fn dropped(&mut self, name: &str, old: &str, new: &str) -> Result<()> {
        let git = self.git;
        // A tag may name anything.
        if git.contains(new, old).await.unwrap_or(true) {
            return Ok(());
        }
        let is_users_branch = self.state.role == Role::UserCheckout
            && branch_of(name).is_some_and(|it| self.state.branch.as_deref() == Some(it));
        for given in self.state.protected.clone() {
            // The user may have pruned it.
            let is_dropped = git.contains(old, &given).await.unwrap_or(false)
                && !git.contains(new, &given).await?;
            if is_dropped && (is_users_branch || !self.survives(&given, name, new).await?) {
                let branch = rescue_branch_name(self.repo).await?;
                git.run(&["branch", &branch, old]).await?;
                let (name, place) = (describe(name), self.state.place());
                self.notices.push(format!(
                    "The agent rewrote or left commits of {name}{place} that it did not make. The \
                     earlier tip is saved on branch '{branch}'"
                ));
                break;
            }
        }
        Ok(())
    }

    /// Whether a lasting ref other than `name` has `given`, or a worktree's `new` has a copy of each
    /// of its commits, as after a clean rebase.
    async fn survives(&self, given: &str, name: &str, new: &str) -> Result<bool> {
        let list = ["for-each-ref", "--format=%(refname)", "--contains", given];
        let holders = self
            .git
            .run(&[&list[..], &["refs/heads", "refs/tags", "refs/remotes"]].concat())
            .await?;
        let is_temporary = |it: &str| names::is_temporary(it) && !it.contains("/rescued-");
        let lasts = |it: &str| {
            it != name
                && !self.state.moved.contains_key(it)
                && !branch_of(it).is_some_and(is_temporary)
        };
        if holders.lines().any(lasts) {
            return Ok(true);
        }
        let uncopied =
            ["rev-list", "-1", "--right-only", "--cherry-pick", &format!("{new}...{given}"), "--"];
        Ok(self.state.role == Role::Worktree && self.git.run(&uncopied).await?.is_empty())
    }

    /// Saves the host's index, in which the agent's commit is about to replace the user's `paths`.
    pub async fn staged(&mut self, paths: &[String], head: &str) -> Result<()> {
        let tree = match self.git.run(&["write-tree"]).await {
            Ok(tree) => tree,
            // Of a conflict, this keeps one side. The commits have both.
            Err(_) => {
                TempIndex::of_entries(self.git, &index::entries(self.git, &[]).await?)
                    .await?
                    .write_tree()
                    .await?
            }
        };
        let branch =
            save_stash(self.repo, self.git, &commit_snapshot(self.git, &tree, &[head]).await?)
                .await?;
        let (paths, place) = (abbreviated_list(paths, 5), self.state.place());
        self.notices.push(format!(
            "The agent committed over what you had staged of {paths}{place}. Your version is \
             saved on branch '{branch}'"
        ));
        Ok(())
    }

    /// Saves the stashes and detached commits of a sandbox that has ended.
    pub async fn leftovers(&mut self, host_head: Option<&str>) -> Result<()> {
        let leftovers = std::mem::take(&mut self.state.leftovers);
        let (orphans, place) =
            (self.orphans(leftovers.iter().map(|it| &it.commit)).await?, self.state.place());
        if orphans.len() > MAX_LEFTOVERS {
            return Err(Error::plain(format!(
                "it has over {MAX_LEFTOVERS} stashes and detached commits{place}"
            )));
        }
        for Leftover { commit, kind } in
            leftovers.iter().filter(|it| orphans.contains_key(&it.commit))
        {
            if *kind == LeftoverKind::Stash {
                let branch = save_stash(self.repo, self.git, commit).await?;
                self.notices.push(format!(
                    "A stash that the agent left{place} is saved on branch '{branch}'.\n  \
                     To apply it: git stash apply {branch}"
                ));
            } else if !self.git.is_on_a_ref(commit).await? && host_head != Some(commit) {
                let branch = rescue_branch_name(self.repo).await?;
                self.git.run(&["branch", &branch, commit]).await?;
                let made_on = if *kind == LeftoverKind::LostRef {
                    "a branch that the sandbox destroyed"
                } else {
                    DETACHED_HEAD
                };
                self.notices.push(format!(
                    "Commits made on {made_on}{place} are saved on branch '{branch}'"
                ));
            }
        }
        Ok(())
    }

    /// The commit of each of `ids` that no branch, tag or remote-tracking branch reaches.
    async fn orphans(
        &self,
        ids: impl Iterator<Item = &String>,
    ) -> Result<BTreeMap<String, String>> {
        let input = lines(ids.map(|id| format!("{id}^{{commit}} {id}")).collect::<Vec<_>>());
        if input.is_empty() {
            return Ok(BTreeMap::new());
        }
        let git = self.git.with_env("GIT_ALLOW_PROTOCOL", "");
        let peeled =
            git.run_with_stdin(&["cat-file", "--batch-check=%(objectname) %(rest)"], input).await?;
        let peeled = peeled.to_str_lossy();
        let pairs = peeled.lines().filter_map(|line| line.split_once(' '));
        let pairs = Vec::from_iter(pairs.filter(|(commit, _)| names::is_object_id(commit)));
        let list = ["rev-list", "--stdin", "--not", "--branches", "--tags", "--remotes", "--"];
        let new = git
            .run_with_stdin(
                &list,
                lines(pairs.iter().map(|(commit, _)| *commit).collect::<Vec<_>>()),
            )
            .await?;
        let new: BTreeSet<_> = new.lines().collect();
        let orphans = pairs.into_iter().filter(|(commit, _)| new.contains(commit.as_bytes()));
        Ok(orphans.map(|(commit, id)| (id.into(), commit.into())).collect())
    }
}

/// The rescue branch name `stem`, with another random ending.
fn renumbered(stem: &str) -> String {
    let (start, _) = stem.rsplit_once('-').unwrap_or((stem, ""));
    format!("{start}-{:06x}", fastrand::u32(..1 << 24))
}

/// A ref's name in a notice.
pub fn describe(name: &str) -> String {
    let name: String = sanitize::line(name).chars().take(200).collect();
    match (branch_of(&name), name.strip_prefix("refs/tags/")) {
        (Some(branch), _) => format!("'{branch}'"),
        (_, Some(tag)) => format!("the tag '{tag}'"),
        _ => name,
    }
}
