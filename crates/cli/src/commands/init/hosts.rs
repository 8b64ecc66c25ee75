//! The hosts that the project's install needs, for `egress.allow`. They are learnt from its package
//! manager and its lock files, so a company's mirror is among them.

use std::collections::BTreeSet;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_util::future::join_all;
use regex::Regex;
use sandcastle_core::cancel::Timeout;
use sandcastle_core::egress::HostPattern;
use sandcastle_core::run::Caller;

use super::package::Package;
use crate::external::ExternalCommand;

const TIMEOUT: Timeout = Timeout::seconds(15.0);

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(2);

const FILES: [&str; 15] = [
    ".npmrc",
    ".yarnrc",
    ".yarnrc.yml",
    "bunfig.toml",
    "package-lock.json",
    "npm-shrinkwrap.json",
    "pnpm-lock.yaml",
    "yarn.lock",
    "bun.lock",
    "uv.lock",
    "poetry.lock",
    "Gemfile.lock",
    ".cargo/config.toml",
    "requirements.txt",
    "pyproject.toml",
];

/// A URL that packages come from. The same files also name authors' pages, for funding.
const SOURCE: &str = r#"(?im)(?:registry|registryServer|index|index-url|resolved|resolution|tarball|remote|^url =|\{ url =|@|^ {4}"[^"]+": \["[^"]+",)["']?[:= ]*["']?(?:git\+|sparse\+)?(?:https?://)(?:[^/@\s"']*@)?([^/\s"'?\#]+)"#;

pub async fn install_hosts(caller: &Caller, package: &Package) -> Vec<String> {
    let read = |name| fs::read(caller.host.cwd.join(name)).unwrap_or_default();
    let mut text = String::from_utf8_lossy(&FILES.map(read).join(&b'\n')).into_owned();
    let addresses = join_all(hosts_in(&text).into_iter().map(private_addresses)).await.concat();
    // A container has neither the user's own settings nor this machine's.
    let bare = ["--userconfig=.no-user-config", "--globalconfig=.no-global-config"];
    let queries = [(package.manager.name, &[][..]), ("npm", &bare)];
    for (program, flags) in queries.into_iter().filter(|_| package.has_manifest()) {
        let Ok(command) = ExternalCommand::find(caller, program) else { continue };
        let output = command.args(["config", "get", "registry"]).args(flags).output(TIMEOUT).await;
        text.extend(output.map(|output| format!("\nregistry={}", output.stdout.trim())));
    }
    [hosts_in(&text), addresses].concat()
}

/// A company's mirror may have a private address, which must be listed beside its name.
async fn private_addresses(host: String) -> Vec<String> {
    let target = if host.contains(':') { host.clone() } else { format!("{host}:443") };
    let found = tokio::time::timeout(LOOKUP_TIMEOUT, tokio::net::lookup_host(target)).await;
    private_entries(&host, found.into_iter().flatten().flatten())
}

fn private_entries(host: &str, found: impl Iterator<Item = SocketAddr>) -> Vec<String> {
    let private = found.filter(|it| matches!(it.ip(), IpAddr::V4(ip) if ip.is_private()));
    private.map(|it| it.to_string()).filter(|it| it != host).collect()
}

fn hosts_in(text: &str) -> Vec<String> {
    let Ok(source) = Regex::new(SOURCE) else { return Vec::new() };
    let hosts =
        BTreeSet::from_iter(source.captures_iter(text).map(|found| found[1].to_lowercase()));
    hosts
        .into_iter()
        .filter(|host| !host.contains('*') && HostPattern::parse(host).is_ok())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sources_are_found_and_neither_logins_nor_funding_pages() {
        let text = r#"@acme:registry=https://me:hunter2@a.example:8443/npm/
      "resolved": "https://b.example/x/-/x-1.0.0.tgz",
      "funding": { "url": "https://sponsor.example/me" }
  resolved "https://c.example/x.tgz#1"
    resolution: {tarball: https://d.example/x.tgz}
npmRegistryServer: "http://10.0.0.5:4873"
    "x": ["x@1.0.0", "https://e.example/x.tgz", {}],
sdist = { url = "https://f.example/x.tar.gz" }
  remote: https://g.example/
index = "sparse+https://h.example/index/"
--extra-index-url https://i.example/simple
registry=https://${HOST}/"#;
        let expected = "10.0.0.5:4873 a.example:8443 b.example c.example d.example e.example f.example g.example h.example i.example";
        assert_eq!(hosts_in(text).join(" "), expected);
    }

    #[test]
    fn a_mirrors_private_address_is_listed_and_no_other() {
        let found = ["10.0.0.5:443", "127.0.0.1:443", "169.254.0.1:443", "192.0.2.1:443"];
        let found = || found.iter().map(|it| it.parse().unwrap());
        assert_eq!(private_entries("mirror.example", found()), ["10.0.0.5:443"]);
        assert!(private_entries("10.0.0.5:443", found()).is_empty());
    }
}
