//! Mounts: host paths that a sandbox can see.

use std::path::PathBuf;

use serde::Serialize;

use crate::error::{Error, Result};
use crate::process::{Host, os};

pub const HOME: &str = "/home/agent";
pub const WORKSPACE: &str = "/home/agent/workspace";

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Mount {
    pub host_path: PathBuf,
    pub sandbox_path: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub readonly: bool,
}

impl Mount {
    /// Resolves a mount as the user wrote it, with `~` and relative paths.
    pub fn resolve(host: &Host, from: &str, to: &str, readonly: bool) -> Result<Self> {
        let host_path = host.resolve(expand_home(from, &host.home().to_string_lossy()));
        if !host_path.exists() {
            let path = format!("{from} (resolved to {})", host_path.display());
            return Err(Error::plain(format!("Mount hostPath does not exist: {path}")));
        }
        let sandbox_path = join(WORKSPACE, &expand_home(&os::linux_path(to.as_ref()), HOME));
        Ok(Self { host_path, sandbox_path, readonly })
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

/// Normalises a relative path. `None` if it could leave its base or enter `.git`.
pub fn relative_pattern(text: &str) -> Option<String> {
    let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let is_reserved = |part: &&str| *part == ".." || part.eq_ignore_ascii_case(".git");
    let is_plain = !text.starts_with(['/', '~']) && !text.contains(['\\', ':', '\0']);
    (is_plain && !parts.is_empty() && !parts.iter().any(is_reserved)).then(|| parts.join("/"))
}

/// As [`relative_pattern`], without `*`.
pub fn relative_folder(text: &str) -> Option<String> {
    relative_pattern(text).filter(|path| !path.contains('*'))
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use std::path::Path;

    use proptest::prelude::*;

    use super::*;
    use crate::testing::{host, seeded};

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

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_path_stays_below_its_base_and_out_of_git(text in r"(/|\.|\.\.|a|\.git|\\){0,6}") {
            if let Some(path) = relative_folder(&text) {
                prop_assert_eq!(join("/base", &text), format!("/base/{path}"));
                prop_assert!(path.split('/').all(|part| part != ".git"));
            }
        }
    }
}
