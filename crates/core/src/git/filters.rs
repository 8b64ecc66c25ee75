//! What a sandbox must know of the host's git filters, and the LFS objects that it sends back.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use bstr::ByteSlice;

use super::config::split_key;
use super::git::records;
use super::{Checkout, Git, Repo, Worktree};
use crate::error::Result;

/// A filter that changes what git stores.
#[derive(Debug, Clone)]
pub struct GitFilter {
    pub name: String,
    /// Whether it is Git LFS, with nothing set that changes a pointer or where its object goes.
    pub is_lfs: bool,
    /// Whether `git lfs install --local` set its `process`, which a sandbox's git reads too.
    pub has_local_process: bool,
    /// Unless it `is_lfs`, for each tracked file: the id of its bytes on the host, and its blob.
    pub known: Vec<(String, String)>,
}

/// The attributes that are not in the tree, each file's only if it names a filter.
#[derive(Debug, Clone, Default)]
pub struct FilterAttributes {
    pub global: Option<String>,
    /// The repository's `info/attributes`.
    pub info: Option<String>,
}

impl Repo {
    pub fn filter_attributes(&self) -> FilterAttributes {
        let home = self.host.home();
        let global = match self.initial_config.get("core.attributesfile") {
            Some(path) => {
                path.strip_prefix("~/").map_or(self.checkout.root.join(path), |it| home.join(it))
            }
            None => {
                let xdg =
                    self.host.var("XDG_CONFIG_HOME").map_or(home.join(".config"), PathBuf::from);
                xdg.join("git/attributes")
            }
        };
        let read =
            |file| std::fs::read_to_string(file).ok().filter(|text| text.contains("filter="));
        let info = self.checkout.common_dir.join("info/attributes");
        FilterAttributes { global: read(global), info: read(info) }
    }

    /// Runs git only if there is a filter other than LFS.
    pub async fn filters(&self, checkout: &Checkout) -> Vec<GitFilter> {
        let config = &self.initial_config;
        let keys = || {
            let is_set = |key: &&str| config.get(key).is_some_and(|value| !value.is_empty());
            config.settings().map(|setting| setting.key.as_str()).filter(is_set).map(split_key)
        };
        let cleaning = keys().filter(|key| matches!(key, ("filter", _, "clean" | "process")));
        let is_lfs_altered = keys().any(|(section, subsection, name)| {
            section == "lfs" && (name == "storage" || subsection.starts_with("extension."))
        });
        let mut filters = Vec::new();
        for name in cleaning.map(|(_, name, _)| name).collect::<BTreeSet<_>>() {
            let is_lfs = name == "lfs" && !is_lfs_altered;
            let list = async { self.git_in(checkout).await?.known_blobs(name).await };
            // Without the list, the sandbox refuses these files too.
            let known = if is_lfs { Vec::new() } else { list.await.unwrap_or_default() };
            let has_local_process = name == "lfs"
                && config.settings().any(|it| it.from_repo && it.key == "filter.lfs.process");
            filters.push(GitFilter { name: name.into(), is_lfs, has_local_process, known });
        }
        filters
    }
}

impl Worktree {
    /// Where Git LFS keeps the content whose SHA-256 is `oid`. `None` if that is no such hash.
    pub fn lfs_object(&self, oid: &str) -> Option<PathBuf> {
        let is_hash =
            oid.len() == 64 && oid.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        let storage = self.repo.initial_config.get("lfs.storage").filter(|path| !path.is_empty());
        let objects = self.checkout.common_dir.join(storage.unwrap_or("lfs")).join("objects");
        is_hash.then(|| objects.join(&oid[..2]).join(&oid[2..4]).join(oid))
    }
}

impl Git {
    async fn known_blobs(&self, filter: &str) -> Result<Vec<(String, String)>> {
        let files = ["--", &format!(":(attr:filter={filter})")];
        let mut entries = self.index_entries(&files).await?;
        entries.retain(|entry| entry.mode.starts_with("100") && !entry.is_flagged());
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let diff = ["diff-files", "--name-status", "-z", "--ignore-submodules"];
        let listing = self.run_bytes(&[&diff[..], &files].concat()).await?;
        let listing: Vec<_> = records(&listing).collect();
        let changes: HashMap<_, _> =
            listing.chunks_exact(2).map(|pair| (pair[1].to_path_lossy(), pair[0])).collect();
        let with_status = |status: Option<&[u8]>| -> Vec<_> {
            entries.iter().filter(|it| changes.get(it.path.as_path()).copied() == status).collect()
        };
        // "Modified" includes files that were only touched.
        let (same, modified) = (with_status(None), with_status(Some(b"M")));
        let paths: Vec<_> = same.iter().chain(&modified).map(|it| it.path.as_os_str()).collect();
        let ids = self.hash_objects(&["--no-filters"], &paths).await?;
        let filtered = self.hash_objects(&["-w"], &paths[same.len()..]).await.unwrap_or_default();
        let blobs = same.iter().map(|entry| entry.object.clone()).chain(filtered);
        Ok(ids.into_iter().zip(blobs).collect())
    }
}
