//! Asking whether a lock is held.
//!
//! The only way to find out is to take it for a moment. Probes do so under a lock on the folder,
//! which lets whoever is refused tell a probe from a holder.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use super::Locks;
use crate::process::os;

/// A probe takes microseconds, unless its process has been suspended.
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

impl Locks {
    /// Whether anyone holds `name`. In doubt, the answer is yes.
    pub fn is_held(&self, name: &str) -> bool {
        self.is_refused(name, true)
    }

    /// Like [`Self::is_held`], but shared holders don't count.
    pub fn is_held_exclusively(&self, name: &str) -> bool {
        self.is_refused(name, false)
    }

    fn is_refused(&self, name: &str, exclusive: bool) -> bool {
        match os::open_regular(OpenOptions::new().read(true), &self.dir.join(name)) {
            Ok(file) => self.without_probes(|| {
                os::try_lock(&file, exclusive).map(|()| os::unlock(&file)).is_err()
            }),
            Err(error) => error.kind() != ErrorKind::NotFound,
        }
    }

    /// Runs `step` while no other probe is under way, where the file system can lock a folder.
    pub(crate) fn without_probes<T>(&self, step: impl FnOnce() -> T) -> T {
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

    /// Those that are held, and those that were when their holder died.
    pub(crate) fn names(&self) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
