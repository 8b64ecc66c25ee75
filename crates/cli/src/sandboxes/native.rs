//! The providers that run the host's own programs: `bwrap()`, `seatbelt()` and `noSandbox()`.

use std::env::consts::OS;
use std::sync::Arc;

use async_trait::async_trait;
use sandcastle_core::error::Result;
use sandcastle_core::process::{DEFAULT_TAIL_CHARS, Host};
use sandcastle_core::sandbox::native::{Mechanism, NativeLauncher};
use sandcastle_core::sandbox::{Capabilities, Provider, host};

use super::builtin::{BuiltinSandbox, SandboxSettings};
use crate::diagnostic::Diagnostic;

#[async_trait]
impl BuiltinSandbox for Mechanism {
    fn name(&self) -> &'static str {
        Self::name(*self)
    }

    fn menu_hint(&self) -> Option<&'static str> {
        (OS == self.os()).then_some("with your own tools, confined to the project")
    }

    fn provider(&self, host: &Host, _: &SandboxSettings) -> Result<Provider> {
        let launcher = Arc::new(NativeLauncher::new(*self, host, Vec::new(), DEFAULT_TAIL_CHARS)?);
        Ok(Provider::new(self.name(), Capabilities::BIND_MOUNT, launcher))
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

    fn menu_hint(&self) -> Option<&'static str> {
        Some("on this machine, as you, with only the agent's own permission prompts")
    }

    fn provider(&self, _: &Host, _: &SandboxSettings) -> Result<Provider> {
        Ok(host::default_provider())
    }

    fn is_confined(&self) -> bool {
        false
    }
}
