//! The files that `init` writes, rendered from `templates/`.
//!
//! They are Jinja templates whose values are written `[[ name ]]`, because `{{KEY}}` is a prompt's
//! own placeholder and must reach the user's file.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, UndefinedBehavior, Value, context};
use sandcastle_core::agent::catalog::InstallSource;
use sandcastle_core::error::{AtPath, Error, Result};
use sandcastle_core::process::{Host, os};

use super::plan::{InitPlan, Template, Tracker};
use crate::project::GENERATED_FOLDERS;

/// The text of a file in `templates/`, which is compiled in.
macro_rules! template {
    ($name:literal) => {
        include_str!(concat!("../../../../../templates/", $name))
    };
}

/// A file's name in `.sandcastle/`, and its text.
pub type ScaffoldFile = (String, String);

pub fn files(plan: &InitPlan, host: &Host) -> Result<Vec<ScaffoldFile>> {
    let (main, tracker, engine) =
        (plan.script_name("main"), plan.used_tracker(), plan.sandbox.engine());
    let [script, prompt] = match plan.template {
        Template::Blank => [template!("blank/main.ts.in"), template!("blank/prompt.md")],
        Template::Backlog { .. } => {
            [template!("backlog/main.ts.in"), template!("backlog/prompt.md")]
        }
    };
    // Whether each file is wanted, its name and its template.
    let files = [
        (true, ".gitignore", template!("gitignore")),
        (true, main.as_str(), script),
        (true, "prompt.md", prompt),
        (plan.template.reviews(), "review-prompt.md", template!("backlog/review-prompt.md")),
        (tracker == Some(Tracker::Files), "tasks/README.md", template!("backlog/tasks.md")),
        (engine.is_some(), engine.map_or("", |it| it.file_name()), template!("Dockerfile.in")),
        (engine.is_some(), ".dockerignore", template!("gitignore")),
        (
            tracker == Some(Tracker::Custom),
            "SETUP_ISSUE_TRACKER.md",
            template!("backlog/SETUP_ISSUE_TRACKER.md"),
        ),
        (true, ".env.example", template!("env.in")),
        (true, ".env", template!("env.in")),
    ];
    let common = variables(plan);
    let render_file = |(_, name, template): (bool, &str, &str)| {
        // `.env` lists the key that the user's shell sets, since an empty value is taken from there.
        let active_key = if name == ".env" { plan.key_variable(host) } else { plan.agent.keys[0] };
        Ok((name.to_owned(), render(template, &context! { active_key, ..common.clone() })?))
    };
    files.into_iter().filter(|file| file.0).map(render_file).collect()
}

fn variables(plan: &InitPlan) -> Value {
    let InitPlan { agent, package, template, tracker, .. } = plan;
    let (tracker_factory, tracker_argument) = match tracker {
        Tracker::GitHub if plan.has_label => ("github", r#"{ label: "Sandcastle" }"#),
        Tracker::GitHub => ("github", ""),
        Tracker::Gitea => ("gitea", ""),
        Tracker::Beads => ("beads", ""),
        Tracker::Files | Tracker::Custom => ("files", r#"".sandcastle/tasks""#),
    };
    let (agent_from_npm, agent_source) = match agent.source {
        InstallSource::Npm { package } => (true, package),
        InstallSource::Script { url } => (false, url),
    };
    // A JSON string is also a TypeScript string literal.
    let literal = |text: &str| serde_json::Value::from(text).to_string();
    let arguments = match agent.acp_command(&plan.model) {
        Some(command) => {
            format!("{{ name: {}, command: {} }}", literal(agent.name), literal(&command))
        }
        None => literal(&plan.model),
    };
    let image = plan.sandbox.engine().and(plan.image.image_name.as_deref());
    let sandbox_options = image.map(|name| format!("{{ imageName: {} }}", literal(name)));
    let list = |items: &[String]| {
        format!("[{}]", Vec::from_iter(items.iter().map(|it| literal(it))).join(", "))
    };
    let cache = package
        .install_cache()
        .map(|[key, paths]| format!("{{ key: {}, paths: {} }}", list(&key), list(&paths)));
    context! {
        factory => agent.factory,
        agent => format!("{}({arguments})", agent.factory),
        agent_title => agent.title,
        agent_program => agent.program,
        agent_source,
        agent_from_npm,
        keys => agent.keys.to_vec(),
        provider => plan.sandbox.name(),
        sandbox => format!("{}({})", plan.sandbox.name(), sandbox_options.unwrap_or_default()),
        build => plan.build_command().map(|command| command.replace(['\r', '\n'], " ")),
        allow => list(&plan.install_hosts),
        // Their own APIs have never been reached through the proxy.
        has_egress => !["cursor", "copilot"].contains(&agent.name),
        tracker_factory,
        tracker_argument,
        // A backlog's tracker runs on the host.
        has_gh => *tracker == Tracker::GitHub && *template == Template::Blank,
        custom => *tracker == Tracker::Custom,
        has_label => plan.has_label,
        is_parallel => matches!(template, Template::Backlog { is_parallel: true, .. }),
        reviews => template.reviews(),
        is_node => package.is_node(),
        package_manager => package.manager.name,
        install => literal(package.manager.install),
        cache,
        check => package.check_command(),
        start => plan.start_command(),
        main => plan.script_name("main"),
    }
}

/// The files' names in order, three to a line.
pub fn list(files: &[ScaffoldFile]) -> String {
    let mut names: Vec<_> = files.iter().map(|(name, _)| format!("{name:24}")).collect();
    names.sort_unstable();
    Vec::from_iter(names.chunks(3).map(|row| row.concat().trim_end().to_owned())).join("\n")
}

/// Refuses an existing `.sandcastle/`, unless it holds only folders that runs create.
pub fn check_not_initialized(folder: &Path) -> Result<()> {
    let is_generated = |entry: io::Result<fs::DirEntry>| {
        entry.is_ok_and(|entry| GENERATED_FOLDERS.iter().any(|name| entry.file_name() == *name))
    };
    let generated: Vec<_> = fs::read_dir(folder).into_iter().flatten().map(is_generated).collect();
    let has_only_generated = !generated.is_empty() && !generated.contains(&false);
    if fs::symlink_metadata(folder).is_err() || has_only_generated {
        return Ok(());
    }
    let hint = "To start again, move it away first.";
    Err(Error::plain(format!("{} already exists. {hint}", folder.display())))
}

/// Writes all of `files` or none, and never overwrites a file.
pub fn write(folder: &Path, files: &[ScaffoldFile]) -> Result<()> {
    let is_new = !folder.exists();
    fs::create_dir_all(folder).at("create", folder)?;
    let mut created = Vec::new();
    let written = files.iter().try_for_each(|(name, text)| {
        let path = folder.join(name);
        if let Some(subfolder) = path.parent().filter(|it| !it.exists()) {
            fs::create_dir(subfolder).at("create", subfolder)?;
            created.push(subfolder.to_owned());
        }
        let mut file = fs::File::create_new(&path).at("write", &path)?;
        created.push(path.clone());
        if name == ".env" {
            os::set_mode(&path, 0o600).at("write", &path)?;
        }
        file.write_all(text.as_bytes()).at("write", &path)
    });
    if written.is_err() {
        for path in created.iter().rev() {
            fs::remove_file(path).or_else(|_| fs::remove_dir(path)).ok();
        }
        if is_new {
            fs::remove_dir(folder).ok();
        }
    }
    written
}

fn render(template: &str, variables: &Value) -> Result<String> {
    let render = || {
        let mut syntax = SyntaxConfig::builder();
        syntax.variable_delimiters("[[", "]]").trim_blocks(true).keep_trailing_newline(true);
        let mut environment = Environment::new();
        environment.set_syntax(syntax.build()?);
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.render_str(template, variables.clone())
    };
    render().map_err(|error| {
        let message = format!("Internal error in Sandcastle, please report it: {error}");
        Error::plain(message).caused_by(error)
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sandcastle_core::testing::seeded;

    use super::*;

    #[test]
    fn a_failure_removes_what_was_written_and_nothing_else() {
        let dir = tempfile::tempdir().unwrap();
        let folder = dir.path().join(".sandcastle");
        let files =
            |last: &str| ["sub/first", last].map(|name| (name.to_owned(), "new".to_owned()));
        assert!(write(&folder, &files("no/such/folder")).is_err());
        assert!(!folder.exists());

        write(&folder, &[("mine".into(), "old".into())]).unwrap();
        assert!(write(&folder, &files("mine")).is_err());
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(folder.join("mine")).unwrap(), "old");
    }

    fn values(value: &str) -> Value {
        context! { yes => true, no => false, value }
    }

    #[test]
    fn conditions_nest_and_leave_no_blank_lines() {
        let template = "{% if yes %}\r\na\n{% if not yes %}\nb\n{% else %}\nc\n{% endif %}\n\
                        {% else %}\n{% if yes %}\nd\n{% endif %}\n{% endif %}\ne\n";
        assert_eq!(render(template, &values("")).unwrap(), "a\nc\ne\n");
    }

    #[test]
    fn a_prompts_placeholders_are_kept() {
        assert_eq!(render("{{TASK}} [[ value ]]", &values("<a>")).unwrap(), "{{TASK}} <a>");
    }

    #[test]
    fn a_mistake_in_a_template_is_an_error() {
        for template in ["{% if yes %}", "{% endif %}", "{% if maybe %}{% endif %}", "[[ other ]]"]
        {
            assert!(render(template, &values("")).is_err(), "{template}");
        }
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_value_is_never_read_as_a_template(
            value in r"(\[\[|\]\]|value|\{% if no %\}|\{% endif %\}|\n|\$&){0,8}",
        ) {
            let rendered = render("<[[ value ]]>[[ value ]]\n", &values(&value)).unwrap();
            prop_assert_eq!(rendered, format!("<{value}>{value}\n"));
        }
    }
}
