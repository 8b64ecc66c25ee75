//! Keeping secrets out of errors, which quote whatever a failing command printed.

use crate::error::{Error, Kind};
use crate::process::Env;

/// What a variable's name holds if its value is a secret.
const HINTS: [&str; 6] = ["KEY", "TOKEN", "SECRET", "PASS", "CREDENTIAL", "AUTH"];

/// Anything shorter would turn up in ordinary text.
const LEAST_LENGTH: usize = 8;

/// Values, longest first, and their variables' names.
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub fn among<'a>(envs: impl IntoIterator<Item = &'a Env>) -> Self {
        let is_secret = |(name, value): &(&String, &String)| {
            let name = name.to_uppercase();
            value.len() >= LEAST_LENGTH
                && !name.contains("AUTHOR_")
                && HINTS.iter().any(|hint| name.contains(hint))
        };
        let secrets = envs.into_iter().flatten().filter(is_secret);
        let mut secrets: Vec<_> =
            secrets.map(|(name, value)| (value.clone(), name.clone())).collect();
        secrets.sort_by_key(|(value, _)| std::cmp::Reverse(value.len()));
        Self(secrets)
    }

    pub fn hide(&self, text: &str) -> String {
        self.0
            .iter()
            .fold(text.into(), |text, (value, name)| text.replace(value, &format!("[${name}]")))
    }

    pub fn hide_in(&self, mut error: Error) -> Error {
        let command = match &mut *error.kind {
            Kind::Exec { command, .. } | Kind::HookTimeout { command, .. } => Some(command),
            _ => None,
        };
        for text in command.into_iter().chain([&mut error.message]) {
            *text = self.hide(text);
        }
        error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_looks_like_a_secret_is_hidden() {
        let env = [
            ("api_key", "sk-12345678"),
            ("BASE_URL", "http://model"),
            ("GIT_AUTHOR_NAME", "Long Name"),
            ("TOKEN", "1"),
        ];
        let env = Env::from(env.map(|(name, value)| (name.into(), value.into())));
        let error = Secrets::among([&env])
            .hide_in(Error::plain("Long Name: 1 bad key sk-12345678 at http://model"));
        assert_eq!(error.message, "Long Name: 1 bad key [$api_key] at http://model");
    }
}
