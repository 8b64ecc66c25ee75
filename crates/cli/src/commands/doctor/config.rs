//! Checks the files that the scripts need, and which keys a run would get.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sandcastle_core::agent::catalog::CatalogEntry;
use sandcastle_core::error::Result;
use sandcastle_core::process::Host;
use sandcastle_core::prompt::dotenv;

use crate::diagnostic::Diagnostic;
use crate::scripts::Scripts;

/// The packages that the scripts from `init` import, in 0.13.0 too.
const PACKAGES: [&str; 2] = ["@ai-hero/sandcastle", "zod"];

/// What `init --issue-tracker custom` leaves in place of a tracker.
const NO_TRACKER: &str = "No issue tracker configured";

/// Checks packages, prompts and mounts. Only problems are reported.
pub fn check_files(host: &Host, root: &Path, scripts: &Scripts) -> Vec<Diagnostic> {
    let mut checks = Vec::new();
    for name in PACKAGES.into_iter().filter(|it| scripts.imports(it) && !is_installed(it, root)) {
        let detail = format!("the scripts import {name}, which is not installed");
        let fix = "Add it to package.json, and install the project's packages.";
        // Only a warning: Bun, `NODE_PATH` or a tsconfig may find it elsewhere.
        checks.push(Diagnostic::warning("packages", detail, fix));
    }

    let mut fail = |name, detail: &str, fix| checks.push(Diagnostic::failed(name, detail, fix));
    let mut lacks_tracker = scripts.contains(NO_TRACKER);
    // Any other path may be relative to wherever the script is started.
    let is_in_config_dir = |it: &String| it.trim_start_matches("./").starts_with(".sandcastle/");
    for path in scripts.values("promptFile").filter(is_in_config_dir).collect::<BTreeSet<_>>() {
        let fix = "Create it, or correct `promptFile`.";
        match fs::read(root.join(&path)) {
            Ok(prompt) => lacks_tracker |= String::from_utf8_lossy(&prompt).contains(NO_TRACKER),
            Err(error) => fail("prompt", &format!("{path} can't be read: {error}"), fix),
        }
    }
    if lacks_tracker {
        let detail = "no issue tracker is connected, so every run fails";
        fail("tracker", detail, "Follow .sandcastle/SETUP_ISSUE_TRACKER.md.");
    }
    if scripts.calls("beads") && host.which("bd").is_none() {
        fail("tracker", "`bd` is not on PATH", "Install beads on this machine.");
    }

    for path in scripts.values("hostPath").collect::<BTreeSet<_>>() {
        let full = path.strip_prefix("~/").map_or(root.join(&path), |rest| host.home().join(rest));
        if path != "~" && !full.exists() {
            fail("mount", &format!("{path} does not exist"), "Create it, or remove the mount.");
        }
    }
    checks
}

/// Yarn's Plug'n'Play keeps no `node_modules`, so there the package is assumed to be installed.
fn is_installed(package: &str, root: &Path) -> bool {
    let files = [Path::new("node_modules").join(package), ".pnp.cjs".into()];
    root.join(".sandcastle").ancestors().any(|dir| files.iter().any(|it| dir.join(it).exists()))
}

const ENV_FILE: &str = ".sandcastle/.env";

/// Holds only the names of variables, so that no check can show a value.
pub struct Keys<'a> {
    host: &'a Host,
    /// The variables of `.env` that have a value, there or in the host's environment.
    pub set: BTreeSet<String>,
    /// The variables that `.env` or `.env.example` lists.
    named: BTreeSet<String>,
}

impl<'a> Keys<'a> {
    pub async fn read(host: &'a Host, root: &Path) -> Result<Self> {
        // A stray line of a pasted secret can look like a name, so only upper-case names count.
        let is_name = |name: &String| {
            name.len() <= 64
                && name.starts_with(|c: char| c.is_ascii_uppercase())
                && name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'))
        };
        let file = root.join(ENV_FILE);
        let set = dotenv::load(&file, host).await?.into_keys().filter(is_name).collect();
        let mut named = dotenv::read(&file).await?;
        named.extend(dotenv::read(&file.with_extension("example")).await.unwrap_or_default());
        Ok(Self { host, set, named: named.into_keys().filter(is_name).collect() })
    }

    /// An agent that `is_on_host` also gets the host's variables, and has the user's own login.
    pub fn check(&self, agent: &CatalogEntry, is_on_host: bool, scripts: &Scripts) -> Diagnostic {
        let (title, mut keys) = (agent.title, agent.keys.iter().copied());
        let ok = |key, place| Diagnostic::ok("key", format!("{key} is set for {title}, {place}"));
        if let Some(key) = keys.clone().find(|key| self.set.contains(*key)) {
            return ok(key, format!("through {ENV_FILE}"));
        }
        let names = agent.keys.join(" or ");
        let (detail, fix) = match keys.clone().find(|key| self.host.var(key).is_some()) {
            Some(key) if is_on_host => return ok(key, "in the environment".into()),
            Some(key) => (
                format!(
                    "{key} is in the environment, but a sandbox gets only what {ENV_FILE} names"
                ),
                format!("Add the line `{key}=` to {ENV_FILE}."),
            ),
            None => (format!("{title} has no key"), format!("Set {names} in {ENV_FILE}.")),
        };
        let exception = if is_on_host {
            "if the agent is logged in"
        } else if keys.any(|key| scripts.contains(key)) {
            "if your script passes it"
        } else if self.set.iter().any(|key| key.ends_with("_API_KEY")) {
            "if the model takes one of your other keys"
        } else {
            return Diagnostic::failed("key", detail, fix);
        };
        Diagnostic::warning("key", detail, format!("{fix} It is not needed {exception}."))
    }

    /// Checks the variables that are not keys of `agents`.
    pub fn check_others(&self, agents: &[&CatalogEntry]) -> Vec<Diagnostic> {
        let is_agent_key = |key: &&str| agents.iter().any(|agent| agent.keys.contains(key));
        let others = self.named.iter().map(String::as_str).filter(|key| !is_agent_key(key));
        let (set, unset): (Vec<_>, Vec<_>) = others.partition(|key| self.set.contains(*key));
        let mut checks = Vec::new();
        if !set.is_empty() {
            checks.push(Diagnostic::ok("variables", format!("set: {}", set.join(", "))));
        }
        if !unset.is_empty() {
            let detail = format!("not set: {}", unset.join(", "));
            let fix =
                format!("Give each a value in {ENV_FILE}, or leave it empty there and export it.");
            checks.push(Diagnostic::warning("variables", detail, fix));
        }
        checks
    }
}
