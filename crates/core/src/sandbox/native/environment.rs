//! The environment variables that a native sandbox sets.

use crate::process::{Env, Host};
use crate::sandbox::{HOME, SandboxInfo};

/// Variables that describe the sandbox, and so override all others.
pub fn forced(info: &SandboxInfo, search_path: String) -> Env {
    let mut env = Env::from([
        ("HOME".into(), info.home.as_deref().unwrap_or(HOME).into()),
        ("TMPDIR".into(), info.tmp.as_deref().unwrap_or("/tmp").into()),
        ("PATH".into(), search_path),
    ]);
    // On macOS Claude Code ignores `TMPDIR` in favour of `/tmp`, which is not writable.
    env.extend(info.tmp.clone().map(|tmp| ("CLAUDE_CODE_TMPDIR".into(), tmp)));
    env
}

/// The host's terminal and locale variables, for an interactive session.
pub fn of_terminal(host: &Host) -> Env {
    let names = ["TERM", "COLORTERM", "NO_COLOR", "LANG", "LC_ALL", "LC_CTYPE"];
    names.iter().filter_map(|&name| Some((name.into(), host.var(name)?.into()))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claude_code_is_sent_to_a_temporary_folder_that_has_moved() {
        let moved = SandboxInfo { tmp: Some("/private/t".into()), ..SandboxInfo::default() };
        assert_eq!(forced(&moved, String::new())["CLAUDE_CODE_TMPDIR"], "/private/t");
        assert!(!forced(&SandboxInfo::default(), String::new()).contains_key("CLAUDE_CODE_TMPDIR"));
    }
}
