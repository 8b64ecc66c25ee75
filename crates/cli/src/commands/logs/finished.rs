//! Finding the log of a run that has ended.

use std::fs;
use std::path::{Path, PathBuf};

use sandcastle_core::error::Result;
use sandcastle_core::git::{Repo, names, project_dir_of};

use crate::project::Project;

/// The project's best-matching, newest log, in any of the user's working trees.
pub async fn latest(repo: &Repo, wanted: Option<&str>) -> Result<Option<PathBuf>> {
    let (project, roots) = (Project::find(repo).await?, repo.checkout_roots().await?);
    let prefix = project.dir.strip_prefix(&repo.checkout.root).unwrap_or(Path::new(""));
    let dirs =
        roots.iter().filter(|root| project_dir_of(root).is_none()).map(|root| root.join(prefix));
    let folders =
        dirs.chain([project.config_root.clone()]).map(|dir| dir.join(".sandcastle").join("logs"));
    let entries = folders.flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
    let logs = entries.filter_map(|entry| {
        let name = entry.file_name().into_string().ok().filter(|name| name.ends_with(".log"))?;
        let score = wanted.map_or(Some(0), |wanted| match_score(&name, wanted))?;
        let meta = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((score, meta.modified().ok(), entry.path()))
    });
    Ok(logs.max().map(|(_, _, path)| path))
}

/// How well `file` matches a run whose name or branch is `wanted`: the higher the better.
fn match_score(file: &str, wanted: &str) -> Option<u8> {
    let (as_branch, as_name) =
        (names::log_file(None, wanted, None), names::log_file(None, "", Some(wanted)));
    if file == wanted || file == as_branch || (!wanted.is_empty() && file.ends_with(&as_name)) {
        return Some(1);
    }
    // A log is named `[<target branch>-]<branch>[-<run name>].log`.
    let (stem, branch) = (file.strip_suffix(".log")?, as_branch.strip_suffix(".log")?);
    let is_temporary = names::is_temporary(wanted) && stem.contains(branch);
    (is_temporary || stem.starts_with(&format!("{branch}-"))).then_some(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runs_name_matches_better_than_its_branch() {
        let file = names::log_file(None, "feat/x", Some("My Task"));
        let scores =
            ["My Task", &file, "feat/x", "ask", ""].map(|wanted| match_score(&file, wanted));
        assert_eq!(scores, [Some(1), Some(1), Some(0), None, None]);
        let branch =
            names::temporary_branch(&sandcastle_core::testing::host("/".as_ref(), &[]), Some("a"));
        assert_eq!(
            match_score(&names::log_file(Some("main"), &branch, Some("a")), &branch),
            Some(0)
        );
    }
}
