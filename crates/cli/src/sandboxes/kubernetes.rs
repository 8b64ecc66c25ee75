//! Kubernetes. Its pods are listed from the repository's records, so only removing one, and
//! `doctor`, reach for a cluster.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::git::Repo;
use sandcastle_core::process::{Env, Host, os, shell};
use sandcastle_core::sandbox::kubernetes::{
    KubernetesOptions, PodRecord, ROLE_HINT, missing_permissions,
};
use sandcastle_core::sandbox::labels::LabelledSandbox;
use sandcastle_core::sandbox::{FileSharing, Provider};

use super::{BuiltinSandbox, OwnerState, SandboxInventory, SandboxSettings};
use crate::diagnostic::Diagnostic;

const NO_IMAGE: &str = "no script names an image that the cluster can pull";

pub struct Kubernetes;

#[async_trait]
impl BuiltinSandbox for Kubernetes {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn session_hint(&self) -> Option<&'static str> {
        Some("in a pod of the scripts' image")
    }

    fn provider(&self, _: &Host, settings: &SandboxSettings) -> Result<Provider> {
        if settings.is_default_image {
            return Err(Error::plain(format!(
                "Cannot start a pod: {NO_IMAGE}. Pass --image-name."
            )));
        }
        let launcher = Arc::new(KubernetesOptions {
            context: settings.context.clone(),
            namespace: settings.namespace.clone(),
            ..KubernetesOptions::new(settings.image.clone())
        });
        Ok(Provider {
            name: self.name().into(),
            files: FileSharing::Synced,
            env: Env::new(),
            launcher,
        })
    }

    async fn diagnose(&self, host: &Arc<Host>, settings: &SandboxSettings) -> Vec<Diagnostic> {
        let surveyed =
            missing_permissions(host, settings.context.as_deref(), settings.namespace.as_deref())
                .await;
        let (place, lacking) = match surveyed {
            Ok(surveyed) => surveyed,
            Err(error) => {
                return vec![Diagnostic::from_error(
                    "cluster",
                    &error,
                    "Check that `kubectl version` works.",
                )];
            }
        };
        let within = format!("in namespace '{}'", place.namespace);
        let mut checks = vec![
            Diagnostic::ok("cluster", format!("context '{}', at {}", place.context, place.server)),
            match lacking.join(", ").as_str() {
                "" => Diagnostic::ok("role", format!("may run pods {within}")),
                lacking => {
                    Diagnostic::failed("role", format!("may not {lacking} {within}"), ROLE_HINT)
                }
            },
        ];
        checks.extend(
            settings
                .is_default_image
                .then(|| Diagnostic::warning("image", NO_IMAGE, "Pass --image-name.")),
        );
        checks
    }

    fn how_to_install(&self, command: &str) -> String {
        format!("Have the image run `{command}` and put it on PATH, then push it.")
    }

    fn is_listed_offline(&self) -> bool {
        true
    }

    async fn inventory(
        &self,
        host: &Arc<Host>,
        repo: &Repo,
    ) -> Result<Option<Box<dyn SandboxInventory>>> {
        let (host, repo_dir) = (Arc::clone(host), repo.dir.clone());
        Ok(Some(Box::new(PodInventory { host, repo_dir, pods: PodRecord::all(repo)? })))
    }
}

struct PodInventory {
    host: Arc<Host>,
    repo_dir: PathBuf,
    /// Each with whether its owner still has it.
    pods: Vec<(PodRecord, bool)>,
}

impl PodInventory {
    fn find(&self, id: &str) -> Option<&(PodRecord, bool)> {
        self.pods.iter().find(|(record, _)| record.pod == id)
    }
}

#[async_trait]
impl SandboxInventory for PodInventory {
    fn noun(&self) -> &'static str {
        "pod"
    }

    async fn list(&self) -> Result<Vec<LabelledSandbox>> {
        let labelled = |(record, _): &(PodRecord, bool)| LabelledSandbox {
            id: record.pod.clone(),
            owner: format!("{}:{}", record.host, record.pid),
            process: None,
            repo_dir: self.repo_dir.clone(),
        };
        Ok(self.pods.iter().map(labelled).collect())
    }

    fn owner(&self, id: &str) -> Option<OwnerState> {
        self.find(id).map(|(record, is_owned)| match is_owned {
            true => OwnerState::Alive,
            false if record.host == os::hostname() => OwnerState::Dead,
            // Another machine's locks may not be felt here.
            false => OwnerState::Unknown,
        })
    }

    async fn remove(&self, id: &str) -> Result<()> {
        let Some((record, _)) = self.find(id) else { return Ok(()) };
        record.remove(&self.host).await
    }

    fn remove_command(&self, id: &str) -> String {
        let place = self.find(id).map(|(record, _)| &record.place);
        let flags = place.map(|place| {
            format!(
                " --context {} -n {}",
                shell::quote_if_needed(&place.context),
                shell::quote_if_needed(&place.namespace)
            )
        });
        format!("kubectl delete pod {}{}", shell::quote_if_needed(id), flags.unwrap_or_default())
    }

    async fn close(self: Box<Self>) {}
}
