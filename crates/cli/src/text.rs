//! Formatting for the terminal. Names, paths and logs may come from a sandbox, so control codes
//! are never passed on.

use std::path::Path;

use comfy_table::{Table, presets};
use jiff::SignedDuration;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::Style;
use sandcastle_core::events::sanitize::is_unsafe;
pub use sandcastle_core::events::sanitize::{line, lines};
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
    let escape = |c: char| match is_unsafe(c) && c != '\n' {
        true => format!("\\u{:04x}", u32::from(c)),
        false => c.into(),
    };
    Ok(text.chars().chain(['\n']).map(escape).collect())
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
