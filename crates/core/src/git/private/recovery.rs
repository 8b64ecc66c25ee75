//! The last sync of a private git folder, after which it is deleted.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::host_repo::HostRepo;
use super::objects::ObjectImport;
use super::report::{Activity, SyncReport};
use super::rescue::Rescuer;
use super::session::Session;
use super::state::{FolderState, RepoState, Stage};
use super::volume::Volume;
use crate::cancel;
use crate::error::Result;
use crate::events::sanitize;
use crate::git::Repo;
use crate::git::filters::smudge_unfiltered;
use crate::process::{Host, os};
use crate::state::{SandboxLease, read_line};

/// Finishes the folders of processes that died. Returns the notices for the user.
pub async fn recover_private_folders(repo: &Arc<Repo>) -> Vec<String> {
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

/// Finishes `folder`, which is locked and not leased. It stays only if its sandbox may be running.
pub async fn recover(repo: &Arc<Repo>, folder: &Folder) -> Result<Vec<String>> {
    folder.remove_lease(repo);
    let (mut notices, problems) = match Session::load(repo, folder).await {
        Ok(Some(mut session)) => {
            let (is_told, is_stopped) =
                (session.state.stage != Stage::Open, !may_be_running(repo, &session.state));
            let report = finish(&mut session, is_stopped).await;
            // An abort may have killed git, and that says nothing about the folder.
            cancel::check(&cancel::current())?;
            if !(is_told || report.is_incomplete && is_stopped) {
                session.state.notices.extend(problem_notice(&report));
            }
            if !is_stopped {
                return session.end().await;
            }
            (session.state.notices, if report.is_incomplete { report.problems } else { Vec::new() })
        }
        Ok(None) => Default::default(),
        Err(error) => (Vec::new(), vec![error.message]),
    };
    if problems.is_empty() {
        return folder.delete().await.map(|()| notices);
    }
    let (problems, path) = (problems.join("; "), folder.set_aside(repo)?);
    notices.push(format!(
        "Not all of an earlier sandbox's commits could be brought home: {problems}. Its git folder \
         is set aside in {}",
        path.display()
    ));
    Ok(notices)
}

/// A container outlives Node if the sweeper is killed too. Its lease stays until `clean` removes it.
fn may_be_running(repo: &Repo, state: &FolderState) -> bool {
    let is_root = |path: &Path| {
        state
            .repos
            .first()
            .is_some_and(|top| os::canonicalize(path).is_ok_and(|it| it == top.checkout.root))
    };
    let is_left = |lease: &SandboxLease| {
        lease.worktree().is_some_and(|path| {
            is_root(path) && (lease.is_abandoned() || lease.is_unremoved_on(path))
        })
    };
    state.stage != Stage::Stopped && SandboxLease::all(&repo.locks).iter().any(is_left)
}

fn problem_notice(report: &SyncReport) -> Option<String> {
    let problems = Some(report.problems.join("; ")).filter(|it| !it.is_empty())?;
    Some(format!("A run that was killed left its git folder damaged: {problems}."))
}

/// The clean-up record of a private git folder.
#[derive(Serialize, Deserialize)]
pub struct FolderRecord {
    pub(super) repo_root: PathBuf,
    pub(super) private_git: Folder,
}

impl FolderRecord {
    /// Syncs for a process that was killed. If there is anything to tell, the folder stays for the
    /// next run or `clean` to tell it. It also stays unless its sandbox `is_stopped`.
    pub async fn sweep(self, host: &Arc<Host>, is_stopped: bool) -> Result<()> {
        let Self { repo_root, private_git: folder } = &self;
        if let Ok(Some(state)) = FolderState::load(&folder.path) {
            state.guard.set_commondir_aside(host)?;
        }
        let repo = &Repo::open(Arc::clone(host), repo_root.clone(), false).await?;
        let _lock = folder.lock(repo).await?;
        if folder.is_leased(repo) {
            return Ok(());
        }
        folder.remove_lease(repo);
        if let Some(mut session) = Session::load(repo, folder).await? {
            let report = finish(&mut session, is_stopped).await;
            session.state.notices.extend(problem_notice(&report).filter(|_| !report.is_incomplete));
            if !is_stopped || report.is_incomplete || !session.state.notices.is_empty() {
                return session.save().await;
            }
        }
        folder.delete().await
    }
}

/// Syncs a folder that has no owner any more, and rescues what the sandbox had on no branch.
pub async fn finish(session: &mut Session<'_>, is_stopped: bool) -> SyncReport {
    let mut report = Box::pin(session.sync_out(Activity::Closed)).await;
    let (repo, folder) = (session.repo, session.folder);
    // By a second time, whatever else has changed among the files is the user's doing.
    let is_first = session.state.stage == Stage::Open;
    for state in &mut session.state.repos {
        if let Err(error) = Box::pin(rescue_leftovers(repo, folder, state, &mut report)).await {
            report.fail(error.message);
        }
    }
    if let Some(top) = session.state.repos.first().filter(|_| is_first) {
        report.notices.extend(inner_worktree_notices(folder, top));
        // This is best effort: it loses nothing, and may need a filter that the host does not trust.
        Box::pin(smudge_unfiltered(repo, &top.checkout)).await.ok();
    }
    session.state.notices.append(&mut report.notices);
    if is_first || (report.has_changed && session.state.stage != Stage::Stopped) {
        session.check_tree(Activity::Closed).await;
    }
    session.state.stage = if is_stopped { Stage::Stopped } else { Stage::Abandoned };
    report
}

async fn rescue_leftovers(
    repo: &Repo,
    folder: &Folder,
    state: &mut RepoState,
    report: &mut SyncReport,
) -> Result<()> {
    if state.leftovers.is_empty() {
        return Ok(());
    }
    let HostRepo { git, head } = &HostRepo::open(repo, state).await?;
    // No ref of the host's reaches them, so its `git gc` may have pruned them since they came.
    let commits =
        Vec::from_iter(state.leftovers.iter().map(|it| format!("{}^{{commit}}", it.commit)));
    let objects = ObjectImport::new(repo, &folder.path, state, git)?;
    let imported = objects.run(&commits).await.map_err(|failure| failure.error);
    let mut rescuer = Rescuer { repo, git, state, notices: &mut report.notices };
    rescuer.leftovers(head.as_ref().map(|head| head.commit.as_str())).await.and(imported)
}

/// The worktrees that the agent added among the files, whose records end with the folder.
fn inner_worktree_notices(
    folder: &Folder,
    RepoState { checkout, location, .. }: &RepoState,
) -> Vec<String> {
    let (Ok(volume), records) =
        (Volume::of(&folder.path, location), location.common_dir.join("worktrees"))
    else {
        return Vec::new();
    };
    let notice = |(name, _)| {
        let record = records.join(&name);
        let backlink = volume
            .read(&record.join("gitdir"), 4096)
            .ok()?
            .filter(|_| record != location.git_dir)?;
        // The path is the sandbox's, and only its end means anything here.
        let backlink = String::from_utf8(backlink).ok()?;
        let ends = backlink
            .match_indices('/')
            .map(|(at, _)| checkout.root.join(backlink[at + 1..].trim_end()));
        let is_pointer =
            |it: &PathBuf| read_line(it).is_some_and(|text| Path::new(&text).ends_with(&record));
        let pointer = ends.filter(|it| it.starts_with(&checkout.root)).find(is_pointer)?;
        Some(format!(
            "The agent's own worktree {} is now a plain folder. Its commits have come home.",
            sanitize::line(&pointer.parent()?.to_string_lossy())
        ))
    };
    volume.list(&records).unwrap_or_default().into_iter().take(20).filter_map(notice).collect()
}
