//! Where a path really leads, and through which links.

use std::path::{Component, Path, PathBuf};
use std::{fs, io};

/// Linux gives up after as many.
const MAX_LINKS: usize = 40;

pub struct Route {
    pub real: PathBuf,
    /// Each link's own real place, and its text.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Route {
    pub fn to(path: &Path) -> io::Result<Self> {
        let real = fs::canonicalize(path)?;
        let links = Self::through(path, |place| fs::read_link(place).ok()).links;
        Ok(Self { real, links })
    }

    /// Resolves `path` with only the links that `link_at` knows of.
    pub fn through(path: &Path, link_at: impl Fn(&Path) -> Option<PathBuf>) -> Self {
        let (mut route, mut rest) =
            (Self { real: PathBuf::new(), links: Vec::new() }, path.to_owned());
        loop {
            let mut components = rest.components();
            match components.next() {
                None => return route,
                Some(Component::CurDir) => {}
                Some(Component::ParentDir) => drop(route.real.pop()),
                Some(other) => route.real.push(other),
            }
            rest = components.as_path().to_owned();
            if let Some(text) = link_at(&route.real).filter(|_| route.links.len() < MAX_LINKS) {
                rest = text.join(rest);
                route.links.push((route.real.clone(), text));
                route.real.pop();
            }
        }
    }

    /// Whether a link within `areas` leads out of them. If a sandbox can write there, following
    /// the link would let it choose what the next one sees.
    pub fn strays_from(&self, areas: &[PathBuf]) -> bool {
        !is_within(&self.real, areas) && self.links.iter().any(|(link, _)| is_within(link, areas))
    }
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
        let link_at = |place: &Path| {
            links.iter().find(|(link, _)| place == Path::new(link)).map(|(_, text)| text.into())
        };
        let route = Route::through(Path::new("/a/b/file"), link_at);
        assert_eq!((route.real.as_path(), route.links.len()), (Path::new("/d/file"), 3));
        assert!(route.strays_from(&["/x".into()]));
        assert!(!route.strays_from(&["/x".into(), "/d".into()]));
        assert_eq!(Route::through(Path::new("/loop"), link_at).links.len(), MAX_LINKS);
    }
}
