//! Classifying an agent's failure from its error message.

mod pattern;
pub(super) mod reset;
#[cfg(test)]
mod tests;

use jiff::Timestamp;

use self::pattern::Pattern;
use crate::error::FailureReason;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct FailureCause {
    pub reason: FailureReason,
    /// When the usage limit ends.
    pub resets_at: Option<Timestamp>,
}

/// Only this many of the last lines are searched, and only the start of each.
const LAST_LINES: usize = 60;
const LINE_BYTES: usize = 4096;

/// For Claude Code, which refuses to skip its permission prompts as root.
pub const ROOT_ADVICE: &str = "Run as another user. If the machine or container is disposable, \
                               add IS_SANDBOX=1 to .sandcastle/.env instead.";

/// A line of a test report. Errors before it are the tests', not the agent's.
static TEST_REPORT: Pattern = Pattern::new(
    r"\bassert|^\W*(expected|received|actual)\b|\bexpected\b.*\b(got|received|but|to (be|equal))\b
    |^\W*(fail|not ok)\b|^\s*(✖|✕|✗|●)|\b\d+ (tests? )?(failed|failing)\b
    |\.(test|spec)\.\w+|_test\.\w+|\btest_\w+\.py",
);

/// Other programs' errors, and errors that the agent recovered from.
static NOISE: Pattern =
    Pattern::new(r"^\W*(warn|npm |fatal: |remote: |curl: |gh: )|\b(r?mcp|retrying|reconnecting)\b");

/// An HTTP status where API clients put one. A bare number does not count.
static STATUS: Pattern = Pattern::new(
    r"(?:^|error(?: code)?:? |\bstatus(?: ?code)?\W{1,3}|\bhttp(?:/[\d.]+)? |rejected \()([45]\d\d)(?:[ :,)]|\.?$)",
);

/// Money has run out, so waiting won't help, though the status is often 429.
static OUT_OF_CREDIT: Pattern = Pattern::new(
    r"credit balance is too low|insufficient[ _](quota|balance|credits|funds)
    |out of credits|spend cap|check your plan and billing|payment required|billing_error
    |usage_not_included|(extra usage|usage credits) (is |are )?required",
);

static PHRASES: [(FailureReason, Pattern); 3] = [
    (
        FailureReason::Auth,
        Pattern::new(
            r"authentication[ _](error|failed|required)|authenticationerror|not logged in|run /login
        |(invalid|incorrect|missing|no) (x-)?api[ _-]key|api key (is )?(not valid|invalid|missing)
        |missing environment variable: \W?\w*(key|token)|no authentication information
        |(oauth|access|refresh) token (has expired|(has been |was )?revoked|could not be refreshed)",
        ),
    ),
    (
        FailureReason::UsageLimit,
        Pattern::new(
            r"(hit|reached|exceed(ed)?) your [^.]{0,40}\b(limit|quota)|out of extra usage
        |(usage|rate|hour|weekly|session)[ _]limit[ _](reached|exceeded|error|has been reached)
        |ratelimiterror|usagelimiterror|too many requests|resource[ _]exhausted",
        ),
    ),
    (
        FailureReason::Overloaded,
        Pattern::new(
            r"overloaded_?error|(server|model|api|engine)s? (is |are )?(currently )?overloaded
        |^(error: )?overloaded\b|is at capacity
        |experiencing high (demand|load)|service unavailable|bad gateway|internal server error
        |stream disconnected|api error: (connection|request timed out)
        |^(error: )?(connection error|request timed out)\.?$",
        ),
    ),
];

/// Classifies the `error` that the agent reported or, if that is empty, its `stderr`.
pub fn classify(error: &str, stderr: &str, now: Timestamp) -> FailureCause {
    let lines = relevant_lines(if error.trim().is_empty() { stderr } else { error });
    let reason = lines.iter().rev().find_map(|line| {
        let stated = STATUS.find(line).and_then(|found| reason_for_status(found[1].parse().ok()?));
        stated.or_else(|| Some(PHRASES.iter().find(|(_, phrase)| phrase.is_match(line))?.0))
    });
    refine(reason.unwrap_or_default(), None, &lines.join("\n"), now)
}

/// A fix for a failure whose own `message` suggests none.
pub fn advice(message: &str) -> Option<&'static str> {
    message.contains("cannot be used with root/sudo privileges").then_some(ROOT_ADVICE)
}

/// Adds what `message` says to a known `reason`: a reset time, or that waiting won't help.
pub(super) fn refine(
    reason: FailureReason,
    resets_at: Option<Timestamp>,
    message: &str,
    now: Timestamp,
) -> FailureCause {
    if matches!(reason, FailureReason::Auth | FailureReason::Other) {
        return FailureCause { reason, resets_at: None };
    }
    let resets_at = resets_at.or_else(|| reset::find(message, now));
    // Some providers mention billing for a per-minute limit, but then they also give a time.
    if resets_at.is_none() && OUT_OF_CREDIT.is_match(message) {
        return FailureCause::default();
    }
    FailureCause { reason, resets_at }
}

/// `None` for an HTTP status that several kinds of failure share.
pub(super) fn reason_for_status(status: u64) -> Option<FailureReason> {
    match status {
        401 => Some(FailureReason::Auth),
        402 => Some(FailureReason::Other),
        429 => Some(FailureReason::UsageLimit),
        500 | 502..=504 | 520..=524 | 529 => Some(FailureReason::Overloaded),
        _ => None,
    }
}

/// The last lines of `text`, without test reports, noise and colour codes.
fn relevant_lines(text: &str) -> Vec<String> {
    let plain = |line: &str| {
        let end = (0..=LINE_BYTES.min(line.len())).rfind(|at| line.is_char_boundary(*at));
        console::strip_ansi_codes(&line[..end.unwrap_or(0)]).trim().to_owned()
    };
    let last = text.lines().rev().take(LAST_LINES).map(plain);
    let own = last.take_while(|line| !TEST_REPORT.is_match(line));
    let mut lines: Vec<_> = own.filter(|line| !NOISE.is_match(line)).collect();
    lines.reverse();
    lines
}
