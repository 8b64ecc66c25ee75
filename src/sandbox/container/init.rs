//! The container's first process. It must reap orphans, or each would count against `pidsLimit`.

/// Programs that reap, and that must be the first process to work.
const INIT_PROGRAMS: [&str; 6] = ["init", "systemd", "s6-svscan", "tini", "dumb-init", "catatonit"];

/// What to start in place of `command`, unless that is an init program or is missing.
pub fn around(command: &[String]) -> Option<Vec<String>> {
    let program = command.first()?.rsplit('/').next()?;
    let shell = ["sh", "-c", include_str!("init.sh"), "sh"].map(String::from);
    (!INIT_PROGRAMS.contains(&program)).then(|| [&shell, command].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_images_own_init_stays_first() {
        let is_wrapped = |program: &str| around(&[program.into(), "--".into()]).is_some();
        let programs = ["sleep", "/init.sh", "/init", "/usr/bin/tini"];
        assert_eq!(programs.map(is_wrapped), [true, true, false, false]);
        assert_eq!(around(&[]), None);
    }
}
