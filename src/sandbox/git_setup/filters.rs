//! The host's git filters, inside a sandbox: [a script](filter.sh) stands in for each, so that a
//! file is either committed as the host would store it, or refused.
//!
//! The host's commands are not passed on, since they may hold a password.

use std::fmt::Write;

use super::{config_value, store};
use crate::error::Result;
use crate::process::shell::quote;
use crate::repo::{Checkout, Filter, FilterAttributes, Repo};
use crate::sandbox::Tag;

/// The script's file name must hold this, by which it tells our commands from a filter's own.
const SCRIPT_NAME: &str = "sandcastle-filter";

#[derive(Debug, Clone)]
pub enum Filters {
    None,
    /// The path of a config file that the sandbox has mounted.
    Mounted(String),
    /// To be written into the sandbox's own repository.
    Isolated(Vec<Filter>, FilterAttributes),
}

impl Filters {
    pub async fn new(repo: &Repo, checkout: &Checkout, tag: Tag) -> Result<Self> {
        let mut filters = if tag == Tag::None { Vec::new() } else { repo.filters(checkout).await };
        if filters.is_empty() {
            return Ok(Self::None);
        }
        let attributes = repo.filter_attributes();
        if tag == Tag::Isolated {
            // It is sent the files as git stores them.
            filters.iter_mut().for_each(|filter| filter.unchanged.clear());
            return Ok(Self::Isolated(filters, attributes));
        }
        let folder = repo.checkout.state_dir();
        let script = store(&folder, SCRIPT_NAME, &script(&filters))?;
        let global =
            attributes.global.map(|text| store(&folder, "attributes", &text)).transpose()?;
        store(&folder, "gitconfig", &config(&filters, &script, global.as_deref()))
            .map(Self::Mounted)
    }

    /// The commands that set them up inside. `is_home` tests whether `$HOME` is the user's own.
    pub fn commands(&self, workspace: &str, is_home: &str) -> Vec<String> {
        match self {
            Self::None => Vec::new(),
            // For a provider that passes on no variables.
            Self::Mounted(config) => vec![format!(
                r#"{{ [ "${{GIT_CONFIG_PARAMETERS-}}" ] || {is_home} || git config --global --add include.path {}; }}"#,
                quote(config)
            )],
            Self::Isolated(filters, FilterAttributes { global, info }) => {
                let [script_path, config_path, global_path, info_path] =
                    [SCRIPT_NAME, "sandcastle-config", "sandcastle-attributes", "info/attributes"]
                        .map(|name| format!("{workspace}/.git/{name}"));
                let config = config(filters, &script_path, global.as_ref().map(|_| &*global_path));
                let files = [
                    (&script_path, Some(script(filters))),
                    (&config_path, Some(config)),
                    (&global_path, global.clone()),
                    (&info_path, info.clone()),
                ];
                let writes = files.into_iter().filter_map(|(path, text)| {
                    Some(format!("printf %s {} >{}", quote(&text?), quote(path)))
                });
                writes.chain([format!("git config include.path {}", quote(&config_path))]).collect()
            }
        }
    }
}

fn script(filters: &[Filter]) -> String {
    let mut text = "stored_as() {\n  case $name:$1 in\n".to_owned();
    for Filter { name, unchanged, .. } in filters {
        for (content, blob) in unchanged {
            writeln!(text, "    {}:{content}) echo {blob} ;;", quote(name)).ok();
        }
    }
    format!("{text}  esac\n}}\n{}", include_str!("filter.sh"))
}

/// The settings that make git use the script, which is at `script_path` inside.
fn config(filters: &[Filter], script_path: &str, attributes_path: Option<&str>) -> String {
    let section = |Filter { name, is_lfs, .. }: &Filter| {
        let [clean, smudge] = ["clean", "smudge"].map(|way| {
            let kind = if *is_lfs { "lfs" } else { "other" };
            let command = format!("sh {} {way} {} {kind}", quote(script_path), quote(name));
            config_value(&format!("{} %f", command.replace('%', "%%")))
        });
        let name = config_value(name);
        format!("[filter {name}]\nclean = {clean}\nsmudge = {smudge}\nrequired = true\n")
    };
    let mut text: String = filters.iter().map(section).collect();
    text.extend(
        attributes_path.map(|path| format!("[core]\nattributesFile = {}\n", config_value(path))),
    );
    // Git prefers git-lfs's `process`, where that is set. It can fetch nothing without a login.
    text + "[lfs]\nskipdownloaderrors = true\n"
}
