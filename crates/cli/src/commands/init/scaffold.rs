//! The files that `init` writes.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use sandcastle_core::agent::catalog::InstallSource;
use sandcastle_core::error::{AtPath, Error, Result};
use sandcastle_core::process::{Host, os};
use serde_json::Value;

use super::InitPlan;
use super::choices::{Template, Tracker};
use super::render::Facts;
use crate::project::GENERATED_FOLDERS;

pub const BEADS_VERSION: &str = "1.3.2";

/// A file's name in `.sandcastle/`, and its text.
pub type ScaffoldFile = (String, String);

macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../../../../templates/", $name))
    };
}

pub fn files(plan: &InitPlan, host: &Host) -> Result<Vec<ScaffoldFile>> {
    let (main, backlog) = (plan.script_name("main"), plan.script_name("backlog"));
    let mut chosen = vec![(".gitignore", template!("gitignore"))];
    chosen.extend(match plan.template {
        Template::Blank => vec![
            (main.as_str(), template!("blank/main.ts.in")),
            ("prompt.md", template!("blank/prompt.md")),
        ],
        Template::SimpleLoop => vec![
            (main.as_str(), template!("simple-loop/main.ts.in")),
            (&backlog, template!("backlog.ts.in")),
            ("prompt.md", template!("implement-prompt.md")),
        ],
        Template::Branches { .. } => vec![
            (main.as_str(), template!("branches/main.ts.in")),
            (&backlog, template!("backlog.ts.in")),
            ("implement-prompt.md", template!("implement-prompt.md")),
            ("merge-prompt.md", template!("branches/merge-prompt.md")),
        ],
    });
    if plan.template.plans() {
        chosen.push(("plan-prompt.md", template!("branches/plan-prompt.md")));
    }
    if plan.template.reviews() {
        chosen.push(("review-prompt.md", template!("branches/review-prompt.md")));
        chosen.push(("CODING_STANDARDS.md", template!("branches/CODING_STANDARDS.md")));
    }
    if let Some(engine) = plan.sandbox.engine() {
        chosen.push((engine.file_name(), template!("Dockerfile.in")));
        chosen.push((".dockerignore", template!("gitignore")));
    }
    if plan.tracker == Tracker::Custom {
        chosen.push(("SETUP_ISSUE_TRACKER.md", template!("SETUP_ISSUE_TRACKER.md")));
    }

    let mut facts = facts(plan);
    for (name, part) in
        [("SANDBOX", template!("sandbox.ts.in")), ("SETUP", template!("setup.ts.in"))]
    {
        let text = facts.render(part)?;
        facts.values.push((name, text.trim_end().to_owned()));
    }
    let rendered =
        chosen.into_iter().map(|(name, text)| Ok((name.to_owned(), facts.render(text)?)));
    let mut files = rendered.collect::<Result<Vec<_>>>()?;
    // `.env` starts with the key that the user's shell has, since an empty value takes that.
    for (name, key) in [(".env.example", plan.agent.keys[0]), (".env", plan.key(host))] {
        let line = |k: &&str| format!("{}{k}=", if *k == key { "" } else { "# " });
        let lines: Vec<_> = plan.agent.keys.iter().map(line).collect();
        facts.values.insert(0, ("KEYS", lines.join("\n")));
        files.push((name.into(), facts.render(template!("env.in"))?));
    }
    Ok(files)
}

fn facts(plan: &InitPlan) -> Facts {
    let InitPlan { agent, package, template, tracker, .. } = plan;
    let (engine, manager) = (plan.sandbox.engine(), package.manager);
    let (is_npm, source) = match agent.source {
        InstallSource::Npm { package } => (true, package),
        InstallSource::Script { url } => (false, url),
    };
    let image_name = plan.image.image_name.as_deref().filter(|_| engine.is_some());
    let check = package.check();
    // JSON's strings are also TypeScript's.
    let literal = |text: &str| Value::from(text).to_string();
    let flags = vec![
        ("claude", agent.name == "claude-code"),
        ("agent-from-npm", is_npm),
        ("image", engine.is_some()),
        ("named-image", image_name.is_some()),
        ("sandbox-options", image_name.is_some() || *tracker == Tracker::Beads),
        ("github", *tracker == Tracker::GitHub),
        ("label", plan.has_label),
        ("beads", *tracker == Tracker::Beads),
        ("custom", *tracker == Tracker::Custom),
        ("blank", *template == Template::Blank),
        ("branches", matches!(template, Template::Branches { .. })),
        ("plans", template.plans()),
        ("reviews", template.reviews()),
        ("node", package.is_node()),
        ("pnpm", manager.name == "pnpm"),
        ("bun", manager.name == "bun"),
        ("check", check.is_some()),
    ];
    let backlog = plan.script_name("backlog");
    let values = vec![
        ("FACTORY", agent.factory.into()),
        ("AGENT", format!("{}({})", agent.factory, literal(&plan.model))),
        ("AGENT_TITLE", agent.title.into()),
        ("AGENT_PROGRAM", agent.program.into()),
        ("AGENT_SOURCE", source.into()),
        ("PROVIDER", plan.sandbox.name().into()),
        ("IMAGE_NAME", literal(image_name.unwrap_or_default())),
        ("IMAGE_FILE", engine.map(|engine| engine.file_name()).unwrap_or_default().into()),
        ("BUILD", plan.build_command().unwrap_or_default().replace(['\r', '\n'], " ")),
        ("BEADS_VERSION", BEADS_VERSION.into()),
        ("INSTALL", literal(manager.install)),
        ("CHECK", check.unwrap_or_default()),
        ("START", plan.start_command()),
        ("BACKLOG_IMPORT", format!("./{}js", backlog.trim_end_matches("ts"))),
        ("BACKLOG", backlog),
    ];
    Facts { flags, values }
}

/// Refuses a `.sandcastle/` that is more than what a run leaves behind.
pub fn check_not_initialized(folder: &Path) -> Result<()> {
    let is_own = |entry: io::Result<fs::DirEntry>| {
        entry.is_ok_and(|entry| GENERATED_FOLDERS.iter().any(|name| entry.file_name() == *name))
    };
    let is_leftover = || {
        fs::read_dir(folder)
            .is_ok_and(|entries| entries.map(is_own).reduce(|a, b| a && b) == Some(true))
    };
    if fs::symlink_metadata(folder).is_err() || is_leftover() {
        return Ok(());
    }
    Err(Error::plain(format!(
        "{} already exists. To start again, move it away first.",
        folder.display()
    )))
}

/// Writes all of `files` or none, and never over one that is there.
pub fn write(folder: &Path, files: &[ScaffoldFile]) -> Result<()> {
    let is_new = !folder.exists();
    fs::create_dir_all(folder).at("create", folder)?;
    let mut created = Vec::new();
    let written = files.iter().try_for_each(|(name, text)| {
        let path = folder.join(name);
        let mut file = fs::File::create_new(&path).at("write", &path)?;
        created.push(path.clone());
        if name == ".env" {
            os::set_mode(&path, 0o600).at("write", &path)?;
        }
        file.write_all(text.as_bytes()).at("write", &path)
    });
    if written.is_err() {
        for path in created {
            fs::remove_file(path).ok();
        }
        if is_new {
            fs::remove_dir(folder).ok();
        }
    }
    written
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_takes_back_what_was_written_and_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let folder = dir.path().join(".sandcastle");
        let files = |last: &str| ["first", last].map(|name| (name.to_owned(), "new".to_owned()));
        assert!(write(&folder, &files("no/such")).is_err());
        assert!(!folder.exists());

        write(&folder, &[("mine".into(), "old".into())]).unwrap();
        assert!(write(&folder, &files("mine")).is_err());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(folder.join("mine")).unwrap(), "old");
    }
}
