//! Checks which keys a run would get. Only their names are ever returned.

use std::collections::BTreeSet;
use std::path::Path;

use sandcastle_core::agent::catalog::CatalogEntry;
use sandcastle_core::error::Result;
use sandcastle_core::process::Host;
use sandcastle_core::prompt::dotenv;

use crate::diagnostic::Diagnostic;
use crate::scripts::Scripts;

const ENV_FILE: &str = ".sandcastle/.env";

pub struct Keys<'a> {
    host: &'a Host,
    /// The variables of `.env` that have a value, there or in the host's environment.
    set: BTreeSet<String>,
    /// The variables that `.env` or `.env.example` lists.
    named: BTreeSet<String>,
}

impl<'a> Keys<'a> {
    pub async fn read(host: &'a Host, root: &Path) -> Result<Self> {
        // A stray line of a pasted secret can look like a name, so only upper-case names count.
        let is_name = |name: &String| {
            name.len() <= 64
                && name.starts_with(|c: char| c.is_ascii_uppercase())
                && name.chars().all(|c| matches!(c, 'A'..='Z' | '0'..='9' | '_'))
        };
        let file = root.join(ENV_FILE);
        let set = dotenv::load(&file, host).await?.into_keys().filter(is_name).collect();
        let mut named = dotenv::read(&file).await?;
        named.extend(dotenv::read(&file.with_extension("example")).await.unwrap_or_default());
        Ok(Self { host, set, named: named.into_keys().filter(is_name).collect() })
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.set.contains(name)
    }

    pub fn check(
        &self,
        agents: &[&CatalogEntry],
        is_on_host: bool,
        scripts: &Scripts,
    ) -> Vec<Diagnostic> {
        let checks = agents.iter().map(|agent| self.check_agent(agent, is_on_host, scripts));
        checks.chain(self.check_others(agents)).collect()
    }

    /// An agent that `is_on_host` also gets the host's variables, and has the user's own login.
    fn check_agent(&self, agent: &CatalogEntry, is_on_host: bool, scripts: &Scripts) -> Diagnostic {
        let (title, mut keys) = (agent.title, agent.keys.iter().copied());
        if let Some(key) = keys.clone().find(|key| self.set.contains(*key)) {
            return Diagnostic::ok("key", format!("{key} is set for {title}, through {ENV_FILE}"));
        }
        let exported = keys.clone().find(|key| self.host.var(key).is_some());
        let (detail, fix) = match exported {
            Some(key) if is_on_host => {
                return Diagnostic::ok(
                    "key",
                    format!("{key} is set for {title}, in the environment"),
                );
            }
            Some(key) => (
                format!(
                    "{key} is in the environment, but a sandbox gets only what {ENV_FILE} names"
                ),
                format!("Add the line `{key}=` to {ENV_FILE}."),
            ),
            None => (
                format!("{title} has no key"),
                format!("Set {} in {ENV_FILE}.", agent.keys.join(" or ")),
            ),
        };
        let exception = if is_on_host {
            "if the agent is logged in"
        } else if keys.any(|key| scripts.contains(key)) {
            "if your script passes it"
        } else if self.set.iter().any(|key| key.ends_with("_API_KEY")) {
            "if the model takes one of your other keys"
        } else {
            return Diagnostic::failed("key", detail, fix);
        };
        Diagnostic::warning("key", detail, format!("{fix} It is not needed {exception}."))
    }

    /// Checks the variables that are not keys of `agents`.
    fn check_others(&self, agents: &[&CatalogEntry]) -> Vec<Diagnostic> {
        let is_agent_key = |key: &&str| agents.iter().any(|agent| agent.keys.contains(key));
        let others = self.named.iter().map(String::as_str).filter(|key| !is_agent_key(key));
        let (set, unset): (Vec<_>, Vec<_>) = others.partition(|key| self.set.contains(*key));
        let mut checks = Vec::new();
        if !set.is_empty() {
            checks.push(Diagnostic::ok("variables", format!("set: {}", set.join(", "))));
        }
        if !unset.is_empty() {
            let fix =
                format!("Give each a value in {ENV_FILE}, or leave it empty there and export it.");
            checks.push(Diagnostic::warning(
                "variables",
                format!("not set: {}", unset.join(", ")),
                fix,
            ));
        }
        checks
    }
}
