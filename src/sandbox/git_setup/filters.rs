//! The host's git filters, inside a sandbox: [a script](filter.sh) stands in for each, so that a
//! file is either committed as the host would store it, or refused.
//!
//! The host's commands are not passed on, since they may hold a password.

use std::fmt::Write;

use super::config_value;
use crate::process::shell::quote;
use crate::repo::Filter;

/// The script's file name must hold this, by which it tells our commands from a filter's own.
pub const SCRIPT_NAME: &str = "sandcastle-filter";

pub fn script(filters: &[Filter]) -> String {
    let mut text = "stored_as() {\n  case $name:$1 in\n".to_owned();
    for Filter { name, unchanged, .. } in filters {
        for (content, blob) in unchanged {
            writeln!(text, "    {}:{content}) echo {blob} ;;", quote(name)).ok();
        }
    }
    format!("{text}  esac\n}}\n{}", include_str!("filter.sh"))
}

/// The settings that make git use the script, which is at `script_path` inside.
pub fn config(filters: &[Filter], script_path: &str) -> String {
    let section = |Filter { name, is_lfs, .. }: &Filter| {
        let [clean, smudge] = ["clean", "smudge"].map(|way| {
            let kind = if *is_lfs { "lfs" } else { "other" };
            let command = format!("sh {} {way} {} {kind}", quote(script_path), quote(name));
            config_value(&format!("{} %f", command.replace('%', "%%")))
        });
        let name = config_value(name);
        format!("[filter {name}]\nclean = {clean}\nsmudge = {smudge}\nrequired = true\n")
    };
    // Git prefers git-lfs's `process`, where that is set. It can fetch nothing without a login.
    filters.iter().map(section).collect::<String>() + "[lfs]\nskipdownloaderrors = true\n"
}
