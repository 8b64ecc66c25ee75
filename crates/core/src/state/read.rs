//! Reading small files in folders that a sandbox can write.

use std::fs::OpenOptions;
use std::io::Read;
use std::path::Path;

use crate::process::os;

/// A small file that a sandbox may have replaced with anything.
pub fn read_text(path: &Path) -> Option<String> {
    let mut bytes = Vec::new();
    let file = os::open_regular(OpenOptions::new().read(true), path).ok()?;
    file.take(16 << 20).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// The same, for a file of one line.
pub fn read_line(path: &Path) -> Option<String> {
    Some(read_text(path)?.trim_end_matches(['\n', '\r']).to_owned())
}
