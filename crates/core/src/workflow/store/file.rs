//! The default store: one file for each run, named after the digest of its id.
//!
//! Only a run's owner writes its checkpoint. Anyone may leave a reply in the inbox beside it:
//! reading shows the checkpoint with those applied, and writing clears those that it has taken in.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::checkpoint::to_raw;
use super::{
    Accepted, Checkpoint, CheckpointStore, EncodedCheckpoint, ErrorCode, RunLease, WorkflowReply,
};
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Result};
use crate::git::{self, names};
use crate::process::os;
use crate::state::atomic;
use crate::state::digest;
use crate::state::{Lock, Locks};

const FOLDER_NAME: &str = "workflows";
const INBOX_FORMAT: u64 = 1;

/// All of it is written at every step.
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct FileStore {
    pub path: PathBuf,
}

impl FileStore {
    /// The default one for `dir`.
    pub(super) fn default_for(dir: &Path) -> Result<Self> {
        if !dir.is_dir() {
            return Err(
                ErrorCode::Configuration.error(format!("{} is not a folder", dir.display()))
            );
        }
        Ok(Self { path: default_in(dir) })
    }

    /// The default one of `dir`, or of the nearest folder above that has one.
    pub fn nearest(dir: &Path) -> Option<Self> {
        dir.ancestors().map(default_in).find(|path| path.is_dir()).map(|path| Self { path })
    }

    /// Every run's checkpoint, or why it can't be read.
    pub async fn checkpoints(&self) -> Result<Vec<Result<Checkpoint>>> {
        let folder = self.clone();
        blocking(move || {
            let entries = fs::read_dir(&folder.path).at("read", &folder.path)?.flatten();
            let stems = entries.filter_map(|entry| {
                let stem = entry.file_name().to_str()?.strip_suffix(".json")?.to_owned();
                names::is_object_id(&stem).then_some(stem)
            });
            let runs = stems.map(|stem| RunFiles { dir: folder.path.clone(), stem });
            Ok(runs.filter_map(|run| run.read().transpose()).collect())
        })
        .await
    }

    /// Leaves `reply` for the run's next owner. A present one is not disturbed.
    pub async fn submit_reply(&self, run_id: &str, reply: WorkflowReply) -> Result<Accepted> {
        let run = self.run(run_id);
        run.edit(move |run| {
            let gone = || ErrorCode::Reply.error(format!("{} is gone", run.file().display()));
            let accepted = run.read()?.ok_or_else(gone)?.accept(&reply)?;
            if accepted == Accepted::New {
                run.write_inbox(run.read_inbox()?.into_iter().chain([reply]).collect())?;
            }
            Ok(accepted)
        })
        .await
    }

    fn run(&self, run_id: &str) -> RunFiles {
        RunFiles { dir: self.path.clone(), stem: digest(run_id) }
    }
}

#[async_trait]
impl CheckpointStore for FileStore {
    async fn acquire(&self, run_id: &str) -> Result<Box<dyn RunLease>> {
        let run = self.run(run_id);
        let lock = run.lock_owner(run_id)?;
        Ok(Box::new(FileLease { run, lock: Mutex::new(Some(lock)) }))
    }
}

struct FileLease {
    run: RunFiles,
    lock: Mutex<Option<Lock>>,
}

impl FileLease {
    /// Claims the run again if its folder was cleared away, as by `git clean -x`.
    fn ensure_locked(&self, run_id: &str) -> Result<()> {
        let mut held = self.lock.lock();
        let Some(lock) = held.as_mut() else {
            return Err(
                ErrorCode::Conflict.error("The run was released. Acquire it again to write.")
            );
        };
        if lock.file_exists() {
            return Ok(());
        }
        let again = self.run.lock_owner(run_id)?;
        if self.run.file().exists() {
            return Err(ErrorCode::Conflict.error(format!(
                "The lock of run {run_id:?} was deleted, so another start() may have written {}. \
                 It was left as it is. Call start() again to carry on from it.",
                self.run.file().display()
            )));
        }
        *lock = again;
        Ok(())
    }
}

#[async_trait]
impl RunLease for FileLease {
    async fn read(&self) -> Result<Option<Checkpoint>> {
        let run = self.run.clone();
        blocking(move || run.read()).await
    }

    async fn write(&self, checkpoint: EncodedCheckpoint) -> Result<()> {
        self.ensure_locked(&checkpoint.run_id)?;
        self.run.edit(move |run| run.write(&checkpoint.json)).await
    }

    fn file(&self) -> Option<PathBuf> {
        Some(self.run.file())
    }

    async fn release(&self) -> Result<()> {
        self.lock.lock().take();
        Ok(())
    }
}

/// One run's files.
#[derive(Clone)]
struct RunFiles {
    dir: PathBuf,
    stem: String,
}

#[derive(Serialize, Deserialize)]
struct Inbox {
    format: u64,
    replies: Vec<WorkflowReply>,
}

impl RunFiles {
    fn file(&self) -> PathBuf {
        self.dir.join(format!("{}.json", self.stem))
    }

    fn inbox_file(&self) -> PathBuf {
        self.dir.join(format!("{}.inbox.json", self.stem))
    }

    /// Makes the folder if need be, and hides a default one from git.
    fn lock_owner(&self, run_id: &str) -> Result<Lock> {
        if let Some(project) = self.dir.ancestors().find(|dir| default_in(dir) == self.dir) {
            git::sandcastle_dir(project, FOLDER_NAME)?;
        }
        atomic::create_dir_synced(&self.dir)?;
        let (locks, name) = (Locks::new(self.dir.clone()), format!("{}.owner", self.stem));
        let Some(lock) = locks.try_exclusive(&name)? else {
            return Err(ErrorCode::Conflict.error(format!(
                "The run {run_id:?} is already in use by {}. Wait for its start() to return.",
                locks.holder(&name)
            )));
        };
        lock.set_holder(&format!("pid {}", std::process::id()));
        Ok(lock)
    }

    /// Keeps out other writers, so that of two replies to one request only one is accepted.
    async fn edit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (run, name) = (self.clone(), format!("{}.edit", self.stem));
        let _lock = Locks::new(self.dir.clone()).exclusive(&name, &Cancel::new()).await?;
        blocking(move || change(&run)).await
    }

    fn read(&self) -> Result<Option<Checkpoint>> {
        // The inbox first: a reply leaves it only once it is in the checkpoint.
        let (replies, file) = (self.read_inbox()?, self.file());
        let Some(json) = read_if_exists(&file)? else { return Ok(None) };
        let mut checkpoint = Checkpoint::parse(&json, &file.display().to_string())?;
        for reply in for_execution(replies, &checkpoint) {
            checkpoint.accept(&reply)?;
        }
        Ok(Some(checkpoint))
    }

    fn write(&self, text: &str) -> Result<()> {
        if text.len() > MAX_BYTES {
            return Err(ErrorCode::Checkpoint.error(
                "The checkpoint would exceed 16 MiB. Have tasks return paths, not contents.",
            ));
        }
        let (replies, mut unseen) = (self.read_inbox()?, Vec::new());
        if replies.is_empty() {
            return atomic::write_synced(&self.file(), text.as_bytes());
        }
        let (count, mut checkpoint) =
            (replies.len(), Checkpoint::parse(text.as_bytes(), "to write")?);
        for reply in for_execution(replies, &checkpoint) {
            // An error means that the owner was handed a rival reply just after it had read.
            if checkpoint.accept(&reply)? == Accepted::New {
                unseen.push(reply);
            }
        }
        atomic::write_synced(&self.file(), text.as_bytes())?;
        if unseen.len() == count { Ok(()) } else { self.write_inbox(unseen) }
    }

    fn read_inbox(&self) -> Result<Vec<WorkflowReply>> {
        let file = self.inbox_file();
        match read_if_exists(&file)?.map(|json| serde_json::from_slice(&json)) {
            None => Ok(Vec::new()),
            Some(Ok(Inbox { format: INBOX_FORMAT, replies })) => Ok(replies),
            Some(_) => Err(ErrorCode::Checkpoint.error(format!(
                "The replies in {} are corrupt, or from a newer version of Sandcastle. They were \
                 left as they are. Upgrade, or remove that file and answer again.",
                file.display()
            ))),
        }
    }

    fn write_inbox(&self, replies: Vec<WorkflowReply>) -> Result<()> {
        let file = self.inbox_file();
        if replies.is_empty() {
            return fs::remove_file(&file).at("remove", &file);
        }
        atomic::write_synced(
            &file,
            to_raw(&Inbox { format: INBOX_FORMAT, replies })?.get().as_bytes(),
        )
    }
}

fn default_in(dir: &Path) -> PathBuf {
    dir.join(".sandcastle").join(FOLDER_NAME)
}

/// Leaves out those for an earlier run of the same name, whose checkpoint was deleted.
fn for_execution(mut replies: Vec<WorkflowReply>, checkpoint: &Checkpoint) -> Vec<WorkflowReply> {
    replies.retain(|reply| reply.address().execution_id == checkpoint.execution_id);
    replies
}

fn read_if_exists(path: &Path) -> Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    let opened = os::open_regular(OpenOptions::new().read(true), path);
    match opened.and_then(|mut file| file.read_to_end(&mut bytes)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.at("read", path).map(|_| Some(bytes)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workflow::checkpoint::tests::STORED;

    #[tokio::test]
    async fn of_two_rival_replies_only_the_first_on_disk_counts() {
        let dir = tempfile::tempdir().unwrap();
        let folder = FileStore { path: dir.path().into() };
        let lease = folder.acquire("run").await.unwrap();
        let mut owners = Checkpoint::parse(STORED.as_bytes(), "here").unwrap();
        lease.write(owners.encode().unwrap()).await.unwrap();
        let request = owners.requests().find(|one| one.is_open && !one.is_gate()).unwrap();
        let reply = |value: &str| request.reply("ada".into(), value.into(), String::new()).unwrap();

        assert_eq!(folder.submit_reply("run", reply("blue")).await.unwrap(), Accepted::New);
        lease.write(owners.encode().unwrap()).await.unwrap();
        owners.accept(&reply("red")).unwrap();
        assert!(
            lease
                .write(owners.encode().unwrap())
                .await
                .unwrap_err()
                .message
                .contains("already settled")
        );

        let mut read = lease.read().await.unwrap().unwrap();
        assert_eq!(read.accept(&reply("blue")).unwrap(), Accepted::Duplicate);
        lease.write(read.encode().unwrap()).await.unwrap();
        assert!(!folder.run("run").inbox_file().exists());
    }
}
