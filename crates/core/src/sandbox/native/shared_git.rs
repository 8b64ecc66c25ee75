//! What Seatbelt, which can't mount a private git folder, may write in the host's own.
//!
//! Whatever makes the host's git run a program, or belongs to another checkout, is protected. The
//! rules match paths, so they also hold for a file that does not exist yet.

use std::fs;
use std::path::{Path, PathBuf};

use super::policy::{Access, Grant, Policy};
use super::resolve::ResolvedPath;
use crate::error::{AtPath, Result};
use crate::git::{Checkout, Repo, submodule_checkouts};
use crate::process::os;
use crate::sandbox::LaunchRequest;

/// In every git folder.
const PROTECTED: [&str; 10] = [
    "commondir",
    "config",
    "config.worktree",
    "gitdir",
    "hooks",
    "info",
    "modules",
    "objects/info/alternates",
    "sandcastle",
    "worktrees",
];

/// The main checkout's own state. A rebase's list of steps can name commands.
const MAIN_CHECKOUT: [&str; 3] = ["HEAD", "index", "rebase-merge"];

pub struct SharedGit {
    checkout: Checkout,
    /// Each after its parent.
    submodules: Vec<Checkout>,
    /// The files that the configuration includes, and the folder of other runs' worktrees.
    others: Vec<PathBuf>,
}

impl SharedGit {
    /// `None` if a script has called `create` itself, on a folder that is no checkout.
    pub async fn find(request: &LaunchRequest) -> Result<Option<Self>> {
        let found = async {
            let repo = request.repo_or_open(&request.host_repo_path).await?;
            Self::of(&repo, &request.worktree_path).await
        };
        let found = found.await;
        if request.repo.is_some() { found.map(Some) } else { Ok(found.ok()) }
    }

    async fn of(repo: &Repo, tree: &Path) -> Result<Self> {
        let (main, root) = (&repo.checkout, os::canonicalize(tree).at("open", tree)?);
        let is_main = root == main.root;
        let checkout =
            if is_main { main.clone() } else { Checkout::linked(&root, &main.common_dir)? };
        let config = repo.reader(&checkout)?.config;
        let mut others: Vec<_> = config.includes().map(|path| main.common_dir.join(path)).collect();
        others.extend(is_main.then(|| root.join(&repo.prefix).join(".sandcastle/worktrees")));
        Ok(Self { submodules: submodule_checkouts(repo, &checkout).await, checkout, others })
    }

    /// Overrides whatever the user's mounts grant in the git folder. Blocks.
    pub fn grant(&self, policy: &mut Policy) {
        let Checkout { root, git_dir, common_dir } = &self.checkout;
        open(policy, common_dir, root);
        if self.checkout.is_linked() {
            MAIN_CHECKOUT.iter().for_each(|name| protect(policy, &common_dir.join(name)));
            open(policy, git_dir, root);
        }
        let mut opened = vec![git_dir];
        for Checkout { root: folder, git_dir, .. } in &self.submodules {
            // An earlier sandbox may have written the pointer, to open a folder of its choice.
            let is_module = opened.iter().any(|it| git_dir.starts_with(it.join("modules")));
            if *git_dir == folder.join(".git") || (is_module && git_dir.join("HEAD").is_file()) {
                open(policy, git_dir, folder);
                opened.push(git_dir);
            }
        }
        let pointers =
            self.submodules.iter().chain([&self.checkout]).map(|it| it.root.join(".git"));
        for path in pointers.filter(|path| path.is_file()).chain(self.others.iter().cloned()) {
            protect(policy, &path);
        }
    }
}

/// Makes `git_dir` writable, but for what is [`PROTECTED`].
fn open(policy: &mut Policy, git_dir: &Path, tree: &Path) {
    policy.grants.insert(git_dir.into(), Grant { source: git_dir.into(), access: Access::Write });
    PROTECTED.iter().for_each(|name| protect(policy, &git_dir.join(name)));
    if !policy.git_dirs.iter().any(|(outer, _)| git_dir.starts_with(outer)) {
        policy.git_dirs.push((git_dir.into(), tree.into()));
    }
}

/// Protects `path`, and each symlink on the way to it, where the sandbox could write to them.
fn protect(policy: &mut Policy, path: &Path) {
    let ResolvedPath { real, links } = ResolvedPath::with_links(path, |it| fs::read_link(it).ok());
    // A missing folder above it could be renamed into place, with anything in it.
    let outermost = real.ancestors().take_while(|it| !it.exists()).last().unwrap_or(&real);
    for path in links.into_iter().map(|(link, _)| link).chain([outermost.to_owned()]) {
        if policy.grant_for(&path).is_some_and(|grant| grant.access == Access::Write) {
            policy.grants.retain(|inner, _| !inner.starts_with(&path));
            policy.grants.insert(path.clone(), Grant { source: path, access: Access::Protected });
        }
    }
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;
    use crate::sandbox::mounts::Mount;
    use crate::sandbox::native::mounting;
    use crate::testing::Scratch;

    /// Checks which paths a sandbox on `tree` can write, with the user's writable `mounts`.
    async fn check(scratch: &Scratch, tree: &str, mounts: &[&str], open: &str, closed: &str) {
        let (mut policy, tree) = (Policy::default(), scratch.path(tree));
        let mount = |path: &&str| Mount {
            host_path: scratch.path(path),
            sandbox_path: String::new(),
            readonly: false,
        };
        mounting::add_own(&mut policy, &tree, &[], false).unwrap();
        mounting::add_users(&mut policy, &Vec::from_iter(mounts.iter().map(mount))).unwrap();
        SharedGit::of(&*scratch.open().await, &tree).await.unwrap().grant(&mut policy);
        policy.verify().unwrap();
        let is_writable = |path: &&str| {
            policy.grant_for(&scratch.path(path)).is_some_and(|it| it.access == Access::Write)
        };
        let all = open.split_whitespace().chain(closed.split_whitespace());
        assert_eq!(
            Vec::from_iter(all.filter(is_writable)),
            Vec::from_iter(open.split_whitespace())
        );
        assert_eq!(policy.git_dirs[0], (scratch.path(".git"), tree));
    }

    #[tokio::test]
    async fn a_worktree_can_write_its_own_record_and_no_other() {
        let scratch = Scratch::new("");
        scratch
            .sh("git worktree add -q mine && git worktree add -q other && mkdir -p .git/hooks/x");
        let open = "mine/a .git/objects/ab .git/refs/heads/mine .git/worktrees/mine/index";
        let closed = "mine/.git .git/config .git/config.worktree .git/commondir .git/hooks/x/y \
            .git/info/attributes .git/sandcastle/locks .git/HEAD .git/index .git/modules/a/HEAD \
            .git/worktrees/other/HEAD .git/worktrees/new .git/worktrees/mine/commondir \
            .git/worktrees/mine/gitdir .git/worktrees/mine/config.worktree other/a";
        check(&scratch, "mine", &[".git/hooks/x", ".git/worktrees/other"], open, closed).await;
    }

    #[tokio::test]
    async fn includes_linked_hooks_and_submodules_at_any_depth_are_protected() {
        let scratch = Scratch::new("");
        scratch.sh("g='git -c protocol.file.allow=always -c user.name=a -c user.email=a@b'
            for name in inner outer; do git init -q $name && $g -C $name commit -qm a --allow-empty; done
            $g -C outer submodule -q add \"$PWD/inner\" inner && $g -C outer commit -qm b
            $g submodule -q add \"$PWD/outer\" lib/config && $g submodule -q update --init --recursive
            git add inner 2>/dev/null
            rm -rf .git/hooks && mkdir scripts .sandcastle && ln -s ../scripts .git/hooks
            git config include.path ../absent/settings");
        let open = "a .git/HEAD .git/index .git/modules/lib/config/index lib/config/a \
            .git/modules/lib/config/refs/heads/hooks .git/modules/lib/config/modules/inner/HEAD \
            inner/.git/index .sandcastle/logs";
        let closed = ".git/hooks scripts/pre-commit absent .git/modules/new lib/config/.git \
            lib/config/inner/.git .git/modules/lib/config/config .git/modules/lib/config/hooks/a \
            .git/modules/lib/config/modules/inner/config inner/.git/config .sandcastle/worktrees/a";
        let (mut policy, tree) = (Policy::default(), scratch.path(""));
        SharedGit::of(&*scratch.open().await, &tree).await.unwrap().grant(&mut policy);
        assert!(policy.grant_for(&scratch.path("scripts")).is_none());
        check(&scratch, "", &[], open, closed).await;
    }
}
