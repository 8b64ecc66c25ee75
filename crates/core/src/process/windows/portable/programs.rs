//! Finding programs, which are known by their extensions.

use std::path::{Path, PathBuf};

/// What can be started without `cmd` looking up a file type, in `PATHEXT`'s usual order.
const STARTABLE: &str = ".com;.exe;.bat;.cmd";

fn has_extension(path: &Path, list: &str) -> bool {
    let name = path.to_string_lossy().to_ascii_lowercase();
    list.split(';').any(|extension| name.ends_with(extension))
}

pub fn is_startable(path: &Path) -> bool {
    has_extension(path, STARTABLE)
}

pub fn is_batch(path: &Path) -> bool {
    has_extension(path, ".bat;.cmd")
}

/// Never a file with no extension: npm leaves a script for `sh` beside each `.cmd`.
pub fn find(name: &str, dirs: &[PathBuf], pathext: Option<&str>) -> Option<PathBuf> {
    let pathext = pathext.unwrap_or(STARTABLE).to_ascii_lowercase();
    let endings = || [""].into_iter().chain(pathext.split(';'));
    let mut paths =
        dirs.iter().flat_map(|dir| endings().map(|end| dir.join(name.to_owned() + end)));
    paths.find(|path| is_startable(path) && path.is_file())
}

/// The `sh` that comes with Git for Windows. The one in `bin` puts its tools on `PATH`.
pub fn shell_of(git: &Path) -> Option<PathBuf> {
    let roots = || git.ancestors().skip(2).take(2);
    let mut shells = ["bin/sh.exe", "usr/bin/sh.exe"].into_iter();
    shells.find_map(|sh| roots().map(|root| root.join(sh)).find(|path| path.is_file()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder_of(files: &[&str]) -> tempfile::TempDir {
        let folder = tempfile::tempdir().unwrap();
        for file in files.iter().map(|file| folder.path().join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        folder
    }

    #[test]
    fn the_first_folder_wins_and_then_the_order_of_pathext() {
        let folder = folder_of(&["a/x", "a/x.js", "a/x.cmd", "a/x.bat", "b/x.exe", "b/y.1.exe"]);
        let dirs = ["a", "b"].map(|dir| folder.path().join(dir));
        for (name, pathext, file) in [
            ("x", None, "a/x.bat"),
            ("x", Some(".JS;.EXE;.CMD"), "a/x.cmd"),
            ("x.exe", None, "b/x.exe"),
            ("y.1", None, "b/y.1.exe"),
        ] {
            assert_eq!(find(name, &dirs, pathext), Some(folder.path().join(file)));
        }
        assert_eq!(find("x.js", &dirs, None), None);
        assert_eq!(["a.CMD", "a.exe"].map(|name| is_batch(name.as_ref())), [true, false]);
    }

    #[test]
    fn gits_shell_is_found_from_any_of_its_launchers() {
        let folder = folder_of(&["Git/bin/sh.exe", "Git/usr/bin/sh.exe"]);
        for git in ["Git/cmd/git.exe", "Git/bin/git.exe", "Git/mingw64/bin/git.exe"] {
            let expected = folder.path().join("Git/bin/sh.exe");
            assert_eq!(shell_of(&folder.path().join(git)), Some(expected));
        }
    }
}
