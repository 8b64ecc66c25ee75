//! Redacting secrets from everything that Sandcastle writes or shows.
//!
//! Each environment is [registered](register) as it is read. The list is process-wide, because one
//! call's secret can reach another's output: a run's can reach its workflow's checkpoint.

mod detect;
mod lines;
mod redactor;
mod stream;

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

pub use self::lines::LineRedactor;
pub use self::redactor::Redactor;
pub use self::stream::TextRedactor;
use crate::error::{Error, ErrorKind};
use crate::process::Env;

static REDACTOR: LazyLock<Mutex<Arc<Redactor>>> = LazyLock::new(Mutex::default);

/// Redacts the secrets in `env` for the rest of the process.
pub fn register(env: &Env) {
    let mut found: Vec<_> =
        env.iter().flat_map(|(name, value)| detect::masks(name, value)).collect();
    // Masking a password that is also the project's name would break the paths in our messages.
    let cwd = std::env::current_dir().unwrap_or_default();
    found.retain(|(text, _)| cwd.iter().all(|folder| folder != text.as_str()));
    let mut known = REDACTOR.lock();
    if found.iter().any(|(text, _)| !known.masks.contains_key(text)) {
        *known = Arc::new(Redactor::new(known.masks.clone().into_iter().chain(found).collect()));
    }
}

pub fn redactor() -> Arc<Redactor> {
    Arc::clone(&REDACTOR.lock())
}

/// `text` with `[$NAME]` in place of each known secret.
pub fn redact(text: &str) -> Cow<'_, str> {
    redactor().redact(text)
}

/// Redacts all text that `error` quotes. Branches, paths and ids stay, for scripts to act on.
pub fn redact_error(mut error: Error) -> Error {
    let quoted = match &mut *error.kind {
        ErrorKind::Exec { command, .. }
        | ErrorKind::GitSetupTimeout { command, .. }
        | ErrorKind::HookTimeout { command, .. } => Some(command),
        ErrorKind::CopyToWorktree { stderr, .. } => Some(stderr),
        ErrorKind::PromptExpansionTimeout { expression, .. } => Some(expression),
        ErrorKind::StructuredOutput { raw_matched, .. } => raw_matched.as_mut(),
        ErrorKind::Verification { output } => Some(output),
        _ => None,
    };
    for text in quoted.into_iter().chain([&mut error.message]) {
        *text = redact(text).into_owned();
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn secrets(env: &[(&str, &str)]) -> Redactor {
        Redactor::new(env.iter().flat_map(|(name, value)| detect::masks(name, value)).collect())
    }

    #[test]
    fn secrets_that_overlap_leave_nothing_of_either() {
        let secrets = secrets(&[("A_KEY", "one-two-three"), ("B_KEY", "three-four")]);
        assert_eq!(secrets.redact("é one-two-three-four, three-four"), "é [$A_KEY], [$B_KEY]");
    }

    #[test]
    fn given_values_are_masked_whatever_their_form_unless_short() {
        let redactor = Redactor::masking([" plain \"words\" ".into(), "short".into()], "[x]");
        assert_eq!(redactor.redact(r#"plain "words", plain \"words\", short"#), "[x], [x], short");
    }

    #[test]
    fn a_tail_may_begin_inside_a_secret() {
        let secrets = secrets(&[("PASSWORD", "correct-horse")]);
        assert_eq!(secrets.redact_tail("t-horse correct-horse"), "[$PASSWORD] [$PASSWORD]");
        assert_eq!(secrets.redact_tail("see t-horse"), "see t-horse");
    }
}
