//! Finds which former tips no ref reaches, with a fixed number of processes.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use bstr::ByteSlice;

use crate::error::Result;
use crate::git::query::snapshot::RefSnapshot;
use crate::git::{Git, names};

pub enum Holder {
    /// By its full name.
    Ref(String),
    /// A detached HEAD, by git's name for it.
    Head(String),
    Stash {
        index: usize,
        message: String,
    },
}

impl Holder {
    pub fn is_tag(&self) -> bool {
        matches!(self, Self::Ref(name) if name.starts_with("refs/tags/"))
    }
}

/// An object that `holder` has let go of.
pub struct FormerTip {
    pub holder: Holder,
    pub old: String,
    /// What `holder` has instead, if it still exists.
    pub new: Option<String>,
    /// Whether `holder` is the branch or the HEAD that the sandbox works on.
    pub is_own: bool,
}

pub struct Loss {
    pub tip: FormerTip,
    pub kind: LossKind,
    /// Every commit that was found unreachable, from this tip or another.
    unreachable: Arc<HashSet<String>>,
}

pub enum LossKind {
    Commits,
    /// Commits that only runs' temporary branches reach. Landing leaves out what the target has
    /// dropped, and then deletes those branches.
    CommitsInRuns,
    /// An annotated tag, or a blob or a tree. `commit` is the tag's, if that is unreachable too.
    Object {
        commit: Option<String>,
    },
    Pruned,
}

pub async fn losses(git: &Git, mut tips: Vec<FormerTip>, now: &RefSnapshot) -> Result<Vec<Loss>> {
    let is_temporary = |name: &str| {
        let branch = name.strip_prefix("refs/heads/").unwrap_or_default();
        names::is_temporary(branch) && !branch.starts_with("sandcastle/rescued-")
    };
    let (temporary, lasting): (Vec<_>, Vec<_>) = now.refs.iter().partition(|it| is_temporary(it.0));
    let mut kept: HashSet<&str> = lasting.iter().map(|(_, object)| object.as_str()).collect();
    tips.retain(|tip| !kept.contains(&*tip.old));
    if tips.is_empty() {
        return Ok(Vec::new());
    }

    let queries = tips.iter().map(|tip| format!("{0}\n{0}^{{commit}}\n", tip.old));
    let check = ["cat-file", "--batch-check=%(objectname)"];
    let answers = git.run_with_stdin(&check, String::from_iter(queries).into()).await?;
    let answers = answers.to_str_lossy();
    let found: Vec<_> = answers.lines().map(|it| names::is_object_id(it).then_some(it)).collect();
    let commits: Vec<_> = found.chunks(2).filter_map(|pair| *pair.last()?).collect();
    let beyond_lasting = Arc::new(commits_beyond(git, &commits, &kept).await?);
    let beyond_all = if temporary.is_empty() || beyond_lasting.is_empty() {
        Arc::clone(&beyond_lasting)
    } else {
        kept.extend(temporary.iter().map(|(_, object)| object.as_str()));
        Arc::new(commits_beyond(git, &commits, &kept).await?)
    };

    let loss = |(tip, found): (FormerTip, &[Option<&str>])| {
        let was_moved = matches!(tip.holder, Holder::Ref(_)) && tip.new.is_some() && !tip.is_own;
        let kind = match *found {
            [Some(object), Some(commit)] if object == commit => match commit {
                _ if beyond_all.contains(commit) => LossKind::Commits,
                _ if was_moved && beyond_lasting.contains(commit) => LossKind::CommitsInRuns,
                _ => return None,
            },
            [Some(_), commit] => {
                let commit = commit.filter(|commit| beyond_all.contains(*commit));
                LossKind::Object { commit: commit.map(Into::into) }
            }
            _ => LossKind::Pruned,
        };
        Some(Loss { tip, kind, unreachable: Arc::clone(&beyond_all) })
    };
    Ok(tips.into_iter().zip(found.chunks(2)).filter_map(loss).collect())
}

/// The commits that `tips` reach and none of `kept` does.
async fn commits_beyond(git: &Git, tips: &[&str], kept: &HashSet<&str>) -> Result<HashSet<String>> {
    if tips.is_empty() {
        return Ok(HashSet::new());
    }
    let wanted = tips.iter().map(|commit| format!("{commit}\n"));
    let input = String::from_iter(wanted.chain(kept.iter().map(|object| format!("^{object}\n"))));
    let listing = git.run_with_stdin(&["rev-list", "--ignore-missing", "--stdin"], input.into());
    Ok(listing.await?.to_str_lossy().lines().map(Into::into).collect())
}

/// Whether the sandbox only rewrote what is its own to rewrite.
///
/// On a worktree's branch, that is what it `made`, and any commit whose patch is still there. In
/// the user's checkout, a commit that seems made may be one that the user made meanwhile, so it
/// must have been amended or rebased, not dropped. Both keep the author and the author's date.
///
/// Takes the rebased copies of others' commits out of `made`, so that dropping those is a loss.
pub async fn is_own_rewrite(
    git: &Git,
    Loss { tip, kind, unreachable }: &Loss,
    made: &mut BTreeSet<String>,
    is_worktree: bool,
) -> Result<bool> {
    let (true, Some(new)) = (tip.is_own, &tip.new) else { return Ok(false) };
    match kind {
        LossKind::Commits => {}
        LossKind::Pruned => return Ok(made.contains(&tip.old) && is_worktree),
        _ => return Ok(false),
    }
    let log = ["log", "--no-show-signature", "--cherry-mark", "--format=%m %H %at %ae"];
    let listing = git.run(&[&log[..], &[&format!("{}...{new}", tip.old), "--"]].concat()).await?;
    let commits = listing.lines().filter_map(|line| {
        let (mark, rest) = line.split_once(' ')?;
        rest.split_once(' ').map(|(id, author)| (id, mark == "=", author))
    });
    let (lost, others): (Vec<_>, Vec<_>) = commits.partition(|(id, ..)| unreachable.contains(*id));
    let inherited: HashSet<_> =
        lost.iter().filter(|it| !made.contains(it.0)).map(|it| it.2).collect();
    for (copy, ..) in others.iter().filter(|it| it.1 && inherited.contains(it.2)) {
        made.remove(*copy);
    }
    let remade: HashSet<_> =
        others.iter().filter(|it| made.contains(it.0)).map(|it| it.2).collect();
    Ok(lost.iter().all(|(id, has_equivalent, author)| match is_worktree {
        true => made.contains(*id) || *has_equivalent,
        false => made.contains(*id) && remade.contains(author),
    }))
}
