//! Reads a private git folder's refs, HEAD and reflogs as plain files: git never runs in it.

use std::collections::BTreeSet;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use bstr::ByteSlice;

use super::operation::Operation;
use super::state::{Leftover, LeftoverKind, RepoState};
use super::volume::{Location, Volume};
use crate::error::Result;
use crate::git::query::refs::ReflogEntry;
use crate::git::{Head, RefMap};
use crate::state::digest;

/// In each volume. Without it, the folder has been emptied, or is not the private one.
pub const MARKER: &str = "sandcastle-private";

const MAX_LINE_BYTES: u64 = 4096;
const MAX_LIST_BYTES: u64 = 256 << 20;

pub struct Snapshot {
    /// Those that [sync out](super::state::Role::syncs_out).
    pub refs: RefMap,
    /// `None` if it names no commit.
    pub head: Option<Head>,
    /// Whether HEAD's commit was made here, rather than merged or checked out.
    pub has_made_head: bool,
    pub leftovers: BTreeSet<Leftover>,
    pub operation: Operation,
    pub index_version: String,
    /// Whether git would no longer take the folder for the repository that it was.
    pub is_destroyed: bool,
    /// The refs whose files hold no object id. `refs` has their last known values.
    pub damaged: Vec<String>,
    /// The refs that have been refused for good, without their objects.
    pub unimported: BTreeSet<String>,
}

impl Snapshot {
    /// Blocks.
    pub fn read(volume: &Volume, state: &RepoState) -> Result<Self> {
        let Location { git_dir, common_dir, .. } = &state.location;
        let reader = Reader { volume, id_length: state.head.commit.len() };
        let head_text = reader.line(&git_dir.join("HEAD"));
        let (mut refs, mut damaged) = reader.refs(common_dir)?;
        refs.retain(|name, _| state.role.syncs_out(name));
        damaged.retain(|name| state.role.syncs_out(name));
        for name in &damaged {
            refs.remove(name);
            refs.extend(state.refs.get(name).map(|id| (name.clone(), id.clone())));
        }

        let (branch, detached) =
            (head_text.strip_prefix("ref: refs/heads/"), reader.id(&head_text));
        let is_destroyed = (branch.is_none() && detached.is_none())
            || !matches!(volume.open_file(MARKER.as_ref()), Ok(Some(_)))
            || !["refs", "objects"].iter().all(|name| volume.is_dir(&common_dir.join(name)));
        let commit = branch.and_then(|name| refs.get(&format!("refs/heads/{name}")).cloned());
        let head =
            commit.or(detached).map(|commit| Head { branch: branch.map(Into::into), commit });

        let (log, operation) =
            (reader.reflog(&git_dir.join("logs/HEAD"))?, Operation::read(volume, git_dir)?);
        let is_heads =
            |entry: &ReflogEntry| head.as_ref().is_some_and(|it| it.commit == entry.commit);
        let has_made_head =
            log.is_empty() || log.iter().any(|entry| is_heads(entry) && !entry.is_jump());

        let mut leftovers = reader.leftovers(&state.location, &log, &operation)?;
        let has_lost_head = is_destroyed || head.is_none() || !damaged.is_empty();
        let logs = damaged
            .iter()
            .filter_map(|name| reader.reflog(&common_dir.join("logs").join(name)).ok());
        let lost = logs.chain(has_lost_head.then_some(log)).filter_map(|mut log| log.pop());
        leftovers.extend(
            lost.map(|entry| Leftover { commit: entry.commit, kind: LeftoverKind::LostRef }),
        );

        let index_version = index_version(volume, git_dir).unwrap_or_default();
        Ok(Self {
            refs,
            head,
            has_made_head,
            leftovers,
            operation,
            index_version,
            is_destroyed,
            damaged,
            unimported: BTreeSet::new(),
        })
    }

    /// Takes the ref `name` to be as it was, so that the next sync finds its change again.
    pub fn revert(&mut self, name: &str, last: &RepoState) {
        self.refs.remove(name);
        self.refs.extend(last.refs.get(name).map(|id| (name.into(), id.clone())));
    }

    /// The refs that are new or have moved, with their values.
    pub fn changed_since(&self, last: &RepoState) -> Vec<(String, String)> {
        let changed = self.refs.iter().filter(|(name, id)| {
            last.refs.get(*name) != Some(id) && !self.unimported.contains(*name)
        });
        changed.map(|(name, id)| (name.clone(), id.clone())).collect()
    }
}

/// The sandbox's remote-tracking refs. Blocks.
pub fn remote_refs(volume: &Volume, state: &RepoState) -> Result<RefMap> {
    let (mut refs, _) =
        Reader { volume, id_length: state.head.commit.len() }.refs(&state.location.common_dir)?;
    refs.retain(|name, _| name.starts_with("refs/remotes/"));
    Ok(refs)
}

/// The index's time and checksum. The time alone may be too coarse, and git can omit the checksum.
pub fn index_version(volume: &Volume, git_dir: &Path) -> Option<String> {
    let (mut file, mut checksum) = (volume.open_file(&git_dir.join("index")).ok()??, [0; 20]);
    file.seek(SeekFrom::End(-20)).and_then(|_| file.read_exact(&mut checksum)).ok()?;
    Some(digest(format!("{checksum:?} {:?}", file.metadata().ok()?.modified().ok()?)))
}

struct Reader<'a> {
    volume: &'a Volume,
    /// That of the repository's hash.
    id_length: usize,
}

impl Reader<'_> {
    /// Empty if the file is absent or unreadable.
    fn line(&self, path: &Path) -> String {
        let content = self.volume.read(path, MAX_LINE_BYTES).ok().flatten().unwrap_or_default();
        content.trim_ascii_end().to_str_lossy().into()
    }

    fn id(&self, text: &str) -> Option<String> {
        parse_id(text, self.id_length)
    }

    /// The refs other than symbolic ones, and the names of those that are damaged.
    fn refs(&self, common_dir: &Path) -> Result<(RefMap, Vec<String>)> {
        // Loose refs first: `git pack-refs` deletes one only after it has written the packed one.
        let (top, mut loose) = (common_dir.join("refs"), Vec::new());
        for path in self.volume.files_below(&top)? {
            let parts = Vec::from_iter(path.iter().map(|part| part.to_string_lossy()));
            // Git skips these too.
            if parts.iter().any(|part| part.starts_with('.') || part.ends_with(".lock")) {
                continue;
            }
            let content = self.volume.read(&top.join(&path), MAX_LINE_BYTES);
            if let Some(content) = content.unwrap_or_else(|_| Some(Vec::new())) {
                loose.push((format!("refs/{}", parts.join("/")), content));
            }
        }
        let packed = self.volume.read(&common_dir.join("packed-refs"), MAX_LIST_BYTES)?;
        let (mut refs, mut damaged) =
            parse_packed(&packed.unwrap_or_default().to_str_lossy(), self.id_length);
        for (name, content) in loose {
            match self.id(content.to_str_lossy().trim_end()) {
                Some(id) => drop(refs.insert(name, id)),
                None if content.starts_with(b"ref: ") => drop(refs.remove(&name)),
                None => damaged.push(name),
            }
        }
        Ok((refs, damaged))
    }

    /// The stashes, and the commits of detached HEADs that `log` has left or that other worktrees have.
    fn leftovers(
        &self,
        Location { git_dir, common_dir, .. }: &Location,
        log: &[ReflogEntry],
        operation: &Operation,
    ) -> Result<BTreeSet<Leftover>> {
        let stashes =
            self.reflog(&common_dir.join("logs/refs/stash"))?.into_iter().map(|it| it.commit);
        let autostashes =
            operation.commits().filter(|(_, is_stash)| *is_stash).filter_map(|(id, _)| self.id(id));
        let mut detached =
            Vec::from_iter(log.iter().filter_map(|entry| self.id(entry.left_commit()?)));
        for (name, _) in self.volume.list(&common_dir.join("worktrees"))? {
            let other = common_dir.join("worktrees").join(name);
            detached.extend(self.id(&self.line(&other.join("HEAD"))).filter(|_| other != *git_dir));
        }
        let of = |kind| move |commit| Leftover { commit, kind };
        let stashes = stashes.chain(autostashes).map(of(LeftoverKind::Stash));
        Ok(stashes.chain(detached.into_iter().map(of(LeftoverKind::DetachedHead))).collect())
    }

    /// Reads lines of `<old> <new> <who and when>\t<message>`.
    fn reflog(&self, path: &Path) -> Result<Vec<ReflogEntry>> {
        let content = self.volume.read(path, MAX_LIST_BYTES)?.unwrap_or_default();
        let entry = |line: &str| {
            let message = line.split_once('\t').map_or("", |(_, message)| message).into();
            Some(ReflogEntry { commit: self.id(line.split(' ').nth(1)?)?, time: 0, message })
        };
        Ok(content.to_str_lossy().lines().filter_map(entry).collect())
    }
}

/// Only these go on to git. The null id would delete a ref.
fn parse_id(text: &str, length: usize) -> Option<String> {
    let is_id = text.len() == length && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    (is_id && text.bytes().any(|byte| byte != b'0')).then(|| text.to_ascii_lowercase())
}

fn parse_packed(text: &str, id_length: usize) -> (RefMap, Vec<String>) {
    let (mut refs, mut damaged) = (RefMap::new(), Vec::new());
    for line in text.lines().filter(|line| !line.starts_with(['#', '^'])) {
        match line.split_once(' ').and_then(|(id, name)| Some((name, parse_id(id, id_length)?))) {
            Some((name, id)) => drop(refs.insert(name.into(), id)),
            None => damaged = vec!["packed-refs".into()],
        }
    }
    (refs, damaged)
}

/// The content of a `packed-refs` file.
pub fn pack_refs(refs: &RefMap) -> String {
    let lines = refs.iter().map(|(name, id)| format!("{id} {name}\n"));
    std::iter::once("# pack-refs with: sorted \n".to_owned()).chain(lines).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn packed_refs_are_read_back_and_only_ids_get_through(
            refs in prop::collection::btree_map("refs/[a-zé#^/]{1,8}", "[1-9a-f]{40}", 0..4),
            odd in "(--all|0{40}|[0-9a-f]{1,39}|[0-9a-f]{64}|)",
        ) {
            let text = pack_refs(&refs) + "^1234\n";
            prop_assert_eq!(parse_packed(&text, 40), (refs.clone(), vec![]));
            let with_odd = format!("{text}{odd} refs/heads/odd\n");
            prop_assert_eq!(parse_packed(&with_odd, 40), (refs, vec!["packed-refs".into()]));
        }
    }
}
