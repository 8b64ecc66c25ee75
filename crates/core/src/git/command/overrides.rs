//! The configuration that stops a repository's own from running programs on the host.

use std::path::{Path, PathBuf, is_separator};

use super::config::{ConfigEntry, GitConfig, split_key};
use crate::error::Error;
use crate::events::sanitize;
use crate::process::{os, shell};

/// Harmless defaults, set even if the repository has no such entry, since it may gain one meanwhile.
const NEUTRAL: &[(&str, &str)] = &[
    ("core.fsmonitor", "false"),
    ("core.pager", "cat"),
    ("core.editor", "true"),
    ("sequence.editor", "true"),
    ("diff.external", ""),
    ("submodule.recurse", "false"),
    ("fetch.recursesubmodules", "false"),
    ("protocol.ext.allow", "never"),
    ("gpg.x509.program", "gpgsm"),
    ("gpg.ssh.program", "ssh-keygen"),
];

/// The behaviour that Sandcastle needs, whatever anyone has configured.
const FIXED: &[(&str, &str)] = &[
    ("branch.autosetupmerge", "false"),
    ("merge.autostash", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
    // Parallel agents take these locks briefly, but for longer than git's default timeouts.
    ("core.filesreflocktimeout", "5000"),
    ("core.packedrefstimeout", "10000"),
];

/// The entries to put above `config`. `may_run` judges the repository's drivers and signers.
pub fn of(config: &GitConfig, may_run: impl Fn(&ConfigEntry) -> bool) -> Vec<(String, String)> {
    let mut overrides = Vec::new();
    let mut set = |key: &str, value: &str| overrides.push((key.to_owned(), value.to_owned()));
    let trusted = || config.entries().filter(|entry| !entry.from_repo);
    let trusted_value =
        |keys: &[&str]| trusted().rfind(|it| keys.contains(&&*it.key)).map(|it| it.value.as_str());
    let trusted_or = |key: &str, neutral| trusted_value(&[key]).unwrap_or(neutral);

    FIXED.iter().for_each(|(key, value)| set(key, value));
    NEUTRAL.iter().for_each(|(key, neutral)| set(key, trusted_or(key, neutral)));
    // These two keys are synonyms.
    set("gpg.program", trusted_value(&["gpg.program", "gpg.openpgp.program"]).unwrap_or("gpg"));
    // A relative hooks path would lie inside the working tree.
    let hooks = trusted_value(&["core.hookspath"])
        .filter(|path| path.starts_with('~') || Path::new(path).has_root());
    set("core.hookspath", hooks.unwrap_or(os::NULL_DEVICE));
    // The empty value clears the list of helpers.
    set("credential.helper", "");
    for helper in trusted().filter(|it| matches!(split_key(&it.key), ("credential", _, "helper"))) {
        set(&helper.key, &helper.value);
    }

    let is_refused = |entry: &ConfigEntry| {
        let is_in_effect = config.non_empty(&entry.key) == Some(&entry.value);
        let is_users_own = trusted_value(&[&entry.key]) == Some(&entry.value);
        is_in_effect && !is_users_own && !may_run(entry)
    };
    for entry in config.entries() {
        let key = entry.key.as_str();
        match split_key(key) {
            // `--squash` or `--autostash` would turn a fast-forward into something else.
            ("branch", _, "mergeoptions") => set(key, ""),
            _ if !entry.from_repo => {}
            ("gpg", _, "program" | "defaultkeycommand") if may_run(entry) => set(key, &entry.value),
            ("core", "", "sshcommand") => set(key, trusted_or(key, "ssh")),
            ("core", "", "gitproxy") => set("protocol.git.allow", "never"),
            ("core", "", "askpass" | "alternaterefscommand")
            | ("gpg", "ssh", "defaultkeycommand")
            | ("diff", _, "command" | "textconv") => set(key, trusted_or(key, "")),
            ("hook", name, "command") => set(&format!("hook.{name}.enabled"), "false"),
            ("merge", _, "driver") if is_refused(entry) => set(key, &refusing_command(key)),
            ("filter", name, "clean" | "smudge" | "process") if is_refused(entry) => {
                set(key, &refusing_command(key));
                set(&format!("filter.{name}.required"), "true");
                // A required filter needs both directions, and this one may have had only one.
                let keys = ["clean", "smudge"].map(|way| format!("filter.{name}.{way}"));
                keys.iter().filter(|key| config.get(key).is_none()).for_each(|key| set(key, "cat"));
            }
            _ => {}
        }
    }
    overrides
}

const REFUSAL_MARKER: &str = "sandcastle-untrusted-driver:";

/// Programs that run other code, which they may find in the working tree. Version suffixes are ignored.
const RUNNERS: &str = "sh bash dash zsh ksh mksh csh tcsh fish ash busybox pwsh powershell cmd nu \
    wsl wscript cscript py pythonw \
    env xargs find sudo doas su nice nohup time timeout exec eval command source stdbuf setsid \
    node nodejs deno bun tsx ts-node python pypy ruby perl php lua luajit tclsh awk gawk mawk \
    java dotnet go cargo rscript r julia swift elixir mix escript \
    npx npm pnpm pnpx yarn bunx corepack uv uvx pipx pipenv poetry pdm hatch conda mamba pixi \
    bundle rake composer make just task mise asdf direnv nix nix-shell mvn gradle docker podman";

/// A command that fails the step, in place of the driver `key`. Skipping a driver would corrupt
/// files, and running one that executes the repository's files would run the agent's code.
fn refusing_command(key: &str) -> String {
    let key = sanitize::line(key).replace('%', "?");
    format!("echo {} >&2; exit 1 #", shell::quote(&format!("{REFUSAL_MARKER}{key}")))
}

/// The error to report, if `stderr` shows that git ran a [`refusing_command`].
pub fn refusal_in(stderr: &str) -> Option<Error> {
    let key = stderr.lines().find_map(|line| line.strip_prefix(REFUSAL_MARKER))?;
    Some(Error::worktree(format!(
        "Git needs to run this repository's `{key}` on the host, and an agent could change what \
         that does. If you trust it, pass `trustRepoGitDrivers: true`."
    )))
}

/// Whether `command` runs one installed program, and names no file under `roots`.
pub fn is_self_contained(command: &str, roots: &[&Path], search_path: &[PathBuf]) -> bool {
    let Some(words) = simple_words(command) else { return false };
    let Some((program, args)) = words.split_first() else { return false };
    let inside = |path: &Path| {
        let real = os::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        roots.iter().any(|root| path.starts_with(root) || real.starts_with(root))
    };
    let names_repo_file = |arg: &str| match Path::new(arg) {
        path if path.is_absolute() => inside(path),
        _ if arg.contains(is_separator) => true,
        path => roots.iter().any(|root| !arg.is_empty() && root.join(path).exists()),
    };
    if program.contains('=') || (program.contains(is_separator) && names_repo_file(program)) {
        return false;
    }
    let found = os::find_program(program, search_path).and_then(|it| os::canonicalize(it).ok());
    !is_runner(Path::new(program))
        && !found.is_some_and(|path| inside(&path) || is_runner(&path))
        && !args.iter().flat_map(|arg| arg.split('=')).any(names_repo_file)
}

fn is_runner(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let stem = [".exe", ".cmd", ".bat"].iter().find_map(|end| name.strip_suffix(end));
    let name = stem.unwrap_or(&name).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    RUNNERS.split_whitespace().any(|runner| runner == name)
}

/// The words of `command`, or `None` if it uses any shell syntax but quotes.
fn simple_words(command: &str) -> Option<Vec<String>> {
    let mut words = Vec::new();
    let (mut word, mut quote) = (None::<String>, None);
    for c in command.chars() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('"'), '$' | '`' | '\\') => return None,
            (None, '\'' | '"') => quote = Some(c),
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, _) if "|&;<>()$`\\*?[]{}~#!\n".contains(c) => return None,
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    quote.is_none().then_some(words)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn config(settings: &[(&str, &str, &str)]) -> GitConfig {
        let entries =
            settings.iter().map(|(scope, key, value)| format!("{scope}\0{key}\n{value}\0"));
        GitConfig::parse(&entries.collect::<String>())
    }

    #[test]
    fn the_repos_programs_are_replaced_by_the_users_or_by_none() {
        let config = config(&[
            ("global", "core.sshcommand", "ssh -i key"),
            ("global", "core.hookspath", ".githooks"),
            ("global", "gpg.openpgp.program", "gpg2"),
            ("local", "core.sshcommand", "./planted"),
            ("local", "core.fsmonitor", "./planted"),
            ("local", "gpg.program", "./planted"),
            ("worktree", "diff.a.b.textconv", "./planted"),
            ("local", "filter.ok.clean", "git-lfs clean"),
            ("local", "filter.bad.smudge", "./planted"),
        ]);
        let overrides: BTreeMap<_, _> =
            of(&config, |entry| entry.key.contains(".ok.")).into_iter().collect();
        let get = |key: &str| overrides.get(key).map(String::as_str);
        assert_eq!(get("core.sshcommand"), Some("ssh -i key"));
        assert_eq!(get("core.hookspath"), Some(os::NULL_DEVICE));
        assert_eq!(get("core.fsmonitor"), Some("false"));
        assert_eq!(get("gpg.program"), Some("gpg2"));
        assert_eq!(get("diff.a.b.textconv"), Some(""));
        assert_eq!(get("filter.ok.clean"), None);
        assert_eq!(get("filter.bad.smudge"), Some(&*refusing_command("filter.bad.smudge")));
        assert_eq!(get("filter.bad.required"), Some("true"));
    }

    #[test]
    fn only_an_installed_program_that_names_no_repo_file_may_run() {
        let repo = tempfile::tempdir().unwrap();
        let root = os::canonicalize(repo.path()).unwrap();
        std::fs::write(root.join("rules"), "").unwrap();
        let allowed = |command: &str| is_self_contained(command, &[&root], &["/usr/bin".into()]);
        let absolute =
            format!(r#""{}/opt/my tools/crypt" smudge"#, if cfg!(windows) { "C:" } else { "" });
        for command in ["git-lfs clean -- %f", "tr a-z A-Z", &absolute] {
            assert!(allowed(command), "{command}");
        }
        let by_path = format!("{}/tool", root.display());
        for command in [
            "./tool",
            &by_path,
            "python3.12 -m strip",
            "/bin/sh -c cat",
            "npx prettier",
            "Node.EXE -e 1",
            "sed -f rules",
            "sed --file=rules",
            "sed -f not/there/yet",
            "cat | tool",
            "tool \"$(other)\"",
            "PATH=. tool",
            "",
        ] {
            assert!(!allowed(command), "{command}");
        }
    }
}
