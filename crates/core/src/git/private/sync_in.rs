//! Works out what a private repository lacks of the host's. The sandbox's own git applies it, from
//! files that are left in its git folder. The objects need no copying: they are borrowed.

use std::path::{Path, PathBuf};

use super::host_repo::{HostRepo, host_index_version, host_operation, null_id};
use super::index::{self, IndexUpdate};
use super::operation::Operation;
use super::policy::{NAMESPACES, branch_of, list_refs};
use super::state::{RepoState, Role};
use super::volume::{Location, Volume};
use crate::cancel::blocking;
use crate::error::Result;
use crate::git::quarantine::lines;
use crate::git::{Head, RefMap, Repo};

/// In the private git folder: the input of `update-ref` and `update-index`.
const INPUT_DIR: &str = "sandcastle-update";

#[derive(Clone, Copy, PartialEq)]
pub enum SyncScope {
    /// New commits on the checked-out branch. This is safe while an agent is at work.
    Commits,
    /// Every ref, the index and HEAD, but not a switch of branch in the user's own checkout.
    Refs,
    /// The same, for a sandbox that has run no command yet.
    FirstRefs,
    /// That switch too, since Sandcastle or a hook made it.
    RefsAndSwitch,
}

/// An update that is ready for the sandbox to apply.
pub struct RepoUpdate {
    pub git_dir: PathBuf,
    pub root: PathBuf,
    /// The ref that HEAD is to name, if it changes to one.
    pub head_ref: Option<String>,
    /// Whether there is anything for the sandbox's git to do.
    pub needs_git: bool,
    /// The state once it is applied.
    pub(super) state: RepoState,
}

/// `None` if the repository is gone from the host.
pub async fn prepare(
    repo: &Repo,
    folder: &Path,
    last: &RepoState,
    scope: SyncScope,
) -> Result<Option<RepoUpdate>> {
    if last.checkout.validate().is_err() {
        return Ok(None);
    }
    let git = repo.reader(&last.checkout)?;
    // A reader has the top repository's config, which says nothing of a submodule's format.
    let HostRepo { git, head } = match last.role {
        Role::UserCheckout | Role::Worktree => HostRepo { head: git.head().await.ok(), git },
        _ => HostRepo::open(repo, last).await?,
    };
    let may_switch = scope == SyncScope::RefsAndSwitch
        || (scope != SyncScope::Commits && last.role != Role::UserCheckout);
    let head =
        head.filter(|head| last.is_attached(head) || (may_switch && last.host_head.is_some()));
    let mut update = Update {
        state: last.clone(),
        null: null_id(last),
        detach: None,
        deletions: Vec::new(),
        commands: Vec::new(),
        skipped: Vec::new(),
        // Only the user's own checkout is shared with other sandboxes.
        loose_refs: (scope == SyncScope::FirstRefs && last.role == Role::Worktree)
            .then(RefMap::new),
    };
    let (mut paths, mut operation, mut head_ref) = (IndexUpdate::new(), None, None);

    if scope == SyncScope::Commits {
        // An agent whose commits were refused keeps them until its turn ends.
        let is_in_step = last.host_head.as_ref() == Some(&last.head);
        let Some(head) = head.filter(|head| is_in_step && *head != last.head) else {
            return Ok(None);
        };
        paths = index::committed(&git, &last.head.commit, &head.commit).await?;
        update.state.staged.retain(|path, _| !paths.contains_key(path));
        head.branch
            .iter()
            .for_each(|branch| update.set(&format!("refs/heads/{branch}"), Some(&head.commit)));
        update.move_head(head);
    } else {
        let mut refs = list_refs(&git).await?.direct;
        // The branch may have moved between the two readings.
        if let Some(Head { branch: Some(branch), commit }) = &head {
            refs.insert(format!("refs/heads/{branch}"), commit.clone());
        }
        // While the user is on another branch, the agent's stays where the agent has it.
        let pinned = last.head.branch.as_deref().filter(|_| head.is_none());
        update.set_all(&refs, pinned);
        if let Some(head) = head {
            let version = host_index_version(&last.checkout);
            let staged = async {
                let is_same =
                    version.is_some() && version == last.host_index_version && head == last.head;
                if is_same {
                    Ok(last.staged.clone())
                } else {
                    index::staged(&git, &head.commit).await
                }
            };
            let committed = index::committed(&git, &last.head.commit, &head.commit);
            let (committed, staged) = tokio::try_join!(committed, staged)?;
            paths = index::update(&committed, &last.staged, &staged);
            update.state.host_index_version = version;
            let checkout = last.checkout.clone();
            let own = blocking(move || host_operation(&checkout)).await?;
            if last.role.is_users() {
                update.state.user_staged.extend(
                    index::staged_by_user(&git, paths.keys().collect(), !own.is_empty()).await?,
                );
            }
            update.state.user_staged.retain(|path| staged.contains_key(path));
            update.state.staged = staged;
            operation = Some(own).filter(|own| own.digest() != last.host_operation);
            head_ref = update.move_head(head);
        }
    }
    if git.config.is_sparse() && !paths.is_empty() {
        update.skipped = index::skipped_files(&git).await?;
        update.skipped.retain(|path| paths.contains_key(path));
    }
    update.write(folder, &paths, operation, head_ref).await.map(Some)
}

struct Update {
    state: RepoState,
    null: String,
    /// Three transactions: one can't move both HEAD and its branch, nor replace `a` with `a/b`.
    detach: Option<String>,
    deletions: Vec<String>,
    commands: Vec<String>,
    /// The updated paths that are outside a sparse checkout.
    skipped: Vec<String>,
    /// What `commands` set, if nothing else can be writing refs. Parallel runs keep making branches,
    /// and writing those from here saves each a command in its sandbox.
    loose_refs: Option<RefMap>,
}

impl Update {
    /// Makes every ref as the host has it, which also undoes the changes that were refused.
    fn set_all(&mut self, host: &RefMap, pinned_branch: Option<&str>) {
        let RepoState { refs, remote_refs, .. } = &self.state;
        let known = |name: &String| refs.get(name).or(remote_refs.get(name));
        let is_copied =
            |name: &&String| NAMESPACES.iter().any(|namespace| name.starts_with(namespace));
        let gone = refs
            .keys()
            .chain(remote_refs.keys())
            .filter(is_copied)
            .filter(|name| !host.contains_key(*name));
        let changed = host.keys().filter(|name| known(name) != host.get(*name));
        for name in Vec::from_iter(gone.chain(changed).cloned()) {
            if pinned_branch.is_none() || branch_of(&name) != pinned_branch {
                self.set(&name, host.get(&name));
            }
        }
    }

    /// The update fails if the agent has moved the ref since the last sync.
    fn set(&mut self, name: &str, new: Option<&String>) {
        let is_shared = self.state.role.syncs_out(name);
        let refs = if is_shared { &mut self.state.refs } else { &mut self.state.remote_refs };
        let old = match new {
            Some(new) => refs.insert(name.into(), new.clone()),
            None => refs.remove(name),
        };
        let old = if is_shared {
            format!(" {}", old.as_ref().unwrap_or(&self.null))
        } else {
            String::new()
        };
        self.state.moved.remove(name);
        self.state.rescues.remove(name);
        if self.state.branch.is_some() && branch_of(name) == self.state.branch.as_deref() {
            self.state.protected.extend(new.cloned());
        }
        if let Some((loose_refs, new)) = self.loose_refs.as_mut().zip(new) {
            loose_refs.insert(name.into(), new.clone());
        }
        match new {
            Some(new) => self.commands.push(format!("update {name} {new}{old}")),
            None => self.deletions.push(format!("delete {name}{old}")),
        }
    }

    /// Returns the ref for HEAD to name, if it has to change.
    fn move_head(&mut self, host: Head) -> Option<String> {
        let state = &mut self.state;
        let old = std::mem::replace(&mut state.head, host.clone());
        if state.host_head.as_ref().is_none_or(|last| last.commit != host.commit) {
            state.protected.insert(host.commit.clone());
        }
        if state.role != Role::Worktree && old.branch != host.branch && host.branch.is_some() {
            state.branch.clone_from(&host.branch);
        }
        state.host_head = Some(host.clone());
        if host.branch.is_none() && old != host {
            self.detach = Some(format!("update HEAD {} {}", host.commit, old.commit));
        }
        host.branch
            .filter(|branch| old.branch.as_ref() != Some(branch))
            .map(|it| format!("refs/heads/{it}"))
    }

    async fn write(
        self,
        folder: &Path,
        paths: &IndexUpdate,
        operation: Option<Operation>,
        head_ref: Option<String>,
    ) -> Result<RepoUpdate> {
        let Self { mut state, null, detach, deletions, mut commands, skipped, loose_refs } = self;
        let sets_only_refs =
            paths.is_empty() && head_ref.is_none() && detach.is_none() && deletions.is_empty();
        let loose_refs = loose_refs.filter(|_| sets_only_refs).inspect(|_| commands.clear());
        let files = [
            ("index", index::index_info(paths, &null)),
            ("skipped", lines(skipped)),
            ("detach", lines(detach)),
            ("deletions", lines(deletions)),
            ("updates", lines(commands)),
        ];
        let needs_git = head_ref.is_some() || files.iter().any(|(_, content)| !content.is_empty());
        if let Some(digest) = operation.as_ref().map(Operation::digest) {
            (state.operation, state.host_operation) = (digest.clone(), digest);
        }
        let Location { volume, git_dir, common_dir } = state.location.clone();
        let volume = folder.join(volume);
        blocking(move || {
            let (volume, input) = (Volume::open(&volume)?, git_dir.join(INPUT_DIR));
            operation.map_or(Ok(()), |operation| operation.write(&volume, &git_dir))?;
            for (name, id) in loose_refs.unwrap_or_default() {
                volume.write(&common_dir.join(name), &lines([id]))?;
            }
            files
                .iter()
                .filter(|_| needs_git)
                .try_for_each(|(name, content)| volume.write(&input.join(name), content))
        })
        .await?;
        let (git_dir, root) = (state.checkout.git_dir.clone(), state.checkout.root.clone());
        Ok(RepoUpdate { git_dir, root, head_ref, needs_git, state })
    }
}
