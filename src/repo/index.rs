//! Which files a checkout tracks.

use std::path::Path;

use super::Git;
use crate::error::Result;

/// The arguments whose output [`Entry::all`] reads.
pub(super) const LIST: [&str; 4] = ["ls-files", "--stage", "-v", "-z"];

impl Git {
    /// Whether the index has anything at or below `path`.
    pub async fn tracks(&self, path: &str) -> Result<bool> {
        Ok(!self.run(&["ls-files", "--", &format!(":(literal){path}")]).await?.is_empty())
    }

    pub async fn ignores(&self, path: &Path) -> Result<bool> {
        Ok(self.find(&["check-ignore", "--quiet", "--", &path.to_string_lossy()]).await?.is_some())
    }

    /// Whether a folder at `path` would be ignored. It need not exist.
    pub async fn ignores_folder(&self, path: &str) -> Result<bool> {
        let args = ["check-ignore", "--quiet", "--no-index", "--", &format!("./{path}/")];
        Ok(self.find(&args).await?.is_some())
    }
}

#[derive(Debug, PartialEq)]
pub(super) struct Entry<'a> {
    flag: &'a str,
    pub mode: &'a str,
    pub object: &'a str,
    pub path: &'a str,
}

impl<'a> Entry<'a> {
    pub fn all(listing: &'a str) -> impl Iterator<Item = Self> {
        listing.split('\0').filter_map(|entry| {
            let (fields, path) = entry.split_once('\t')?;
            let mut fields = fields.split(' ');
            Some(Self { flag: fields.next()?, mode: fields.next()?, object: fields.next()?, path })
        })
    }

    pub fn is_submodule(&self) -> bool {
        self.mode == "160000"
    }

    /// Whether `git status` has been told not to look at it.
    pub fn is_overlooked(&self) -> bool {
        matches!(self.flag, "h" | "s" | "S") && self.mode.starts_with("100")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn any_name_is_read_back(path in "[a \t\né]{1,8}") {
            let listing = format!("h 100644 abc 0\t{path}\0");
            let expected = Entry { flag: "h", mode: "100644", object: "abc", path: &path };
            prop_assert_eq!(Entry::all(&listing).collect::<Vec<_>>(), [expected]);
        }
    }
}
