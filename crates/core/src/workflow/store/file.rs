//! The default store: one file for each run, named after the digest of the run's id.
//!
//! Only a run's owner writes its checkpoint. Anyone may leave a reply in the inbox file beside it.
//! A read applies the inbox to the checkpoint, and a write clears the replies that it has stored.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use super::{CheckpointStore, RunLease};
use crate::cancel::{Cancel, blocking};
use crate::error::{AtPath, Error};
use crate::git::{self, names};
use crate::process::os;
use crate::state::{Lock, Locks, atomic, digest};
use crate::workflow::checkpoint::{Reply, to_raw};
use crate::workflow::{Accepted, Checkpoint, ErrorCode, Result};

const FOLDER_NAME: &str = "workflows";
const INBOX_FORMAT: u64 = 1;

/// The whole checkpoint is written at every step.
const MAX_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct FileStore {
    pub path: PathBuf,
}

impl FileStore {
    /// The default store of the project in `dir`.
    pub fn default_for(dir: &Path) -> Result<Self> {
        let absent = ErrorCode::Configuration.error(format!("{} is not a folder", dir.display()));
        if dir.is_dir() { Ok(Self { path: default_in(dir) }) } else { Err(absent) }
    }

    /// The default store of `dir`, or of its nearest ancestor that has one.
    pub fn nearest(dir: &Path) -> Option<Self> {
        dir.ancestors().map(default_in).find(|path| path.is_dir()).map(|path| Self { path })
    }

    /// Every run's checkpoint, or why it can't be read.
    pub async fn checkpoints(&self) -> Result<Vec<Result<Checkpoint, Error>>, Error> {
        let dir = self.path.clone();
        blocking(move || {
            let entries = fs::read_dir(&dir).at("read", &dir)?.flatten();
            let runs = entries.filter_map(|entry| {
                let stem = entry.file_name().to_str()?.strip_suffix(".json")?.to_owned();
                names::is_object_id(&stem).then(|| RunFiles { dir: dir.clone(), stem })
            });
            Ok(runs.filter_map(|run| run.read().map_err(|it| it.error).transpose()).collect())
        })
        .await
    }

    /// Puts `reply` in the inbox for the run's next `start()`, without disturbing a running one.
    pub async fn submit_reply(&self, run_id: &str, reply: Reply) -> Result<Accepted, Error> {
        let submit = |run: &RunFiles| {
            let gone = || Error::plain(format!("{} is gone", run.file().display()));
            let accepted = run.read()?.ok_or_else(gone)?.accept(&reply)?;
            if accepted == Accepted::New {
                run.write_inbox(run.read_inbox()?.into_iter().chain([reply]).collect())?;
            }
            Ok(accepted)
        };
        self.run(run_id).edit(submit).await.map_err(|it| it.error)
    }

    fn run(&self, run_id: &str) -> RunFiles {
        RunFiles { dir: self.path.clone(), stem: digest(run_id) }
    }
}

#[async_trait]
impl CheckpointStore for FileStore {
    async fn acquire(&self, run_id: &str) -> Result<Box<dyn RunLease>> {
        let (run, run_id) = (self.run(run_id), run_id.to_owned());
        let acquire = move || run.lock_owner(&run_id).map(|lock| (run, run_id, lock));
        let (run, run_id, lock) = spawn_blocking(acquire).await??;
        Ok(Box::new(FileLease { run, run_id, lock: Arc::new(Some(lock).into()) }))
    }
}

#[derive(Clone)]
struct FileLease {
    run: RunFiles,
    run_id: String,
    lock: Arc<Mutex<Option<Lock>>>,
}

impl FileLease {
    /// Locks the run again if its folder was deleted, as by `git clean -x`.
    fn ensure_locked(&self) -> Result<()> {
        let (mut guard, run_id) = (self.lock.lock(), &self.run_id);
        let released = "The run was released. Acquire it again to write.";
        let lock = guard.as_mut().ok_or_else(|| ErrorCode::Conflict.error(released))?;
        if lock.file_exists() {
            return Ok(());
        }
        let (again, file) = (self.run.lock_owner(run_id)?, self.run.file());
        if file.exists() {
            return Err(ErrorCode::Conflict.error(format!(
                "The lock of run {run_id:?} was deleted, so another start() may have written {}. \
                 It was left as it is. Call start() again to carry on from it.",
                file.display()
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
        spawn_blocking(move || run.read()).await?
    }

    async fn write(&self, json: String) -> Result<()> {
        let lease = self.clone();
        spawn_blocking(move || lease.ensure_locked()).await??;
        self.run.edit(move |run| run.write(&json)).await
    }

    fn file(&self) -> Option<PathBuf> {
        Some(self.run.file())
    }

    async fn release(&self) -> Result<()> {
        let lock = Arc::clone(&self.lock);
        Ok(spawn_blocking(move || drop(lock.lock().take())).await?)
    }
}

#[derive(Clone)]
struct RunFiles {
    dir: PathBuf,
    stem: String,
}

#[derive(Serialize, Deserialize)]
struct Inbox {
    format: u64,
    replies: Vec<Reply>,
}

impl RunFiles {
    fn file(&self) -> PathBuf {
        self.dir.join(format!("{}.json", self.stem))
    }

    fn inbox_file(&self) -> PathBuf {
        self.dir.join(format!("{}.inbox.json", self.stem))
    }

    /// Also creates the store's folder, and has git ignore a default one.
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

    /// Runs `change` under the write lock, so that only one of two replies to a request is accepted.
    async fn edit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (run, name) = (self.clone(), format!("{}.edit", self.stem));
        let lock = Locks::new(self.dir.clone()).exclusive(&name, &Cancel::new()).await?;
        let locked = move || {
            let _lock = lock;
            change(&run)
        };
        spawn_blocking(locked).await?
    }

    fn read(&self) -> Result<Option<Checkpoint>> {
        // Read the inbox first: a reply leaves the inbox only after it is in the checkpoint.
        let (replies, file) = (self.read_inbox()?, self.file());
        let Some(json) = read_if_exists(&file)? else { return Ok(None) };
        let mut checkpoint = Checkpoint::parse(&json, &file.display().to_string())?;
        apply(replies, &mut checkpoint)?;
        Ok(Some(checkpoint))
    }

    fn write(&self, text: &str) -> Result<()> {
        if text.len() > MAX_BYTES {
            let why = "The checkpoint would exceed 16 MiB. Have tasks return paths, not contents.";
            return Err(ErrorCode::Checkpoint.error(why));
        }
        let mut replies = self.read_inbox()?;
        let count = replies.len();
        if count > 0 {
            // Fails if the owner was given a different reply just after it read the inbox.
            replies = apply(replies, &mut Checkpoint::parse(text.as_bytes(), "to write")?)?;
        }
        atomic::write_synced(&self.file(), text.as_bytes())?;
        if replies.len() == count { Ok(()) } else { Ok(self.write_inbox(replies)?) }
    }

    fn read_inbox(&self) -> Result<Vec<Reply>> {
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

    fn write_inbox(&self, replies: Vec<Reply>) -> Result<(), Error> {
        let file = self.inbox_file();
        if replies.is_empty() {
            return fs::remove_file(&file).at("remove", &file);
        }
        let json = to_raw(&Inbox { format: INBOX_FORMAT, replies })?;
        atomic::write_synced(&file, json.get().as_bytes())
    }
}

fn default_in(dir: &Path) -> PathBuf {
    dir.join(".sandcastle").join(FOLDER_NAME)
}

/// Applies `replies`, and returns those that were new to `checkpoint`.
fn apply(replies: Vec<Reply>, checkpoint: &mut Checkpoint) -> Result<Vec<Reply>> {
    let mut new = Vec::new();
    for reply in replies {
        // A reply may be for an earlier run with the same id, whose checkpoint was deleted.
        let is_current = reply.address().execution_id == checkpoint.execution_id;
        new.extend((is_current && checkpoint.accept(&reply)? == Accepted::New).then_some(reply));
    }
    Ok(new)
}

fn read_if_exists(path: &Path) -> Result<Option<Vec<u8>>, Error> {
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
    async fn of_two_different_replies_only_the_first_on_disk_counts() {
        let dir = tempfile::tempdir().unwrap();
        let store = FileStore { path: dir.path().into() };
        let lease = store.acquire("run").await.unwrap();
        let mut owned = Checkpoint::parse(STORED.as_bytes(), "here").unwrap();
        lease.write(owned.encode().unwrap()).await.unwrap();
        let request = owned.requests().find(|one| one.is_open && !one.is_gate()).unwrap();
        let reply = |value: &str| request.reply("ada".into(), value.into(), String::new()).unwrap();

        assert_eq!(store.submit_reply("run", reply("blue")).await.unwrap(), Accepted::New);
        lease.write(owned.encode().unwrap()).await.unwrap();
        owned.accept(&reply("red")).unwrap();
        let refused = lease.write(owned.encode().unwrap()).await.unwrap_err();
        assert!(refused.error.message.contains("already settled"));

        let mut read = lease.read().await.unwrap().unwrap();
        assert_eq!(read.accept(&reply("blue")).unwrap(), Accepted::Duplicate);
        lease.write(read.encode().unwrap()).await.unwrap();
        assert!(!store.run("run").inbox_file().exists());
    }
}
