//! The last sync of a private git folder, after which it is deleted.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::rescue::Rescuer;
use super::session::Session;
use super::state::RepoState;
use super::sync_out::object_import;
use super::transfer::{Activity, HostRepo, SyncReport};
use super::volume::Volume;
use crate::cancel;
use crate::error::Result;
use crate::git::Repo;
use crate::process::Host;

/// Finishes the folders of processes that died. Returns the notices for the user.
pub async fn recover_private_folders(repo: &Repo) -> Vec<String> {
    let mut notices = Vec::new();
    for folder in Folder::all(repo).await.into_iter().filter(|folder| !folder.is_leased(repo)) {
        let recovered = async {
            let _lock = folder.lock(repo).await?;
            if folder.is_leased(repo) {
                Ok(Vec::new())
            } else {
                Box::pin(recover(repo, &folder)).await
            }
        };
        notices.extend(recovered.await.unwrap_or_else(|error| vec![error.message]));
    }
    notices
}

/// Leaves nothing at the path of `folder`, which is locked and not leased.
pub async fn recover(repo: &Repo, folder: &Folder) -> Result<Vec<String>> {
    let (mut notices, problem) = match Session::load(repo, folder).await {
        Ok(Some(mut session)) => {
            let problem = session.finish().await;
            // An abort may have killed git, and that says nothing about the folder.
            cancel::check(&cancel::current())?;
            (session.state.notices, problem)
        }
        Ok(None) => (Vec::new(), None),
        Err(error) => (Vec::new(), Some(error.message)),
    };
    match problem {
        Some(problem) => notices.push(format!(
            "Not all of an earlier sandbox's commits could be brought home: {problem}. Its git \
             folder is set aside in {}",
            folder.set_aside(repo)?.display()
        )),
        None => folder.delete().await?,
    }
    folder.remove_lease(repo);
    Ok(notices)
}

/// The clean-up record of a private git folder.
#[derive(Serialize, Deserialize)]
pub struct FolderRecord {
    pub(super) repo_root: PathBuf,
    pub(super) private_git: Folder,
}

impl FolderRecord {
    /// Syncs for a process that was killed. If there is anything to tell, the folder stays for the
    /// next run or `clean` to tell it.
    pub async fn sweep(self, host: &Arc<Host>) -> Result<()> {
        let Self { repo_root, private_git: folder } = &self;
        let repo = &Repo::open(Arc::clone(host), repo_root.clone(), false).await?;
        let _lock = folder.lock(repo).await?;
        if folder.is_leased(repo) {
            return Ok(());
        }
        folder.remove_lease(repo);
        if let Some(mut session) = Session::load(repo, folder).await?
            && (session.finish().await.is_some() || !session.state.notices.is_empty())
        {
            return session.save().await;
        }
        folder.delete().await
    }
}

impl Session<'_> {
    /// Syncs a folder that no sandbox uses any more. Returns why it may still hold work, if it may.
    pub(super) async fn finish(&mut self) -> Option<String> {
        let mut report = Box::pin(self.sync_out(Activity::Closed)).await;
        for state in self.state.repos.iter_mut().filter(|state| !state.leftovers.is_empty()) {
            let rescued = rescue_leftovers(self.repo, self.folder, state, &mut report);
            if let Err(error) = Box::pin(rescued).await {
                report.fail(error.message);
            }
        }
        self.state.notices.append(&mut report.notices);
        self.check_tree(Activity::Closed).await;
        report.is_incomplete.then(|| report.problems.join("; "))
    }
}

async fn rescue_leftovers(
    repo: &Repo,
    folder: &Folder,
    state: &mut RepoState,
    report: &mut SyncReport,
) -> Result<()> {
    let HostRepo { git, head } = &HostRepo::open(repo, state).await?;
    // No ref of the host's reaches them, so its `git gc` may have pruned them since they came.
    let objects = object_import(
        &folder.path,
        state,
        git,
        Volume::open(&folder.path.join(&state.location.volume))?,
    );
    let commits =
        Vec::from_iter(state.leftovers.iter().map(|it| format!("{}^{{commit}}", it.commit)));
    let imported = objects.run(&commits).await.map_err(|failure| failure.error);
    let mut rescuer = Rescuer { repo, git, state, notices: &mut report.notices };
    rescuer.leftovers(head.as_ref().map(|head| head.commit.as_str())).await.and(imported)
}
