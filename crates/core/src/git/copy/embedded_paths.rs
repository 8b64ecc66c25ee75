//! Rewrites the files in which an installer has recorded the absolute path of the checkout.
//!
//! Copied as they are, they would run and import the user's code instead of the agent's.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bstr::ByteSlice;

/// Far above any script's size, so that the binaries beside the scripts are not read.
const MAX_BYTES: u64 = 1 << 20;

/// Whether `folder` is a Python virtual environment, or one of conda's.
pub fn is_python_environment(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").exists() || folder.join("conda-meta").exists()
}

/// Whether a file called `name` in `folder` may contain the checkout's path.
pub fn may_hold_path(folder: &Path, name: &str) -> bool {
    match folder.file_name().and_then(|name| name.to_str()).unwrap_or_default() {
        "bin" | "Scripts" => folder.parent().is_some_and(is_python_environment),
        // pnpm's and Yarn's shims.
        ".bin" => true,
        // Editable installs, as setuptools, hatch, PDM, meson-python and scikit-build write them.
        "site-packages" | "dist-packages" => {
            name.ends_with(".pth") || name.ends_with(".egg-link") || name.contains("editable")
        }
        "node_modules" => name == ".modules.yaml" || name.starts_with(".pnpm-workspace-state"),
        _ => name == "pyvenv.cfg" || name == "direct_url.json",
    }
}

/// `None` for a file that is too large or not text.
pub fn read_script(mut file: File) -> io::Result<Option<Vec<u8>>> {
    let mut text = Vec::new();
    if file.metadata()?.len() > MAX_BYTES {
        return Ok(None);
    }
    file.read_to_end(&mut text)?;
    Ok(Some(text).filter(|text| !text.contains(&0)))
}

/// `text` with each folder of `moves` replaced by its new path. The first match wins.
pub fn relocated(text: &[u8], moves: &[(String, String)]) -> Vec<u8> {
    let mut moved = Vec::with_capacity(text.len());
    for line in text.lines_with_terminator() {
        // In `pyvenv.cfg`, this names the interpreter's own folder, which is not copied.
        let is_home = line.starts_with(b"home =");
        let mut at = 0;
        while at < line.len() {
            let found = moves.iter().find(|(from, _)| !is_home && names_folder(line, at, from));
            moved.extend(found.map_or(&line[at..=at], |(_, to)| to.as_bytes()));
            at += found.map_or(1, |(from, _)| from.len());
        }
    }
    moved
}

/// Whether `folder` occurs at offset `at` as a whole path, unlike `/a` in `/b/a` or `/a-b`.
fn names_folder(line: &[u8], at: usize, folder: &str) -> bool {
    let (before, rest) = line.split_at(at);
    let Some(after) = rest.strip_prefix(folder.as_bytes()) else { return false };
    let starts = before.last().is_none_or(|last| b" \t\"'=:;!(".contains(last));
    let ends = after.first().is_none_or(|next| b"/\\\"':;\r\n".contains(next));
    (starts || before.ends_with(b"://")) && ends
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn moved(text: &str, from: &str, to: &str) -> String {
        String::from_utf8(relocated(text.as_bytes(), &[(from.into(), to.into())])).unwrap()
    }

    #[test]
    fn only_whole_paths_move() {
        assert_eq!(
            moved("#!/a/py\n{'x': '/a'} file:///a/b P=/a/c:/a\n/a", "/a", "/a/w"),
            "#!/a/w/py\n{'x': '/a/w'} file:///a/w/b P=/a/w/c:/a/w\n/a/w"
        );
        let others = "/b/a/c /a-b /a.d /a copy\nhome = /a/python\n";
        assert_eq!(moved(others, "/a", "/w"), others);
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn moving_there_and_back_changes_nothing(text in "(/a|[/b' :é\n]){0,16}") {
            prop_assert_eq!(moved(&moved(&text, "/a", "/a/w"), "/a/w", "/a"), text);
        }
    }
}
