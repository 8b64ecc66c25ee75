//! Building a shell block's script so that the placeholders' values stay data.
//!
//! A value is assigned to a variable first, and only the variable's name goes into the command.
//! The quoting around a placeholder decides how that name is written; misjudging it can misquote a
//! value, but can't get one evaluated.

use crate::error::{Error, Result};
use crate::process::shell;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Piece<'a> {
    Text(&'a str),
    /// A key when parsed, and its value once filled in.
    Placeholder(&'a str),
}

#[derive(Debug, Clone, PartialEq)]
enum ShellContext {
    /// Inside `( )` or `$( )`.
    Group,
    Single,
    Double,
    Arithmetic,
    Comment,
    HeredocBody(Heredoc),
}

#[derive(Debug, Clone, PartialEq)]
struct Heredoc {
    delimiter: String,
    /// The delimiter was quoted. Those quotes are dropped so that variables expand, and the body
    /// is escaped instead.
    literal: bool,
}

#[derive(Default)]
struct ScriptWriter {
    assignments: Vec<String>,
    out: String,
    /// The contexts that enclose the end of `out`, the innermost last.
    open: Vec<ShellContext>,
    /// Heredocs whose bodies begin on the next line.
    pending: Vec<Heredoc>,
}

/// A block that is only a placeholder runs the value as its command.
pub(super) fn build(pieces: &[Piece<'_>]) -> Result<String> {
    let blank = |text: &str| text.trim().is_empty();
    match pieces {
        [Piece::Text(command)] => return Ok((*command).to_owned()),
        [Piece::Text(a), Piece::Placeholder(command), Piece::Text(b)] if blank(a) && blank(b) => {
            return Ok((*command).to_owned());
        }
        _ => {}
    }
    let mut writer = ScriptWriter::default();
    for (at, piece) in pieces.iter().enumerate() {
        match *piece {
            Piece::Text(mut text) => {
                while let Some(c) = text.chars().next() {
                    text = &text[writer.step(text, c, at + 1 == pieces.len())..];
                }
            }
            Piece::Placeholder(value) => writer.value(value)?,
        }
    }
    Ok(writer.assignments.concat() + &writer.out)
}

impl ScriptWriter {
    fn value(&mut self, value: &str) -> Result<()> {
        let written = match self.open.last() {
            Some(ShellContext::HeredocBody(_)) => self.variable(value),
            Some(ShellContext::Comment) => String::new(),
            // In arithmetic, some shells evaluate a variable's value as code.
            _ if self.open.contains(&ShellContext::Arithmetic) => {
                let problem = "A prompt argument inside $(( )) must be a whole number";
                value.trim().parse::<i64>().map_err(|_| Error::prompt(problem))?.to_string()
            }
            _ if shell::is_plain(value) => value.to_owned(),
            Some(ShellContext::Double) => self.variable(value),
            Some(ShellContext::Single) => format!("'\"{}\"'", self.variable(value)),
            _ => {
                // Unquoted, the value splits into words as it would in the shell, but never globs.
                let words = value.split([' ', '\t', '\n']).map(|word| match word {
                    "" => String::new(),
                    word => format!("\"{}\"", self.variable(word)),
                });
                words.collect::<Vec<_>>().join(" ")
            }
        };
        self.out += &written;
        Ok(())
    }

    /// Assigns `value` to a new variable, and returns a reference to the variable.
    fn variable(&mut self, value: &str) -> String {
        let name = format!("sandcastle_{}", self.assignments.len());
        self.assignments.push(format!("{name}={}; ", shell::quote(value)));
        format!("${{{name}}}")
    }

    /// Copies the token that `text` starts with, and returns its length.
    fn step(&mut self, text: &str, c: char, is_last: bool) -> usize {
        use ShellContext::{Arithmetic, Comment, Double, Group, HeredocBody, Single};
        let mut length = c.len_utf8();
        let starts_word = self.out.is_empty() || self.out.ends_with([' ', '\t', '\n', ';']);
        match (self.open.last().cloned(), c) {
            (Some(HeredocBody(heredoc)), _)
                if self.out.ends_with('\n') && heredoc.ends_at(text, is_last) =>
            {
                self.open.pop();
                length = text.find('\n').map_or(text.len(), |end| end + 1);
            }
            (Some(HeredocBody(Heredoc { literal: true, .. })), '$' | '\\') => self.out.push('\\'),
            (Some(HeredocBody(Heredoc { literal: true, .. })), _) => {}
            (Some(Single), '\'') | (Some(Double), '"') | (Some(Group), ')') => _ = self.open.pop(),
            (Some(Comment), '\n') => {
                self.open.pop();
                return 0;
            }
            (Some(Single | Comment), _) => {}
            (_, '\\') => length += text[1..].chars().next().map_or(0, char::len_utf8),
            (_, '$') if text.starts_with("$((") => length = self.enter(Arithmetic, 3),
            (_, '$') if text.starts_with("$(") => length = self.enter(Group, 2),
            (Some(Double | HeredocBody(_)), _) => {}
            (Some(Arithmetic), ')') => {
                self.open.pop();
                length += usize::from(text.starts_with("))"));
            }
            (_, '(') => length = self.enter(Group, 1),
            (_, '\'') => length = self.enter(Single, 1),
            (_, '"') => length = self.enter(Double, 1),
            (_, '#') if starts_word => length = self.enter(Comment, 1),
            (_, '\n') => self.open.extend(self.pending.drain(..).rev().map(HeredocBody)),
            (_, '<') if text.starts_with("<<<") => length = 3,
            (_, '<') if !self.open.contains(&Arithmetic) => {
                if let Some((operator, heredoc, length)) = Heredoc::parse_operator(text) {
                    self.out.extend([operator, " ", &heredoc.delimiter]);
                    self.pending.push(heredoc);
                    return length;
                }
            }
            _ => {}
        }
        self.out += &text[..length];
        length
    }

    fn enter(&mut self, context: ShellContext, length: usize) -> usize {
        self.open.push(context);
        length
    }
}

impl Heredoc {
    /// Reads `<<EOF`, `<<- 'EOF'` and the like: the operator, the heredoc, and the length read.
    fn parse_operator(text: &str) -> Option<(&str, Self, usize)> {
        let operator = ["<<-", "<<"].into_iter().find(|operator| text.starts_with(operator))?;
        let rest = text[operator.len()..].trim_start_matches([' ', '\t']);
        let word = &rest[..rest.find(|c: char| c.is_whitespace() || ";&|<>()".contains(c))?];
        let delimiter = word.replace(['\'', '"', '\\'], "");
        let heredoc = Self { literal: delimiter != word, delimiter };
        let length = text.len() - rest.len() + word.len();
        shell::is_plain(&heredoc.delimiter).then_some((operator, heredoc, length))
    }

    fn ends_at(&self, text: &str, is_last: bool) -> bool {
        let after = text.trim_start_matches('\t').strip_prefix(&self.delimiter);
        after.is_some_and(|after| after.starts_with('\n') || (after.is_empty() && is_last))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{seeded, sh};

    /// Runs `command` with `value` at each `@`.
    fn run(command: &str, value: &str) -> Result<String> {
        let pieces =
            command.split('@').flat_map(|text| [Piece::Placeholder(value), Piece::Text(text)]);
        build(&pieces.skip(1).collect::<Vec<_>>()).map(|script| sh(&script))
    }

    #[test]
    fn a_lone_placeholder_is_the_command() {
        assert_eq!(run(" @ ", "echo a | tr a b").unwrap(), "b\n");
    }

    #[test]
    fn arithmetic_takes_only_numbers() {
        assert_eq!(run("echo $(( (@ + 1) << 1 )) '@'", "20").unwrap(), "42 20\n");
        assert!(run("echo $((@))", "a[$(id)]").is_err());
    }

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn a_value_stays_data_in_every_context(value in r#"(\$\(echo x\)|`echo x`|\$PATH|EOF|[a*'"\\ \n;#)]){0,8}"#) {
            let words: String = value.split_whitespace().map(|word| format!("[{word}]")).collect();
            for (command, expected) in [
                ("printf '[%s]' x @", format!("[x]{words}")),
                ("printf %s \"it's @\" '\"@\"' \\\"\"@\"", format!("it's {value}\"{value}\"\"{value}")),
                ("printf %s \"$(printf '[%s]' x @; printf %s '@.')\"", format!("[x]{words}{value}.")),
                ("# it's @\nprintf %s \"@\"", value.clone()),
                ("cat <<EOF\nit's $((1))\n@\nEOF\nprintf %s '@'", format!("it's 1\n{value}\n{value}")),
                ("cat <<-'EOF' | cat\n$x \\\nEOF@.\n\tEOF", format!("$x \\\nEOF{value}.\n")),
            ] {
                prop_assert_eq!(run(command, &value).unwrap(), expected, "{}", command);
            }
        }
    }
}
