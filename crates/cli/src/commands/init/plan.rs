//! The answers to all of `init`'s questions.

use sandcastle_core::process::Host;

use super::choices::{SandboxChoice, Template, Tracker};
use super::package::Package;
use crate::commands::image::ImageArgs;
use crate::ui::selectable::BuiltinAgent;

pub struct InitPlan {
    pub package: Package,
    pub agent: BuiltinAgent,
    pub model: String,
    pub sandbox: SandboxChoice,
    pub image: ImageArgs,
    pub tracker: Tracker,
    pub template: Template,
    pub has_label: bool,
    pub adds_zod: bool,
    pub builds_image: bool,
    pub makes_first_commit: bool,
}

impl InitPlan {
    /// Node treats `.ts` as an ES module only in a package whose `type` is `module`.
    pub fn script_name(&self, stem: &str) -> String {
        format!("{stem}.{}", if self.package.is_module() { "ts" } else { "mts" })
    }

    /// The agent's key variable that the user's shell sets, or else the usual one.
    pub fn key_variable(&self, host: &Host) -> &'static str {
        let keys = self.agent.keys;
        keys.iter().find(|key| host.var(key).is_some()).unwrap_or(&keys[0])
    }

    pub fn start_command(&self) -> String {
        let yes = if self.package.depends_on("tsx") { "" } else { "--yes " };
        format!("npx {yes}tsx .sandcastle/{}", self.script_name("main"))
    }

    pub fn build_command(&self) -> Option<String> {
        Some(self.sandbox.engine()?.build_command(self.image.image_name.as_deref()))
    }
}
