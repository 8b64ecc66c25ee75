//! What one sandbox may reach, and which hosts get which secret.

use std::sync::Arc;

use super::EgressOptions;
use super::address::{Destination, HostName, HostPattern};
use super::apis::{APIS, is_model_key, keys_for_other_servers};
use super::login::Login;
use super::secret::{MIN_LENGTH, Secret, Swaps};
use crate::error::Result;
use crate::process::{Env, Host};

const CLAUDE_LOGIN: &str = "CLAUDE_CODE_OAUTH_TOKEN";

#[derive(Clone, Default)]
pub struct Rules {
    allow: Vec<HostPattern>,
    /// The hosts of model APIs, whose replies are metered.
    models: Vec<HostPattern>,
    secrets: Vec<Secret>,
}

/// What a sandbox, or an agent in one, is to be given.
#[derive(Default)]
pub struct Admission {
    /// Variables, with stand-ins for the real values.
    pub env: Env,
    /// Codex's `auth.json`, with a stand-in.
    pub codex_login: Option<String>,
    /// The variables of `secrets` that have no value.
    pub unset: Vec<String>,
}

impl Rules {
    /// Takes in the secrets in `env`, and allows the API of `agent`, if there is one yet. One that
    /// `has_own_key`, in its own variables, uses that rather than the user's login.
    pub async fn admit(
        &mut self,
        options: &EgressOptions,
        host: &Host,
        agent: Option<&str>,
        mut env: Env,
        has_own_key: bool,
    ) -> Result<Admission> {
        let mut admission = Admission::default();
        add_new(&mut self.allow, &options.allow);
        for (variable, hosts) in &options.secrets {
            // The host's value must not fill a key that was blanked for this agent's server.
            if env.contains_key(variable) && keys_for_other_servers(&env).any(|it| it == variable) {
                continue;
            }
            let value =
                env.get(variable).filter(|it| !it.is_empty()).or(host.env.get(variable)).cloned();
            env.extend(value.map(|value| (variable.clone(), value)));
            let is_set = self.add_secret(variable, &env, hosts).is_some();
            admission.unset.extend((!is_set).then(|| variable.clone()));
            add_new(&mut self.allow, hosts);
            add_new(&mut self.models, if is_model_key(variable) { hosts } else { &[] });
        }
        let login = match agent.filter(|_| options.uses_login && !has_own_key) {
            Some(agent) => self.login_for(agent, host, &env).await?,
            None => None,
        };
        let mut api_hosts = Vec::new();
        for api in &APIS {
            let hosts = if agent.is_some_and(|agent| api.is_used_by(agent, &env)) {
                api.hosts(&env)
            } else {
                Vec::new()
            };
            for key in api.keys {
                self.add_secret(key, &env, &hosts);
            }
            api_hosts.extend(hosts);
        }
        add_new(&mut self.allow, &api_hosts);
        add_new(&mut self.models, &api_hosts);
        if let Some(login) = login.map(Arc::new) {
            let token = Env::from([("login".into(), login.token().await?)]);
            let stand_in = self.add_secret("login", &token, &api_hosts).map(|secret| {
                secret.login = Some(Arc::clone(&login));
                secret.stand_in.clone()
            });
            // A key would take precedence over the login.
            let keys = APIS.iter().filter(|api| api.only_agent == agent).flat_map(|api| api.keys);
            keys.for_each(|key| env.get_mut(*key).into_iter().for_each(String::clear));
            match stand_in.unwrap_or_default() {
                stand_in if login.is_codex => {
                    admission.codex_login = Some(login.codex_file(&stand_in).await)
                }
                stand_in => drop(env.insert(CLAUDE_LOGIN.into(), stand_in)),
            }
        }
        self.conceal(&mut env);
        Ok(Admission { env, ..admission })
    }

    /// The login that `agent` is to use. A fallback may have a key or a server of its own instead.
    async fn login_for(&self, agent: &str, host: &Host, env: &Env) -> Result<Option<Login>> {
        let is_set = |variable: &&str| env.get(*variable).is_some_and(|it| !it.is_empty());
        let apis = || APIS.iter().filter(|api| api.is_used_by(agent, env));
        let has_key = apis().any(|api| api.keys.iter().any(is_set));
        let earlier = Vec::from_iter(self.secrets.iter().filter(|it| it.login.is_some()));
        let is_known = |pattern: &HostPattern| earlier.iter().any(|it| it.hosts.contains(pattern));
        let mut moved = apis().filter(|api| is_set(&api.base_url)).flat_map(|api| api.hosts(env));
        // A login goes to another server only if the first agent names one, and has no key for it.
        if moved.any(|pattern| !is_known(&pattern) && (has_key || !earlier.is_empty())) {
            return Ok(None);
        }
        match Login::of(agent, host) {
            Ok(login) if earlier.is_empty() || !has_key || login.token().await.is_ok() => {
                Ok(Some(login))
            }
            Err(error) if earlier.is_empty() && !has_key => Err(error),
            _ => Ok(None),
        }
    }

    /// `None` if the variable has no value.
    fn add_secret(
        &mut self,
        variable: &str,
        env: &Env,
        hosts: &[HostPattern],
    ) -> Option<&mut Secret> {
        let value = env.get(variable).map(|it| it.trim()).filter(|it| !it.is_empty())?;
        let known = self.secrets.iter().position(|it| it.variable == variable && it.value == value);
        let at = known.unwrap_or_else(|| {
            self.secrets.push(Secret::new(variable, value));
            self.secrets.len() - 1
        });
        add_new(&mut self.secrets[at].hosts, hosts);
        Some(&mut self.secrets[at])
    }

    /// Replaces each real value, also where another variable holds it.
    pub fn conceal(&self, env: &mut Env) {
        for (variable, text) in env {
            let own =
                self.secrets.iter().find(|it| it.variable == *variable && it.value == text.trim());
            let others = self.secrets.iter().filter(|it| it.value.len() >= MIN_LENGTH);
            *text = match own {
                Some(own) => own.stand_in.clone(),
                None => others.fold(text.clone(), |text, it| text.replace(&it.value, &it.stand_in)),
            };
        }
    }

    /// Whether a file's `text` has a secret's value, or its `env` another for the same variable, or
    /// a model's key, which may be for an agent that has yet to be admitted.
    pub fn is_in(&self, text: &str, env: &Env) -> bool {
        let is_set = |variable| env.get(variable).is_some_and(|value| !value.is_empty());
        self.secrets.iter().any(|secret| text.contains(&secret.value) || is_set(&secret.variable))
            || env.keys().any(|variable| is_model_key(variable) && is_set(variable))
    }

    pub fn allows(&self, to: &Destination) -> bool {
        self.allow.iter().any(|pattern| pattern.matches(to))
    }

    /// Whether more than `*` allows it.
    pub fn lists(&self, to: &Destination) -> bool {
        self.allow.iter().any(|pattern| *pattern != HostPattern::AnyPublic && pattern.matches(to))
    }

    pub fn lists_loopback(&self) -> bool {
        let is_loopback =
            |it: &_| matches!(it, HostPattern::Exact(HostName::Address(ip), _) if ip.is_loopback());
        self.allow.iter().any(is_loopback)
    }

    pub fn is_model(&self, to: &Destination) -> bool {
        self.models.iter().any(|pattern| pattern.matches(to))
    }

    /// The hosts whose TLS is opened.
    pub fn opened(&self) -> impl Iterator<Item = &HostPattern> {
        self.secrets.iter().flat_map(|secret| &secret.hosts)
    }

    /// The secrets that `to` may get.
    pub async fn swaps(&self, to: &Destination) -> Swaps {
        let mut swaps = Swaps::default();
        for secret in self.secrets.iter().filter(|it| it.hosts.iter().any(|host| host.matches(to)))
        {
            let renewed = match &secret.login {
                Some(login) => login.token().await.ok(),
                None => None,
            };
            swaps.add(&secret.stand_in, renewed.unwrap_or_else(|| secret.value.clone()));
        }
        swaps
    }
}

fn add_new(list: &mut Vec<HostPattern>, more: &[HostPattern]) {
    for pattern in more {
        list.extend((!list.contains(pattern)).then(|| pattern.clone()));
    }
}
