//! Bubblewrap on Linux and Seatbelt on macOS: checking that they work, and wrapping a command.

use std::env::consts::OS;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::time::Duration;

use backon::{BlockingRetryable, ConstantBuilder};

use super::resolve::real_path;
use super::{bwrap, seatbelt};
use crate::error::{Error, ErrorKind};
use crate::process::shell::{is_identifier, quote};
use crate::process::{Env, Host, os};
use crate::sandbox::Exec;

/// The kernel of macOS 14.
const OLDEST_DARWIN: u32 = 23;

const ENV_PREFIX: &str = "SANDCASTLE_HELD_";

/// Bash exits if a script assigns one of these.
const READ_ONLY: [&str; 6] = ["BASHOPTS", "BASH_VERSINFO", "EUID", "PPID", "SHELLOPTS", "UID"];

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

    /// The first call blocks while it checks the host, since `bwrap()` must throw synchronously.
    pub(super) fn check(self, host: &Host) -> Result<&'static Installation, Error> {
        static BWRAP: OnceLock<Result<Installation, Unavailable>> = OnceLock::new();
        static SEATBELT: OnceLock<Result<Installation, Unavailable>> = OnceLock::new();
        let checked = match self {
            Self::Bwrap => BWRAP.get_or_init(|| check_bwrap(host)),
            Self::Seatbelt => SEATBELT.get_or_init(check_seatbelt),
        };
        checked.as_ref().map_err(Unavailable::to_error)
    }

    /// The argv that runs `exec` under `supervise.sh`, and the confining program's variables.
    ///
    /// Variables travel in the environment, never in argv, and under prefixed names until they are
    /// inside. Otherwise `LD_PRELOAD` could make that program load a file that the sandbox wrote.
    pub(super) fn wrap(self, exec: &Exec, cwd: &str, mark: &str, tty: bool) -> (Vec<String>, Env) {
        let (mut exports, mut outer) = (format!("export {mark}=1\n"), Env::new());
        for (name, value) in &exec.env {
            let mut outer_name = name.clone();
            if is_identifier(name) && !READ_ONLY.contains(&name.as_str()) {
                outer_name.insert_str(0, ENV_PREFIX);
                exports += &format!("export {name}=\"${outer_name}\"; unset {outer_name}\n");
            }
            outer.insert(outer_name, value.clone());
        }
        let shell = [os::SHELL, "-c", include_str!("supervise.sh"), "sandcastle"];
        let streams = if tty { "terminal" } else { "pipes" };
        let args = [cwd, &exec.command, &exports, self.name(), streams];
        (shell.into_iter().chain(args).map(String::from).collect(), outer)
    }
}

/// A confining program that works on this host.
#[derive(Debug)]
pub struct Installation {
    pub program: PathBuf,
    /// The host paths that every sandbox can read, and those that none may.
    pub system: Vec<PathBuf>,
    pub hidden: &'static [&'static str],
}

#[derive(Debug)]
struct Unavailable {
    reason: String,
    fix_command: Option<String>,
}

impl Unavailable {
    fn because(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), fix_command: None }
    }

    fn to_error(&self) -> Error {
        let advice = match &self.fix_command {
            Some(command) => format!("To fix it, run:\n  {command}"),
            None => "docker() and podman() can sandbox the agent instead.".into(),
        };
        let kind = ErrorKind::NativeSandboxUnavailable { fix_command: self.fix_command.clone() };
        Error::new(kind, format!("{}\n{advice}", self.reason))
    }
}

fn check_bwrap(host: &Host) -> Result<Installation, Unavailable> {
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
    let system = bwrap::SYSTEM.iter().chain([&bwrap::RESOLV_CONF]).map(PathBuf::from).collect();
    Ok(Installation { program, system, hidden: &bwrap::HIDDEN })
}

fn check_seatbelt() -> Result<Installation, Unavailable> {
    check_macos(OS, &os::kernel_release())?;
    let program = PathBuf::from(seatbelt::PROGRAM);
    if let Err(stderr) = probe(&program, &["-p", "(version 1) (allow default)", "/usr/bin/true"]) {
        let reason = format!("sandbox-exec failed, as it does inside another sandbox: {stderr}");
        return Err(Unavailable::because(reason));
    }
    let mut system = Vec::from(seatbelt::SYSTEM.map(PathBuf::from));
    // `/usr/bin/git` starts the real one from there, which in Xcode loads frameworks beside it.
    if let Ok(folder) = probe(Path::new("/usr/bin/xcode-select"), &["-p"]) {
        system.push(folder.strip_suffix("/Contents/Developer").unwrap_or(&folder).into());
    }
    Ok(Installation { program, system, hidden: &seatbelt::HIDDEN })
}

fn check_macos(os: &str, kernel: &str) -> Result<(), Unavailable> {
    if os != "macos" {
        return Err(Unavailable::because("seatbelt() needs macOS. On Linux, use bwrap()."));
    }
    let major = kernel.split('.').next().and_then(|major| major.parse().ok());
    let reason = format!("seatbelt() needs macOS 14 or later, and this is Darwin {kernel}.");
    if major >= Some(OLDEST_DARWIN) { Ok(()) } else { Err(Unavailable::because(reason)) }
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
        let name = format!("profile bwrap \"{}\"", real_path(program).display());
        let profile = quote(&format!("abi <abi/4.0>, {name} flags=(unconfined) {{ userns, }}"));
        let file = "/etc/apparmor.d/bwrap";
        format!("echo {profile} | sudo tee {file} && sudo apparmor_parser -r {file}")
    })
}

#[cfg(test)]
#[cfg(unix)]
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
        assert_eq!(check_bwrap(&host).unwrap().program, scratch.path("bwrap"));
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
        let exec = Exec { env, ..Exec::new(command) };
        let (mut args, outer) = Mechanism::Seatbelt.wrap(&exec, "/usr", "MARK", false);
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
