//! The kinds that run the host's own programs.

use std::env::consts::OS;
use std::sync::Arc;

use async_trait::async_trait;

use super::{Kind, Settings};
use crate::check::Check;
use sandcastle_core::error::Result;
use sandcastle_core::process::{DEFAULT_TAIL_CHARS, Env, Host};
use sandcastle_core::sandbox::native::{Mechanism, Native};
use sandcastle_core::sandbox::{Provider, Tag, host};

#[async_trait]
impl Kind for Mechanism {
    fn name(&self) -> &'static str {
        Self::name(*self)
    }

    fn session_hint(&self) -> Option<&'static str> {
        (OS == self.os()).then_some("with your own tools, confined to the project")
    }

    fn provider(&self, host: &Host, _: &Settings) -> Result<Provider> {
        let launcher = Arc::new(Native::new(*self, host, Vec::new(), DEFAULT_TAIL_CHARS)?);
        Ok(Provider { name: self.name().into(), tag: Tag::BindMount, env: Env::new(), launcher })
    }

    async fn examine(&self, host: &Arc<Host>, settings: &Settings) -> Vec<Check> {
        vec![match self.provider(host, settings) {
            Ok(_) => Check::ok("sandbox", format!("{}() can start here", self.name())),
            Err(error) => Check::from_error("sandbox", &error, "Choose another sandbox."),
        }]
    }
}

pub struct Unconfined;

#[async_trait]
impl Kind for Unconfined {
    fn name(&self) -> &'static str {
        "no-sandbox"
    }

    fn factory(&self) -> &'static str {
        "noSandbox"
    }

    fn session_hint(&self) -> Option<&'static str> {
        Some("on this machine, as you, with no guard but the agent's own")
    }

    fn provider(&self, _: &Host, _: &Settings) -> Result<Provider> {
        Ok(host::default_provider())
    }

    async fn examine(&self, _: &Arc<Host>, _: &Settings) -> Vec<Check> {
        Vec::new()
    }
}
