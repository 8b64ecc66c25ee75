//! The process's stdout and stderr, and colours and wording for what is printed.

use async_trait::async_trait;

/// Node owns both streams, so that our lines keep their order among the script's own.
#[async_trait]
pub trait Console: Send + Sync {
    fn out(&self, text: String);
    fn err(&self, text: String);
    /// Prints a line through the script's `console.log`, which the script may have replaced.
    fn log(&self, line: String) {
        self.out(line + "\n");
    }
    fn has_colour(&self) -> bool;
    /// Returns once all that was sent has been written.
    async fn flush(&self);
}

/// Each value is its ANSI code.
#[derive(Debug, Clone, Copy)]
pub enum Style {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Blue = 34,
}

impl Style {
    pub fn paint(self, text: &str, colour: bool) -> String {
        if colour { format!("\x1b[{}m{text}\x1b[0m", self as u8) } else { text.to_owned() }
    }
}

/// `1 commit`, `2 commits`.
pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `a, b and 3 more`, naming at most `max` items.
pub fn abbreviated_list(items: &[String], max: usize) -> String {
    let (named, rest) = items.split_at(items.len().min(max));
    let rest = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    format!("{}{rest}", named.join(", "))
}
