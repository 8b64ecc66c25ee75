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
    pub fn into_argv_and_env(self, mechanism: Mechanism, mark: &str) -> ([String; 6], Env) {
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
        let ending = match mechanism {
            // The supervisor's exit kills the PID namespace, so after SIGTERM it waits for the
            // other processes. In that namespace, -1 means only them.
            Mechanism::Bwrap => r#"while [ "$3" ] && kill -0 -1; do sleep 0.02 || break; done"#,
            Mechanism::Seatbelt => "trap '' TERM; kill -TERM 0",
        };
        // Only the command should get Ctrl-C. Opening the terminal makes it the controlling one.
        let terminal = match (self.on_terminal, mechanism) {
            (false, _) => "",
            (true, Mechanism::Bwrap) => "trap : INT QUIT; : </dev/console",
            (true, Mechanism::Seatbelt) => "trap : INT QUIT",
        };
        // The supervisor's stderr is discarded, or it would add "Killed" to the command's.
        let script = format!(
            r#"cd "$1" || exit 1
unset OLDPWD
{terminal}
trap 'set -- "$1" "$2" stopping' TERM
exec 3>&2 2>/dev/null
(exec 2>&3 3>&-
{exports}exec {shell} -c "$2" sh)
code=$?
{ending}
exit $code"#,
            shell = os::SHELL
        );
        ([os::SHELL.into(), "-c".into(), script, "sandcastle".into(), self.cwd, self.script], outer)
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
        let ([shell, args @ ..], outer) = command.into_argv_and_env(Mechanism::Seatbelt, "MARK");
        assert!(!args.concat().contains("s3cret"));
        assert!(outer.keys().all(|name| name.starts_with(ENV_PREFIX)));
        let spawn = Spawn::new(shell, "/", outer).args(args);
        assert_eq!(
            spawn.run(Capture::default(), &Cancel::new()).await.unwrap(),
            Output { stdout: format!("/usr\n{secret}71"), stderr: String::new(), exit_code: 137 }
        );
    }
}
