//! Chooses a worktree's folder and creates it: a quick `git worktree add`, then the slow checkout.

use std::fs;
use std::path::{Path, PathBuf};

use super::Worktree;
use crate::cancel::Cancel;
use crate::error::{AtPath, Error, Result};
use crate::git::query::ref_list::RefList;
use crate::git::query::worktrees::{self, WorktreeRecord};
use crate::git::{Checkout, Git, names};
use crate::process::shell;
use crate::state::read_line;

/// A marker in a worktree's git folder, until its checkout is complete.
pub const UNFILLED_FILE: &str = "sandcastle-unfilled";

/// Defaults: a worker for each core, if there are enough files to pay for starting them.
const PARALLEL_CHECKOUT: [(&str, &str); 2] =
    [("checkout.workers", "0"), ("checkout.thresholdforparallelism", "1000")];

pub struct WorktreeRequest<'a> {
    pub branch: &'a str,
    /// Where the branch starts if it doesn't exist.
    pub base: &'a str,
    /// A temporary branch follows `base`, which is then a commit id, and ignores remotes.
    pub temporary: bool,
    pub follows_remote: bool,
    /// Whether the caller has locked the branch, so that no agent is working in its worktree.
    pub has_branch_lock: bool,
}

pub struct Created {
    /// The commit at which the branch was created, if it didn't exist locally.
    pub branched_at: Option<String>,
    /// Whether the branch existed nowhere, not even on a remote.
    pub is_unpublished: bool,
}

/// Registers an empty worktree at `root`, and creates its branch if need be.
pub async fn add(git: &Git, root: &Path, request: &WorktreeRequest<'_>) -> Result<Created> {
    let (branch, root) = (request.branch, root.to_string_lossy());
    let add = ["worktree", "add", "--quiet", "--no-checkout"];
    if !request.temporary {
        check_spelling(git, branch).await?;
    }
    if git.tip(branch).await?.is_some() {
        git.run(&[&add[..], &["--", &root, branch]].concat()).await?;
        return Ok(Created { branched_at: None, is_unpublished: false });
    }
    let (mut remote, mut commit) = (None, request.base.to_owned());
    if !request.temporary {
        remote = remote_branch(git, branch).await?;
        commit = starting_commit(git, remote.as_deref().unwrap_or(request.base)).await?;
    }
    let args = [&add[..], &["--no-track", "-b", branch, "--", &root, &commit]].concat();
    if let Err(error) = git.run(&args).await {
        return Err(name_clash(git, branch).await.unwrap_or(error));
    }
    if let Some(remote) = &remote {
        // Git refuses this in a single-branch clone, where the branch is still good to work on.
        let args = ["branch", "--quiet", &format!("--set-upstream-to={remote}"), branch];
        git.output(&args, None).await?;
    }
    Ok(Created { is_unpublished: remote.is_none(), branched_at: Some(commit) })
}

/// Where file names ignore case, `Main` and `main` are one ref file. Git does not notice, so a commit
/// on one would move the other, even while the user has it checked out.
async fn check_spelling(git: &Git, branch: &str) -> Result<()> {
    let is_in_files = git.config.get("extensions.refstorage").is_none_or(|it| it == "files");
    if git.config.flag("core.ignorecase") != Some(true) || !is_in_files {
        return Ok(());
    }
    let (refs, folded) = (RefList::read(git).await?.direct, names::folded(branch));
    let mut branches = refs.keys().filter_map(|name| name.strip_prefix("refs/heads/"));
    // A folder keeps the spelling of its first branch, so `a/b` may itself be listed as `A/b`.
    let is_twin = |other: &&str| {
        names::folded(other) == folded && other.rsplit('/').next() != branch.rsplit('/').next()
    };
    branches.find(is_twin).map_or(Ok(()), |twin| {
        Err(Error::worktree(format!(
            "This file system can't tell the branch '{branch}' from the existing '{twin}'. \
             Use that spelling, or another name."
        )))
    })
}

/// Writes the worktree's files.
pub async fn check_out(worktree: &Worktree, cancel: &Cancel) -> Result<Git> {
    let git = worktree.git().await?;
    let marker = worktree.checkout.git_dir.join(UNFILLED_FILE);
    fs::remove_file(&marker).ok();
    fs::File::create_new(&marker).at("write", &marker)?;
    let config = PARALLEL_CHECKOUT.map(|(key, value)| (key, git.config.get(key).unwrap_or(value)));
    git.with_config(&config).run_detached(&["checkout", "--force", "--quiet"], cancel).await?;
    fs::remove_file(&marker).at("remove", &marker).map(|()| git)
}

/// The remote-tracking branch called `branch`: origin's, or else the only one.
async fn remote_branch(git: &Git, branch: &str) -> Result<Option<String>> {
    let mut found = Vec::new();
    for remote in git.config.remotes() {
        let name = format!("refs/remotes/{remote}/{branch}");
        if git.resolve(&name).await?.is_some() {
            if remote == "origin" {
                return Ok(Some(name));
            }
            found.push(name);
        }
    }
    Ok(found.pop().filter(|_| found.is_empty()))
}

/// The commit that `baseBranch` names.
pub async fn starting_commit(git: &Git, base: &str) -> Result<String> {
    // Git would prefer a tag to the branch of the same name, in `main~2` as in `main`.
    let name = base.split(['~', '^']).next().unwrap_or(base);
    let mut revision = base.to_owned();
    if names::check_branch(name).is_ok() {
        for folder in ["refs/heads", "refs/remotes", "refs/remotes/origin"] {
            if git.resolve(&format!("{folder}/{name}")).await?.is_some() {
                revision = format!("{folder}/{base}");
                break;
            }
        }
    }
    git.rev_parse(&format!("{revision}^{{commit}}")).await?.ok_or_else(|| {
        Error::worktree(format!(
            "invalid reference: {base}. baseBranch must name a branch, tag or commit; fetch it first if it is new."
        ))
    })
}

/// The error to report if `branch` can't be created because `a` and `a/b` can't both be branches.
async fn name_clash(git: &Git, branch: &str) -> Option<Error> {
    let top = format!("refs/heads/{}", branch.split('/').next()?);
    let listing = git.run(&["for-each-ref", "--format=%(refname:lstrip=2)", &top]).await.ok()?;
    let is_under = |a: &str, b: &str| a.strip_prefix(b).is_some_and(|rest| rest.starts_with('/'));
    let other = listing.lines().find(|it| is_under(it, branch) || is_under(branch, it))?;
    let renamed = format!("{}-old", other.replace('/', "-"));
    let [old, new] = [other, &renamed].map(shell::quote_if_needed);
    Some(Error::worktree(format!(
        "Cannot make the branch '{branch}' while a branch '{other}' exists: in git, one branch's \
         name can't be a folder of another's. Rename it:\n  git branch -m {old} {new}"
    )))
}

/// A file in a worktree's git folder that names its [`owner`].
const OWNER_FILE: &str = "sandcastle-branch.v1";

/// The folder for `branch` within `folder`, and whether its worktree is already there.
pub async fn locate(git: &Git, folder: &Path, branch: &str) -> Result<(PathBuf, bool)> {
    let mut records = Vec::new();
    for record in worktrees::list(git).await? {
        // A stale record with a detached HEAD may be all that keeps some commits.
        let is_ours = record.path.starts_with(folder) && record.branch.is_some();
        let prunes = record.is_stale && (is_ours || record.is_on(branch));
        let remove = ["worktree", "remove", &record.path.to_string_lossy()];
        if !prunes || git.run(&remove).await.is_err() {
            records.push(record.clone());
        }
    }
    if let Some(WorktreeRecord { path, .. }) = records.iter().find(|record| record.is_on(branch)) {
        if !path.starts_with(folder) {
            return Err(Error::worktree(format!(
                "Branch '{branch}' is already checked out in worktree at '{}'. \
                 Use another branch, or the head strategy from that folder.",
                path.display()
            )));
        }
        return Ok((path.clone(), true));
    }
    let usable = |path: PathBuf| match records.iter().find(|record| record.path == path) {
        Some(record) => {
            let owner = owner(&Checkout::linked(&path, &git.checkout.common_dir).ok()?);
            owner.map_or(record.branch.is_none(), |owner| owner == branch).then_some((path, true))
        }
        // A folder that git doesn't list may hold someone's work, so it is skipped unless empty.
        None => (path.symlink_metadata().is_err() || fs::remove_dir(&path).is_ok())
            .then_some((path, false)),
    };
    let found = names::worktree_folders(branch).map(|name| folder.join(name)).find_map(usable);
    found.ok_or_else(|| Error::worktree(format!("No free folder for '{branch}'")))
}

/// The branch that the worktree was created for, wherever its HEAD has gone since.
pub fn owner(checkout: &Checkout) -> Option<String> {
    // A full disk leaves the file empty.
    read_line(&checkout.git_dir.join(OWNER_FILE)).filter(|branch| !branch.is_empty())
}

pub fn set_owner(checkout: &Checkout, branch: &str) -> Result<()> {
    let file = checkout.git_dir.join(OWNER_FILE);
    // A sandbox may have left a symlink here.
    fs::remove_file(&file).ok();
    fs::write(&file, branch).at("write", &file)
}
