//! Finding a prompt's shell blocks among its Markdown.
//!
//! The same two characters open a block and end a code span such as `` `panic!` ``. A Markdown
//! parser can't decide that: blocks also run in fenced code, in spans and after a stray backtick.

pub struct BlockSpan<'a> {
    pub start: usize,
    pub end: usize,
    pub command: &'a str,
}

pub fn shell_blocks(text: &str) -> Vec<BlockSpan<'_>> {
    let (mut blocks, mut at) = (Vec::new(), 0);
    while let Some(offset) = text[at..].find(['<', '!', '`', '\\']) {
        at += offset;
        let rest = &text[at..];
        if let Some(comment) = rest.strip_prefix("<!--") {
            at = text.len() - comment.split_once("-->").map_or(0, |(_, after)| after.len());
        } else if rest.starts_with(r"\`") || rest.starts_with(r"\\") {
            at += 2;
        } else if rest.starts_with('`') {
            at = span_end(text, at).unwrap_or(at + backticks(rest));
        } else if let Some(block) = block_at(text, at, false) {
            at = block.end;
            blocks.push(block);
        } else {
            at += 1;
        }
    }
    blocks
}

/// The block at `start`, if any. The test is stricter if its opening could also end a code span.
fn block_at(text: &str, start: usize, ends_a_span: bool) -> Option<BlockSpan<'_>> {
    let (command, after) = text[start..].strip_prefix("!`")?.split_once('`')?;
    let before = text[..start].chars().next_back().unwrap_or('\n');
    let ends_a_word = before.is_ascii_alphanumeric() || before == '_';
    let is_block = match (ends_a_span, ends_a_word) {
        (true, true) => false,
        (true, false) => before == '\n' || is_like_a_command(command),
        (false, true) => is_like_a_command(command),
        (false, false) => true,
    };
    let end = text.len() - after.len();
    (is_block && !command.is_empty()).then_some(BlockSpan { start, end, command })
}

/// Tells a command from prose between code spans, which starts or ends with space or punctuation.
fn is_like_a_command(text: &str) -> bool {
    let name = text.trim_start_matches(['.', '~', '/', '$', '(', '{', '"']);
    name.starts_with(|c: char| c.is_ascii_alphabetic())
        && !text.ends_with(|c: char| c.is_whitespace() || "([/".contains(c))
}

/// Where the code span that opens at `start` ends, unless those backticks are only text.
fn span_end(text: &str, start: usize) -> Option<usize> {
    // Three backticks are a fence, not a span.
    let length = Some(backticks(&text[start..])).filter(|length| *length < 3)?;
    let mut close = start + length;
    loop {
        close += text[close..].find('`')?;
        match backticks(&text[close..]) {
            found if found == length => break,
            found => close += found,
        }
    }
    let code = &text[start + length..close];
    let leaves_paragraph = code.split('\n').skip(1).any(starts_paragraph);
    // A stray backtick must not hide the start of a comment, whose blocks would then run.
    let hides_comment = code.rfind("<!--").is_some_and(|at| at > 0);
    let opens_block = code.ends_with('!') && block_at(text, close - 1, true).is_some();
    (!leaves_paragraph && !hides_comment && !opens_block).then_some(close + length)
}

/// Whether a line is blank, or starts a list item, heading, table row or fence.
fn starts_paragraph(line: &str) -> bool {
    let line = line.trim_start();
    let unnumbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    line.is_empty()
        || ["- ", "* ", "+ ", "#", "|", "```", "~~~"].iter().any(|mark| line.starts_with(mark))
        || [". ", ") "].iter().any(|mark| unnumbered.starts_with(mark))
}

fn backticks(text: &str) -> usize {
    text.len() - text.trim_start_matches('`').len()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;

    use super::*;
    use crate::testing::seeded;

    fn commands(text: &str) -> Vec<&str> {
        shell_blocks(text).iter().map(|block| block.command).collect()
    }

    #[test]
    fn code_spans_are_text() {
        for text in [
            "Avoid `panic!` and prefer `Result`.",
            "`println!`/`eprintln!`, `todo!`s and `assert!`-style `x`",
            "`!` negates, `a[0]!` asserts (`x`), `:q!`. And `#!`/`!=`",
            "避免`panic!`而用`Result`",
            "Run `cargo\ntest!` and then `x`",
            "Write ``!`date` `` or `` !`ls` ``.",
            "- it`s\n- `x !` or `y`",
            "Don`t use `panic!` or `x`",
            r"A \` then `a !` or `b`",
            "```js\nlog(`Hi ${a}!`);\nlog(`one\n\ndone!`);\nlog(`b`);\n```",
            "it`s <!-- `x` !`date` -->",
            "`<!-- !`date` -->`",
        ] {
            assert_eq!(commands(text), [""; 0], "{text}");
        }
    }

    #[test]
    fn a_block_is_found_wherever_it_stands() {
        for text in [
            "```diff\n!`git diff`\n```",
            "```\n`\n```\n[!`git diff`]",
            "`panic!` !`git diff` `vec!`",
            "Changes!`git diff`",
            "it`s !`git diff` and `x`",
            "On `!`git diff``, or `x`",
            "Run `show !`git diff`..HEAD`",
            "Start a comment with `<!--`. !`git diff`",
            "``\n\n!`git diff`\n\n``",
        ] {
            assert_eq!(commands(text), ["git diff"], "{text}");
        }
        assert_eq!(commands("it`s\n!` [ -e a ] `!`b\n\nc`"), [" [ -e a ] ", "b\n\nc"]);
    }

    const PROSE: [&str; 9] = [
        "word",
        "Stop!",
        "`x`",
        "`panic!`",
        "`a !`",
        "`!`",
        "``a`b!``",
        "`<!--`",
        "<!-- !`no` -->",
    ];

    proptest! {
        #![proptest_config(seeded(512))]

        #[test]
        fn exactly_the_blocks_of_a_document_are_found(
            parts in prop::collection::vec(
                (prop::option::of(select(&PROSE[..])), "[a-z ./$]{1,5}", select(&[" ", ", ", "\n", "\n\n", "\n- ", "\n```\n"][..])),
                0..12,
            )
        ) {
            let (mut text, mut expected) = (String::new(), Vec::new());
            for (prose, command, gap) in &parts {
                text += &prose.map_or_else(|| format!("!`{command}`"), str::to_owned);
                text += gap;
                expected.extend(prose.is_none().then_some(command.as_str()));
            }
            prop_assert_eq!(commands(&text), expected, "{}", text);
        }

        #[test]
        fn blocks_are_whole_and_in_order(text in r"(!|`|<!--|-->|\\|é|a| |\n){0,24}") {
            let mut end = 0;
            for block in shell_blocks(&text) {
                prop_assert!(block.start >= end);
                prop_assert_eq!(&text[block.start..block.end], format!("!`{}`", block.command));
                end = block.end;
            }
        }
    }
}
