//! Resolving paths, with a record of the symlinks on the way.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

/// Linux's own limit.
const MAX_LINKS: usize = 40;

/// A real path, with the symlinks that led to it.
pub struct ResolvedPath {
    pub real: PathBuf,
    /// Each symlink's real location, and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl ResolvedPath {
    pub fn on_host(path: &Path) -> io::Result<Self> {
        let real = fs::canonicalize(path)?;
        let links = Self::with_links(path, |path| fs::read_link(path).ok()).links;
        Ok(Self { real, links })
    }

    /// Resolves `path` through only the symlinks that `link_at` reports.
    pub fn with_links(path: &Path, link_at: impl Fn(&Path) -> Option<PathBuf>) -> Self {
        let (mut real, mut links, mut rest) = (PathBuf::new(), Vec::new(), path.to_owned());
        loop {
            let mut components = rest.components();
            match components.next() {
                None => return Self { real, links },
                Some(Component::CurDir) => {}
                Some(Component::ParentDir) => drop(real.pop()),
                Some(other) => real.push(other),
            }
            rest = components.as_path().to_owned();
            if let Some(target) = link_at(&real).filter(|_| links.len() < MAX_LINKS) {
                rest = target.join(rest);
                links.push((real.clone(), target));
                real.pop();
            }
        }
    }

    /// Whether a symlink within `areas` leads out of them. If a sandbox can write there, following
    /// the symlink would let it choose what the next sandbox sees.
    pub fn escapes(&self, areas: &[PathBuf]) -> bool {
        !is_within(&self.real, areas) && self.links.iter().any(|(link, _)| is_within(link, areas))
    }
}

pub fn real_path(path: &Path) -> PathBuf {
    fs::canonicalize(path).unwrap_or_else(|_| path.into())
}

pub fn is_within(path: &Path, areas: &[PathBuf]) -> bool {
    areas.iter().any(|area| path.starts_with(area))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_followed_from_where_they_really_are_and_a_loop_ends() {
        let links = [("/a", "x/y"), ("/x/y/b", "../c"), ("/x/c", "/d"), ("/loop", "/loop")];
        let link_at = |path: &Path| {
            links.iter().find(|(link, _)| path == Path::new(link)).map(|(_, text)| text.into())
        };
        let resolved = ResolvedPath::with_links(Path::new("/a/b/file"), link_at);
        assert_eq!((resolved.real.as_path(), resolved.links.len()), (Path::new("/d/file"), 3));
        assert!(resolved.escapes(&["/x".into()]));
        assert!(!resolved.escapes(&["/x".into(), "/d".into()]));
        assert_eq!(ResolvedPath::with_links(Path::new("/loop"), link_at).links.len(), MAX_LINKS);
    }
}
