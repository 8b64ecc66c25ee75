//! A command with its folder and variables, as shell code to send to a pod.

use crate::process::shell::{is_identifier, quote};
use crate::process::{Env, ProcessTree};
use crate::sandbox::kubernetes::manifest::INIT_SCRIPT_VARIABLE;

pub struct PodProgram {
    pub tree: ProcessTree,
    /// Joins `tree`, enters the folder and exports the variables. Its last line is an `exec`.
    pub script: String,
}

impl PodProgram {
    pub fn new(argv: &[impl AsRef<str>], cwd: &str, env: &Env) -> Self {
        let tree = ProcessTree::unique();
        let (mark, rlimit, cwd) = (tree.mark(), tree.rlimit(&Env::new()), quote(cwd));
        let mut script = format!(
            "{{ ulimit -S -x {rlimit} || ulimit -S -w {rlimit}; }} 2>/dev/null\n\
             export {mark}=1\ncd {cwd} || exit 126\nunset {INIT_SCRIPT_VARIABLE}\n"
        );
        // A shell can export only identifiers. `command` survives a read-only variable.
        for (name, value) in env.iter().filter(|(name, _)| is_identifier(name)) {
            script += &format!("command export {name}={}\n", quote(value));
        }
        let argv: Vec<_> = argv.iter().map(|arg| quote(arg.as_ref())).collect();
        Self { script: format!("{script}exec {}", argv.join(" ")), tree }
    }

    /// An internal command, which needs neither the workspace nor the sandbox's variables.
    pub fn helper(command: &str) -> Self {
        Self::new(&["/bin/sh", "-c", command], "/", &Env::new())
    }
}
