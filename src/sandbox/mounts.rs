//! Which host paths a bind-mount sandbox sees, and where.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::{HOME, WORKSPACE};
use crate::error::{Error, Result};
use crate::process::Host;
use crate::repo::Checkout;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    pub host_path: PathBuf,
    pub sandbox_path: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub readonly: bool,
}

impl Mount {
    /// A mount as the user wrote it, with `~` and relative paths.
    pub fn resolve(
        host: &Host,
        host_path: &str,
        sandbox_path: &str,
        readonly: bool,
    ) -> Result<Self> {
        let resolved = host.resolve(expand_home(host_path, &host.home().to_string_lossy()));
        if !resolved.exists() {
            return Err(Error::plain(format!(
                "Mount hostPath does not exist: {host_path} (resolved to {})",
                resolved.display()
            )));
        }
        let sandbox_path = join(WORKSPACE, &expand_home(sandbox_path, HOME));
        Ok(Self { host_path: resolved, sandbox_path, readonly })
    }
}

fn expand_home(path: &str, home: &str) -> String {
    match path.strip_prefix('~') {
        Some("") => home.to_owned(),
        Some(rest) if rest.starts_with(['/', '\\']) => format!("{home}/{}", &rest[1..]),
        _ => path.to_owned(),
    }
}

/// Resolves `path` against `base`, with a sandbox's separators whatever the host's are.
pub fn join(base: &str, path: &str) -> String {
    let base = if path.starts_with('/') { "" } else { base };
    let mut parts = Vec::new();
    for part in base.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}

/// The working tree, its git data, and read-only covers over the files that make git run programs.
///
/// `shown_path` is the checkout's root as the user spells it.
pub fn for_checkout(checkout: &Checkout, shown_path: &Path) -> Vec<Mount> {
    let Checkout { root, git_dir, common_dir } = checkout;
    let text = |path: &Path| path.to_string_lossy().into_owned();
    // A `.git` pointer names the git folder by its host path, or relative to the tree's.
    let workspace = if checkout.has_relative_pointer() { text(root) } else { WORKSPACE.into() };
    let writable = [(root, workspace.clone()), (common_dir, text(common_dir))];

    let folders = [common_dir.join("hooks"), common_dir.join("info"), checkout.state_dir()];
    // A folder that is absent could be created inside, with anything in it.
    folders.iter().for_each(|folder| drop(fs::create_dir_all(folder)));
    let files = [
        common_dir.join("config"),
        git_dir.join("config.worktree"),
        git_dir.join("commondir"),
        root.join(".git"),
    ];
    let guarded = folders
        .into_iter()
        .filter(|path| path.is_dir())
        .chain(files.into_iter().filter(|path| path.is_file()));

    let mut mounts = vec![
        Mount { host_path: shown_path.into(), sandbox_path: workspace, readonly: false },
        Mount { host_path: common_dir.clone(), sandbox_path: text(common_dir), readonly: false },
    ];
    for host_path in guarded {
        for (outside, inside) in &writable {
            let Ok(rest) = host_path.strip_prefix(outside) else { continue };
            let cover = Mount {
                host_path: host_path.clone(),
                sandbox_path: join(inside, &text(rest)),
                readonly: true,
            };
            if !mounts.contains(&cover) {
                mounts.push(cover);
            }
        }
    }
    mounts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Scratch, host};

    #[test]
    fn user_paths_resolve_against_homes_and_the_workspace() {
        let host = host(Path::new("/usr"), &[("HOME", "/usr")]);
        let resolve = |from, to| {
            Mount::resolve(&host, from, to, false).map(|m| (m.host_path, m.sandbox_path))
        };
        assert_eq!(resolve("~/bin", "~").unwrap(), ("/usr/bin".into(), HOME.into()));
        assert_eq!(
            resolve("./bin", "a/../~b/").unwrap(),
            ("/usr/bin".into(), format!("{WORKSPACE}/~b"))
        );
        assert!(resolve("~root", "/x").unwrap_err().message.contains("does not exist"));
    }

    #[tokio::test]
    async fn a_main_checkout_is_covered_at_both_places_where_its_git_folder_shows() {
        let scratch = Scratch::new("");
        let checkout = scratch.open().await.checkout.clone();
        let covers =
            for_checkout(&checkout, &checkout.root).into_iter().filter(|mount| mount.readonly);
        let expected = ["hooks", "info", "sandcastle", "config"].map(|name| {
            [format!("{WORKSPACE}/.git/{name}"), format!("{}/{name}", checkout.git_dir.display())]
        });
        assert_eq!(covers.map(|mount| mount.sandbox_path).collect::<Vec<_>>(), expected.concat());
    }
}
