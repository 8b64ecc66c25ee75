//! Adding mounts to a [`Policy`]: Sandcastle's own, and then the user's, which can't undo those.

use std::path::{Path, PathBuf};

use super::policy::{Access, Grant, Policy};
use super::resolve::{ResolvedPath, real_path};
use crate::error::{AtPath, Result};
use crate::sandbox::mounts::Mount;

/// Grants the tree at its host path, and a launch request's `mounts`. One that is meant for a place
/// in the tree's mount goes to that place in the tree. Without `can_remap`, one that would show a
/// host path somewhere else is left out.
pub fn add_own(policy: &mut Policy, tree: &Path, mounts: &[Mount], can_remap: bool) -> Result<()> {
    let tree = resolve(tree)?;
    let root = tree.real.clone();
    policy.grant(tree, Access::Write);
    let tree_mount = mounts.iter().find(|mount| real_path(&mount.host_path) == root);
    let place_of = |mount: &Mount| {
        let path = Path::new(&mount.sandbox_path);
        let in_tree = tree_mount.and_then(|tree| path.strip_prefix(&tree.sandbox_path).ok());
        in_tree.map_or_else(|| path.to_owned(), |rest| root.iter().chain(rest).collect())
    };

    // Of two mounts at one place, a read-only one wins, and else the later.
    for mount in writable_first(mounts) {
        let place = place_of(mount);
        if place != mount.host_path && place != real_path(&mount.host_path) {
            if can_remap {
                let grant =
                    Grant { source: resolve(&mount.host_path)?.real, access: access(mount) };
                policy.grants.insert(policy.resolve(&place), grant);
            }
            continue;
        }
        let source = resolve(&mount.host_path)?;
        if !mount.readonly || !source.escapes(&policy.writable()) {
            policy.grant(source, access(mount));
        }
    }
    Ok(())
}

/// Grants each of the user's `mounts` at its host path, unless it is within a mount of
/// Sandcastle's that is read-only or hides what the host has there.
pub fn add_users(policy: &mut Policy, mounts: &[Mount]) -> Result<()> {
    let mut allowed = Vec::new();
    for mount in writable_first(mounts) {
        let source = resolve(&mount.host_path)?;
        let is_open = |own: Grant| own.access == Access::Write && own.source == source.real;
        if policy.grant_for(&source.real).is_none_or(is_open) {
            allowed.push((source, access(mount)));
        } else {
            policy.links.extend(source.links);
        }
    }
    allowed.into_iter().for_each(|(source, access)| policy.grant(source, access));
    pin_sources(policy);
    Ok(())
}

/// Where a writable mount also shows the source of a remapped one, mounts it there too. Otherwise
/// the sandbox could write to it, or swap it before the next command.
fn pin_sources(policy: &mut Policy) {
    let mut pins = Vec::new();
    for (_, remapped) in policy.grants.iter().filter(|(path, grant)| **path != grant.source) {
        for (path, outer) in &policy.grants {
            let Ok(rest) = remapped.source.strip_prefix(&outer.source) else { continue };
            let alias: PathBuf = path.iter().chain(rest).collect();
            let writable = Grant { source: remapped.source.clone(), access: Access::Write };
            if policy.grant_for(&alias) == Some(writable) {
                pins.push((alias, remapped.clone()));
            }
        }
    }
    pins.sort_by_key(|(_, grant)| grant.access != Access::Write);
    policy.grants.extend(pins);
}

fn writable_first(mounts: &[Mount]) -> impl Iterator<Item = &Mount> {
    mounts.iter().filter(|it| !it.readonly).chain(mounts.iter().filter(|it| it.readonly))
}

fn access(mount: &Mount) -> Access {
    if mount.readonly { Access::Read } else { Access::Write }
}

fn resolve(path: &Path) -> Result<ResolvedPath> {
    ResolvedPath::on_host(path).at("mount", path)
}

#[cfg(test)]
#[cfg(unix)]
mod tests {
    use super::*;
    use crate::sandbox::WORKSPACE;
    use crate::testing::Scratch;

    const PRIVATE: &str = "r/.git/sandcastle/git/1";

    /// A repository `r`, reached through `link`, with a private git folder under `head`.
    fn policy(scratch: &Scratch, users: &[&str], can_remap: bool) -> Policy {
        scratch.sh(&format!(
            "mkdir -p {PRIVATE}/borrowed/0 {PRIVATE}/borrowed/1 r/.git/objects r/.git/hooks \
             r/.git/generated r/sub store && touch r/sub/.git r/.git/pointer && ln -s r link"
        ));
        let mount = |from: &str, to: &str, readonly| {
            let to = to
                .strip_prefix('~')
                .map_or(scratch.path(to), |it| format!("{WORKSPACE}{it}").into());
            Mount {
                host_path: scratch.path(from),
                sandbox_path: to.display().to_string(),
                readonly,
            }
        };
        let own = [
            mount("link", "~", false),
            mount(PRIVATE, "r/.git", false),
            mount(PRIVATE, "~/.git", false),
            mount("r/.git/pointer", "~/sub/.git", true),
            mount("r/.git/objects", "r/.git/borrowed/0", true),
            mount("store", "r/.git/borrowed/1", true),
            mount("r/.git/generated", "r/.git/generated", true),
        ];
        let mut policy = Policy::default();
        add_own(&mut policy, &scratch.path("link"), &own, can_remap).unwrap();
        add_users(&mut policy, &Vec::from_iter(users.iter().map(|it| mount(it, it, false))))
            .unwrap();
        policy
    }

    fn listed(scratch: &Scratch, policy: &Policy) -> Vec<String> {
        let short =
            |path: &Path| path.strip_prefix(scratch.path("")).unwrap().display().to_string();
        let line = |(path, it): (&PathBuf, &Grant)| {
            format!("{} = {} {:?}", short(path), short(&it.source), it.access)
        };
        policy.grants.iter().map(line).collect()
    }

    #[test]
    fn no_mount_of_the_users_shows_the_hosts_git_folder_or_makes_a_source_writable() {
        let scratch = Scratch::new("");
        let users = ["", "link/.git", "r/.git/hooks", "r/.git/generated", "r/sub/.git", PRIVATE];
        let policy = policy(&scratch, &users, true);
        let expected = [
            " =  Write",
            "r = r Write",
            "r/.git = r/.git/sandcastle/git/1 Write",
            "r/.git/borrowed/0 = r/.git/objects Read",
            "r/.git/borrowed/1 = store Read",
            "r/.git/generated = r/.git/generated Read",
            "r/sub/.git = r/.git/pointer Read",
            "store = store Read",
        ];
        assert_eq!(listed(&scratch, &policy), expected);
        let copied = policy.grant_for(&policy.resolve(&scratch.path("link/.git/config"))).unwrap();
        assert_eq!(copied.source, scratch.path(PRIVATE).join("config"));
    }

    #[test]
    fn remapped_mounts_are_left_out_where_nothing_can_be_mounted() {
        let scratch = Scratch::new("");
        let expected = ["r = r Write", "r/.git/generated = r/.git/generated Read"];
        assert_eq!(listed(&scratch, &policy(&scratch, &[], false)), expected);
    }

    #[test]
    fn a_symlink_at_or_above_a_mount_point_stops_the_next_command() {
        for path in [&format!("{PRIVATE}/borrowed"), &format!("{PRIVATE}/borrowed/0"), "r/sub"] {
            let scratch = Scratch::new("");
            let policy = policy(&scratch, &[], true);
            policy.verify().unwrap();
            scratch.sh(&format!("mv {path} moved && ln -s \"$PWD/moved\" {path}"));
            let message = policy.verify().unwrap_err().message;
            assert!(message.contains(&format!("{path} has been removed")), "{message}");
        }
    }
}
