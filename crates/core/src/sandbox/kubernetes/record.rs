//! The clean-up record of a pod: what another process needs to remove it.
//!
//! Besides the clean-up registry's copy, there is one in `<git folder>/sandcastle/pods/`, whose
//! lock the owner keeps for as long as it uses the pod.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::api::Cluster;
use super::api::kubeconfig::{self, ClusterLocation};
use crate::error::{Error, Result};
use crate::git::Repo;
use crate::process::{Host, os};
use crate::sandbox::remove_orphan;
use crate::state::{Lock, atomic};

const VERSION: u32 = 1;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PodRecord {
    version: u32,
    pub pod: String,
    pub place: ClusterLocation,
    /// The owner's machine and process.
    pub host: String,
    pub pid: u32,
    /// The path of the repository's copy.
    file: Option<PathBuf>,
}

fn folder(repo: &Repo) -> PathBuf {
    repo.checkout.state_dir().join("pods")
}

impl PodRecord {
    /// Writes the record and takes its lock. Only `sandcastle clean` needs the file, so a failure
    /// to write it is ignored.
    pub(super) fn create(repo: Option<&Repo>, pod: &str, api: &Cluster) -> (Self, Option<Lock>) {
        let lock = repo.and_then(|repo| repo.locks.try_exclusive(pod).ok().flatten());
        let folder = repo.filter(|_| lock.is_some()).map(folder);
        let file = folder.as_ref().map(|folder| folder.join(format!("{pod}.json")));
        let (pod, place, pid) = (pod.into(), api.location().clone(), std::process::id());
        let record = Self { version: VERSION, pod, place, host: os::machine_id(), pid, file };
        if let Some((folder, file)) = folder.zip(record.file.as_ref()) {
            let text = serde_json::to_vec(&record).unwrap_or_default();
            fs::create_dir_all(folder).and_then(|()| atomic::write(file, &text)).ok();
        }
        (record, lock)
    }

    /// The repository's pods, each with whether its owner is alive. No cluster is contacted.
    pub fn all(repo: &Repo) -> Result<Vec<(Self, bool)>> {
        let mut pods = Vec::new();
        for file in fs::read_dir(folder(repo)).into_iter().flatten().flatten().map(|e| e.path()) {
            let Some(record) = Self::read(&file) else { continue };
            let is_owned = repo.locks.is_held_exclusively(&record.pod);
            // An owner that has just finished deleted its record before it released the lock.
            if is_owned || file.exists() {
                pods.push((Self { file: Some(file), ..record }, is_owned));
            }
        }
        pods.sort_by(|(a, _), (b, _)| a.pod.cmp(&b.pod));
        Ok(pods)
    }

    fn read(file: &Path) -> Option<Self> {
        let record: Self = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
        let is_ours = record.pod.starts_with("sandcastle-") && *file.file_stem()? == *record.pod;
        (record.version == VERSION && is_ours).then_some(record)
    }

    pub(super) fn erase(&self) {
        self.file.iter().for_each(|file| drop(fs::remove_file(file)));
    }

    async fn cluster(&self, host: &Arc<Host>) -> Result<Arc<Cluster>> {
        let ClusterLocation { kubeconfigs, context, server, namespace } = &self.place;
        // The owner's kubeconfig files may have been temporary.
        let files = kubeconfigs.iter().filter(|file| file.exists()).cloned();
        let files = files.chain(kubeconfig::files(host)).collect();
        let config = kubeconfig::find(host, files, Some(context), Some(namespace)).await?;
        if config.location.server != *server {
            return Err(Error::plain(format!("context '{context}' no longer leads to {server}")));
        }
        Ok(Cluster::open(host, config))
    }

    pub async fn remove(&self, host: &Arc<Host>) -> Result<()> {
        self.cluster(host).await?.delete(&self.pod).await?;
        self.erase();
        Ok(())
    }

    pub async fn sweep(self, host: &Arc<Host>) -> Result<()> {
        let cluster = self.cluster(host).await?;
        remove_orphan(|| async { Ok(cluster.delete(&self.pod).await?) }).await?;
        self.erase();
        Ok(())
    }
}
