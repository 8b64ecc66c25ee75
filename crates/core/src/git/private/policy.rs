//! Decides which of a sandbox's ref changes come home: those that lose nothing.

use std::collections::HashSet;

use tokio::sync::OnceCell;

use super::state::{RepoState, Role};
use crate::cancel;
use crate::error::Result;
use crate::git::query::ref_list::RefList;
use crate::git::query::worktrees::{self, is_rebasing_or_bisecting};
use crate::git::{Git, Head, RefMap, Repo, names};

/// The refs that a private git folder starts with. Changes to any others stay inside.
pub const NAMESPACES: [&str; 4] = ["refs/heads/", "refs/tags/", "refs/notes/", "refs/remotes/"];

pub enum Verdict {
    Accept,
    /// The host has it already.
    Ignore,
    /// A deletion that must wait until the branch's commits have landed.
    Defer,
    /// With the reason, as a clause.
    Refuse(&'static str),
}

pub struct RefPolicy<'a> {
    repo: &'a Repo,
    git: &'a Git,
    state: &'a RepoState,
    /// The host's values of at least the refs that are to be judged.
    pub host_refs: RefMap,
    /// The host's HEAD, if it is [attached](RepoState::is_attached).
    attached: Option<&'a Head>,
    folded_names: HashSet<String>,
    checked_out: OnceCell<HashSet<String>>,
}

impl<'a> RefPolicy<'a> {
    pub async fn new(
        repo: &'a Repo,
        git: &'a Git,
        state: &'a RepoState,
        attached: Option<&'a Head>,
        names: &[&String],
    ) -> Result<Self> {
        // Most syncs move one branch, and listing thousands of tags takes longer than all the rest.
        let host_refs = match names {
            [] => RefMap::new(),
            [name] if state.branch.is_some() && branch_of(name) == state.branch.as_deref() => {
                git.resolve(name).await?.map(|id| ((*name).clone(), id)).into_iter().collect()
            }
            _ => list_refs(git).await?.direct,
        };
        let folded_names = host_refs.keys().map(|name| names::folded(name)).collect();
        Ok(Self {
            repo,
            git,
            state,
            host_refs,
            attached,
            folded_names,
            checked_out: OnceCell::new(),
        })
    }

    /// Judges the sandbox's pointing `name` at `new`.
    pub async fn judge_update(&self, name: &str, new: &str) -> Result<Verdict> {
        let Self { git, state, .. } = self;
        let (old, branch) = (self.host_refs.get(name), branch_of(name));
        let is_own = branch.is_some() && branch == state.branch.as_deref();
        if old.is_some_and(|old| old == new) {
            return Ok(Verdict::Ignore);
        }
        if name.starts_with("refs/remotes/") {
            return Ok(Verdict::Accept);
        }
        if !NAMESPACES.iter().any(|namespace| name.starts_with(namespace)) {
            return Ok(Verdict::Refuse("only branches, tags and notes come home"));
        }
        if let Some(branch) = branch
            && let Some(reason) = self.holder_of(branch).await?
        {
            return Ok(Verdict::Refuse(reason));
        }
        let Some(old) = old else {
            return Ok(match self.would_shadow(name) {
                true => Verdict::Refuse("the name could be mistaken for another ref's"),
                false => Verdict::Accept,
            });
        };
        // The sandbox may rewrite its own branch, and undo what it did to another ref.
        let is_rewritable = match state.moved.get(name) {
            _ if state.refs.get(name) != Some(old) => false,
            Some(Some(original)) if !is_own => git.contains(new, original).await?,
            moved => is_own || moved.is_some(),
        };
        Ok(if is_rewritable {
            Verdict::Accept
        } else if name.starts_with("refs/tags/") {
            Verdict::Refuse("a sandbox can't move a tag")
        } else if git.contains(new, old).await? {
            Verdict::Accept
        } else if !is_own {
            Verdict::Refuse("it was not a fast-forward")
        } else if git.contains(old, new).await? {
            Verdict::Ignore
        } else {
            Verdict::Refuse("the branch has diverged, since it was changed on the host too")
        })
    }

    /// Judges the sandbox's deleting `name`. `merged_into` is the tip of the branch that both sides
    /// have checked out.
    pub async fn judge_deletion(&self, name: &str, merged_into: Option<&str>) -> Result<Verdict> {
        let Self { git, state, .. } = self;
        let Some(tip) = self.host_refs.get(name) else { return Ok(Verdict::Ignore) };
        if name.starts_with("refs/remotes/") {
            return Ok(Verdict::Accept);
        }
        let (branch, is_created) = (branch_of(name), state.moved.get(name) == Some(&None));
        let refusal = Verdict::Refuse(
            "a sandbox can delete only a branch that it has merged, as the host has it",
        );
        let is_own = branch.is_some() && branch == state.branch.as_deref();
        // Renaming its temporary branch is as good as merging it.
        let is_renamed = is_own && branch.is_some_and(names::is_temporary);
        let is_deletable = is_created || is_renamed || (branch.is_some() && !is_own);
        let Some(head) = merged_into.filter(|_| is_deletable && state.refs.get(name) == Some(tip))
        else {
            return Ok(refusal);
        };
        // A tag may name anything.
        if !git.contains(head, tip).await.unwrap_or(false) {
            return Ok(refusal);
        }
        for given in state.protected.iter().filter(|_| !is_created && !is_renamed) {
            if git.contains(given, tip).await? {
                return Ok(refusal);
            }
        }
        let holder = match branch {
            Some(branch) => self.holder_of(branch).await?,
            None => None,
        };
        // A temporary branch is no place to keep the commits: landing may copy them, or fail.
        let is_temporary = state.role == Role::Worktree
            && state.branch.as_deref().is_some_and(names::is_temporary);
        Ok(match holder {
            Some(reason) => Verdict::Refuse(reason),
            None if is_temporary && !is_created && !is_renamed => Verdict::Defer,
            None => Verdict::Accept,
        })
    }

    /// Why the sandbox may not move `branch` or check it out, if someone else has it.
    pub async fn holder_of(&self, branch: &str) -> Result<Option<&'static str>> {
        let Self { repo, git, state, attached, .. } = self;
        let is_own = state.branch.as_deref() == Some(branch);
        let is_top = matches!(state.role, Role::UserCheckout | Role::Worktree);
        Ok(if attached.is_some_and(|head| head.branch.as_deref() == Some(branch)) {
            None
        } else if is_own && attached.is_none() && state.role.is_users() {
            Some("you switched branch meanwhile")
        } else if state.target.as_deref() == Some(branch) {
            Some("it is the run's target")
        } else if self.checked_out().await?.contains(branch) {
            Some("it is checked out on the host")
        } else if is_own
            || state.head.branch.is_none()
                && state.moved.contains_key(&format!("refs/heads/{branch}"))
        {
            // A rebase of it that the host knows of is the sandbox's own.
            None
        } else if is_rebasing_or_bisecting(&git.checkout, branch)
            || (is_top && repo.is_branch_locked(branch))
        {
            Some("another run, a rebase or a bisect is using it")
        } else {
            None
        })
    }

    async fn checked_out(&self) -> Result<&HashSet<String>> {
        let list = async {
            let _list = self.repo.lock_worktree_list(&cancel::Cancel::new()).await?;
            Ok(worktrees::list(self.git).await?.into_iter().filter_map(|it| it.branch).collect())
        };
        self.checked_out.get_or_try_init(|| list).await
    }

    /// Whether creating `name` would change what an existing short name means, here or on a file
    /// system that ignores case and normalisation.
    fn would_shadow(&self, name: &str) -> bool {
        let name = names::folded(name);
        let short = name.splitn(3, '/').last().unwrap_or_default();
        let rivals = [format!("refs/heads/{short}"), format!("refs/remotes/{short}"), name.clone()];
        let is_remote = self.git.config.remotes().iter().any(|it| it.eq_ignore_ascii_case(short));
        // Git can't have both `sandcastle` and the branches `sandcastle/*`.
        let is_reserved = name == "refs/heads/sandcastle";
        is_reserved || is_remote || rivals.iter().any(|rival| self.folded_names.contains(rival))
    }
}

pub fn branch_of(name: &str) -> Option<&str> {
    name.strip_prefix("refs/heads/")
}

/// Whether git refuses `name`, or a command or a reader could take it for something else.
pub fn is_hostile(name: &str) -> bool {
    let short = name.splitn(3, '/').last().unwrap_or_default();
    let is_invisible = |c: char| matches!(c, '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let is_misleading = ["HEAD", "@"].contains(&short)
        || short.starts_with('-')
        || short.starts_with("refs/")
        || names::is_object_id(short);
    !name.starts_with("refs/")
        || name.len() > 1000
        || name.contains(|c: char| {
            c.is_control() || c == char::REPLACEMENT_CHARACTER || is_invisible(c)
        })
        || !git2::Reference::is_valid_name(name)
        || (is_misleading && NAMESPACES.iter().any(|namespace| name.starts_with(namespace)))
}

/// The host's refs in [`NAMESPACES`].
pub async fn list_refs(git: &Git) -> Result<RefList> {
    let mut list = RefList::read(git).await?;
    // A name that is not UTF-8 could not be written back.
    let is_copied = |name: &String, _: &mut String| {
        NAMESPACES.iter().any(|it| name.starts_with(it))
            && !name.contains(char::REPLACEMENT_CHARACTER)
    };
    list.direct.retain(is_copied);
    list.symbolic.retain(is_copied);
    Ok(list)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_could_pass_for_something_else_are_hostile() {
        let id = "a".repeat(40);
        for short in [
            "-f",
            "HEAD",
            "@",
            "a b",
            "a\nb",
            "a\0",
            "../../config",
            "a..b",
            "refs/heads/a",
            &id,
            "a\u{202e}",
        ] {
            assert!(is_hostile(&format!("refs/heads/{short}")), "{short:?}");
        }
        assert!(is_hostile("HEAD") && is_hostile("config"));
        for name in
            ["refs/heads/feat/é-1", "refs/tags/v1.0", "refs/remotes/origin/a", "refs/notes/commits"]
        {
            assert!(!is_hostile(name), "{name}");
        }
    }
}
