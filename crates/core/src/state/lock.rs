//! Locks across processes. They are OS file locks, so a dead holder frees them.
//!
//! The only way to ask whether a lock is held is to take it for a moment. Such a probe runs under a
//! lock on the folder, so that a caller who is refused can tell a probe from a real holder.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Seek, Write};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};
use tokio::task::spawn_blocking;

use super::read_line;
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::{AtPath, Result};
use crate::process::os;

/// Other processes are polled, since a blocking wait could not be cancelled.
pub const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// A probe takes microseconds, unless its process has been suspended.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// A folder of named locks.
#[derive(Clone)]
pub struct Locks {
    pub(crate) dir: PathBuf,
}

pub struct Lock {
    file: File,
    path: PathBuf,
    exclusive: bool,
    _queue_guard: Option<OwnedMutexGuard<()>>,
}

impl Locks {
    pub fn new(dir: PathBuf) -> Self {
        Self { dir }
    }

    /// Within a process, waiters are served in order, and only the first polls.
    pub async fn exclusive(&self, name: &str, cancel: &Cancel) -> Result<Lock> {
        let first = unless_cancelled(cancel, queue_for(self.dir.join(name)).lock_owned()).await?;
        let mut lock = self.wait_for_any([name.to_owned()].into(), cancel).await?;
        lock._queue_guard = Some(first);
        Ok(lock)
    }

    /// One of `count` interchangeable slots.
    pub async fn slot(&self, count: u32, cancel: &Cancel) -> Result<Lock> {
        let queue = queue_for(self.dir.join(format!("slots-{count}")));
        let _first = unless_cancelled(cancel, queue.lock_owned()).await?;
        // Capped, since each slot in use is a file to try.
        let names = (0..count.min(4096)).map(|slot| format!("slot-{slot}")).collect();
        self.wait_for_any(names, cancel).await
    }

    async fn wait_for_any(&self, names: Arc<[String]>, cancel: &Cancel) -> Result<Lock> {
        loop {
            let (locks, names) = (self.clone(), Arc::clone(&names));
            let take = move || names.iter().find_map(|name| locks.try_once(name, true).transpose());
            if let Some(taken) = spawn_blocking(take).await? {
                return taken;
            }
            unless_cancelled(cancel, tokio::time::sleep(LOCK_POLL_INTERVAL)).await?;
        }
    }

    pub fn try_exclusive(&self, name: &str) -> Result<Option<Lock>> {
        self.try_lock(name, true)
    }

    pub fn try_shared(&self, name: &str) -> Result<Option<Lock>> {
        self.try_lock(name, false)
    }

    /// A probe holds the lock for a moment, so only a refusal with probes paused counts.
    fn try_lock(&self, name: &str, exclusive: bool) -> Result<Option<Lock>> {
        match self.try_once(name, exclusive)? {
            None => self.without_probes(|| self.try_once(name, exclusive)),
            taken => Ok(taken),
        }
    }

    fn try_once(&self, name: &str, exclusive: bool) -> Result<Option<Lock>> {
        fs::create_dir_all(&self.dir).at("create", &self.dir)?;
        let path = self.dir.join(name);
        loop {
            let file = os::open_regular(File::options().write(true).read(true).create(true), &path);
            let file = file.at("open", &path)?;
            match os::try_lock(&file, exclusive) {
                // The last holder deleted this file after we opened it.
                Ok(()) if !os::is_at(&file, &path) => {}
                Ok(()) => return Ok(Some(Lock { file, path, exclusive, _queue_guard: None })),
                Err(TryLockError::WouldBlock) => return Ok(None),
                Err(TryLockError::Error(error)) => return Err(error).at("lock", &path),
            }
        }
    }

    /// Who holds `name`, as given to [`Lock::set_holder`].
    pub fn holder(&self, name: &str) -> String {
        let holder = read_line(&self.dir.join(name)).filter(|text| !text.is_empty());
        holder.unwrap_or_else(|| "another run".into())
    }

    /// When [`Lock::set_holder`] was last called for `name`, in seconds since 1970.
    pub fn held_since(&self, name: &str) -> Option<i64> {
        let modified = fs::metadata(self.dir.join(name)).ok()?.modified().ok()?;
        modified.duration_since(UNIX_EPOCH).ok()?.as_secs().try_into().ok()
    }

    /// Whether anyone holds `name`. In doubt, the answer is yes.
    pub fn is_held(&self, name: &str) -> bool {
        self.is_refused(name, true)
    }

    /// Like [`Self::is_held`], but shared holders don't count.
    pub fn is_held_exclusively(&self, name: &str) -> bool {
        self.is_refused(name, false)
    }

    fn is_refused(&self, name: &str, exclusive: bool) -> bool {
        match os::open_regular(File::options().read(true), &self.dir.join(name)) {
            Ok(file) => self.without_probes(|| {
                os::try_lock(&file, exclusive).map(|()| os::unlock(&file)).is_err()
            }),
            Err(error) => error.kind() != ErrorKind::NotFound,
        }
    }

    /// Runs `step` while no other probe is under way, where the file system can lock a folder.
    fn without_probes<T>(&self, step: impl FnOnce() -> T) -> T {
        let folder = if cfg!(windows) {
            File::options().append(true).read(true).create(true).open(self.dir.join("probes"))
        } else {
            File::open(&self.dir)
        };
        let Ok(folder) = folder else { return step() };
        let began = Instant::now();
        while matches!(os::try_lock(&folder, true), Err(TryLockError::WouldBlock))
            && began.elapsed() < PROBE_TIMEOUT
        {
            std::thread::sleep(Duration::from_micros(100));
        }
        let outcome = step();
        os::unlock(&folder).ok();
        outcome
    }

    /// The lock files: held ones, and those left by holders that died.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }
}

impl Lock {
    /// Names the holder for error messages, so a failed write is ignored.
    pub fn set_holder(&self, holder: &str) {
        let mut file = &self.file;
        file.set_len(0).and(file.rewind()).and_then(|()| file.write_all(holder.as_bytes())).ok();
    }

    /// A lock whose file has been deleted excludes nobody.
    pub fn file_exists(&self) -> bool {
        os::is_at(&self.file, &self.path)
    }

    /// Downgrades to a shared lock.
    pub fn share(&mut self) -> Result<()> {
        self.exclusive = false;
        os::share_lock(&self.file).at("lock", &self.path)
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if self.exclusive && self.file_exists() {
            fs::remove_file(&self.path).ok();
        }
        // Closing is not enough: a child between fork and exec shares the descriptor.
        os::unlock(&self.file).ok();
    }
}

fn queue_for(key: PathBuf) -> Arc<Queue<()>> {
    static QUEUES: Mutex<BTreeMap<PathBuf, Weak<Queue<()>>>> = Mutex::new(BTreeMap::new());
    let mut queues = QUEUES.lock();
    queues.retain(|_, queue| queue.strong_count() > 0);
    let queue = queues.get(&key).and_then(Weak::upgrade).unwrap_or_default();
    queues.insert(key, Arc::downgrade(&queue));
    queue
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn slots_run_out_and_come_back() {
        let dir = tempfile::tempdir().unwrap();
        let (locks, cancel) = (Locks::new(dir.path().into()), Cancel::new());
        let first = locks.slot(2, &cancel).await.unwrap();
        let _second = locks.slot(2, &cancel).await.unwrap();
        let mut third = std::pin::pin!(locks.slot(2, &cancel));
        assert!(futures_util::poll!(&mut third).is_pending());
        drop(first);
        assert!(third.await.unwrap().path.ends_with("slot-0"));
    }

    #[test]
    fn sharers_keep_out_an_exclusive_holder_until_the_last_has_left() {
        let dir = tempfile::tempdir().unwrap();
        let locks = Locks::new(dir.path().into());
        let mut first = locks.try_exclusive("a").unwrap().unwrap();
        assert!(locks.try_shared("a").unwrap().is_none());
        first.share().unwrap();
        let second = locks.try_shared("a").unwrap().unwrap();
        drop(first);
        assert!(locks.try_exclusive("a").unwrap().is_none());
        drop(second);
        drop(locks.try_exclusive("a").unwrap().unwrap());
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 0);
    }

    #[test]
    fn probes_never_make_a_free_lock_look_taken() {
        let dir = tempfile::tempdir().unwrap();
        let locks = Locks::new(dir.path().into());
        std::thread::scope(|scope| {
            let taker = scope.spawn(|| {
                for _ in 0..2000 {
                    // Sharing it leaves the file there for the probes to find.
                    drop(locks.try_shared("a").unwrap().expect("a share was refused"));
                    locks.try_exclusive("a").unwrap().expect("it was refused").share().unwrap();
                }
            });
            while !taker.is_finished() {
                locks.is_held("a");
                locks.is_held_exclusively("a");
                std::thread::yield_now();
            }
        });
    }
}
