//! Killing leftover `conmon` processes. Podman keeps one for five minutes after each command, to
//! store its exit code, even when the container is gone. A long job would leave hundreds behind.

use crate::process::kill_by_argv;

/// Kills the monitors of a container that has been removed.
pub async fn kill_monitors(container: &str) {
    let container = container.to_owned();
    let ending = move || kill_by_argv(|argv| is_monitor(argv, &container));
    tokio::task::spawn_blocking(ending).await.ok();
}

fn is_monitor(argv: &str, container: &str) -> bool {
    let argv: Vec<_> = argv.split('\0').collect();
    argv.first().is_some_and(|program| program.ends_with("/conmon"))
        && argv.contains(&"--exit-delay")
        && argv.windows(2).any(|pair| pair == ["-n", container])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_waiting_monitors_of_that_container_match() {
        let matches = |argv: &str| is_monitor(&argv.replace(' ', "\0"), "box");
        assert!(matches("/usr/bin/conmon -n box -e --exit-delay 300"));
        assert!(!matches("/usr/bin/conmon -n box2 -e --exit-delay 300"));
        assert!(!matches("/usr/bin/conmon -n box"));
        assert!(!matches("/usr/bin/grep -n box --exit-delay"));
    }
}
