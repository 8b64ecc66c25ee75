//! Moves a checkout to another commit, completely or not at all.

use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::files::{has_no_symlink_parent, list_dir, remove_empty_parents};
use super::query::index::SYMLINK_MODE;
use super::query::status::{self, DiffEntry};
use super::staging::{PATHS_PER_COMMAND, hash_objects};
use super::trash::TrashDir;
use super::{Git, GitError, Head, Repo};
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Error, Result};
use crate::events::abbreviated_list;
use crate::process::os;

/// The merge strategy configured for every branch but the expected one. No such strategy exists, so
/// git refuses if the user has switched branch, and it checks that atomically with reading HEAD.
const OTHER_BRANCH: &str = "sandcastle-other-branch";

/// Git's words when it refuses before writing anything. Its exit code does not tell.
const REFUSALS: [&str; 2] = ["\nAborting", "Not possible to fast-forward"];

/// `git switch`, which also refuses to overwrite an ignored file.
pub const SWITCH: [&str; 3] = ["switch", "--quiet", "--no-overwrite-ignore"];

/// Keeps staged, modified and ignored files. Fails if one is in the way, or if the checkout is no
/// longer at `from`.
pub async fn fast_forward(repo: &Repo, git: &Git, from: &Head, to: &str) -> Result<()> {
    if git.contains(&from.commit, to).await? {
        return Ok(());
    }
    let options = format!("branch.{}.mergeoptions", from.name());
    let guarded =
        git.with_config(&[("pull.twohead", OTHER_BRANCH), (&options, "--strategy=resolve")]);
    let merge = ["merge", "--quiet", "--ff-only", "--no-overwrite-ignore", "--", to];
    run_or_restore(repo, &guarded, &merge, &from.commit, to).await?;

    // Git writes the files first and then moves whichever branch HEAD names, so a switch or reset
    // in between makes it move the wrong one. Detect that, and undo it.
    let git = git.with_cancel(&Cancel::new());
    let (head, previous) = (git.head().await?, git.resolve("ORIG_HEAD").await?);
    let Some(previous) = previous.filter(|_| head.commit == to) else { return Ok(()) };
    let is_right_branch = match &from.branch {
        branch if *branch == head.branch => true,
        Some(branch) => git.tip(branch).await?.is_some_and(|tip| tip == to),
        None => false,
    };
    if is_right_branch && git.contains(&previous, &from.commit).await? {
        return Ok(());
    }
    git.run(&["read-tree", "-m", "-u", to, &previous]).await?;
    git.run(&["update-ref", "-m", "reset: undo the merge", "HEAD", &previous, to]).await?;
    Err(changed_meanwhile())
}

/// Runs `git switch` with `args`, which lead from `from` to `to`.
pub async fn switch(repo: &Repo, git: &Git, args: &[&str], from: &str, to: &str) -> Result<()> {
    run_or_restore(repo, git, &[&SWITCH, args].concat(), from, to).await
}

/// Runs a command that takes the checkout from `from` to `to`. Git stops halfway if it can't write
/// a file or is killed, and the files that it had changed are then restored.
async fn run_or_restore(repo: &Repo, git: &Git, args: &[&str], from: &str, to: &str) -> Result<()> {
    // On Ctrl-C too, the files are restored before the process exits.
    let _exit = repo.host.cleanup.delay_exit();
    let backup = CheckoutBackup::take(repo, git, from, to).await?;
    let outcome = match git.run(args).await {
        Ok(_) => Ok(()),
        Err(error) => recover(&git.with_cancel(&Cancel::new()), &backup, error).await,
    };
    tokio::fs::remove_dir_all(&backup.folder.path).await.ok();
    outcome
}

/// Runs `step`, which changes the files from the tree `from` to `to`. If it fails, they are restored.
pub async fn restoring_files(
    repo: &Repo,
    git: &Git,
    [from, to]: [&str; 2],
    step: impl Future<Output = Result<()>>,
) -> Result<()> {
    let _exit = repo.host.cleanup.delay_exit();
    let backup = CheckoutBackup::take(repo, git, from, to).await?;
    let mut outcome = step.await;
    if let Err(error) = &mut outcome
        && let Err(failure) = backup.restore_files(git).await
    {
        error.message += &format!("\nThe files could not be put back as they were: {failure}");
    }
    tokio::fs::remove_dir_all(&backup.folder.path).await.ok();
    outcome
}

async fn recover(git: &Git, backup: &CheckoutBackup, mut error: Error) -> Result<()> {
    if let Some(cause) = GitError::of(&error) {
        if cause.stderr.contains(OTHER_BRANCH) {
            return Err(changed_meanwhile());
        }
        if cause.is_index_locked() || REFUSALS.iter().any(|words| cause.stderr.contains(words)) {
            return Err(error);
        }
    }
    let head = git.head().await?;
    if head.commit == backup.to {
        // Git was killed after its last step.
        return Ok(());
    }
    if head.commit == backup.from
        && let Err(failure) = backup.restore(git).await
    {
        error.message += &format!("\nThe checkout could not be put back as it was: {failure}");
    }
    Err(error)
}

fn changed_meanwhile() -> Error {
    Error::plain("the checkout was switched or reset meanwhile")
}

/// A file's modification time and length. `None` if there is no file.
type FileStamp = Option<(Option<SystemTime>, u64)>;

struct BackedUpFile {
    /// The version that git is to write.
    incoming: DiffEntry,
    path: PathBuf,
    stamp: FileStamp,
    /// The copy of the old file, if there was one.
    copy: PathBuf,
}

/// Copies of the files that git is about to replace, for undoing a checkout that stops halfway.
/// Renaming a copy back needs no filter and no free space, either of which may be why git stopped.
struct CheckoutBackup {
    from: String,
    to: String,
    folder: TrashDir,
    files: Vec<Arc<BackedUpFile>>,
    index: FileStamp,
}

impl CheckoutBackup {
    async fn take(repo: &Repo, git: &Git, from: &str, to: &str) -> Result<Self> {
        let (root, diff) = (git.checkout.root.clone(), status::diff_tree(git, &[from, to]).await?);
        let (folder, index) = (TrashDir::new(repo)?, stamp(&git.checkout.git_dir.join("index")));
        let mut backup = Self { from: from.into(), to: to.into(), folder, files: vec![], index };
        blocking(move || {
            for (number, incoming) in diff.into_iter().enumerate() {
                let path = root.join(&incoming.path);
                let (stamp, copy) = (stamp(&path), backup.folder.path.join(number.to_string()));
                if stamp.is_some()
                    && let Err(error) = copy_file(&path, &copy)
                {
                    fs::remove_dir_all(&backup.folder.path).ok();
                    return Err(error).at("back up", &path);
                }
                backup.files.push(Arc::new(BackedUpFile { incoming, path, stamp, copy }));
            }
            Ok(backup)
        })
        .await
    }

    async fn restore(&self, git: &Git) -> Result<()> {
        let restored = self.restore_files(git).await;
        if stamp(&git.checkout.git_dir.join("index")) != self.index {
            git.run(&["read-tree", "-m", "-i", &self.to, &self.from]).await?;
        }
        restored
    }

    /// Undoes git's writes, and leaves alone any file that someone else has written meanwhile.
    async fn restore_files(&self, git: &Git) -> Result<()> {
        let (root, mut changed) = (git.checkout.root.clone(), self.files.clone());
        let (changed, present) = blocking(move || {
            changed.retain(|file| stamp(&file.path) != file.stamp);
            let present = changed.iter().filter(|file| stamp(&file.path).is_some());
            let present: Vec<_> = present.cloned().collect();
            Ok((changed, present))
        })
        .await?;
        let mut failures = Vec::new();
        for batch in present.chunks(PATHS_PER_COMMAND) {
            let (written, root) = (written_by_git(git, batch).await, root.clone());
            failures.extend(blocking(move || Ok(remove_files(&written, &root))).await?);
        }
        failures.extend(blocking(move || Ok(restore_missing(&changed))).await?);
        if failures.is_empty() { Ok(()) } else { Err(Error::plain(abbreviated_list(&failures, 3))) }
    }
}

/// Those of `files` that hold the incoming version, or the start of it.
async fn written_by_git(git: &Git, files: &[Arc<BackedUpFile>]) -> Vec<Arc<BackedUpFile>> {
    let (mut written, regular): (Vec<_>, Vec<_>) =
        files.iter().cloned().partition(|file| file.path.is_symlink());
    written.retain(|file| file.incoming.mode == SYMLINK_MODE);
    let paths: Vec<_> = regular.iter().map(|file| &file.incoming.path).collect();
    let mut hashes = hash_objects(git, &[], &paths).await.unwrap_or_default().into_iter();
    for file in regular {
        let is_whole = hashes.next().as_ref() == Some(&file.incoming.object);
        if is_whole || is_partly_written(git, &file).await == Some(true) {
            written.push(file);
        }
    }
    written
}

async fn is_partly_written(git: &Git, file: &BackedUpFile) -> Option<bool> {
    let mut path = OsString::from("--path=");
    path.push(&file.incoming.path);
    let args = ["cat-file".into(), "--filters".into(), path, (&file.incoming.object).into()];
    let whole = git.run_bytes(&args).await.ok()?;
    Some(whole.starts_with(&tokio::fs::read(&file.path).await.ok()?))
}

/// Returns a message for each failure.
fn remove_files(files: &[Arc<BackedUpFile>], root: &Path) -> Vec<String> {
    let remove = |file: &Arc<BackedUpFile>| {
        let removed = os::remove_file(&file.path).at("remove", &file.path);
        remove_empty_parents(&file.path, root);
        Some(removed.err()?.message)
    };
    files.iter().filter_map(remove).collect()
}

/// Returns a message for each failure.
fn restore_missing(files: &[Arc<BackedUpFile>]) -> Vec<String> {
    let missing = files.iter().filter(|file| file.stamp.is_some() && stamp(&file.path).is_none());
    let restored = missing.map(|file| move_back(&file.copy, &file.path).at("restore", &file.path));
    restored.filter_map(|result| Some(result.err()?.message)).collect()
}

fn stamp(path: &Path) -> FileStamp {
    let found = path.symlink_metadata().ok().filter(|it| it.is_file() || it.is_symlink());
    let found = found.filter(|_| has_no_symlink_parent(path))?;
    Some((found.modified().ok(), found.len()))
}

fn copy_file(from: &Path, to: &Path) -> io::Result<()> {
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    let found = from.symlink_metadata()?;
    if found.is_symlink() {
        return os::copy_link(from, to);
    }
    fs::copy(from, to)?;
    // Keeping the modification time only spares the user's build a needless step.
    fs::File::open(to).and_then(|file| file.set_modified(found.modified()?)).ok();
    Ok(())
}

fn move_back(copy: &Path, path: &Path) -> io::Result<()> {
    if !has_no_symlink_parent(path) {
        return Err(ErrorKind::NotADirectory.into());
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    // Git creates a file's folders before it finds that it can't write the file.
    remove_empty_folders(path);
    match os::rename(copy, path) {
        Err(error) if error.kind() == ErrorKind::CrossesDevices => copy_file(copy, path),
        moved => moved,
    }
}

fn remove_empty_folders(path: &Path) {
    if !path.is_symlink() {
        list_dir(path).for_each(|child| remove_empty_folders(&child));
        fs::remove_dir(path).ok();
    }
}
