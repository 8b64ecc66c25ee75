//! The kinds that run the host's own programs.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Image, Kind};
use crate::cli::doctor::Check;
use crate::error::Result;
use crate::process::{DEFAULT_TAIL_CHARS, Env, Host};
use crate::sandbox::native::{Mechanism, Native};
use crate::sandbox::{Provider, Tag, host};

pub struct Confined(&'static str, Mechanism);

pub const BWRAP: Confined = Confined("bwrap", Mechanism::Bwrap);
pub const SEATBELT: Confined = Confined("seatbelt", Mechanism::Seatbelt);

#[async_trait]
impl Kind for Confined {
    fn name(&self) -> &'static str {
        self.0
    }

    fn session_hint(&self) -> Option<&'static str> {
        None
    }

    fn provider(&self, host: &Host, _: &Image) -> Result<Provider> {
        let launcher = Arc::new(Native::new(self.1, host, Vec::new(), DEFAULT_TAIL_CHARS)?);
        Ok(Provider { name: self.0.into(), tag: Tag::BindMount, env: Env::new(), launcher })
    }

    async fn examine(&self, host: &Arc<Host>, image: &Image) -> Vec<Check> {
        vec![match self.provider(host, image) {
            Ok(_) => Check::ok("sandbox", format!("{}() can start here", self.0)),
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
        Some("on this machine, as you; the agent asks before it acts")
    }

    fn provider(&self, _: &Host, _: &Image) -> Result<Provider> {
        Ok(host::default_provider())
    }

    async fn examine(&self, _: &Arc<Host>, _: &Image) -> Vec<Check> {
        Vec::new()
    }
}
