//! Bubblewrap on Linux and Seatbelt on macOS: checking that they work, and running a command in one.

use std::env::consts::OS;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};

use super::policy::{Policy, SystemPaths};
use super::{bwrap, seatbelt};
use crate::error::{Error, ErrorKind};
use crate::process::shell::{is_identifier, quote};
use crate::process::{Env, Host, os};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mechanism {
    Bwrap,
    Seatbelt,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bwrap => "bwrap",
            Self::Seatbelt => "seatbelt",
        }
    }

    /// The operating system that has it, as [`std::env::consts::OS`] spells that.
    pub fn os(self) -> &'static str {
        match self {
            Self::Bwrap => "linux",
            Self::Seatbelt => "macos",
        }
    }

    /// The arguments of the confining program, up to the command that it runs.
    pub(super) fn args(self, policy: &Policy, on_terminal: bool) -> Vec<OsString> {
        match self {
            Self::Bwrap => bwrap::args(policy, on_terminal),
            Self::Seatbelt => seatbelt::args(policy),
        }
    }
}

/// The kernel of macOS 14.
const OLDEST_DARWIN: u32 = 23;

#[derive(Debug, Clone, PartialEq)]
pub struct Unavailable {
    reason: String,
    fix_command: Option<String>,
}

impl Unavailable {
    fn because(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), fix_command: None }
    }
}

impl From<Unavailable> for Error {
    fn from(Unavailable { reason, fix_command }: Unavailable) -> Self {
        let advice = match &fix_command {
            Some(command) => format!("To fix it, run:\n  {command}"),
            None => "docker() and podman() can sandbox the agent instead.".into(),
        };
        Self::new(
            ErrorKind::NativeSandboxUnavailable { fix_command },
            format!("{reason}\n{advice}"),
        )
    }
}

pub fn check_bwrap(host: &Host) -> Result<(PathBuf, SystemPaths), Unavailable> {
    if OS != "linux" {
        return Err(Unavailable::because("bwrap() needs Linux or WSL2. On macOS, use seatbelt()."));
    }
    let program = host.which("bwrap").ok_or_else(|| {
        let release = fs::read_to_string("/etc/os-release")
            .or_else(|_| fs::read_to_string("/usr/lib/os-release"));
        Unavailable {
            reason: "bwrap() needs Bubblewrap, and `bwrap` isn't on PATH.".into(),
            fix_command: install_command(&release.unwrap_or_default()).map(Into::into),
        }
    })?;
    let (root, command) = (["--ro-bind", "/", "/"], [os::SHELL, "-c", ":"]);
    let args = [&bwrap::ISOLATION[..], &root, &bwrap::KERNEL_FOLDERS, &command].concat();
    let attempt = || {
        probe(&program, &args).map_err(|stderr| Unavailable {
            fix_command: apparmor_command(&program, &stderr),
            reason: format!("bwrap() can't start a sandbox: {stderr}"),
        })
    };
    // Binding `/` fails if any mount below it vanishes meanwhile, as when a container stops.
    let retries = ConstantBuilder::new().with_delay(Duration::ZERO).with_max_times(2);
    attempt.retry(retries).when(|failure| failure.fix_command.is_none()).call()?;
    Ok((
        program,
        SystemPaths { system: bwrap::SYSTEM.map(Into::into).into(), hidden: &bwrap::HIDDEN },
    ))
}

pub fn check_seatbelt() -> Result<(PathBuf, SystemPaths), Unavailable> {
    check_macos(OS, &os::kernel_release())?;
    let program = PathBuf::from(seatbelt::PROGRAM);
    probe(&program, &["-p", "(version 1) (allow default)", "/usr/bin/true"]).map_err(|stderr| {
        Unavailable::because(format!(
            "sandbox-exec failed, as it does inside another sandbox: {stderr}"
        ))
    })?;
    let mut system = Vec::from(seatbelt::SYSTEM.map(PathBuf::from));
    // `/usr/bin/git` starts the real one from there, which in Xcode loads frameworks beside it.
    let developer = probe(Path::new("/usr/bin/xcode-select"), &["-p"]).ok();
    system.extend(developer.map(|folder| match folder.strip_suffix("/Contents/Developer") {
        Some(app) => app.into(),
        None => PathBuf::from(folder),
    }));
    Ok((program, SystemPaths { system, hidden: &seatbelt::HIDDEN }))
}

fn check_macos(os: &str, kernel: &str) -> Result<(), Unavailable> {
    if os != "macos" {
        return Err(Unavailable::because("seatbelt() needs macOS. On Linux, use bwrap()."));
    }
    match kernel.split('.').next().and_then(|major| major.parse::<u32>().ok()) {
        Some(OLDEST_DARWIN..) => Ok(()),
        _ => Err(Unavailable::because(format!(
            "seatbelt() needs macOS 14 or later, and this is Darwin {kernel}."
        ))),
    }
}

/// Runs a program, and returns its stdout or why it failed.
fn probe(program: &Path, args: &[&str]) -> Result<String, String> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    match Command::new(program).args(args).env_clear().current_dir("/").output() {
        Ok(output) if output.status.success() => Ok(text(&output.stdout)),
        Ok(output) if output.stderr.is_empty() => Err(output.status.to_string()),
        Ok(output) => Err(text(&output.stderr)),
        Err(error) => Err(format!("cannot start {}: {error}", program.display())),
    }
}

fn install_command(os_release: &str) -> Option<&'static str> {
    let field = |key| os_release.lines().find_map(|line| line.strip_prefix(key));
    let ids = ["ID=", "ID_LIKE="].into_iter().filter_map(field);
    ids.flat_map(|ids| ids.split([' ', '"', '\''])).find_map(|id| match id {
        "debian" | "ubuntu" => Some("sudo apt install bubblewrap"),
        "fedora" | "rhel" | "centos" => Some("sudo dnf install bubblewrap"),
        "arch" => Some("sudo pacman -S bubblewrap"),
        "alpine" => Some("sudo apk add bubblewrap"),
        _ if id.contains("suse") || id == "sles" => Some("sudo zypper install bubblewrap"),
        _ => None,
    })
}

/// Ubuntu lets only programs with an AppArmor profile make user namespaces.
fn apparmor_command(program: &Path, stderr: &str) -> Option<String> {
    let stderr = stderr.to_lowercase();
    ["namespace", "uid map"].iter().any(|sign| stderr.contains(sign)).then(|| {
        let program = fs::canonicalize(program).unwrap_or_else(|_| program.into());
        let profile = quote(&format!(
            "abi <abi/4.0>, profile bwrap \"{}\" flags=(unconfined) {{ userns, }}",
            program.display()
        ));
        let file = "/etc/apparmor.d/bwrap";
        format!("echo {profile} | sudo tee {file} && sudo apparmor_parser -r {file}")
    })
}

const ENV_PREFIX: &str = "SANDCASTLE_HELD_";

/// Bash exits if a script assigns one of these.
const READ_ONLY: [&str; 6] = ["BASHOPTS", "BASH_VERSINFO", "EUID", "PPID", "SHELLOPTS", "UID"];

/// Variables travel in the environment, never in argv, and under prefixed names until they are
/// inside. Otherwise `LD_PRELOAD` could make the confining program load a file that the sandbox wrote.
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

    #[test]
    fn the_installer_is_that_of_the_nearest_known_relative() {
        let releases = [
            "VERSION_ID=1\nID=linuxmint\nID_LIKE=\"ubuntu debian\"",
            "ID_LIKE='rhel fedora'\nID=\"rocky\"",
            "ID=opensuse-leap",
            "ID=nixos",
        ];
        let installer = |release| install_command(release)?.split(' ').nth(1);
        assert_eq!(releases.map(installer), [Some("apt"), Some("dnf"), Some("zypper"), None]);
    }

    #[cfg(target_os = "linux")]
    #[test]
    fn one_failed_probe_does_not_make_bwrap_unavailable() {
        let scratch = crate::testing::Scratch::new("");
        scratch.sh(r#"printf '#!/bin/sh\n! mkdir "$0.tried"\n' >bwrap && chmod +x bwrap"#);
        let folder = scratch.path("");
        let host = crate::testing::host(&folder, &[("PATH", folder.to_str().unwrap())]);
        assert_eq!(check_bwrap(&host).unwrap().0, scratch.path("bwrap"));
        assert!(scratch.path("bwrap.tried").is_dir());
    }

    #[test]
    fn seatbelt_needs_macos_14() {
        let hosts = [("macos", "23.0.0"), ("macos", "22.6.0"), ("macos", ""), ("linux", "30.1")];
        let is_fit = hosts.map(|(os, kernel)| check_macos(os, kernel).is_ok());
        assert_eq!(is_fit, [true, false, false, false]);
    }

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
