//! Translating a [`Policy`] into Bubblewrap's arguments.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::policy::{Access, Policy};

pub const SYSTEM: [&str; 9] =
    ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/opt"];

/// Granted apart from `/etc`, since it is often a symlink into `/run`.
pub const RESOLV_CONF: &str = "/etc/resolv.conf";

/// WSL puts Windows programs on `PATH`, and they would run outside any sandbox.
pub const HIDDEN: [&str; 4] = ["/mnt", "/run/WSL", "/proc", "/dev"];

/// Without `--cap-drop`, root would keep its capabilities and could undo the read-only mounts.
pub const ISOLATION: [&str; 5] =
    ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"];

pub const KERNEL_FOLDERS: [&str; 4] = ["--proc", "/proc", "--dev", "/dev"];

pub fn args(policy: &Policy, on_terminal: bool) -> Vec<OsString> {
    // Mounting a folder on itself pins it, since a mount point can't be renamed.
    let mut grants = policy.pinned_folders();
    grants.extend(policy.grants.clone());
    let binds = grants.iter().map(|(path, grant)| {
        let flag = match grant.access {
            Access::Tool => "--ro-bind-try",
            Access::Read | Access::Protected => "--ro-bind",
            Access::Write => "--bind",
        };
        [OsStr::new(flag), grant.source.as_ref(), path.as_ref()]
    });
    let (root, binds): (Vec<_>, Vec<_>) = binds.partition(|[.., path]| *path == Path::new("/"));
    let links = policy.links.iter().filter(|(link, _)| policy.grant_for(link).is_none());
    let links = links.map(|(link, text)| [OsStr::new("--symlink"), text.as_ref(), link.as_ref()]);

    let mut args = Vec::from(ISOLATION.map(OsStr::new));
    args.extend(policy.proxy_port.is_none().then_some(OsStr::new("--share-net")));
    // Only a session leader can acquire a terminal, and the leader is the sandbox's first process.
    args.extend(on_terminal.then_some(OsStr::new("--as-pid-1")));
    args.extend(root.into_iter().flatten().chain(KERNEL_FOLDERS.map(OsStr::new)));
    args.extend(binds.into_iter().chain(links).flatten());
    args.into_iter().chain([OsStr::new("--")]).map(Into::into).collect()
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;

    #[test]
    fn folders_come_before_their_contents_and_only_unseen_links_are_made() {
        let same = |flag, path| [flag, path, path];
        let mounts = [
            same("--bind", "/r/.git"),
            same("--ro-bind", "/r/.git/config"),
            same("--bind", "/r/.git/worktrees"),
            same("--bind", "/r/.git/worktrees/w"),
            same("--ro-bind", "/r/.git/worktrees/w/commondir"),
            same("--bind", "/r/w \")"),
            same("--ro-bind-try", "/usr"),
            ["--symlink", "r", "/repo"],
        ];
        let expected =
            [&ISOLATION[..], &["--share-net"], &KERNEL_FOLDERS, mounts.as_flattened(), &["--"]]
                .concat();
        assert_eq!(args(&Policy::example(), false), expected);
    }
}
