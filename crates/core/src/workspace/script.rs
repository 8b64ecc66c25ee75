//! Calling this folder's shell scripts in a sandbox, and reading their replies.
//!
//! A script replies on stdout, in lines such as `sandcastle-reply head=1f3c complete=yes`. Other
//! lines are ignored, since some providers mix stderr in.

use std::path::Path;

use crate::process::os;
use crate::process::shell::quote;
use crate::sandbox::{Exec, Sandbox, mounts};

/// `script`, with `args` as its positional parameters.
pub fn exec(script: &str, args: impl IntoIterator<Item = impl AsRef<str>>) -> Exec {
    let args: Vec<_> = args.into_iter().map(|arg| quote(arg.as_ref())).collect();
    Exec::new(format!("set -- {}\n{script}", args.join(" ")))
}

/// Where the worktree's file `relative` is, in the sandbox.
pub fn path_in(sandbox: &dyn Sandbox, relative: &Path) -> String {
    mounts::join(&sandbox.info().workspace, &os::linux_path(relative))
}

/// Each value that the reply gives the field `name`.
pub fn values<'a>(stdout: &'a str, name: &'a str) -> impl Iterator<Item = &'a str> {
    let lines = stdout.lines().filter_map(|line| line.strip_prefix("sandcastle-reply "));
    let fields = lines.flat_map(str::split_whitespace);
    fields.filter_map(move |field| field.strip_prefix(name)?.strip_prefix('='))
}

/// The last value of the field `name`.
pub fn value<'a>(stdout: &'a str, name: &'a str) -> Option<&'a str> {
    values(stdout, name).last()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn fields_are_found_by_name_among_other_output(
            ids in prop::collection::vec("[0-9a-f]{1,8}", 0..4),
            noise in "(id=1|warning: id=2|[ -~]{0,16})",
        ) {
            let fields: String = ids.iter().map(|id| format!(" id={id} other_id=0 ids=0")).collect();
            let stdout = format!("{noise}\r\nsandcastle-reply last=yes{fields}\r\n{noise}");
            prop_assert_eq!(values(&stdout, "id").collect::<Vec<_>>(), ids);
            prop_assert_eq!(value(&stdout, "last"), Some("yes"));
        }
    }
}
