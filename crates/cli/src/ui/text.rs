//! Text for the terminal. Names, paths and logs may come from a sandbox, which must not drive it.

use std::fmt::Write;
use std::path::Path;

use chrono::TimeDelta;
use console::measure_text_width;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::Style;
use sandcastle_core::events::inert::is_unsafe;
pub use sandcastle_core::events::inert::{line, lines};
use sandcastle_core::run::Caller;
use serde::Serialize;

/// Relative to the working directory, if it is inside it.
pub fn path(caller: &Caller, path: &Path) -> String {
    let short = path.strip_prefix(&caller.host.cwd).ok().filter(|rest| *rest != Path::new(""));
    line(&short.unwrap_or(path).to_string_lossy())
}

/// In its largest unit or two: `45s`, `12m`, `3h05m`, `2d04h`.
pub fn duration(duration: TimeDelta) -> String {
    match duration.num_seconds().max(0) {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m", s / 60),
        s @ ..86400 => format!("{}h{:02}m", s / 3600, s / 60 % 60),
        s => format!("{}d{:02}h", s / 86400, s / 3600 % 24),
    }
}

pub fn table<const N: usize>(headings: [&str; N], rows: &[[String; N]], colour: bool) -> String {
    let rows = rows.iter().map(|row| row.each_ref().map(|cell| line(cell)));
    let rows: Vec<_> = std::iter::once(headings.map(String::from)).chain(rows).collect();
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or(0)
    });
    let render = |(number, row): (usize, &[String; N])| {
        let pad = |(cell, width): (&String, usize)| {
            format!("{cell}{}", " ".repeat(width - measure_text_width(cell) + 2))
        };
        let text: String = row.iter().zip(widths).map(pad).collect();
        Style::Bold.paint(text.trim_end(), colour && number == 0) + "\n"
    };
    rows.iter().enumerate().map(render).collect()
}

/// `names` in order, three to a line.
pub fn columns(names: &[&str]) -> String {
    let mut names = names.to_vec();
    names.sort_unstable();
    let row = |row: &[&str]| row.iter().map(|name| format!("{name:24}")).collect::<String>();
    names.chunks(3).map(|names| row(names).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

/// JSON may hold some control codes as they are. This escapes them all.
pub fn json(value: &impl Serialize) -> Result<String> {
    let text = serde_json::to_string_pretty(value)
        .map_err(|error| Error::plain(format!("Cannot write JSON: {error}")))?;
    let mut escaped = String::new();
    for c in text.chars().chain(['\n']) {
        if is_unsafe(c) && c != '\n' {
            write!(escaped, "\\u{:04x}", u32::from(c)).ok();
        } else {
            escaped.push(c);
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
    fn spans_use_their_largest_units() {
        let spans = [-5, 59, 60, 3900, 187_200].map(|s| duration(TimeDelta::seconds(s)));
        assert_eq!(spans, ["0s", "59s", "1m", "1h05m", "2d04h"]);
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
