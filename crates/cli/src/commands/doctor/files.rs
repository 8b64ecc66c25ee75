//! Checks the packages, prompts and mounts that the scripts need. Only problems are reported.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use sandcastle_core::process::Host;

use crate::diagnostic::Diagnostic;
use crate::scripts::Scripts;

/// The packages that the scripts from `init` import.
const PACKAGES: [&str; 2] = ["@ai-hero/sandcastle", "zod"];

/// What `init --issue-tracker custom` leaves in place of a command.
const NO_TRACKER: &str = "echo 'No issue tracker configured.";

pub fn check(host: &Host, root: &Path, scripts: &Scripts) -> Vec<Diagnostic> {
    let mut checks = Vec::new();
    for package in PACKAGES.into_iter().filter(|it| scripts.imports(it) && !is_installed(it, root))
    {
        // Only a warning: Bun, `NODE_PATH` or a tsconfig may find it elsewhere.
        checks.push(Diagnostic::warning(
            "packages",
            format!("the scripts import {package}, which is not installed"),
            "Add it to package.json, and install the project's packages.",
        ));
    }

    let mut lacks_tracker = scripts.contains(NO_TRACKER);
    // Any other path may be relative to wherever the script is started.
    let is_in_config_dir =
        |path: &String| path.trim_start_matches("./").starts_with(".sandcastle/");
    for path in scripts.values("promptFile").filter(is_in_config_dir).collect::<BTreeSet<_>>() {
        match fs::read(root.join(&path)) {
            Ok(prompt) => lacks_tracker |= String::from_utf8_lossy(&prompt).contains(NO_TRACKER),
            Err(error) => checks.push(Diagnostic::failed(
                "prompt",
                format!("{path} can't be read: {error}"),
                "Create it, or correct `promptFile`.",
            )),
        }
    }
    if lacks_tracker {
        checks.push(Diagnostic::failed(
            "tracker",
            "no issue tracker is connected, so every run fails",
            "Follow .sandcastle/SETUP_ISSUE_TRACKER.md.",
        ));
    }

    for path in scripts.values("hostPath").collect::<BTreeSet<_>>() {
        let full = path.strip_prefix("~/").map_or(root.join(&path), |rest| host.home().join(rest));
        if path != "~" && !full.exists() {
            let fix =
                if path == ".beads" { "Run `bd init`." } else { "Create it, or remove the mount." };
            checks.push(Diagnostic::failed("mount", format!("{path} does not exist"), fix));
        }
    }
    checks
}

/// Yarn's Plug'n'Play keeps no `node_modules`, so there the package is assumed to be installed.
fn is_installed(package: &str, root: &Path) -> bool {
    root.join(".sandcastle").ancestors().any(|folder| {
        folder.join("node_modules").join(package).exists() || folder.join(".pnp.cjs").exists()
    })
}
