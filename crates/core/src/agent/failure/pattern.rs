//! Regular expressions that are compiled on first use.

use std::sync::OnceLock;

use regex::{Captures, Regex, RegexBuilder};

/// Ignores case, and the line breaks and indentation in its own source.
pub struct Pattern {
    source: &'static str,
    compiled: OnceLock<Option<Regex>>,
}

impl Pattern {
    pub const fn new(source: &'static str) -> Self {
        Self { source, compiled: OnceLock::new() }
    }

    fn regex(&self) -> Option<&Regex> {
        let compile = || {
            let source: String = self.source.lines().map(str::trim_start).collect();
            let regex = RegexBuilder::new(&source).case_insensitive(true).build();
            debug_assert!(regex.is_ok(), "{regex:?}");
            regex.ok()
        };
        self.compiled.get_or_init(compile).as_ref()
    }

    pub fn find<'a>(&self, text: &'a str) -> Option<Captures<'a>> {
        self.regex()?.captures(text)
    }

    pub fn is_match(&self, text: &str) -> bool {
        self.regex().is_some_and(|regex| regex.is_match(text))
    }
}
