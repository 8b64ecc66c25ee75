//! The host's git filters, inside a sandbox. `filter.sh` stands in for each, so that a file is
//! either committed as the host would store it, or refused.
//!
//! The host's filter commands are not passed on, since they may contain a password.

use std::fmt::Write;

use super::files::{config_value, store};
use crate::error::Result;
use crate::git::{self, Checkout, FilterAttributes, GitFilter, Repo};
use crate::process::os;
use crate::process::shell::quote;
use crate::sandbox::FileSharing;
use crate::sandbox::mounts::join;

/// The script's file name must contain this: it is how the script tells its own entries in git's
/// config from a real filter's.
const SCRIPT_NAME: &str = "sandcastle-filter";

#[derive(Debug, Clone)]
pub enum FilterSetup {
    None,
    /// `config` is the path of a mounted config file. `relative` is an alternative, relative to the
    /// checkout's root, for a provider that mounts only the checkout.
    Mounted {
        config: String,
        relative: String,
    },
    /// To be written into the sandbox's own repository.
    Synced(Vec<GitFilter>, FilterAttributes),
}

impl FilterSetup {
    pub async fn new(repo: &Repo, checkout: &Checkout, sharing: FileSharing) -> Result<Self> {
        let mut filters = match sharing {
            FileSharing::Host => Vec::new(),
            _ => git::filters(repo, checkout).await,
        };
        if filters.is_empty() {
            return Ok(Self::None);
        }
        let attributes = git::filter_attributes(repo);
        if sharing == FileSharing::Synced {
            // A synced sandbox gets files as git stores them, so it knows no filtered ones.
            filters.iter_mut().for_each(|filter| filter.known.clear());
            return Ok(Self::Synced(filters, attributes));
        }
        let folder = repo.checkout.state_dir();
        let script = store(&folder, SCRIPT_NAME, &script(&filters))?;
        let global =
            attributes.global.map(|text| store(&folder, "attributes", &text)).transpose()?;
        let store_config =
            |script, global| store(&folder, "gitconfig", &config(&filters, script, global));
        let top = format!("{}/", os::linux_path(&repo.checkout.root));
        let from_top = |path: &str| path.strip_prefix(&top).unwrap_or(path).to_owned();
        let relative = (from_top(&script), global.as_deref().map(from_top));
        Ok(Self::Mounted {
            config: store_config(&script, global.as_deref())?,
            relative: from_top(&store_config(&relative.0, relative.1.as_deref())?),
        })
    }

    /// The commands that install the filters in the sandbox. `is_home` is a shell test of whether
    /// `$HOME` is the user's own.
    pub fn commands(&self, workspace: &str, is_home: &str) -> Vec<String> {
        match self {
            Self::None => Vec::new(),
            // For a provider that leaves out the mount, or passes on no variables.
            Self::Mounted { config, relative } => {
                let [config, relative] = [config, &join(workspace, relative)].map(|it| quote(it));
                let include = "git config --global --add include.path";
                vec![format!(
                    r#"if {is_home}; then :; elif [ ! -r {config} ]; then {include} {relative}; elif [ -z "${{GIT_CONFIG_PARAMETERS-}}" ]; then {include} {config}; fi"#
                )]
            }
            Self::Synced(filters, FilterAttributes { global, info }) => {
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

fn script(filters: &[GitFilter]) -> String {
    let mut text = "stored_as() {\n  case $name:$1 in\n".to_owned();
    for GitFilter { name, known, .. } in filters {
        for (content, blob) in known {
            writeln!(text, "    {}:{content}) echo {blob} ;;", quote(name)).ok();
        }
    }
    [&text, "  esac\n}\n", include_str!("process.sh"), include_str!("filter.sh")].concat()
}

/// The git config that uses the script, which is at `script_path` in the sandbox.
fn config(filters: &[GitFilter], script_path: &str, attributes_path: Option<&str>) -> String {
    let section = |GitFilter { name, is_lfs, has_local_process, .. }: &GitFilter| {
        let kind = if *is_lfs { "lfs" } else { "other" };
        let command = |mode| format!("sh {} {mode} {} {kind}", quote(script_path), quote(name));
        let mut text = format!("[filter {}]\nrequired = true\n", config_value(name));
        for mode in ["clean", "smudge"] {
            let command = format!("{} %f", command(mode).replace('%', "%%"));
            writeln!(text, "{mode} = {}", config_value(&command)).ok();
        }
        if *has_local_process {
            writeln!(text, "process = {}", config_value(&command("process"))).ok();
        }
        text
    };
    let mut text: String = filters.iter().map(section).collect();
    text.extend(
        attributes_path.map(|path| format!("[core]\nattributesFile = {}\n", config_value(path))),
    );
    // Git prefers git-lfs's own `process` filter if the image sets it, and that can't download
    // without credentials.
    text + "[lfs]\nskipdownloaderrors = true\n"
}
