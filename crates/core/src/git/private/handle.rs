//! One sandbox's use of a private git folder.

use std::sync::Arc;

use bstr::ByteSlice;
use parking_lot::Mutex;

use super::folder::Folder;
use super::folder_times::FolderTimes;
use super::recovery::{FolderRecord, recover};
use super::seed::{Settings, create_folder};
use super::session::Session;
use super::state::{FolderState, GitMount, RepoState, Role};
use super::transfer::Activity;
use super::volume::Volume;
use crate::cancel::blocking;
use crate::error::{Error, Result};
use crate::events::Reporter;
use crate::git::{Checkout, Head, Repo};
use crate::state::Lock;

const MAX_CONFIG_BYTES: u64 = 1 << 20;

pub struct FolderRequest<'a> {
    pub checkout: &'a Checkout,
    /// The branch that the run is for.
    pub branch: &'a str,
    /// The branch of the user's checkout when the call began.
    pub target: Option<&'a str>,
    pub carry_over: &'a Arc<CarryOver>,
}

/// What one sandbox's folder hands on to the next of the same call.
#[derive(Default)]
pub struct CarryOver {
    /// The branches' upstreams, as `git push -u` set them.
    upstreams: Mutex<Settings>,
    /// Where the user's checkout was before they switched branch.
    switched_from: Mutex<Option<Head>>,
}

pub struct PrivateGit {
    repo: Arc<Repo>,
    folder: Folder,
    lease: Mutex<Option<Lock>>,
    /// Besides that of the checkout's files.
    pub mounts: Vec<GitMount>,
    carry_over: Arc<CarryOver>,
    /// The folder's config when this sandbox got it.
    first_config: Vec<u8>,
}

impl PrivateGit {
    /// Creates the checkout's folder, or joins the sandboxes that have one.
    pub async fn open(
        repo: &Arc<Repo>,
        request: FolderRequest<'_>,
        report: &Reporter,
    ) -> Result<Self> {
        let FolderRequest { checkout, branch, target, carry_over } = request;
        let folder = Folder::of(checkout, branch);
        let _lock = folder.lock(repo).await?;
        let is_in_use = folder.is_leased(repo);
        if !is_in_use && folder.path.exists() {
            Box::pin(recover(repo, &folder)).await?.iter().for_each(|notice| report.notice(notice));
        }
        let lease = folder.lease(repo)?;
        let state = match FolderState::load(&folder.path)? {
            Some(state) => check_mounts(state)?,
            None => {
                let upstreams = carry_over.upstreams.lock().clone();
                let created =
                    Box::pin(create_folder(repo, &folder, checkout, target, upstreams)).await;
                match created.and_then(|state| prepare(state, &folder, branch, target, carry_over))
                {
                    Ok(state) => state,
                    Err(error) => {
                        drop(lease);
                        folder.remove_lease(repo);
                        folder.delete().await.ok();
                        return Err(error);
                    }
                }
            }
        };
        let first_config = read_config(&folder, &state).unwrap_or_default();
        let (repo, lease, carry_over) =
            (Arc::clone(repo), Mutex::new(Some(lease)), Arc::clone(carry_over));
        Ok(Self { repo, folder, lease, mounts: state.mounts, carry_over, first_config })
    }

    pub fn cleanup_record(&self) -> FolderRecord {
        FolderRecord {
            repo_root: self.repo.checkout.root.clone(),
            private_git: self.folder.clone(),
        }
    }

    pub async fn begin_sync(&self) -> Result<Session<'_>> {
        Session::begin(&self.repo, &self.folder).await
    }

    /// Gives up the lease. The last sandbox on the folder also empties it of work and deletes it,
    /// unless that sandbox may still be running. Returns the notices for the user.
    pub async fn close(&self, is_stopped: bool) -> Result<Vec<String>> {
        let (repo, folder) = (&*self.repo, &self.folder);
        let session = self.begin_sync().await;
        self.lease.lock().take();
        let mut session = session?;
        if folder.is_leased(repo) || !is_stopped {
            Box::pin(session.sync_out(Activity::Idle)).await;
            session.check_tree(Activity::Idle).await;
            self.hand_on(&session.state).await;
            return session.end().await;
        }
        let problem = session.finish().await;
        self.hand_on(&session.state).await;
        folder.remove_lease(repo);
        let Some(problem) = problem else {
            return folder.delete().await.map(|()| session.state.notices);
        };
        session.state.notices.push(format!(
            "Not all of the sandbox's commits could be brought home: {problem}. Its git folder is \
             kept, and the next run or `sandcastle clean` tries once more."
        ));
        session.end().await
    }

    async fn hand_on(&self, state: &FolderState) {
        let (Some(top), Ok(git)) = (state.repos.first(), self.repo.reader(&self.repo.checkout))
        else {
            return;
        };
        if top.role == Role::UserCheckout
            && top.host_head.is_some()
            && let Ok(head) = git.head().await
        {
            *self.carry_over.switched_from.lock() =
                top.host_head.clone().filter(|_| !top.is_attached(&head));
        }
        let Some(config) = read_config(&self.folder, state).filter(|it| *it != self.first_config)
        else {
            return;
        };
        let list = [
            "config",
            "--file=-",
            "--no-includes",
            "-z",
            "--get-regexp",
            r"^branch\..*\.(remote|merge)$",
        ];
        let listing = git.run_with_stdin(&list, config).await.unwrap_or_default();
        let listing = listing.to_str_lossy();
        let entries = listing.split('\0').filter_map(|entry| entry.split_once('\n'));
        *self.carry_over.upstreams.lock() =
            entries.map(|(key, value)| (key.into(), value.into())).collect();
    }
}

/// Completes a new folder's state with the run's branches, and stores it.
fn prepare(
    mut state: FolderState,
    folder: &Folder,
    branch: &str,
    target: Option<&str>,
    carry_over: &CarryOver,
) -> Result<FolderState> {
    if let Some(top) = state.repos.first_mut() {
        if top.role == Role::Worktree {
            (top.branch, top.target) = (Some(branch.into()), target.map(Into::into));
        } else if let Some(earlier) = &*carry_over.switched_from.lock() {
            top.host_head.take_if(|now| {
                now != earlier && (now.branch.is_none() || now.branch != earlier.branch)
            });
        }
    }
    state.save(&folder.path).map(|()| state)
}

/// A sandbox that is running may have put a symlink in place of a folder that would be mounted.
fn check_mounts(state: FolderState) -> Result<FolderState> {
    let is_moved =
        |mount: &&GitMount| dunce::canonicalize(&mount.source).ok().as_ref() != Some(&mount.source);
    let Some(GitMount { source, .. }) = state.mounts.iter().find(is_moved) else {
        return Ok(state);
    };
    Err(Error::worktree(format!(
        "{} has moved while another sandbox uses this checkout. Wait until that one has ended.",
        source.display()
    )))
}

fn read_config(folder: &Folder, state: &FolderState) -> Option<Vec<u8>> {
    let RepoState { location, .. } = state.repos.first()?;
    let volume = Volume::open(&folder.path.join(&location.volume)).ok()?;
    volume.read(&location.common_dir.join("config"), MAX_CONFIG_BYTES).ok()?
}

impl Session<'_> {
    /// The times of the host's git folders and, if `with_private`, of the sandbox's too.
    pub async fn folder_times(&self, with_private: bool) -> FolderTimes {
        let checkouts = Vec::from_iter(self.state.repos.iter().map(|it| it.checkout.clone()));
        let volumes = self
            .state
            .repos
            .iter()
            .filter(|_| with_private)
            .map(|it| self.folder.path.join(&it.location.volume));
        let volumes = std::collections::BTreeSet::from_iter(volumes).into_iter().collect();
        blocking(move || Ok(FolderTimes::read(checkouts.iter(), volumes))).await.unwrap_or_default()
    }
}
