//! Other spellings of a Windows path.

/// `\\?\C:\a` is `C:\a`, and `\\?\UNC\server\a` is `\\server\a`. No other has such a spelling.
pub fn without_verbatim_prefix(path: &str) -> Option<String> {
    let rest = path.strip_prefix(r"\\?\")?;
    match rest.strip_prefix(r"UNC\") {
        Some(share) => Some(format!(r"\\{share}")),
        None => matches!(rest.as_bytes(), [_, b':', b'\\', ..]).then(|| rest.into()),
    }
}

/// `C:\a` is `/mnt/c/a`, as in WSL and a Podman machine, and `\\server\a` is `/mnt/unc/server/a`.
/// Any other path only has its slashes turned.
pub fn to_linux(path: &str) -> String {
    let is_windows = path.starts_with('\\');
    let path = path.replace('\\', "/");
    let long = path.strip_prefix("//?/");
    let share = long.map_or(path.strip_prefix("//"), |long| long.strip_prefix("UNC/"));
    if let Some(share) = share.filter(|_| is_windows) {
        return format!("/mnt/unc/{share}");
    }
    let local = long.unwrap_or(&path);
    match local.as_bytes() {
        [drive, b':'] | [drive, b':', b'/', ..] if drive.is_ascii_alphabetic() => {
            format!("/mnt/{}{}", char::from(drive.to_ascii_lowercase()), &local[2..])
        }
        _ => path,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn only_drives_and_shares_lose_the_verbatim_prefix() {
        for (verbatim, plain) in [
            (r"\\?\C:\my repo", Some(r"C:\my repo")),
            (r"\\?\UNC\server\share\a", Some(r"\\server\share\a")),
            (r"\\?\Volume{1}\a", None),
            (r"C:\a", None),
        ] {
            assert_eq!(without_verbatim_prefix(verbatim).as_deref(), plain);
        }
    }

    #[test]
    fn drives_and_shares_go_under_mnt() {
        for (windows, linux) in [
            (r"C:\Users\Zoë\my repo\.git", "/mnt/c/Users/Zoë/my repo/.git"),
            ("d:/a/b", "/mnt/d/a/b"),
            ("E:", "/mnt/e"),
            (r"\\?\C:\long", "/mnt/c/long"),
            (r"\\server\share\a", "/mnt/unc/server/share/a"),
            (r"\\?\UNC\server\share", "/mnt/unc/server/share"),
            (r"worktrees\a\gitdir", "worktrees/a/gitdir"),
            (r"~\.npm", "~/.npm"),
            ("//home/agent", "//home/agent"),
            ("a:b", "a:b"),
        ] {
            assert_eq!(to_linux(windows), linux);
        }
    }

    proptest! {
        #![proptest_config(seeded(128))]

        #[test]
        fn a_child_stays_under_its_parent(
            parent in r"(\\\\\?\\)?[a-cA-C]:(\\[aé .:]{1,3}){0,3}",
            name in "[aé .]{1,4}",
        ) {
            let child = to_linux(&format!(r"{parent}\{name}"));
            prop_assert_eq!(&child, &format!("{}/{name}", to_linux(&parent)));
            prop_assert_eq!(to_linux(&child), child);
        }
    }
}
