//! Sync in: writes a worktree's commits and files to a bundle.
//!
//! A boundary is the list of commits at which a shallow history stops, one per line.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use crate::cancel::Cancel;
use crate::error::{AtPath, Result};
use crate::git::staging::{TempIndex, commit_snapshot};
use crate::git::{Git, Worktree};

const SNAPSHOT_REF: &str = "refs/worktree/sandcastle-snapshot";

/// How many commits a recent history has from before its branches diverged.
const DEPTH: usize = 100;

/// Commit ids, by the full names of their refs.
pub type RefMap = BTreeMap<String, String>;

/// A working tree at one moment.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct WorktreeState {
    pub commit: String,
    /// The tree of its files, committed or not, without ignored ones.
    pub tree: String,
}

/// What a sandbox needs, beside the bundle, to rebuild a worktree.
pub struct BundleInfo {
    pub state: WorktreeState,
    pub object_format: String,
    /// The commits at which the history stops, one per line.
    pub shallow: String,
    /// The refs to create in the sandbox.
    pub refs: RefMap,
    /// The ignore rules that are not in the tree.
    pub excludes: String,
}

/// Writes the worktree to `bundle`, with all branches and tags. With `only_recent`, it has only the
/// recent history of the worktree's branch and of `target`.
pub async fn export_bundle(
    worktree: &Worktree,
    target: Option<&str>,
    only_recent: bool,
    bundle: &Path,
    cancel: &Cancel,
) -> Result<BundleInfo> {
    let git = worktree.git().await?;
    let mut refs = RefMap::new();
    if let Some(target) = target {
        refs.extend(git.tip(target).await?.map(|tip| (format!("refs/heads/{target}"), tip)));
    }
    let tips: Vec<_> = refs.values().map(String::as_str).collect();
    let (mut shallow, state) = (own_boundary(&git), current_state(&git).await?);
    if only_recent {
        shallow += &recent_boundary(&git, tips.first().unwrap_or(&"HEAD")).await?;
        let git = cut_at(&git, &shallow, bundle)?;
        // The newest tags let `git describe` work. Only 200, since they go on git's command line.
        let list = ["for-each-ref", "--format=%(refname)", "--merged=HEAD", "--sort=-creatordate"];
        let tags = git.run(&[&list[..], &["--count=200", "refs/tags"]].concat()).await?;
        write_bundle(&git, bundle, &state, &tips, &Vec::from_iter(tags.lines()), cancel).await?;
    } else {
        write_bundle(&git, bundle, &state, &tips, &["--branches", "--tags"], cancel).await?;
    }
    let own = worktree.repo.read_file(&git.checkout.common_dir.join("info/exclude"));
    let lists = [worktree.repo.global_ignore_list(), own].map(Option::unwrap_or_default);
    let excludes = String::from_utf8_lossy(&lists.join(&b'\n')).into();
    let object_format = git.config.get("extensions.objectformat").unwrap_or("sha1").into();
    Ok(BundleInfo { state, object_format, shallow, refs, excludes })
}

/// Writes to `bundle` what a sandbox lacks of the worktree, and of the commits `also`. The sandbox
/// has `base`, back to the commits in `shallow`. Returns `None` if it lacks nothing.
pub async fn export_since(
    worktree: &Worktree,
    base: &WorktreeState,
    shallow: &str,
    also: &[&str],
    bundle: &Path,
    cancel: &Cancel,
) -> Result<Option<WorktreeState>> {
    let git = worktree.git().await?;
    let state = current_state(&git).await?;
    if state == *base && also.is_empty() {
        return Ok(None);
    }
    let (git, known) = (cut_at(&git, shallow, bundle)?, format!("^{}", base.commit));
    write_bundle(&git, bundle, &state, also, &[&known], cancel).await.map(|()| Some(state))
}

/// Like [`export_since`], plus the older history if git needs it to relate `tips` to HEAD. Returns
/// the commits at which the sandbox's history will then stop.
pub async fn export_tips(
    worktree: &Worktree,
    base: &WorktreeState,
    shallow: &str,
    tips: &[&str],
    bundle: &Path,
    cancel: &Cancel,
) -> Result<String> {
    let git = worktree.git().await?;
    let older = needed_parents(&git, tips, shallow, bundle).await?;
    let also: Vec<_> = tips.iter().copied().chain(older.lines()).collect();
    export_since(worktree, base, shallow, &also, bundle, cancel).await?;
    Ok(if older.is_empty() { shallow.into() } else { own_boundary(&git) })
}

/// The branches other than the worktree's, and the tags that point at commits.
pub async fn other_refs(worktree: &Worktree) -> Result<RefMap> {
    // The starred fields describe the object that an annotated tag points at.
    let format = "--format=%(refname) %(*objecttype) %(*objectname) %(objecttype) %(objectname)";
    let (git, own) = (worktree.git().await?, format!("refs/heads/{}", worktree.branch));
    let listing = git.run(&["for-each-ref", format, "refs/heads", "refs/tags"]).await?;
    let commit = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "commit", id, ..] if name != own => Some((name.into(), id.into())),
        _ => None,
    };
    Ok(listing.lines().filter_map(commit).collect())
}

async fn current_state(git: &Git) -> Result<WorktreeState> {
    let commit = git.head().await?.commit;
    let index = TempIndex::of_files(git, &commit).await?;
    Ok(WorktreeState { tree: index.write_tree().await?, commit })
}

/// Bundles `state`, the commits `also`, and `revisions`.
async fn write_bundle(
    git: &Git,
    file: &Path,
    state: &WorktreeState,
    also: &[&str],
    revisions: &[&str],
    cancel: &Cancel,
) -> Result<()> {
    let snapshot = commit_snapshot(git, &state.tree, &[&[&*state.commit], also].concat()).await?;
    git.run(&["update-ref", SNAPSHOT_REF, &snapshot]).await?;
    let create = ["bundle", "create", "--quiet", &file.to_string_lossy(), SNAPSHOT_REF];
    let bundled = git.run_detached(&[&create, revisions].concat(), cancel).await;
    git.run(&["update-ref", "-d", SNAPSHOT_REF]).await.and(bundled).map(drop)
}

/// The boundary of the recent history of HEAD and `other`.
async fn recent_boundary(git: &Git, other: &str) -> Result<String> {
    let base = git.run_optional(&["merge-base", "HEAD", other]).await?;
    let floor = format!("{}~{DEPTH}", base.as_deref().unwrap_or("HEAD"));
    let Some(floor) = git.rev_parse(&floor).await? else { return Ok(String::new()) };
    let walk = git.run(&["rev-list", "--boundary", "HEAD", other, "--not", &floor, "--"]).await?;
    Ok(walk.lines().filter_map(|line| Some(format!("{}\n", line.strip_prefix('-')?))).collect())
}

/// The boundary of the user's own clone. Empty unless it is shallow.
fn own_boundary(git: &Git) -> String {
    fs::read_to_string(git.checkout.common_dir.join("shallow")).unwrap_or_default()
}

/// The parents of `boundary`, if it hides history that any of `tips` shares with HEAD.
async fn needed_parents(git: &Git, tips: &[&str], boundary: &str, bundle: &Path) -> Result<String> {
    let count = [&["rev-list", "--count"], tips, &["^HEAD", "--"]].concat();
    let cut = cut_at(git, boundary, bundle)?;
    if boundary.is_empty() || git.run(&count).await? == cut.run(&count).await? {
        return Ok(String::new());
    }
    let mut args = vec!["rev-parse".to_owned()];
    args.extend(boundary.lines().map(|commit| format!("{commit}^@")));
    git.output(&args, None).await?.text()
}

/// Git that sees the history end at `boundary`, as the sandbox does, and so assumes nothing older.
/// The boundary is written to a file beside `bundle`.
fn cut_at(git: &Git, boundary: &str, bundle: &Path) -> Result<Git> {
    if boundary.is_empty() {
        return Ok(git.clone());
    }
    let file = bundle.with_extension("shallow");
    fs::write(&file, boundary).at("write", &file)?;
    Ok(git.with_env("GIT_SHALLOW_FILE", &file))
}
