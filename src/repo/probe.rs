//! Looking at locks without taking them. It makes and deletes no file.

use std::fs::{self, OpenOptions};
use std::io::ErrorKind;

use super::Locks;
use crate::process::os;

impl Locks {
    /// Whether anyone holds `name`. In doubt, the answer is yes.
    pub fn is_held(&self, name: &str) -> bool {
        self.is_refused(name, true)
    }

    /// Like [`Self::is_held`], but two who look at once don't see each other.
    pub fn is_held_exclusively(&self, name: &str) -> bool {
        self.is_refused(name, false)
    }

    fn is_refused(&self, name: &str, exclusive: bool) -> bool {
        match os::open_regular(OpenOptions::new().read(true), &self.dir.join(name)) {
            Ok(file) => os::try_lock(&file, exclusive).map(|()| os::unlock(&file)).is_err(),
            Err(error) => error.kind() != ErrorKind::NotFound,
        }
    }

    /// Those that are held, and those that were when their holder died.
    pub(super) fn names(&self) -> impl Iterator<Item = String> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        entries.filter_map(|entry| entry.file_name().into_string().ok())
    }
}
