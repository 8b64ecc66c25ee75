//! The shell script that starts a command inside a native sandbox.
//!
//! Variables travel in the environment, never in argv, and under prefixed names until they are
//! inside. Otherwise `LD_PRELOAD` could make the confining program load a file that the sandbox
//! wrote.

use super::Mechanism;
use crate::process::shell::is_identifier;
use crate::process::{Env, os};

const ENV_PREFIX: &str = "SANDCASTLE_HELD_";

/// Bash exits if a script assigns one of these.
const READ_ONLY: [&str; 6] = ["BASHOPTS", "BASH_VERSINFO", "EUID", "PPID", "SHELLOPTS", "UID"];

pub struct SupervisedCommand {
    pub script: String,
    pub cwd: String,
    pub env: Env,
    /// Whether the command runs on a pseudo-terminal.
    pub on_terminal: bool,
}

impl SupervisedCommand {
    /// Returns the argv to confine, and the environment for the confining program.
    pub fn into_argv_and_env(self, mechanism: Mechanism, mark: &str) -> (Vec<String>, Env) {
        let mut exports = format!("export {mark}=1\n");
        let mut outer = Env::new();
        for (name, value) in self.env {
            if is_identifier(&name) && !READ_ONLY.contains(&name.as_str()) {
                exports +=
                    &format!("export {name}=\"${ENV_PREFIX}{name}\"; unset {ENV_PREFIX}{name}\n");
                outer.insert(format!("{ENV_PREFIX}{name}"), value);
            } else {
                outer.insert(name, value);
            }
        }
        let terminal = if self.on_terminal { "terminal" } else { "pipes" };
        let shell = [os::SHELL, "-c", include_str!("supervise.sh"), "sandcastle"];
        let args = [&*self.cwd, &self.script, &exports, mechanism.name(), terminal];
        (shell.into_iter().chain(args).map(String::from).collect(), outer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cancel::Cancel;
    use crate::process::{Capture, Output, Spawn};

    #[tokio::test]
    async fn values_arrive_but_are_neither_in_argv_nor_under_their_names_outside() {
        let secret = "s3cret '\"$(exit)\n";
        let env = Env::from([("TOKEN".into(), secret.into()), ("code".into(), "7".into())]);
        let command = r#"pwd; printf %s "$TOKEN$code$MARK$SANDCASTLE_HELD_TOKEN"; kill -KILL $$"#;
        let command = SupervisedCommand {
            script: command.into(),
            cwd: "/usr".into(),
            env,
            on_terminal: false,
        };
        let (mut args, outer) = command.into_argv_and_env(Mechanism::Seatbelt, "MARK");
        let shell = args.remove(0);
        assert!(!args.concat().contains("s3cret"));
        assert!(outer.keys().all(|name| name.starts_with(ENV_PREFIX)));
        let spawn = Spawn::new(shell, "/", outer).args(args);
        assert_eq!(
            spawn.run(Capture::default(), &Cancel::new()).await.unwrap(),
            Output { stdout: format!("/usr\n{secret}71"), stderr: String::new(), exit_code: 137 }
        );
    }
}
