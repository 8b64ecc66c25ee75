//! Formatting for the terminal. Names, paths and logs may come from a sandbox, so control codes
//! are never passed on.

use std::path::Path;

use comfy_table::{Table, presets};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use sandcastle_core::error::{Error, Result};
pub use sandcastle_core::events::dollars;
use sandcastle_core::events::history::RunSummary;
use sandcastle_core::events::sanitize::is_unsafe;
pub use sandcastle_core::events::sanitize::{first_line, line, lines};
use sandcastle_core::events::{Phase, Style};
use sandcastle_core::process::{Host, time_zone};
use sandcastle_core::run::Caller;
use serde::Serialize;

/// Relative to the working directory, if it is inside it.
pub fn path(caller: &Caller, path: &Path) -> String {
    let short = path.strip_prefix(&caller.host.cwd).ok().filter(|rest| *rest != Path::new(""));
    line(&short.unwrap_or(path).to_string_lossy())
}

/// In its largest unit or two: `45s`, `12m`, `3h05m`, `2d04h`.
pub fn duration(duration: SignedDuration) -> String {
    match duration.as_secs().max(0) {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m", s / 60),
        s @ ..86400 => format!("{}h{:02}m", s / 3600, s / 60 % 60),
        s => format!("{}d{:02}h", s / 86400, s / 3600 % 24),
    }
}

/// Shows times in the user's zone, with the date unless it is today's.
pub struct Clock(TimeZone);

impl Clock {
    pub fn new(host: &Host) -> Self {
        Self(time_zone(host))
    }

    pub fn show(&self, time: Timestamp) -> String {
        let [time, now] = [time, Timestamp::now()].map(|it| it.to_zoned(self.0.clone()));
        time.strftime(if time.date() == now.date() { "%H:%M" } else { "%b %-d %H:%M" }).to_string()
    }
}

pub fn time_taken(run: &RunSummary) -> String {
    duration(run.ended_at.unwrap_or_else(Timestamp::now).duration_since(run.started_at))
}

/// A running run's phase, or else its outcome.
pub fn state(run: &RunSummary) -> &'static str {
    run.status.as_ref().map_or(run.outcome.name(), Phase::name)
}

pub fn last_lines(text: &str, count: usize) -> &str {
    let length: usize = text.split_inclusive('\n').rev().take(count).map(str::len).sum();
    &text[text.len() - length..]
}

/// This program, as the user can start it. A package manager puts it on `PATH` only for itself.
pub fn own_command(host: &Host) -> String {
    match host.var("npm_config_user_agent").and_then(|agent| agent.split('/').next()) {
        Some("pnpm") => "pnpm exec sandcastle".into(),
        Some("yarn") => "yarn exec sandcastle".into(),
        Some("bun") => "bunx sandcastle".into(),
        Some(_) => "npx sandcastle".into(),
        None if host.which("sandcastle").is_some() => "sandcastle".into(),
        None => host.cleanup.cli_command(),
    }
}

pub fn table<const N: usize>(headings: [&str; N], rows: &[[String; N]], colour: bool) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(headings);
    table.add_rows(rows.iter().map(|row| row.iter().map(|cell| line(cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    let rows = table.lines().enumerate();
    rows.map(|(at, row)| Style::Bold.paint(row.trim_end(), colour && at == 0) + "\n").collect()
}

/// A shell command for the user to copy, with each word quoted if it needs to be.
pub fn command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    // A NUL is the only thing that can make quoting fail.
    shlex::Quoter::new().allow_nul(true).join(words).unwrap_or_default()
}

/// Pretty JSON, with the control codes that JSON allows in strings escaped too.
pub fn json(value: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string_pretty(value)
        .map_err(|error| Error::plain(format!("Cannot write JSON: {error}")))?;
    // JSON has escaped the ASCII ones but for DEL, and a long report is seldom anything else.
    if text.is_ascii() && !text.contains('\x7f') {
        return Ok(text + "\n");
    }
    let mut escaped = String::with_capacity(text.len() + 1);
    for c in text.chars().chain(['\n']) {
        match is_unsafe(c) && c != '\n' {
            true => escaped += &format!("\\u{:04x}", u32::from(c)),
            false => escaped.push(c),
        }
    }
    Ok(escaped)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use sandcastle_core::testing::seeded;

    use super::*;

    #[test]
    fn durations_use_their_largest_units() {
        let durations = [-5, 59, 60, 3900, 187_200].map(|s| duration(SignedDuration::from_secs(s)));
        assert_eq!(durations, ["0s", "59s", "1m", "1h05m", "2d04h"]);
    }

    #[test]
    fn columns_line_up_whatever_is_in_them() {
        let rows = [["城".into(), "a\x1b[2J".into()], ["abc".into(), String::new()]];
        assert_eq!(table(["A", "B"], &rows, false), "A    B\n城   a?[2J\nabc\n");
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn json_escapes_every_control_code(text in "[\\x00-\\xa0\u{202e}🏰]{0,40}") {
            let json = json(&text).unwrap();
            prop_assert_eq!(&serde_json::from_str::<String>(&json).unwrap(), &text);
            prop_assert!(!json.trim_end().contains(is_unsafe));
        }
    }
}
