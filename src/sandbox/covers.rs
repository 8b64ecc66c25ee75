//! The mounts that give a sandbox a checkout: the tree, its git data, and read-only covers over
//! whatever makes git run a program or belongs to another worktree.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::WORKSPACE;
use super::mounts::{Mount, join};
use crate::repo::{Checkout, Repo};

/// Outermost first. `shown_path` is the checkout's root as the user spells it.
pub fn mounts(
    repo: &Repo,
    checkout: &Checkout,
    nested: &[Checkout],
    shown_path: &Path,
) -> Vec<Mount> {
    let Checkout { root, common_dir, .. } = checkout;
    let text = |path: &Path| path.to_string_lossy().into_owned();
    // A `.git` pointer names the git folder by its host path, or relative to the tree's.
    let leaves_tree = |checkout: &Checkout| {
        checkout.has_relative_pointer() && !checkout.git_dir.starts_with(root)
    };
    let workspace = if nested.iter().chain([checkout]).any(leaves_tree) {
        text(root)
    } else {
        WORKSPACE.into()
    };
    let views = [(root, workspace.clone()), (common_dir, text(common_dir))];

    let mut mounts = vec![
        Mount { host_path: shown_path.into(), sandbox_path: workspace, readonly: false },
        Mount { host_path: common_dir.clone(), sandbox_path: text(common_dir), readonly: false },
    ];
    let mut add = |host_path: &Path, sandbox_path, readonly| {
        if !mounts.iter().any(|mount| mount.sandbox_path == sandbox_path) {
            mounts.push(Mount { host_path: host_path.into(), sandbox_path, readonly });
        }
    };
    for (path, readonly) in layers(repo, checkout, nested) {
        for (outside, inside) in &views {
            if let Ok(rest) = path.strip_prefix(outside) {
                add(&path, join(inside, &text(rest)), readonly);
            }
        }
    }
    // Where git's record says that the worktree is. Without it, git inside would prune the record.
    if checkout.is_linked() {
        add(&root.join(".git"), text(&root.join(".git")), true);
    }
    mounts
}

/// Host paths to mount over the writable tree, and whether each is read-only.
fn layers(repo: &Repo, checkout: &Checkout, nested: &[Checkout]) -> BTreeMap<PathBuf, bool> {
    let Checkout { root, git_dir, common_dir } = checkout;
    let mut covers = vec![checkout.state_dir(), common_dir.join("worktrees")];
    if *checkout == repo.checkout {
        covers.push(root.join(&repo.prefix).join(".sandcastle/worktrees"));
    }
    if checkout.is_linked() {
        // The submodules there are those of the main checkout.
        covers.extend([common_dir.join("modules"), common_dir.join("config.worktree")]);
        covers.extend(["commondir", "gitdir"].map(|name| git_dir.join(name)));
    }
    covers.extend(repo.included_configs());
    for Checkout { root, git_dir, common_dir } in nested.iter().chain([checkout]) {
        covers.extend(["config", "hooks", "info"].map(|name| common_dir.join(name)));
        covers.push(git_dir.join("config.worktree"));
        covers.extend(Some(root.join(".git")).filter(|pointer| pointer.is_file()));
    }
    // A folder that is absent could be created inside, with anything in it.
    for name in ["hooks", "info", "sandcastle", "worktrees"] {
        fs::create_dir_all(common_dir.join(name)).ok();
    }
    // A mount point can't be renamed, to have another git folder put in its place.
    let pins = [git_dir.clone(), common_dir.clone()].map(|path| (path, false));
    // By real path, so that a link can't bring in a file from outside the tree.
    covers
        .into_iter()
        .filter_map(|path| dunce::canonicalize(path).ok())
        .map(|path| (path, true))
        .chain(pins)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::Scratch;

    #[tokio::test]
    async fn a_worktree_can_write_its_own_record_and_no_other() {
        let scratch = Scratch::new("");
        scratch.sh("git worktree add -q mine");
        let repo = scratch.open().await;
        let checkout = Checkout::linked(&scratch.path("mine"), &repo.checkout.common_dir).unwrap();
        let top = repo.checkout.root.to_string_lossy();
        let shown = mounts(&repo, &checkout, &[], &checkout.root).into_iter().map(|mount| {
            format!(
                "{} {}",
                if mount.readonly { "ro" } else { "rw" },
                mount.sandbox_path.replace(&*top, "")
            )
        });
        let expected = [
            "rw /home/agent/workspace",
            "rw /.git",
            "ro /.git/config",
            "ro /.git/hooks",
            "ro /.git/info",
            "ro /.git/sandcastle",
            "ro /.git/worktrees",
            "rw /.git/worktrees/mine",
            "ro /.git/worktrees/mine/commondir",
            "ro /.git/worktrees/mine/gitdir",
            "ro /home/agent/workspace/.git",
            "ro /mine/.git",
        ];
        assert_eq!(shown.collect::<Vec<_>>(), expected);
    }
}
