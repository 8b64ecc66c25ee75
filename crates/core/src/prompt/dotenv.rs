//! Reading `.sandcastle/.env`.
//!
//! Other parsers corrupt secrets: dotenvy expands `$`, and Node's `parseEnv` cuts a value at `#`.

use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::Path;

use crate::error::{AtPath, Result};
use crate::process::{Env, Host};

/// The file's variables, if it exists. An empty value takes the host's, or is dropped.
pub async fn load(path: &Path, host: &Host) -> Result<Env> {
    let filled = read(path).await?.into_iter().filter_map(|(key, value)| {
        let value = if value.is_empty() { host.var(&key)?.to_owned() } else { value };
        Some((key, value))
    });
    Ok(filled.collect())
}

/// Like [`load`], but empty values stay empty.
pub async fn read(path: &Path) -> Result<Env> {
    match super::read_text(path).await {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => Ok(Env::new()),
        text => Ok(parse(&text.at("read", path)?)),
    }
}

pub(crate) fn parse(mut text: &str) -> Env {
    let mut env = Env::new();
    while !text.is_empty() {
        let (line, next) = first_line(text);
        let Some((key, _)) = line.split_once('=').filter(|_| !line.trim_start().starts_with('#'))
        else {
            text = next;
            continue;
        };
        let (value, rest) = value(&text[key.len() + 1..]);
        let key = key.trim();
        let exported = key.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t']));
        let key = exported.map_or(key, str::trim);
        if !key.is_empty() {
            env.insert(key.into(), value);
        }
        text = rest;
    }
    env
}

fn first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}

/// The value that `text` starts with, and the text after its last line.
fn value(text: &str) -> (String, &str) {
    let start = text.trim_start_matches(|c: char| c != '\n' && c.is_whitespace());
    if let Some(quote) = start.chars().next().filter(|c| ['"', '\'', '`'].contains(c))
        && let Some(end) = closing_quote(&start[1..], quote)
    {
        let (inner, rest) = start[1..].split_at(end);
        return (if quote == '"' { unescape(inner) } else { inner.into() }, first_line(rest).1);
    }
    let (line, rest) = first_line(text);
    let comment = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
    (line[..comment.unwrap_or(line.len())].trim().into(), rest)
}

/// The position of the closing quote, which only a comment may follow on its line.
fn closing_quote(text: &str, quote: char) -> Option<usize> {
    let ends_line = |at: &usize| {
        let after = first_line(&text[at + 1..]).0.trim_start();
        after.is_empty() || after.starts_with('#')
    };
    let is_escaped =
        |at: usize| quote == '"' && (at - text[..at].trim_end_matches('\\').len()) % 2 == 1;
    let line = first_line(text).0;
    let mut on_line = line.match_indices(quote).map(|(at, _)| at).filter(ends_line);
    // In `"a"#b"` the value runs to the last quote, and in `"a" # "b"` to the first.
    let spaced = on_line.clone().find(|at| !is_escaped(*at) && !text[at + 1..].starts_with('#'));
    // Across lines only the next quote counts, so that a stray quote can't swallow other keys.
    let mut quotes = text.match_indices(quote).map(|(at, _)| at);
    let next = || quotes.find(|at| !is_escaped(*at)).filter(ends_line);
    spaced.or_else(|| on_line.next_back()).or_else(next)
}

fn unescape(text: &str) -> String {
    let piece = |text: &str| text.replace(r"\n", "\n").replace(r"\r", "\r").replace(r"\t", "\t");
    Vec::from_iter(text.split(r"\\").map(piece)).join("\\")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn values_are_read_as_people_write_them() {
        for (line, expected) in [
            (" A = a=b ", "a=b"),
            ("export\tA=1 # note", "1"),
            ("A=#fff", "#fff"),
            ("A=pass#word", "pass#word"),
            ("A= # fill me in", ""),
            (r#"A="x # y" # say "hi""#, "x # y"),
            (r#"A="say "hi"""#, r#"say "hi""#),
            (r##"A="a"#b""##, r##"a"#b"##),
            (r#"A="a\nb\\n\q""#, "a\nb\\n\\q"),
            (r#"A="C:\dir\""#, r"C:\dir\"),
            (r"A='a\nb $HOME'", r"a\nb $HOME"),
            ("A=\"one\n# two\nB=three\" # note", "one\n# two\nB=three"),
            ("A=\"open", "\"open"),
            (r#"A=`it's "a" #1\n` # `note`"#, r#"it's "a" #1\n"#),
            ("A=`one\nB=two`", "one\nB=two"),
            ("A=`open", "`open"),
            ("A=a`b`", "a`b`"),
            ("A=old\n#A=note\nnonsense\n=x\nA=new", "new"),
        ] {
            let expected = Env::from([("A".into(), expected.into()), ("Z".into(), "z".into())]);
            assert_eq!(parse(&format!("{line}\nZ=\"z\"\n")), expected, "{line}");
        }
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_quoted_value_comes_back_whole(value in "[a-c #=é$\\\\\n\"]{0,16}", export in "(export )?", quote in "['`]") {
            let env = parse(&format!("{export}A={quote}{value}{quote} # note\nB=2"));
            prop_assert_eq!(env, Env::from([("A".into(), value), ("B".into(), "2".into())]));
        }

        #[test]
        fn nothing_gives_an_unusable_key(text in "[A=\"'`\\\\ #\né\u{a0}]{0,24}") {
            prop_assert!(parse(&text).keys().all(|key| !key.is_empty() && !key.contains(['=', '\n'])));
        }
    }
}
