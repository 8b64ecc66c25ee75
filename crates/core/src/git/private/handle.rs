//! One sandbox's use of a private git folder.

use std::sync::Arc;

use parking_lot::Mutex;

use super::carry_over::CarryOver;
use super::folder::Folder;
use super::recovery::{FolderRecord, finish, recover};
use super::report::Activity;
use super::seed::create_folder;
use super::session::Session;
use super::state::{FolderState, GitMount, RepoState, Role};
use super::volume::Volume;
use crate::error::{Error, Result};
use crate::events::Reporter;
use crate::git::{Checkout, Repo};
use crate::process::os;
use crate::state::Lock;

const MAX_CONFIG_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy)]
pub struct FolderRequest<'a> {
    pub checkout: &'a Checkout,
    /// The branch that the run is for.
    pub branch: &'a str,
    /// The branch of the user's checkout when the call began.
    pub target: Option<&'a str>,
    pub carry_over: &'a Arc<CarryOver>,
}

pub struct PrivateGit {
    repo: Arc<Repo>,
    folder: Folder,
    lease: Mutex<Option<Lock>>,
    /// Besides that of the checkout's files.
    pub mounts: Vec<GitMount>,
    carry_over: Arc<CarryOver>,
    /// The folder's config when this sandbox got it.
    first_config: Option<Vec<u8>>,
}

impl PrivateGit {
    /// Creates the checkout's folder, or joins the sandboxes that have one.
    pub async fn open(
        repo: &Arc<Repo>,
        request: FolderRequest<'_>,
        report: &Reporter,
    ) -> Result<Self> {
        let folder = Folder::of(request.checkout, request.branch);
        let _lock = folder.lock(repo).await?;
        if !folder.is_leased(repo) && folder.path.exists() {
            Box::pin(recover(repo, &folder)).await?.iter().for_each(|notice| report.notice(notice));
            folder.make_way()?;
        }
        let state = match FolderState::load(&folder.path)? {
            Some(state) => check_mounts(state)?,
            None => match Box::pin(create(repo, &folder, request)).await {
                Ok(state) => state,
                Err(error) => return folder.delete().await.and(Err(error)),
            },
        };
        let (lease, first_config) =
            (Mutex::new(Some(folder.lease(repo)?)), read_config(&folder, &state));
        let (repo, carry_over) = (Arc::clone(repo), Arc::clone(request.carry_over));
        Ok(Self { repo, folder, lease, mounts: state.mounts, carry_over, first_config })
    }

    pub fn cleanup_record(&self) -> FolderRecord {
        FolderRecord {
            repo_root: self.repo.checkout.root.clone(),
            private_git: self.folder.clone(),
        }
    }

    pub async fn begin_sync(&self) -> Result<Session<'_>> {
        Session::begin(&self.repo, &self.folder, &self.carry_over).await
    }

    /// Gives up the lease. The last sandbox on the folder also empties it of work and, if it
    /// `is_stopped`, deletes it. Returns the notices for the user.
    pub async fn close(&self, is_stopped: bool) -> Result<Vec<String>> {
        let (repo, folder) = (&*self.repo, &self.folder);
        let session = self.begin_sync().await;
        self.lease.lock().take();
        let mut session = session?;
        if folder.is_leased(repo) {
            Box::pin(session.sync_out(Activity::Idle)).await;
            session.check_tree(Activity::Idle).await;
            self.hand_on(&session.state).await;
            return session.end().await;
        }
        folder.remove_lease(repo);
        let report = finish(&mut session, is_stopped).await;
        self.hand_on(&session.state).await;
        if report.is_incomplete {
            session.state.notices.push(format!(
                "Not all of the sandbox's commits could be brought home: {}. Its git folder is kept, \
                 and the next run or `sandcastle clean` tries once more.",
                report.problems.join("; ")
            ));
        } else if is_stopped {
            return folder.delete().await.map(|()| session.state.notices);
        }
        session.end().await
    }

    async fn hand_on(&self, state: &FolderState) {
        let (Some(top), Ok(git)) = (state.repos.first(), self.repo.reader(&self.repo.checkout))
        else {
            return;
        };
        self.carry_over.note_switch(&git, top).await;
        if let Ok(volume) = Volume::of(&self.folder.path, &top.location) {
            self.carry_over.note_pushes(&git, volume, top).await.ok();
        }
        if let Some(config) =
            read_config(&self.folder, state).filter(|it| Some(it) != self.first_config.as_ref())
        {
            self.carry_over.note_upstreams(&git, config).await;
        }
    }
}

async fn create(
    repo: &Arc<Repo>,
    folder: &Folder,
    request: FolderRequest<'_>,
) -> Result<FolderState> {
    let FolderRequest { checkout, branch, target, carry_over } = request;
    let upstreams = carry_over.upstreams.lock().clone();
    let mut state = create_folder(repo, folder, checkout, target, upstreams).await?;
    if let Some(top) = state.repos.first_mut() {
        if top.role == Role::Worktree {
            (top.branch, top.target) = (Some(branch.into()), target.map(Into::into));
        }
        carry_over.apply_switch(top);
        carry_over.apply_pushes(&Volume::of(&folder.path, &top.location)?, top);
    }
    state.repos.iter_mut().for_each(RepoState::protect_branch);
    state.save(&folder.path).map(|()| state)
}

/// A sandbox that is running may have put a symlink in place of a folder that would be mounted.
fn check_mounts(state: FolderState) -> Result<FolderState> {
    let is_moved =
        |mount: &&GitMount| os::canonicalize(&mount.source).ok().as_ref() != Some(&mount.source);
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
    let volume = Volume::of(&folder.path, location).ok()?;
    volume.read(&location.common_dir.join("config"), MAX_CONFIG_BYTES).ok()?
}
