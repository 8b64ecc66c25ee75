//! Which processes are at work in a folder.

use std::fs;
use std::path::Path;

/// A process whose working directory is in `folder`. Only a system with `/proc` can tell.
pub fn occupant_of(folder: &Path) -> Option<u32> {
    fs::read_dir("/proc").ok()?.flatten().find_map(|entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        fs::read_link(entry.path().join("cwd")).ok()?.starts_with(folder).then_some(pid)
    })
}
