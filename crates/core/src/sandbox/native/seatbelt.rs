//! Translating a [`Policy`] into `sandbox-exec`'s profile and arguments. It has never run on a Mac.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::policy::{Access, Policy};

pub const PROGRAM: &str = "/usr/bin/sandbox-exec";

pub const SYSTEM: [&str; 10] = [
    "/bin",
    "/sbin",
    "/usr",
    "/System",
    "/Library",
    "/opt",
    "/private/etc",
    "/private/var/db",
    "/private/var/select",
    // A symlink into `/var/run`.
    "/private/etc/resolv.conf",
];

/// Container engines' sockets, through which any host path can be mounted. Relative to the home.
pub const HIDDEN: [&str; 6] =
    ["/private/var/run/docker.sock", ".docker", ".colima", ".orbstack", ".lima", ".rd"];

/// The rules that are the same for every sandbox.
const BASE: &str = include_str!("seatbelt.sb");
const OPEN_NETWORK: &str = include_str!("seatbelt_network.sb");

/// Paths are parameters, so that no file name can add to the profile. The last rule to match wins,
/// but one for a single operation beats any for a wildcard, such as `file-read*`.
pub fn args(policy: &Policy) -> Vec<OsString> {
    let only_proxy = |port| format!("(allow network-outbound (remote ip \"localhost:{port}\"))\n");
    let network = policy.proxy_port.map_or(OPEN_NETWORK.into(), only_proxy);
    let (mut profile, mut args) = (format!("{BASE}{network}"), Vec::new());
    // In a rule, `@` stands for the first path and `%` for the second.
    let mut add = |paths: &[&Path], rules: &[&str]| {
        let mut text = rules.join("\n") + "\n";
        for (path, placeholder) in paths.iter().zip(['@', '%']) {
            let name = format!("PATH_{}", args.len() / 2);
            text = text.replace(placeholder, &format!(r#"(param "{name}")"#));
            let mut definition = OsString::from(name + "=");
            definition.push(path);
            args.extend(["-D".into(), definition]);
        }
        profile += &text;
    };

    const READ: &str = "(allow file-read* file-map-executable (subpath @))";
    const SOCKETS: &str = "(allow network-bind network-inbound network-outbound (subpath @))";
    for (path, grant) in &policy.grants {
        match grant.access {
            Access::Tool => add(&[path], &[READ]),
            Access::Read => add(&[path], &[READ, "(deny file-write* (subpath @))"]),
            // A hard link would give the file a second path.
            Access::Protected => add(&[path], &["(deny file-write* file-link (subpath @))"]),
            Access::Write => add(&[path], &[READ, "(allow file-write* (subpath @))", SOCKETS]),
        }
    }
    // Bun, in which Claude Code and OpenCode are built, opens each folder above the one it works in.
    let writable = policy.writable();
    for folder in BTreeSet::from_iter(writable.iter().flat_map(|path| path.ancestors().skip(1))) {
        add(&[folder], &["(allow file-read* (literal @))"]);
    }
    // Rules match by path, so renaming a folder would move its read-only files out of their reach.
    for path in writable.iter().chain(policy.pinned_folders().keys()) {
        add(&[path], &["(deny file-write-unlink (literal @))"]);
    }
    // The host's git writes through a symlink, as when it appends to a reflog.
    for (git_dir, tree) in &policy.git_dirs {
        const DENY: &str = "(deny file-write-create (require-all (vnode-type SYMLINK) (subpath @)";
        if tree.starts_with(git_dir) {
            add(&[git_dir, tree], &[&format!("{DENY} (require-not (subpath %))))")]);
        } else {
            add(&[git_dir], &[&format!("{DENY}))")]);
        }
    }
    for path in &policy.hidden {
        add(&[path], &["(deny file-read* file-write* network-outbound (subpath @))"]);
    }
    args.extend(["-p".into(), profile.into(), "--".into()]);
    args
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;
    use crate::sandbox::native::resolve::ResolvedPath;

    /// The rules after the base, with each parameter's value in its place.
    fn rules(policy: &Policy) -> String {
        let args: Vec<_> = args(policy).into_iter().map(|a| a.into_string().unwrap()).collect();
        let [definitions @ .., flag, profile, end] = &args[..] else { panic!("{args:?}") };
        assert_eq!([flag, end], ["-p", "--"]);

        let mut rules = profile.strip_prefix(BASE).unwrap().replace(OPEN_NETWORK, "");
        assert!(!rules.contains('/'), "{rules}");
        for pair in definitions.chunks(2) {
            assert_eq!(pair[0], "-D");
            let (name, path) = pair[1].split_once('=').unwrap();
            rules = rules.replace(&format!("(param \"{name}\")"), path);
        }
        rules
    }

    #[test]
    fn a_git_folder_takes_no_symlink_unless_in_a_working_tree_inside_it() {
        let mut policy = Policy::default();
        policy.grant(ResolvedPath { real: "/r/hooks".into(), links: vec![] }, Access::Protected);
        policy.git_dirs = vec![("/a/.git".into(), "/a".into()), ("/b".into(), "/b/@%".into())];
        let expected = "(deny file-write* file-link (subpath /r/hooks))
(deny file-write-create (require-all (vnode-type SYMLINK) (subpath /a/.git)))
(deny file-write-create (require-all (vnode-type SYMLINK) (subpath /b) (require-not (subpath /b/@%))))
";
        assert_eq!(rules(&policy), expected);
    }

    #[test]
    fn paths_are_parameters_and_denials_follow_what_they_restrict() {
        let policy = Policy { hidden: vec!["/u/.docker".into()], ..Policy::example() };
        let expected = r#"(allow file-read* file-map-executable (subpath /r/.git))
(allow file-write* (subpath /r/.git))
(allow network-bind network-inbound network-outbound (subpath /r/.git))
(allow file-read* file-map-executable (subpath /r/.git/config))
(deny file-write* (subpath /r/.git/config))
(allow file-read* file-map-executable (subpath /r/.git/worktrees/w/commondir))
(deny file-write* (subpath /r/.git/worktrees/w/commondir))
(allow file-read* file-map-executable (subpath /r/w ")))
(allow file-write* (subpath /r/w ")))
(allow network-bind network-inbound network-outbound (subpath /r/w ")))
(allow file-read* file-map-executable (subpath /usr))
(allow file-read* (literal /))
(allow file-read* (literal /r))
(deny file-write-unlink (literal /r/.git))
(deny file-write-unlink (literal /r/w ")))
(deny file-write-unlink (literal /r/.git/worktrees))
(deny file-write-unlink (literal /r/.git/worktrees/w))
(deny file-read* file-write* network-outbound (subpath /u/.docker))
"#;
        assert_eq!(rules(&policy), expected);
    }

    #[test]
    fn under_egress_the_proxy_is_the_only_address() {
        let profile = args(&Policy { proxy_port: Some(4000), ..Policy::default() })[1]
            .to_string_lossy()
            .into_owned();
        let network =
            Vec::from_iter(profile.lines().filter(|it| it.contains(" ip ") || it.contains("DNS")));
        assert_eq!(network, [r#"(allow network-outbound (remote ip "localhost:4000"))"#]);
    }

    #[test]
    fn the_base_denies_by_default_and_its_brackets_balance() {
        let code: String = BASE
            .lines()
            .chain(OPEN_NETWORK.lines())
            .filter(|line| !line.starts_with(';'))
            .collect();
        assert!(code.starts_with("(version 1)(deny default)"));
        let depth = code.chars().try_fold(0_u32, |depth, c| match c {
            '(' => Some(depth + 1),
            ')' => depth.checked_sub(1),
            _ => Some(depth),
        });
        assert_eq!(depth, Some(0));
    }

    #[test]
    fn copies_find_the_private_home_by_either_name() {
        let mut policy = Policy::example();
        policy.grant_private(Path::new("/p/home"), Path::new("/p/tmp"));
        let source = |path| policy.grant_for(&policy.resolve(Path::new(path))).map(|p| p.source);
        assert_eq!(
            ["/home/agent/a", "/p/home/a", "/p/a"].map(source),
            [Some("/p/home/a".into()), Some("/p/home/a".into()), None]
        );
    }
}
