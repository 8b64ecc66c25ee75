//! The kinds that run the host's own programs.

use std::env::consts::OS;
use std::sync::Arc;

use async_trait::async_trait;
use sandcastle_core::error::Result;
use sandcastle_core::process::{DEFAULT_TAIL_CHARS, Env, Host};
use sandcastle_core::sandbox::native::{Mechanism, NativeLauncher};
use sandcastle_core::sandbox::{FileSharing, Provider, host};

use super::{BuiltinSandbox, SandboxSettings};
use crate::diagnostic::Diagnostic;

#[async_trait]
impl BuiltinSandbox for Mechanism {
    fn name(&self) -> &'static str {
        Self::name(*self)
    }

    fn session_hint(&self) -> Option<&'static str> {
        (OS == self.os()).then_some("with your own tools, confined to the project")
    }

    fn provider(&self, host: &Host, _: &SandboxSettings) -> Result<Provider> {
        let launcher = Arc::new(NativeLauncher::new(*self, host, Vec::new(), DEFAULT_TAIL_CHARS)?);
        Ok(Provider {
            name: self.name().into(),
            files: FileSharing::Mounted,
            env: Env::new(),
            launcher,
        })
    }

    async fn diagnose(&self, host: &Arc<Host>, settings: &SandboxSettings) -> Vec<Diagnostic> {
        vec![match self.provider(host, settings) {
            Ok(_) => Diagnostic::ok("sandbox", format!("{}() can start here", self.name())),
            Err(error) => Diagnostic::from_error("sandbox", &error, "Choose another sandbox."),
        }]
    }
}

pub struct NoSandbox;

#[async_trait]
impl BuiltinSandbox for NoSandbox {
    fn name(&self) -> &'static str {
        "no-sandbox"
    }

    fn factory(&self) -> &'static str {
        "noSandbox"
    }

    fn session_hint(&self) -> Option<&'static str> {
        Some("on this machine, as you, with no guard but the agent's own")
    }

    fn provider(&self, _: &Host, _: &SandboxSettings) -> Result<Provider> {
        Ok(host::default_provider())
    }

    async fn diagnose(&self, _: &Arc<Host>, _: &SandboxSettings) -> Vec<Diagnostic> {
        Vec::new()
    }
}
