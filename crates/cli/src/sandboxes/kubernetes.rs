//! `kubernetes()`. Pods are listed from the repository's records, so only `doctor` and removing a
//! pod contact a cluster.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::git::Repo;
use sandcastle_core::process::{Host, os};
use sandcastle_core::sandbox::kubernetes::{
    KubernetesOptions, PodRecord, ROLE_HINT, missing_permissions,
};
use sandcastle_core::sandbox::labels::LabelledSandbox;
use sandcastle_core::sandbox::{Capabilities, Provider};

use super::builtin::{
    BoxedInventory, BuiltinSandbox, OwnerState, SandboxInventory, SandboxSettings,
};
use crate::diagnostic::Diagnostic;
use crate::text;

const NO_IMAGE: &str = "no script names an image that the cluster can pull";

pub struct Kubernetes;

#[async_trait]
impl BuiltinSandbox for Kubernetes {
    fn name(&self) -> &'static str {
        "kubernetes"
    }

    fn menu_hint(&self) -> Option<&'static str> {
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
        Ok(Provider::new(self.name(), Capabilities::ISOLATED, launcher))
    }

    async fn diagnose(&self, host: &Arc<Host>, settings: &SandboxSettings) -> Vec<Diagnostic> {
        let (context, namespace) = (settings.context.as_deref(), settings.namespace.as_deref());
        let fix = "Check that `kubectl version` works.";
        let (place, missing) = match missing_permissions(host, context, namespace).await {
            Ok(found) => found,
            Err(error) => return vec![Diagnostic::from_error("cluster", &error, fix)],
        };
        let cluster = format!("context '{}', at {}", place.context, place.server);
        let scope = format!("in namespace '{}'", place.namespace);
        let role = match missing.join(", ").as_str() {
            "" => Diagnostic::ok("role", format!("may run pods {scope}")),
            verbs => Diagnostic::failed("role", format!("may not {verbs} {scope}"), ROLE_HINT),
        };
        let mut checks = vec![Diagnostic::ok("cluster", cluster), role];
        if settings.is_default_image {
            checks.push(Diagnostic::warning("image", NO_IMAGE, "Pass --image-name."));
        }
        checks
    }

    fn how_to_install(&self, command: &str) -> String {
        format!("Have the image run `{command}` and put it on PATH, then push it.")
    }

    fn is_listed_offline(&self) -> bool {
        true
    }

    async fn inventory(&self, host: &Arc<Host>, repo: &Repo) -> Result<Option<BoxedInventory>> {
        let (host, repo_dir) = (Arc::clone(host), repo.dir.clone());
        Ok(Some(Box::new(PodInventory { host, repo_dir, pods: PodRecord::all(repo)? })))
    }
}

struct PodInventory {
    host: Arc<Host>,
    repo_dir: PathBuf,
    /// Each record, and whether its owner still holds its lock.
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

    fn owner_state(&self, id: &str) -> Option<OwnerState> {
        self.find(id).map(|(record, is_owned)| match is_owned {
            true => OwnerState::Alive,
            false if record.host == os::machine_id() => OwnerState::Dead,
            // On a shared file system, another machine's locks may not be visible here.
            false => OwnerState::Unknown,
        })
    }

    async fn remove(&self, id: &str) -> Result<()> {
        let Some((record, _)) = self.find(id) else { return Ok(()) };
        record.remove(&self.host).await
    }

    fn remove_command(&self, id: &str) -> String {
        let place = self.find(id).map(|(record, _)| &record.place);
        let flags = place.iter().flat_map(|it| ["--context", &it.context, "-n", &it.namespace]);
        text::command(["kubectl", "delete", "pod", id].into_iter().chain(flags))
    }
}
