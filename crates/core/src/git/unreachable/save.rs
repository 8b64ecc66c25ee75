//! Puts unreachable objects on rescue refs, and words the notice.

use std::collections::HashSet;

use super::search::{FormerTip, Holder, Loss, LossKind};
use crate::error::Result;
use crate::events::sanitize;
use crate::git::rescue::rescue_branch_name;
use crate::git::{Git, Repo, names};
use crate::process::shell::quote_if_needed;

/// The most losses that a notice describes.
const MAX_LISTED: usize = 20;

/// Returns the notice, unless there are no losses.
pub async fn save(repo: &Repo, git: &Git, losses: &[Loss]) -> Result<Option<String>> {
    if losses.is_empty() {
        return Ok(None);
    }
    let stem = rescue_branch_name(repo).await?;
    let (mut updates, mut lines, mut taken) = (String::new(), Vec::new(), HashSet::new());
    for Loss { tip, kind, .. } in losses {
        // The name says what it was, since the sweeper has nobody to tell.
        let is_free = |label: &String| taken.insert(label.to_lowercase());
        let label = names::worktree_folders(&label(&tip.holder)).find(is_free).unwrap_or_default();
        let branch = format!("{stem}-{label}");
        // A branch can hold only a commit.
        let (on_branch, on_ref) = (format!("refs/heads/{branch}"), format!("refs/{branch}"));
        let mut create = |name: &str, object: &str| updates += &format!("create {name} {object}\n");
        let outcome = match kind {
            LossKind::Commits => {
                create(&on_branch, &tip.old);
                format!("is saved on branch '{branch}'.\n    {}", recovery(tip, &branch))
            }
            LossKind::CommitsInRuns | LossKind::Object { .. } => {
                create(&on_ref, &tip.old);
                let mut place = on_ref.clone();
                if let LossKind::Object { commit: Some(commit) } = kind {
                    create(&on_branch, commit);
                    place += &format!(", and its commits on branch '{branch}'");
                }
                format!("is saved as {place}.\n    {}", recovery(tip, &on_ref))
            }
            LossKind::Pruned => format!("could not be saved: git has pruned {}.", tip.old),
        };
        lines.push((!matches!(kind, LossKind::Pruned), format!("{} {outcome}", subject(tip))));
    }
    git.run_with_stdin(&["update-ref", "-m", "rescue", "--stdin"], updates.into()).await?;

    // What could not be saved comes first, since no ref tells of it.
    lines.sort_by_key(|(is_saved, _)| *is_saved);
    let mut notice =
        String::from("These became unreachable while a command had the repository's git folder:");
    notice.extend(lines.iter().take(MAX_LISTED).map(|(_, line)| format!("\n  {line}")));
    if lines.len() > MAX_LISTED {
        notice += &format!(
            "\n  And {} more. To list what is saved: git for-each-ref 'refs/heads/{stem}-*' \
             'refs/{stem}-*'",
            lines.len() - MAX_LISTED
        );
    }
    Ok(Some(sanitize::lines(&notice)))
}

fn label(holder: &Holder) -> String {
    let name = match holder {
        Holder::Ref(name) => name.strip_prefix("refs/heads/").or(name.strip_prefix("refs/")),
        Holder::Head(name) => Some(name.as_str()),
        Holder::Stash { index, .. } => return format!("stash-{index}"),
    };
    names::dashed(name.unwrap_or_default(), "_")
}

fn subject(FormerTip { holder, new, .. }: &FormerTip) -> String {
    let name = match holder {
        Holder::Stash { index, message } => {
            return format!("The dropped or popped stash@{{{index}}} ({message})");
        }
        Holder::Head(name) => return format!("The former commit of the detached {name}"),
        Holder::Ref(name) => name,
    };
    let what = match (name.strip_prefix("refs/heads/"), name.strip_prefix("refs/tags/")) {
        (Some(branch), _) => format!("branch '{branch}'"),
        (_, Some(tag)) => format!("tag '{tag}'"),
        _ => format!("ref {name}"),
    };
    if new.is_some() { format!("The former tip of {what}") } else { format!("The deleted {what}") }
}

/// How to get back what is at `saved`. No command overwrites anything.
fn recovery(FormerTip { holder, new, .. }: &FormerTip, saved: &str) -> String {
    match (holder, new) {
        (Holder::Stash { .. }, _) => format!("To apply it: git stash apply {saved}"),
        (Holder::Ref(name), None) => {
            format!("To restore it: git update-ref {} {saved} \"\"", quote_if_needed(name))
        }
        (_, Some(new)) if !holder.is_tag() => {
            format!("To see what was dropped: git log {new}..{saved}")
        }
        _ => format!("To see it: git show {saved}"),
    }
}
