//! The mounts that give a sandbox a checkout: the tree, its git data, and read-only mounts over
//! whatever makes git run a program or belongs to another worktree.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::git::{Checkout, Repo};
use crate::process::os;
use crate::sandbox::WORKSPACE;
use crate::sandbox::mounts::{Mount, join};
use crate::state::digest;

/// In a git folder: the [translated copies](translate_pointers) of its checkout's `.git` pointers.
const POINTERS_DIR: &str = "sandcastle-pointers";

/// Gives a host path's name inside the sandbox.
type Translate = fn(&Path) -> String;

/// Outermost first. `shown_path` is the checkout's root as the user spells it.
pub fn git_mounts(
    repo: &Repo,
    checkout: &Checkout,
    nested: &[Checkout],
    shown_path: &Path,
    translate: Translate,
) -> Vec<Mount> {
    let Checkout { root, common_dir, .. } = checkout;
    let pointers = translate_pointers(checkout, nested, translate);
    // A `.git` pointer names the git folder by its host path, or relative to the tree's.
    let leaves_tree = |checkout: &Checkout| {
        checkout.has_relative_pointer() && !checkout.git_dir.starts_with(root)
    };
    let keeps_path = nested.iter().chain([checkout]).any(leaves_tree);
    let workspace = if keeps_path { translate(root) } else { WORKSPACE.into() };
    let views = [(root, workspace.clone()), (common_dir, translate(common_dir))];

    let writable = |host_path, sandbox_path| Mount { host_path, sandbox_path, readonly: false };
    let tree = writable(shown_path.into(), workspace);
    let mut mounts = vec![tree, writable(common_dir.clone(), translate(common_dir))];
    let mut add = |host_path: &Path, sandbox_path, readonly| {
        let host_path = pointers.get(host_path).map_or(host_path, PathBuf::as_path);
        if !mounts.iter().any(|mount| mount.sandbox_path == sandbox_path) {
            mounts.push(Mount { host_path: host_path.into(), sandbox_path, readonly });
        }
    };
    for (path, readonly) in overlays(repo, checkout, nested) {
        for (outside, inside) in &views {
            if let Ok(rest) = path.strip_prefix(outside) {
                add(&path, join(inside, &translate(rest)), readonly);
            }
        }
    }
    // Git inside would prune the worktree's record, unless it finds `.git` at the recorded path.
    if checkout.is_linked() {
        add(&root.join(".git"), translate(&root.join(".git")), true);
    }
    mounts
}

/// Where paths have other names inside, as on Windows, writes a copy of each `.git` pointer with the
/// name inside. Returns the copies, by the pointer that each is to be mounted over.
fn translate_pointers(
    top: &Checkout,
    nested: &[Checkout],
    translate: Translate,
) -> BTreeMap<PathBuf, PathBuf> {
    if Path::new(&translate(&top.git_dir)) == top.git_dir {
        return BTreeMap::new();
    }
    let absolute = nested.iter().chain([top]).filter(|checkout| !checkout.has_relative_pointer());
    let pointer =
        |it: &Checkout| (it.root.join(".git"), format!("gitdir: {}", translate(&it.git_dir)));
    let pointers = absolute.map(pointer).filter(|(pointer, _)| pointer.is_file());
    let backlink =
        top.is_linked().then(|| (top.git_dir.join("gitdir"), translate(&top.root.join(".git"))));
    let folder = top.git_dir.join(POINTERS_DIR);
    if folder.is_symlink() {
        os::remove_file(&folder).ok();
    }
    // If this fails, the launch fails too, for the missing mount.
    fs::create_dir_all(&folder).ok();
    let write = |(pointer, line): (PathBuf, String)| {
        let file = folder.join(&digest(&line)[..16]);
        // Rewritten only if wrong, as after a full disk, since another sandbox may have it mounted.
        if fs::read_to_string(&file).ok() != Some(format!("{line}\n")) {
            os::remove_file(&file).ok();
            fs::File::create_new(&file).and_then(|mut file| writeln!(file, "{line}")).ok();
        }
        (pointer, file)
    };
    pointers.chain(backlink).map(write).collect()
}

/// Host paths to mount over the writable tree, and whether each is read-only.
fn overlays(repo: &Repo, checkout: &Checkout, nested: &[Checkout]) -> BTreeMap<PathBuf, bool> {
    let Checkout { root, git_dir, common_dir } = checkout;
    let mut readonly =
        vec![checkout.state_dir(), common_dir.join("worktrees"), git_dir.join(POINTERS_DIR)];
    if *checkout == repo.checkout {
        readonly.push(root.join(&repo.prefix).join(".sandcastle/worktrees"));
    }
    if checkout.is_linked() {
        // The submodules there are those of the main checkout.
        readonly.extend([common_dir.join("modules"), common_dir.join("config.worktree")]);
        readonly.extend(["commondir", "gitdir"].map(|name| git_dir.join(name)));
    }
    readonly.extend(repo.included_configs());
    for Checkout { root, git_dir, common_dir } in nested.iter().chain([checkout]) {
        readonly.extend(["config", "hooks", "info"].map(|name| common_dir.join(name)));
        readonly.push(git_dir.join("config.worktree"));
        readonly.extend(Some(root.join(".git")).filter(|pointer| pointer.is_file()));
    }
    // A folder that is absent could be created inside, with anything in it.
    for name in ["hooks", "info", "sandcastle", "worktrees"] {
        fs::create_dir_all(common_dir.join(name)).ok();
    }
    // A mount point can't be renamed, so the sandbox can't swap in another git folder.
    let pinned = [git_dir.clone(), common_dir.clone()].map(|path| (path, false));
    // By real path, so that a link can't bring in a file from outside the tree.
    let real_paths = readonly.into_iter().filter_map(|path| dunce::canonicalize(path).ok());
    real_paths.map(|path| (path, true)).chain(pinned).collect()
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
        let shown = git_mounts(&repo, &checkout, &[], &checkout.root, os::linux_path)
            .into_iter()
            .map(|mount| {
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

    #[tokio::test]
    async fn where_paths_are_spelled_otherwise_the_pointers_inside_are_too() {
        let scratch = Scratch::new("");
        scratch.sh("git worktree add -q mine");
        let repo = scratch.open().await;
        let checkout = Checkout::linked(&scratch.path("mine"), &repo.checkout.common_dir).unwrap();
        let translate: Translate =
            |path| path.to_string_lossy().replacen('/', "/mnt/c/", path.has_root().into());
        let mounts = git_mounts(&repo, &checkout, &[], &checkout.root, translate);
        let at = |inside: &str| mounts.iter().find(|mount| mount.sandbox_path == inside).unwrap();
        let read = |inside: &str| fs::read_to_string(&at(inside).host_path).unwrap();

        let (record, pointer) =
            (translate(&checkout.git_dir), translate(&checkout.root.join(".git")));
        assert_eq!(at(&record).host_path, checkout.git_dir);
        assert_eq!(read("/home/agent/workspace/.git"), format!("gitdir: {record}\n"));
        assert_eq!(read(&pointer), format!("gitdir: {record}\n"));
        assert_eq!(read(&format!("{record}/gitdir")), format!("{pointer}\n"));
        assert!(at(&format!("{record}/{POINTERS_DIR}")).readonly);
        checkout.validate().unwrap();
    }
}
