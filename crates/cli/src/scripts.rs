//! Finding a project's agents and sandboxes in its scripts, which are scanned and never run.

use std::fs;
use std::path::Path;

use regex::{Captures, Regex};
use sandcastle_core::agent::catalog::{AGENTS, CatalogEntry};
use sandcastle_core::egress::{EgressOptions, HostPattern};
use sandcastle_core::error::{Error, Result};
use sandcastle_core::sandbox::container::default_image_name;

use crate::sandboxes::{BUILTIN_SANDBOXES, SandboxRef, SandboxSettings};

/// The code in `.sandcastle/`, without comments.
pub struct Scripts(String);

impl Scripts {
    pub fn read(config_root: &Path) -> Self {
        let entries = fs::read_dir(config_root.join(".sandcastle")).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        let extensions = ["ts", "mts", "cts", "js", "mjs", "cjs"].map(|it| Some(it.as_ref()));
        paths.retain(|path| extensions.contains(&path.extension()) && path.is_file());
        paths.sort();
        let texts = paths.iter().filter_map(|path| fs::read_to_string(path).ok());
        Self(texts.map(|text| without_comments(&text) + "\n").collect())
    }

    pub fn agents(&self) -> Vec<&'static CatalogEntry> {
        let is_meant = |it: &CatalogEntry| it.acp_args.is_none() || self.acp_command(it).is_some();
        AGENTS.iter().filter(|agent| self.calls(agent.factory) && is_meant(agent)).collect()
    }

    fn acp_command(&self, agent: &CatalogEntry) -> Option<String> {
        self.values("command").find(|command| first_word(command) == agent.program)
    }

    pub fn sandboxes(&self) -> Vec<SandboxRef> {
        BUILTIN_SANDBOXES.into_iter().filter(|builtin| self.calls(builtin.factory())).collect()
    }

    pub fn model(&self, agent: &CatalogEntry) -> Option<String> {
        if agent.acp_args.is_some() {
            let words = shlex::split(&self.acp_command(agent)?)?;
            return words.into_iter().skip_while(|word| word != "--model" && word != "-m").nth(1);
        }
        self.code_after(agent.factory, '(').find_map(|argument| self.string(argument))
    }

    /// `image` overrides the image that the scripts name.
    pub fn settings(&self, config_root: &Path, image: Option<String>) -> SandboxSettings {
        let option = |key| self.values(key).next();
        let image = image.or_else(|| option("imageName"));
        SandboxSettings {
            is_default_image: image.is_none(),
            context: option("context"),
            namespace: option("namespace"),
            image: image.unwrap_or_else(|| default_image_name(&config_root.to_string_lossy())),
            uid: self.code_after("containerUid", ':').find_map(|at| first_word(at).parse().ok()),
        }
    }

    /// Each string that is given to the option `key`.
    pub fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = String> {
        self.code_after(key, ':').filter_map(|at| self.string(at))
    }

    /// The `egress` option, as far as it is written out: what can't be read is left out, and so refused.
    pub fn egress(&self) -> Result<Option<EgressOptions>> {
        let unread = |key: &str| {
            Error::plain(format!(
                "Can't read the script's {key}. Write it out there, or run the script."
            ))
        };
        let mut objects = self.objects("egress").peekable();
        if objects.peek().is_none() {
            return Ok(None);
        }
        objects.flatten().next().ok_or_else(|| unread("egress"))?;
        let hosts = |list: &str| -> Result<Vec<_>> {
            let items = list.split(']').next().unwrap_or_default().split(['[', ',']);
            items
                .filter_map(|item| self.string(item.trim()))
                .map(|it| HostPattern::parse(&it))
                .collect()
        };
        let allow =
            self.code_after("allow", ':').find(|it| it.starts_with('[')).map(hosts).transpose()?;
        let uses_login = self.code_after("login", ':').any(|it| first_word(it) == "true");
        let mut egress =
            EgressOptions { allow: allow.unwrap_or_default(), uses_login, ..Default::default() };
        for object in self.objects("secrets") {
            let unread = || unread("egress.secrets");
            let members = object.and_then(|it| it.split('}').next()).ok_or_else(unread)?;
            for member in members.split_inclusive(']').filter(|it| it.contains(is_word_char)) {
                let (name, list) =
                    member.split_once(':').filter(|it| it.1.contains('[')).ok_or_else(unread)?;
                egress.secrets.insert(name.trim_matches(|c| !is_word_char(c)).into(), hosts(list)?);
            }
        }
        Ok(Some(egress))
    }

    pub fn imports(&self, package: &str) -> bool {
        let mut names = self.0.split("from").skip(1).filter_map(|code| literal(code.trim_start()));
        names.any(|name| name == package || name.starts_with(&format!("{package}/")))
    }

    pub fn contains(&self, word: &str) -> bool {
        self.0.contains(word)
    }

    pub fn calls(&self, function: &str) -> bool {
        self.code_after(function, '(').next().is_some()
    }

    /// The code after each occurrence of `word` and then `punctuation`.
    fn code_after<'a>(&'a self, word: &'a str, punctuation: char) -> impl Iterator<Item = &'a str> {
        let splits = self.0.match_indices(word).map(|(at, _)| self.0.split_at(at));
        let uses = splits.filter(|(before, _)| !before.ends_with(is_word_char));
        let rests =
            uses.map(|(_, code)| code[word.len()..].trim_start_matches(['"', '\'']).trim_start());
        rests.filter_map(move |rest| Some(rest.strip_prefix(punctuation)?.trim_start()))
    }

    /// For each use of the option `key`, the code inside its object, if that is written out there or in a constant.
    fn objects<'a>(&'a self, key: &'a str) -> impl Iterator<Item = Option<&'a str>> {
        let shorthand = self.0.split(['{', ',', '}']).map(str::trim).filter(move |it| *it == key);
        self.code_after(key, ':').chain(shorthand).map(|code| {
            let constant = Some(first_word(code)).filter(|name| !name.is_empty());
            code.strip_prefix('{')
                .or_else(|| self.code_after(constant?, '=').find_map(|it| it.strip_prefix('{')))
        })
    }

    /// The string that `code` starts with: a literal, or a constant that is set to one.
    fn string(&self, code: &str) -> Option<String> {
        let constant = Some(first_word(code)).filter(|name| !name.is_empty());
        literal(code).or_else(|| self.code_after(constant?, '=').find_map(literal))
    }
}

fn is_word_char(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '$')
}

fn first_word(code: &str) -> &str {
    code.split(|c| !is_word_char(c)).next().unwrap_or_default()
}

fn literal(code: &str) -> Option<String> {
    let quote = code.chars().next().filter(|c| matches!(c, '"' | '\'' | '`'))?;
    let (text, _) = code[1..].split_once(quote)?;
    (!text.is_empty() && !text.contains(['\\', '\n']) && !text.contains("${")).then(|| text.into())
}

/// Matches strings and escapes too, since `//` in those starts no comment. An unclosed `"` or `'`
/// ends with its line, which limits the harm of a quote in a regular expression.
const TOKEN: &str = r#"(?s)\\.|"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?|`(?:\\.|[^`\\])*`?|//[^\n]*|/\*.*?(?:\*/|$)"#;

fn without_comments(source: &str) -> String {
    #[expect(clippy::expect_used, reason = "the pattern is a constant")]
    let tokens = Regex::new(TOKEN).expect("a valid pattern");
    let keep = |it: &Captures| if it[0].starts_with('/') { "\n" } else { &it[0] }.to_owned();
    tokens.replace_all(source, keep).into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sandcastle_core::testing::seeded;

    use super::*;

    #[test]
    pub fn calls_count_and_comments_do_not() {
        let scripts = Scripts(without_comments(
            r#"const MODEL = 'gpt-9'; // or cursor("x")
            /* podman() */ api(); fetch("http://a\"", sandcastle.codex(MODEL));
            claudeCode(`${model}`); docker ({ imageName: "mine:1", containerUid: 7 });"#,
        ));
        let agents: Vec<_> = scripts.agents().iter().map(|a| (a.name, scripts.model(a))).collect();
        assert_eq!(agents, [("claude-code", None), ("codex", Some("gpt-9".into()))]);
        assert_eq!(scripts.sandboxes().iter().map(|k| k.name()).collect::<Vec<_>>(), ["docker"]);
        let SandboxSettings { image, uid, .. } = scripts.settings(Path::new("/a"), None);
        assert_eq!((&*image, uid), ("mine:1", Some(7)));
    }

    #[test]
    fn egress_is_read_or_refused_and_never_dropped() {
        let secrets =
            |code: &str| Scripts(code.into()).egress().map(|it| it.map(|it| it.secrets.len())).ok();
        assert_eq!(secrets("run({ prompt: 'fix the egress, please' })"), Some(None));
        for code in [
            "run({ egress: { secrets: { A: ['a.example'] } } })",
            "run({ \"egress\": { 'secrets': { 'A': ['a.example'] } } })",
            "const secrets = { A: ['a.example'] }; const egress = { secrets }; run({ egress });",
            "const NET = { secrets: { A: ['a.example'] } }; run({ egress: NET });",
        ] {
            assert_eq!(secrets(code), Some(Some(1)), "{code}");
        }
        for code in ["run({ egress })", "run({ egress: load() })", "run({ egress: { secrets } })"] {
            assert_eq!(secrets(code), None, "{code}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_call_is_found_whatever_follows_it(rest in "([\"'`/*\\\\é\n (=]|pi|imageName:){0,30}") {
            let scripts = Scripts(without_comments(&format!("codex('m');{rest}")));
            let models: Vec<_> = scripts.agents().iter().map(|agent| scripts.model(agent)).collect();
            prop_assert!(models.contains(&Some("m".into())));
            prop_assert!(!scripts.settings(Path::new("/a"), None).image.is_empty());
        }
    }
}
