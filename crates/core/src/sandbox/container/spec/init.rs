//! The container's PID 1. It must reap orphans, or each would count against `pidsLimit`.

/// Init programs, which reap orphans themselves and must be PID 1.
const INIT_PROGRAMS: [&str; 6] = ["init", "systemd", "s6-svscan", "tini", "dumb-init", "catatonit"];

/// Wraps `command` in `init.sh`. Returns `None` if it is empty or names an init program anywhere,
/// since an entrypoint script may `exec` its arguments.
pub fn wrap(command: &[String]) -> Option<Vec<String>> {
    // `ENTRYPOINT [""]` is how an image drops its base's.
    let command = command.strip_prefix(&[String::new()]).unwrap_or(command);
    let mut names = command.iter().filter_map(|word| word.rsplit('/').next());
    let has_init = names.any(|name| INIT_PROGRAMS.contains(&name));
    let shell = ["sh", "-c", include_str!("init.sh"), "sh"].map(String::from);
    (!has_init && !command.is_empty()).then(|| [&shell, command].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_own_init_stays_first() {
        let is_wrapped = |program: &str| wrap(&[program.into(), "--".into()]).is_some();
        let programs = ["sleep", "/init.sh", "/init", "/usr/bin/tini"];
        assert_eq!(programs.map(is_wrapped), [true, true, false, false]);
        assert_eq!(wrap(&["/entry.sh".into(), "/sbin/init".into()]), None);
        assert_eq!(wrap(&[]), None);
    }
}
