//! The sandboxes, issue trackers and templates that `init` offers, and what the user has chosen.

use std::env::consts::OS;

use sandcastle_core::process::Host;
use sandcastle_core::sandbox::native::Mechanism;

use super::package::Package;
use crate::commands::image::ImageArgs;
use crate::image::EngineCli;
use crate::prompt::{BuiltinAgent, Menu, Selectable};

pub struct InitPlan {
    pub package: Package,
    pub agent: BuiltinAgent,
    pub model: String,
    pub sandbox: SandboxChoice,
    pub image: ImageArgs,
    pub tracker: Tracker,
    pub template: Template,
    pub install_hosts: Vec<String>,
    pub has_label: bool,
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

    /// `None` for a template that has no tracker.
    pub fn used_tracker(&self) -> Option<Tracker> {
        (self.template != Template::Blank).then_some(self.tracker)
    }

    pub fn start_command(&self) -> String {
        let yes = if self.package.depends_on("tsx") { "" } else { "--yes " };
        format!("npx {yes}tsx .sandcastle/{}", self.script_name("main"))
    }

    pub fn build_command(&self) -> Option<String> {
        Some(self.sandbox.engine()?.build_command(self.image.image_name.as_deref()))
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum SandboxChoice {
    Image(EngineCli),
    Native(Mechanism),
}

impl SandboxChoice {
    /// Also the name of the provider's function, and of its module.
    pub fn name(self) -> &'static str {
        match self {
            Self::Image(engine) => engine.command(),
            Self::Native(mechanism) => mechanism.name(),
        }
    }

    pub fn engine(self) -> Option<EngineCli> {
        match self {
            Self::Image(engine) => Some(engine),
            Self::Native(_) => None,
        }
    }
}

impl Selectable for SandboxChoice {
    const NOUN: &str = "sandbox provider";
    const QUESTION: &str = "Which sandbox should it work in?";

    fn all() -> Menu<'static, Self> {
        const NATIVE: &str = "recommended: your own tools, with no image to build";
        let choices = [
            (Self::Image(EngineCli::Docker), "a container, from an image that you can edit"),
            (Self::Image(EngineCli::Podman), "a container, with no daemon"),
            (Self::Native(Mechanism::Bwrap), NATIVE),
            (Self::Native(Mechanism::Seatbelt), NATIVE),
        ];
        choices.map(|(sandbox, hint)| (sandbox, sandbox.name(), hint)).into()
    }

    fn shown() -> Menu<'static, Self> {
        let mut shown = Self::all();
        shown.retain(|it| !matches!(it.0, Self::Native(mechanism) if mechanism.os() != OS));
        shown.sort_by_key(|choice| choice.0.engine().is_some());
        shown
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tracker {
    GitHub,
    Gitea,
    Beads,
    Files,
    Custom,
}

impl Selectable for Tracker {
    const NOUN: &str = "issue tracker";
    const QUESTION: &str = "Where are your issues?";

    fn all() -> Menu<'static, Self> {
        vec![
            (Self::GitHub, "github-issues", "GitHub, or GitHub Enterprise"),
            (Self::Gitea, "gitea", "Gitea or Forgejo"),
            (Self::Beads, "beads", "through bd"),
            (Self::Files, "files", "Markdown files in .sandcastle/tasks/"),
            (Self::Custom, "custom", "anywhere else: your agent helps you connect it"),
        ]
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Template {
    Blank,
    Backlog { is_parallel: bool, reviews: bool },
}

impl Template {
    pub fn reviews(self) -> bool {
        matches!(self, Self::Backlog { reviews: true, .. })
    }
}

impl Selectable for Template {
    const NOUN: &str = "template";
    const QUESTION: &str = "Which template?";

    fn all() -> Menu<'static, Self> {
        let backlog = |is_parallel, reviews| Self::Backlog { is_parallel, reviews };
        vec![
            (Self::Blank, "blank", "one run of one prompt"),
            (backlog(false, false), "simple-loop", "work, check and land one issue after another"),
            (backlog(false, true), "sequential-reviewer", "one issue after another, each reviewed"),
            (backlog(true, false), "parallel-planner", "side by side, each after its blockers"),
            (backlog(true, true), "parallel-planner-with-review", "side by side, each reviewed"),
        ]
    }
}
