//! Decides which of a repository's own filters and merge drivers may run on the host.
//!
//! Skipping a driver would corrupt files, and running one that executes the repository's files
//! would run the agent's code. So such a driver is replaced by a command that fails the step.

use std::path::{Path, PathBuf, is_separator};

use crate::error::Error;
use crate::events::sanitize;
use crate::process::{os, shell};

const REFUSAL_MARKER: &str = "sandcastle-untrusted-driver:";

/// Programs that run other code, which they may find in the working tree. Version suffixes are ignored.
const RUNNERS: &str = "sh bash dash zsh ksh mksh csh tcsh fish ash busybox pwsh powershell cmd nu \
    wsl wscript cscript py pythonw \
    env xargs find sudo doas su nice nohup time timeout exec eval command source stdbuf setsid \
    node nodejs deno bun tsx ts-node python pypy ruby perl php lua luajit tclsh awk gawk mawk \
    java dotnet go cargo rscript r julia swift elixir mix escript \
    npx npm pnpm pnpx yarn bunx corepack uv uvx pipx pipenv poetry pdm hatch conda mamba pixi \
    bundle rake composer make just task mise asdf direnv nix nix-shell mvn gradle docker podman";

/// A command that fails, and prints the `key` of the driver that it replaces.
pub fn refusing_command(key: &str) -> String {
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
        let real = dunce::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        roots.iter().any(|root| path.starts_with(root) || real.starts_with(root))
    };
    let names_repo_file = |arg: &str| match Path::new(arg) {
        path if path.is_absolute() => inside(path),
        path => {
            arg.contains(is_separator)
                || roots.iter().any(|root| !arg.is_empty() && root.join(path).exists())
        }
    };
    if program.contains('=') || (program.contains(is_separator) && names_repo_file(program)) {
        return false;
    }
    let found =
        os::find_program(program, search_path).and_then(|path| dunce::canonicalize(path).ok());
    !is_runner(Path::new(program))
        && !found.is_some_and(|path| inside(&path) || is_runner(&path))
        && !args.iter().flat_map(|arg| arg.split('=')).any(names_repo_file)
}

fn is_runner(program: &Path) -> bool {
    let name = program.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let name =
        [".exe", ".cmd", ".bat"].iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name);
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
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
    use super::*;

    #[test]
    fn only_an_installed_program_that_names_no_repo_file_may_run() {
        let repo = tempfile::tempdir().unwrap();
        let root = dunce::canonicalize(repo.path()).unwrap();
        std::fs::write(root.join("rules"), "").unwrap();
        let allowed = |command: &str| is_self_contained(command, &[&root], &["/usr/bin".into()]);
        for command in ["git-lfs clean -- %f", "tr a-z A-Z", r#""/opt/my tools/crypt" smudge"#] {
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
