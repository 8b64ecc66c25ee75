//! Commands on a host whose shell is `cmd`. Agents' commands are written for `sh`, and hooks for
//! either.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use crate::process::shell::is_identifier;

/// The longest line that `cmd` takes.
const MAX_LINE_UNITS: usize = 8191;

/// A command that needs no shell: `export` statements, then words with at most quotes.
#[derive(Debug, PartialEq)]
pub struct SimpleCommand {
    pub exports: Vec<(String, String)>,
    pub program: String,
    pub args: Vec<String>,
}

impl SimpleCommand {
    pub fn parse(script: &str) -> Option<Self> {
        let mut statements = statements(script.trim())?;
        let mut words = statements.pop()?.into_iter();
        let mut exports = Vec::new();
        for statement in statements {
            let (_, assignments) = statement.split_first().filter(|(verb, _)| *verb == "export")?;
            for assignment in assignments {
                exports.push(as_assignment(assignment)?);
            }
        }
        let program = words.next().filter(|word| as_assignment(word).is_none())?;
        Some(Self { exports, program, args: words.collect() })
    }
}

fn as_assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=').filter(|(name, _)| is_identifier(name))?;
    Some((name.into(), value.into()))
}

/// The words between the semicolons, unless either shell would do more than take off quotes.
fn statements(script: &str) -> Option<Vec<Vec<String>>> {
    let (mut statements, mut words) = (Vec::new(), Vec::new());
    let (mut word, mut quote) = (None::<String>, None);
    let mut chars = script.chars().peekable();
    while let Some(c) = chars.next() {
        match (quote, c) {
            (Some(open), _) if c == open => quote = None,
            (Some('"'), '$' | '`' | '%') => return None,
            (Some('"'), '\\') if matches!(chars.peek(), Some('"' | '\\' | '\n')) => return None,
            (None, '\'' | '"') => {
                quote = Some(c);
                word.get_or_insert_default();
            }
            (None, '\\') => word.get_or_insert_default().push(chars.next_if_eq(&'\'')?),
            (None, ' ' | '\t') => words.extend(word.take()),
            (None, ';') => {
                words.extend(word.take());
                statements.push(std::mem::take(&mut words));
            }
            (None, _) if "|&<>()$`*?[]{}~#!%^\r\n".contains(c) => return None,
            _ => word.get_or_insert_default().push(c),
        }
    }
    words.extend(word);
    statements.push(words);
    quote.is_none().then_some(statements)
}

/// Whether `script` was written for `sh`. Any script that [`quote`](crate::process::shell::quote)
/// has built counts, since `cmd` knows no single quotes and would run the text between them. So does
/// one of several lines, of which `cmd` would run only the first.
pub fn is_posix(script: &str) -> bool {
    let script = script.trim();
    let unquoted: String = script.split('"').step_by(2).collect::<Vec<_>>().join("x");
    ["export ", "set -", "{ "].iter().any(|start| script.starts_with(start))
        || as_assignment(script).is_some()
        || [" '", "\t'", "\n'", "='", "$(", "${"].iter().any(|sign| unquoted.contains(sign))
        || script.starts_with('\'')
        || script.contains('\n')
}

/// The line that runs a batch file with `args` as text, once `cmd` has expanded it from a variable.
/// It expands nothing twice, and a doubled quote leaves the rest inside quotes.
pub fn batch_line(program: &Path, args: &[OsString]) -> io::Result<String> {
    let mut line = format!("\"{}\"", program.display());
    for arg in args {
        line += " \"";
        let mut backslashes = 0;
        for c in arg.to_string_lossy().chars() {
            if c == '"' {
                line += &"\\".repeat(backslashes);
                line.push('"');
            }
            backslashes = if c == '\\' { backslashes + 1 } else { 0 };
            line.push(c);
        }
        line += &"\\".repeat(backslashes);
        line.push('"');
    }
    if line.contains(['\r', '\n']) || line.encode_utf16().count() > MAX_LINE_UNITS {
        return Err(io::Error::other(format!(
            "a batch file can't take a newline in an argument, or a line of over {MAX_LINE_UNITS} \
             characters. Install the program's .exe, or put the prompt in a file and ask the agent \
             to read that."
        )));
    }
    Ok(line)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::process::shell::quote;
    use crate::testing::seeded;

    #[test]
    fn only_words_and_quotes_need_no_shell() {
        let parsed =
            SimpleCommand::parse(r#"export A='b c' D=; codex -c 'e="f"' '' "C:\x y" it\'s"#);
        let exports = vec![("A".into(), "b c".into()), ("D".into(), String::new())];
        let args = ["-c", r#"e="f""#, "", r"C:\x y", "it's"].map(String::from).to_vec();
        assert_eq!(parsed, Some(SimpleCommand { exports, program: "codex".into(), args }));
        for script in [
            "",
            "a && b",
            "a; b",
            "a\nb",
            "A=b c",
            r"a b\c",
            "a %B%",
            "a \"%B%\"",
            "a \"$B\"",
            "a 'b",
        ] {
            assert_eq!(SimpleCommand::parse(script), None, "{script}");
        }
    }

    #[test]
    fn each_shell_gets_what_was_written_for_it() {
        for script in [
            "a='b'; c \"${a}\"",
            "a 'b' > 'c'",
            "{ a; }",
            "set -e",
            "a\nb",
            "a $(b)",
            "a --b='c' | d",
        ] {
            assert!(is_posix(script), "{script}");
        }
        for script in [
            "npm ci && npm run build\r\n",
            r"copy ..\.env .env",
            "echo it's %CD%",
            r#"node -e "f( 'a', `${b}` )" > c"#,
            "for /f %i in ('dir') do echo %i",
            "set A=b && c",
        ] {
            assert!(!is_posix(script), "{script}");
        }
    }

    #[test]
    fn a_batch_file_gets_its_arguments_quoted_or_not_at_all() {
        let line = |arg: &str| batch_line("a b.cmd".as_ref(), &[arg.into()]);
        assert_eq!(line(r#"x" & y\"z\"#).unwrap(), r#""a b.cmd" "x"" & y\\""z\\""#);
        for arg in ["a\nb", &"a".repeat(MAX_LINE_UNITS)] {
            assert!(line(arg).unwrap_err().to_string().contains("put the prompt in a file"));
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn quoted_text_stays_text(text in r#"[a '"$`\\\n;&|%^!é]{0,12}"#) {
            let script = format!("export A={0}; b {0}", quote(&text));
            let exports = vec![("A".into(), text.clone())];
            let expected = SimpleCommand { exports, program: "b".into(), args: vec![text.clone()] };
            prop_assert_eq!(SimpleCommand::parse(&script), Some(expected));
            let piped = format!("b {} | c", quote(&text));
            prop_assert!(is_posix(&piped));
        }

        #[test]
        fn cmd_sees_nothing_of_an_argument_outside_quotes(text in r#"[a "\\&|^<%]{0,12}"#) {
            let line = batch_line("a.cmd".as_ref(), &[text.into()]).unwrap();
            prop_assert_eq!(line.split('"').step_by(2).collect::<String>(), " ");
        }
    }
}
