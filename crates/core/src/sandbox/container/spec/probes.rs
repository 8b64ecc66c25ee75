//! Checking that the engine sees this machine's files at the paths that it will mount.
//!
//! An engine on another machine, or in a virtual one, may have nothing there or different files,
//! and Docker's `Binds` would create an empty folder. So each source gets a probe, which the engine
//! is asked to mount: an empty folder with a unique name, which git does not see.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::process::os;
use crate::sandbox::mounts::Mount;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct MountProbes(Vec<MountProbe>);

#[derive(Clone, Serialize, Deserialize)]
struct MountProbe {
    source: PathBuf,
    folder: PathBuf,
}

impl MountProbes {
    /// Plans one probe for each source that is not inside another. Nothing is created yet.
    pub fn of(mounts: &[Mount]) -> Self {
        let mut sources: Vec<_> = mounts.iter().map(|mount| mount.host_path.as_path()).collect();
        sources.sort_unstable();
        sources.dedup_by(|inner, outer| is_really_inside(inner, outer));
        let probe = |source: &Path| {
            let parent = source.parent().filter(|_| source.is_file()).unwrap_or(source);
            let name = format!(".sandcastle-probe-{}", uuid::Uuid::new_v4().simple());
            MountProbe { source: source.into(), folder: parent.join(name) }
        };
        Self(sources.into_iter().map(probe).collect())
    }

    /// Creates the probes and returns their paths. A read-only source gets none.
    pub fn create(&self) -> Vec<&Path> {
        let folders = self.0.iter().map(|probe| probe.folder.as_path());
        folders.filter(|folder| fs::create_dir(folder).is_ok() || folder.is_dir()).collect()
    }

    pub fn sources(&self) -> impl Iterator<Item = &Path> {
        self.0.iter().map(|probe| probe.source.as_path())
    }

    pub fn remove(&self) {
        self.0.iter().for_each(|probe| drop(fs::remove_dir(&probe.folder)));
    }

    /// The error for the user, if the engine's `message` says that it lacks a probe or a source.
    pub fn explain(&self, engine: &str, message: &str) -> Option<Error> {
        let is_named = |name: &OsStr| message.contains(&*name.to_string_lossy());
        let named = self.0.iter().find(|probe| probe.folder.file_name().is_some_and(is_named));
        let probe = named.or_else(|| {
            // Docker's wording, then Podman's. Neither has an error code for this.
            let path = match message.split_once("path does not exist: ") {
                Some((_, path)) => path,
                None => message.split_once("statfs ")?.1.split_once(": no such file")?.0,
            };
            let missing = Path::new(path.trim_end());
            self.0.iter().find(|probe| missing.starts_with(&probe.source) && missing.exists())
        })?;
        Some(Error::plain(format!(
            "{engine} cannot see {}: on the engine's machine, that path does not exist or holds \
             other files. Share it with the engine's virtual machine, move it to a folder that is \
             shared, or use an engine on this machine.",
            probe.source.display()
        )))
    }
}

/// Whether `inner` is in `outer`, with no symlink between them.
fn is_really_inside(inner: &Path, outer: &Path) -> bool {
    let Ok(rest) = inner.strip_prefix(outer) else { return false };
    let real = |path| os::canonicalize(path).ok();
    real(inner) == real(outer).map(|outer| outer.join(rest))
}
