//! Which variables hold secrets, and how those may be spelled in a command's output.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

/// A secret's name contains one of the parts, or has one of the words after its first word.
const NAME_PARTS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL", "AUTH"];
const NAME_WORDS: [&str; 6] = ["PAT", "PW", "PWD", "COOKIE", "JWT", "WEBHOOK"];

/// A name that ends in one of these, such as `AUTH_MODE`, is a setting and not a secret.
const SETTING_WORDS: &str =
    "DIR DOMAIN ENDPOINT FILE HOST METHOD MODE NAME PATH PROVIDER TYPE URI URL";

/// How well-known services begin their keys.
const KEY_PREFIXES: &str = "sk- sk_ ghp_ gho_ ghs_ ghu_ github_pat_ glpat- xoxb- xoxp- AKIA";

/// Anything shorter would turn up in ordinary text.
const MIN_SECRET_BYTES: usize = 8;

/// This much of a generated key is recognised without the rest.
const FRAGMENT_BYTES: usize = 12;

/// Each text to redact for one variable, and its mask.
pub fn masks(name: &str, value: &str) -> Vec<(String, Arc<str>)> {
    let mask: Arc<str> = format!("[${name}]").into();
    let (mut secrets, mut masks) = (Vec::<Cow<str>>::new(), Vec::new());
    for password in url_passwords(value) {
        // The password may be a word that the URL shows anyway: `postgres://postgres:postgres@db`.
        let is_word = value.replace(&format!(":{password}@"), "").contains(password)
            && random_runs(password).next().is_none();
        if password.len() < MIN_SECRET_BYTES || is_word {
            masks.push((format!(":{password}@"), format!(":{mask}@").into()));
        }
        if !is_word {
            secrets.extend([password.into(), percent_decode_str(password).decode_utf8_lossy()]);
        }
    }
    let value = value.trim();
    if ((is_secret_name(name) && !is_setting(name, value)) || is_key(value)) && !is_path(value) {
        let credentials = ["Bearer ", "Basic "].iter().filter_map(|it| value.split_once(it));
        // Each line is a secret of its own, since output may be split into lines and prefixed.
        let parts = value.lines().chain(credentials.map(|(_, rest)| rest)).map(str::trim);
        secrets.extend(parts.chain([value]).map(Into::into));
    }
    let spellings = secrets.iter().flat_map(|secret| spellings(secret));
    masks.extend(spellings.map(|text| (text, Arc::clone(&mask))));
    masks
}

/// Whether a setting holds a secret, or has a key among its words.
pub fn is_in(name: &str, value: &str) -> bool {
    // A key may follow `=`, as in `GH_TOKEN=ghp_…`.
    let mut words = value.split(|c| !is_key_char(c) || c == '=');
    !masks(name, value).is_empty() || words.any(is_key)
}

/// The forms in which output may hold `secret`, or none if it is too short to redact.
pub fn spellings(secret: &str) -> Vec<String> {
    if secret.len() < MIN_SECRET_BYTES {
        return Vec::new();
    }
    // An agent's stream is JSON, and a tool's result in it may be JSON too.
    let once = json_escaped(secret);
    vec![json_escaped(&once), once, secret.into()]
}

/// The substrings that identify a generated key when it is wrapped or truncated.
pub fn fragments(secret: &str) -> impl Iterator<Item = &str> {
    let words = secret.split(|c| !is_key_char(c)).filter(|word| random_runs(word).next().is_some());
    let fragments = words
        .flat_map(|word| (FRAGMENT_BYTES..=word.len()).map(|end| &word[end - FRAGMENT_BYTES..end]));
    // A key may begin with a project's name, which is no secret.
    fragments.filter(|piece| piece.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase()))
}

pub fn json_escaped(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].into()
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_uppercase();
    let words = || name.split('_');
    let is_hint = |word: &str| word != "AUTHOR" && NAME_PARTS.iter().any(|it| word.contains(it));
    !name.starts_with("GIT_CONFIG_KEY_")
        && (words().any(is_hint) || words().skip(1).any(|word| NAME_WORDS.contains(&word)))
}

/// Whether a secret-like name holds a setting, or a dummy such as `POSTGRES_PASSWORD=postgres`.
fn is_setting(name: &str, value: &str) -> bool {
    let name = name.to_uppercase();
    let words = Vec::from_iter(name.split('_'));
    let may_hold_key = words.iter().any(|word| ["WEBHOOK", "SECRET"].contains(word))
        || value.contains(['?', '\n'])
        || random_runs(value).next().is_some();
    words.iter().any(|word| word.eq_ignore_ascii_case(value))
        || (name.ends_with("TOKENS") && value.parse::<u32>().is_ok())
        || (SETTING_WORDS.split(' ').any(|word| words.last() == Some(&word)) && !may_hold_key)
}

/// Whether `value` is a key whatever its name. A commit id is not, as it has only one case.
fn is_key(value: &str) -> bool {
    let has_both_cases =
        |run: &str| run.contains(char::is_uppercase) && run.contains(char::is_lowercase);
    let has_prefix = KEY_PREFIXES.split(' ').any(|prefix| value.starts_with(prefix));
    let is_token = value.len() >= 20 && value.chars().all(|c| is_key_char(c) || c == '.');
    value.contains("PRIVATE KEY-----")
        || (is_token && (has_prefix || random_runs(value).any(has_both_cases)))
}

/// Such as `SSH_AUTH_SOCK`. A key may begin with a slash too, so the path must exist.
fn is_path(value: &str) -> bool {
    Path::new(value).is_absolute() && Path::new(value).exists()
}

fn is_key_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "+/=_-".contains(c)
}

/// Long runs of letters and digits together, which words don't have.
fn random_runs(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|run| {
        run.len() >= 16 && run.contains(char::is_numeric) && run.contains(char::is_alphabetic)
    })
}

/// The password of each URL in `value`, or its user name if that is long enough to be a token.
fn url_passwords(value: &str) -> impl Iterator<Item = &str> {
    value.split("://").skip(1).filter_map(|rest| {
        let authority = rest.split(|c: char| c == '/' || c.is_whitespace()).next()?;
        let (user, _host) = authority.rsplit_once('@')?;
        match user.split_once(':') {
            Some((_, password)) if !password.is_empty() => Some(password),
            _ => Some(user.trim_end_matches(':')).filter(|user| user.len() >= 20),
        }
    })
}

#[cfg(test)]
mod tests {
    use crate::secrets::tests::secrets;

    const KEY: &str = "my-own-project-h8Fq2LxV0aTz7RkW4bNc9YdE";

    fn shown(name: &str, value: &str, text: &str) -> String {
        secrets(&[(name, value)]).redact(text).into_owned()
    }

    #[test]
    fn a_secret_is_known_by_its_name_or_its_form() {
        let named = ["api_key", "PGPASSWORD", "MYSQL_PWD", "GH_PAT", "AUTHORIZATION"];
        let formed = [
            ("MAPS", KEY),
            ("LLM", "sk-not-random-but-a-key"),
            ("WEBHOOK_SECRET_URL", "https://chat/hook/a-b"),
            ("AUTH_URL", "https://id?code=1"),
        ];
        for (name, value) in named.map(|name| (name, "/12345678")).into_iter().chain(formed) {
            assert_eq!(shown(name, value, value), format!("[${name}]"));
        }
    }

    #[test]
    fn settings_are_not_secrets() {
        let folder = env!("CARGO_MANIFEST_DIR");
        for (name, value) in [
            ("BASE_URL", "http://user@model:8080/a@b"),
            ("GIT_AUTHOR_NAME", "Long Name"),
            ("GIT_CONFIG_KEY_0", "safe.directory"),
            ("MODEL", "claude-sonnet-4-5-20250929"),
            ("COMMIT", "c4ecd00a1b2c3d4e5f60718293a4b5c6d7e8f901"),
            ("PWD", "/no/longer/there"),
            ("SSH_AUTH_SOCK", folder),
            ("TOKEN", "1"),
            ("NEXTAUTH_URL", "http://localhost:3000"),
            ("AUTH_MODE", "disabled"),
            ("MAX_TOKENS", "10000000"),
            ("POSTGRES_PASSWORD", "postgres"),
        ] {
            assert_eq!(shown(name, value, value), value);
        }
    }

    #[test]
    fn of_a_url_only_the_password_is_hidden() {
        let url = "postgres://me:p%40ssword@db/app";
        assert_eq!(
            shown("DB", url, &format!("{url} p@ssword")),
            "postgres://me:[$DB]@db/app [$DB]"
        );
        assert_eq!(shown("DB", "redis://:abc@db", "abc redis://:abc@db"), "abc redis://:[$DB]@db");
        let plain = "postgres://postgres:postgres@db";
        assert_eq!(shown("DB", plain, plain), "postgres://postgres:[$DB]@db");
    }

    #[test]
    fn a_secret_is_known_when_escaped_or_taken_apart() {
        let lines = "first \"line\"\nsecond line\nend";
        assert_eq!(shown("KEY", lines, r#""first \"line\"\nsecond line\nend""#), "\"[$KEY]\"");
        assert_eq!(shown("KEY", lines, "2: second line"), "2: [$KEY]");
        assert_eq!(shown("AUTH", "Bearer 12345678", "bad 12345678"), "bad [$AUTH]");
        let wrapped = format!("my-own-project: {}\n{}", &KEY[15..27], &KEY[27..]);
        assert_eq!(shown("KEY", KEY, &wrapped), "my-own-project: [$KEY]\n[$KEY]");
    }
}
