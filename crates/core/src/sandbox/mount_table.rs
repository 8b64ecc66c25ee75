//! The user's own mounts in a sandbox's workspace, where nothing may be deleted or replaced.

use std::path::{Path, PathBuf};

use super::{Exec, Sandbox};
use crate::cancel::Cancel;
use crate::error::Result;

/// The mount points, relative to the workspace. Unless the provider knows them, the kernel is asked.
pub async fn in_workspace(sandbox: &dyn Sandbox, cancel: &Cancel) -> Result<Vec<PathBuf>> {
    let info = sandbox.info();
    let all = match &info.mount_points {
        Some(known) => known.clone(),
        None => parse(&sandbox.exec(Exec::new("cat /proc/self/mountinfo"), cancel).await?.stdout),
    };
    let below = all.iter().filter_map(|it| Path::new(it).strip_prefix(&info.workspace).ok());
    Ok(below.filter(|it| !it.as_os_str().is_empty()).map(Into::into).collect())
}

/// The kernel's four escapes. The backslash is last, so that its result is not read again.
const ESCAPES: [(&str, &str); 4] =
    [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", "\\")];

fn parse(mountinfo: &str) -> Vec<String> {
    let unescape =
        |field: &str| ESCAPES.iter().fold(field.to_owned(), |it, (code, c)| it.replace(code, c));
    mountinfo.lines().filter_map(|row| row.split(' ').nth(4)).map(unescape).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_mount_point_is_read_as_it_was_named(path in r"/(a|é| |\t|\n|\\|040|134){0,8}") {
            let escape = |c: char| match c {
                ' ' | '\t' | '\n' | '\\' => format!("\\{:03o}", c as u32),
                c => c.into(),
            };
            let field = String::from_iter(path.chars().map(escape));
            let table = format!("cat: noise\n36 35 98:0 /from {field} rw - ext4 /dev/vda rw\n");
            prop_assert_eq!(parse(&table), [path]);
        }
    }
}
