//! The hosts that the project's install needs, for `egress.allow`. They are learnt from its package
//! manager and its lock files, so a company's mirror is among them.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use sandcastle_core::cancel::Timeout;
use sandcastle_core::egress::HostPattern;
use sandcastle_core::run::Caller;

use super::package::Package;
use crate::external::ExternalCommand;

const TIMEOUT: Timeout = Timeout::seconds(15.0);

const FILES: [&str; 12] = [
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
];

/// A URL that packages come from. The same files also name authors' pages, for funding.
const SOURCE: &str = r#"(?im)(?:registry|registryServer|resolved|resolution|tarball|remote|^url =|\{ url =|@|^ {4}"[^"]+": \["[^"]+",)["']?[:= ]*["']?(?:git\+)?(?:https?://)(?:[^/@\s"']*@)?([^/\s"'?\#]+)"#;

pub async fn install_hosts(caller: &Caller, package: &Package) -> Vec<String> {
    let read = |name| fs::read(caller.host.cwd.join(name)).unwrap_or_default();
    let mut text = String::from_utf8_lossy(&FILES.map(read).join(&b'\n')).into_owned();
    // A container has neither the user's own settings nor this machine's.
    let bare = ["--userconfig=.no-user-config", "--globalconfig=.no-global-config"];
    let queries = [(package.manager.name, &[][..]), ("npm", &bare)];
    for (program, flags) in queries.into_iter().filter(|_| package.has_manifest()) {
        let Ok(command) = ExternalCommand::find(caller, program) else { continue };
        let output = command.args(["config", "get", "registry"]).args(flags).output(TIMEOUT).await;
        text.extend(output.map(|output| format!("\nregistry={}", output.stdout.trim())));
    }
    hosts_in(&text)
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
registry=https://${HOST}/"#;
        let expected = "10.0.0.5:4873 a.example:8443 b.example c.example d.example e.example f.example g.example";
        assert_eq!(hosts_in(text).join(" "), expected);
    }
}
