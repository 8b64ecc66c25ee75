//! The method form of the functions whose callers have yet to move.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::bundle::export::BundleInfo;
use super::*;
use crate::cancel::{Cancel, Timeout};
use crate::error::Result;
use crate::events::Reporter;
use crate::state::{Lock, MergeQueueLock, SandboxLease, join_merge_queue};

impl Repo {
    pub async fn approve_settings(&self) -> Result<()> {
        approve_settings(self).await
    }
    pub fn filter_attributes(&self) -> FilterAttributes {
        filter_attributes(self)
    }
    pub async fn filters(&self, checkout: &Checkout) -> Vec<GitFilter> {
        filters(self, checkout).await
    }
    pub fn record_dialogue(&self, branch: &str, checkpoint: Option<PathBuf>) -> DialogueRecord {
        DialogueRecord::begin(self, branch, checkpoint)
    }
    pub async fn join_merge_queue(&self, cancel: &Cancel) -> Result<MergeQueueLock> {
        join_merge_queue(&self.locks, cancel).await
    }
    pub async fn lease_sandbox(
        &self,
        provider: &str,
        worktree: &Path,
        cancel: &Cancel,
    ) -> Result<Lock> {
        SandboxLease::acquire(&self.locks, provider, worktree, cancel).await
    }
    pub async fn lease_unremoved_sandbox(&self, provider: &str, worktree: &Path) -> Result<Lock> {
        SandboxLease::acquire_unremoved(&self.locks, provider, worktree).await
    }
    pub async fn drop_temporary_branch(
        &self,
        branch: &str,
        target: &str,
        kept: Option<&Checkout>,
    ) -> Result<bool> {
        drop_temporary_branch(self, branch, target, kept).await
    }
}

impl TargetBranch {
    pub async fn merge_command(&self, repo: &Repo, source: &str) -> String {
        merge_command(self, repo, source).await
    }
}

impl CopyPlan {
    pub async fn copy_into(
        self,
        folder: &Path,
        seen_at: &str,
        cancel: &Cancel,
    ) -> Result<Arc<CopiedFiles>> {
        CopiedFiles::create(self, folder, seen_at, cancel).await
    }
}

impl Worktree {
    pub async fn open(
        repo: &Arc<Repo>,
        request: &WorktreeRequest<'_>,
        report: &Reporter,
        cancel: &Cancel,
    ) -> Result<Self> {
        open_worktree(repo, request, report, cancel).await
    }
    pub async fn release(self, timeout: Timeout, report: &Reporter) -> ReleaseOutcome {
        release_worktree(self, timeout, report).await
    }
    pub async fn plan_copy(
        &self,
        paths: &[String],
        follows_links: bool,
        cancel: &Cancel,
    ) -> Result<CopyPlan> {
        plan_copy(self, paths, follows_links, cancel).await
    }
    pub fn lfs_object(&self, oid: &str) -> Option<PathBuf> {
        lfs_object(self, oid)
    }
    pub async fn unchanged_setup_files(&self) -> Result<HashSet<PathBuf>> {
        unchanged_setup_files(self).await
    }
    pub async fn baseline(&self) -> Result<SetupBaseline> {
        SetupBaseline::take(self).await
    }
    pub async fn record_setup(&self, baseline: SetupBaseline) -> Result<()> {
        baseline.record(self).await
    }
    pub async fn save_overwritten(
        &self,
        baseline: &mut SetupBaseline,
        paths: &[String],
        report: &Reporter,
    ) -> Result<()> {
        baseline.save_overwritten(self, paths, report).await
    }
    pub async fn empty_submodules(&self) -> Result<Vec<String>> {
        empty_submodules(self).await
    }
    pub async fn fill_submodules(&self, cancel: &Cancel) -> Result<()> {
        fill_submodules(self, cancel).await
    }
    pub async fn export(
        &self,
        target: Option<&str>,
        only_recent: bool,
        bundle: &Path,
        cancel: &Cancel,
    ) -> Result<BundleInfo> {
        export_bundle(self, target, only_recent, bundle, cancel).await
    }
    pub async fn export_since(
        &self,
        base: &WorktreeState,
        shallow: &str,
        also: &[&str],
        bundle: &Path,
        cancel: &Cancel,
    ) -> Result<Option<WorktreeState>> {
        export_since(self, base, shallow, also, bundle, cancel).await
    }
    pub async fn export_tips(
        &self,
        base: &WorktreeState,
        shallow: &str,
        tips: &[&str],
        bundle: &Path,
        cancel: &Cancel,
    ) -> Result<String> {
        export_tips(self, base, shallow, tips, bundle, cancel).await
    }
    pub async fn other_refs(&self) -> Result<RefMap> {
        other_refs(self).await
    }
    pub async fn receive(
        &self,
        bundle: &Path,
        base: &WorktreeState,
        manifest: &SyncManifest,
    ) -> Result<usize> {
        receive_bundle(self, bundle, base, manifest).await
    }
    pub async fn accept(
        &self,
        base: &WorktreeState,
        manifest: &SyncManifest,
        report: &Reporter,
    ) -> Result<()> {
        apply_bundle(self, base, manifest, report).await
    }
}
