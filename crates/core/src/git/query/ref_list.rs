//! Lists all of a repository's refs.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use super::refs::libgit2;
use crate::error::Result;
use crate::git::Git;

/// By full name. A name that is not UTF-8 has replacement characters.
#[derive(Default)]
pub struct RefList {
    /// With their objects.
    pub direct: BTreeMap<String, String>,
    /// With the refs that they name.
    pub symbolic: BTreeMap<String, String>,
}

impl RefList {
    pub async fn read(git: &Git) -> Result<Self> {
        let quick = libgit2(git, |repo| {
            let (mut list, text) =
                (Self::default(), |bytes: &[u8]| bytes.to_str_lossy().into_owned());
            for reference in repo.references()? {
                let reference = reference?;
                let name = || text(reference.name_bytes());
                list.direct.extend(reference.target().map(|object| (name(), object.to_string())));
                list.symbolic
                    .extend(reference.symbolic_target_bytes().map(|it| (name(), text(it))));
            }
            Ok(list)
        });
        if let Some(list) = quick.await {
            return Ok(list);
        }
        let listing =
            git.run(&["for-each-ref", "--format=%(refname) %(objectname) %(symref)"]).await?;
        let mut list = Self::default();
        for line in listing.lines() {
            match Vec::from_iter(line.split(' '))[..] {
                [name, object, ""] => drop(list.direct.insert(name.into(), object.into())),
                [name, _, target] => drop(list.symbolic.insert(name.into(), target.into())),
                _ => {}
            }
        }
        Ok(list)
    }
}
