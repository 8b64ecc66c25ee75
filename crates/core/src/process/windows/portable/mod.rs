//! Windows's rules for variables, paths and commands.

pub mod command;
pub mod console;
pub mod paths;
pub mod pipes;
pub mod programs;

use super::Env;

/// Names have no case, and Windows itself writes `Path`.
pub fn environment(variables: impl IntoIterator<Item = (String, String)>) -> Env {
    let is_read_by_us = |name: &str| {
        ["PATH", "HOME", "USERPROFILE"].contains(&name)
            || ["GIT_", "DOCKER_", "CONTAINER_"].iter().any(|start| name.starts_with(start))
    };
    let renamed = variables.into_iter().map(|(name, value)| {
        let upper = name.to_ascii_uppercase();
        (if is_read_by_us(&upper) { upper } else { name }, value)
    });
    renamed.collect()
}

/// The value that a child would see, unless that is empty.
pub fn variable<'a>(env: &'a Env, name: &str) -> Option<&'a str> {
    let (_, value) = env.iter().rfind(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.as_str()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_found_in_any_case() {
        let given = [("Path", "a"), ("git_dir", "b"), ("npm_x", "c"), ("ComSpec", "d")];
        let mut env = environment(given.map(|(name, value)| (name.into(), value.into())));
        assert_eq!(Vec::from_iter(env.keys()), ["ComSpec", "GIT_DIR", "PATH", "npm_x"]);
        assert_eq!(variable(&env, "COMSPEC"), Some("d"));
        env.insert("Path".into(), "the script's".into());
        assert_eq!(variable(&env, "PATH"), Some("the script's"));
    }
}
