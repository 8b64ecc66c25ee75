//! Which of the host's programs a native sandbox can run: the system's, and those on `PATH`.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::check::SystemPaths;
use super::policy::{Access, Policy};
use super::resolved_path::{ResolvedPath, is_within};
use crate::process::os;
use crate::sandbox::{HOME, LaunchRequest};

/// Grants those programs read-only, and returns the sandbox's `PATH`. `private` is one of the
/// sandbox's private folders.
pub fn grant(
    policy: &mut Policy,
    paths: &SystemPaths,
    request: &LaunchRequest,
    private: &Path,
) -> String {
    let real = |path: &Path| fs::canonicalize(path).unwrap_or_else(|_| path.into());
    let home = real(&request.host.home());
    policy.hidden = paths.hidden.iter().map(|path| real(&home.join(path))).collect();
    let mut writable = policy.writable();
    writable.push(real(&request.host_repo_path));
    let (hidden, private_folders) =
        (policy.hidden.clone(), [&home, private, HOME.as_ref(), "/tmp".as_ref()]);
    let is_allowed = |resolved: &ResolvedPath| {
        !resolved.escapes(&writable)
            && !is_within(&resolved.real, &hidden)
            && !private_folders.iter().any(|folder: &&Path| folder.starts_with(&resolved.real))
    };

    for resolved in paths.system.iter().filter_map(|path| ResolvedPath::on_host(path).ok()) {
        policy.grant(resolved, Access::Tool);
    }
    let mut accepted: Vec<String> = Vec::new();
    for entry in request.host.search_path() {
        let text = entry.to_string_lossy().into_owned();
        let Ok(resolved) = ResolvedPath::on_host(&entry) else { continue };
        if accepted.contains(&text) || !resolved.real.is_dir() || !is_allowed(&resolved) {
            continue;
        }
        accepted.push(text);
        let programs = linked_programs(&resolved.real);
        policy.grant(resolved, Access::Tool);
        for program in programs.filter(|program| !program.escapes(&writable)) {
            let root = ResolvedPath { real: install_root(&program.real), ..program };
            if is_allowed(&root) && fs::symlink_metadata(root.real.join(".git")).is_err() {
                policy.grant(root, Access::Tool);
            }
        }
    }
    // An empty `PATH` would mean the working directory.
    if accepted.is_empty() { os::DEFAULT_PATH.into() } else { accepted.join(":") }
}

fn linked_programs(folder: &Path) -> impl Iterator<Item = ResolvedPath> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
    links
        .filter(|link| os::is_program(&link.path()))
        .filter_map(|link| ResolvedPath::on_host(&link.path()).ok())
}

/// The npm package that contains `program`, or else its folder.
fn install_root(program: &Path) -> PathBuf {
    let is_installed =
        |folder: &&Path| folder.iter().rev().skip(1).any(|name| name == OsStr::new("node_modules"));
    let mut packages = program.ancestors().skip(1).take_while(is_installed);
    let package = packages.find(|folder| folder.join("package.json").is_file());
    package.or(program.parent()).unwrap_or(program).into()
}
