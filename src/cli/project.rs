//! Finding the repository and its `.sandcastle/`, from any folder of any of its working trees.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::text;
use crate::error::{Error, Result};
use crate::repo::{Repo, maker_of};
use crate::run::Caller;
use crate::run::roster::Listed;

pub async fn open_repo(caller: &Caller) -> Result<Arc<Repo>> {
    let cwd = &caller.host.cwd;
    Repo::open(Arc::clone(&caller.host), cwd.clone(), false).await.map_err(|error| {
        if !error.message.contains("not a git repository") {
            return error;
        }
        Error::plain(format!(
            "{} is not in a git repository. Run this in your project, or start one with `git init`.",
            cwd.display()
        ))
    })
}

pub struct Project {
    /// Where a script would be run, in the working tree that the user is in.
    pub dir: PathBuf,
    /// The folder whose `.sandcastle/` applies. It differs where this working tree has no real one.
    pub home: PathBuf,
}

impl Project {
    pub async fn find(repo: &Repo) -> Result<Self> {
        let root = &repo.checkout.root;
        let nearest = |root: &Path| {
            let mut prefixes = repo.prefix.ancestors();
            let prefix = prefixes.find(|prefix| root.join(prefix).join(".sandcastle").is_dir())?;
            Some(root.components().chain(prefix.components()).collect::<PathBuf>())
        };
        let own = nearest(root);
        let home = match maker_of(root).or(own.as_deref()) {
            Some(home) => Some(home.to_owned()),
            None => repo.checkout_roots().await?.first().and_then(|main| nearest(main)),
        };
        let dir = own.unwrap_or_else(|| root.clone());
        Ok(Self { home: home.unwrap_or_else(|| dir.clone()), dir })
    }
}

/// The run whose id or name is `wanted`. A live one is preferred to those that have died.
pub fn find_run(repo: &Repo, wanted: &str) -> Result<Option<Listed>> {
    let mut runs = Listed::all(repo);
    if let Some(at) = runs.iter().position(|run| run.card.id == wanted) {
        return Ok(Some(runs.swap_remove(at)));
    }
    runs.retain(|run| run.card.name.as_deref() == Some(wanted));
    let (live, mut dead): (Vec<_>, Vec<_>) = runs.into_iter().partition(|run| run.is_alive);
    let named = format!(" named \"{}\"", text::line(wanted));
    Ok(at_most_one(live, &named)?.or(dead.pop()))
}

/// `which` describes the runs, for the error.
pub fn at_most_one(mut runs: Vec<Listed>, which: &str) -> Result<Option<Listed>> {
    if runs.len() < 2 {
        return Ok(runs.pop());
    }
    let row = |run: &Listed| format!("\n  {} on {}", title(run), text::line(&run.card.branch));
    let rows: String = runs.iter().map(row).collect();
    Err(Error::plain(format!("There are {} live runs{which}. Give one's id:{rows}", runs.len())))
}

/// `<id> (<name>)`
pub fn title(run: &Listed) -> String {
    let name = run.card.name.iter().map(|name| format!(" ({name})")).collect::<String>();
    text::line(&format!("{}{name}", run.card.id))
}
