//! An engine's own command, which brings its builder, its credentials and its settings.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use sandcastle_core::cancel::Timeout;
use sandcastle_core::error::{Error, ErrorKind, Result};
use sandcastle_core::process::shell;
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::container::{EngineKind, Inventory, default_ids};

use super::context::BuildContext;
use crate::external::ExternalCommand;
use crate::ui::progress;

const INFO_TIMEOUT: Duration = Duration::from_secs(20);
const REMOVE_TIMEOUT: Timeout = Timeout::seconds(300.0);

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum EngineCli {
    Docker,
    Podman,
}

impl EngineCli {
    pub fn command(self) -> &'static str {
        match self {
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }

    pub fn file_name(self) -> &'static str {
        match self {
            Self::Docker => "Dockerfile",
            Self::Podman => "Containerfile",
        }
    }

    /// What the user types to build the image, which has the default name unless one is given.
    pub fn build_command(self, image: Option<&str>) -> String {
        let flag = image.map(|name| format!(" --image-name {}", shell::quote_if_needed(name)));
        format!("npx sandcastle {} build-image{}", self.command(), flag.unwrap_or_default())
    }

    pub async fn build(self, caller: &Caller, image: &str, file: Option<PathBuf>) -> Result<()> {
        let host = &caller.host;
        let config_dir = host.cwd.join(".sandcastle");
        if !config_dir.is_dir() {
            return Err(Error::plain(format!(
                "No .sandcastle/ found in {}. Run `sandcastle init` first.",
                host.cwd.display()
            )));
        }
        let (root, file) = match file {
            Some(file) => (host.cwd.clone(), host.resolve(file)),
            None => {
                // Either engine reads the other's file.
                let files =
                    [self, Self::Docker, Self::Podman].map(|e| config_dir.join(e.file_name()));
                (
                    config_dir.clone(),
                    files.iter().find(|file| file.is_file()).unwrap_or(&files[0]).clone(),
                )
            }
        };
        let build = async {
            if !file.is_file() {
                return Err(Error::plain(format!("{} does not exist", file.display())));
            }
            let tool = ExternalCommand::find(caller, self.command())?;
            caller.console.out(format!("Building {image} from {}\n", file.display()));
            let build_args = self.build_args(caller).await?;
            let context = BuildContext::stage(caller, root, config_dir, file.clone());
            let context = progress::with_progress(caller, "Gathering the context", context).await?;
            let tool = tool.args(["build", &format!("--tag={image}")]).args(build_args);
            let paths = [OsString::from("--file"), file.into(), context.path.clone().into()];
            let built = tool.args(paths).run_visibly().await;
            context.remove().await;
            match built?.exit_code {
                0 => Ok(()),
                code => Err(Error::plain(format!(
                    "the build exited with code {code}. Its output, above, says why."
                ))),
            }
        };
        build.await.map_err(|error| self.failed(error))
    }

    /// Podman maps the host's user to the image's when a container starts, and so needs no ids.
    async fn build_args(self, caller: &Caller) -> Result<Vec<String>> {
        if self == Self::Podman {
            return Ok(Vec::new());
        }
        let ask =
            async { Inventory::open(&caller.host, EngineKind::Docker).await?.is_rootless().await };
        let answer =
            progress::with_timeout(caller, "Asking docker", INFO_TIMEOUT, Box::pin(ask)).await?;
        // If the engine can't be reached, the build says so.
        let (uid, gid) = default_ids(matches!(answer, Some(Ok(true))));
        Ok(vec![format!("--build-arg=AGENT_UID={uid}"), format!("--build-arg=AGENT_GID={gid}")])
    }

    pub async fn remove(self, caller: &Caller, image: &str) -> Result<()> {
        let remove = async {
            let tool = ExternalCommand::find(caller, self.command())?.args(["rmi", "--", image]);
            let output = tool.output(REMOVE_TIMEOUT).await?;
            let is_missing =
                ["No such image", "image not known"].iter().any(|s| output.stderr.contains(s));
            if output.exit_code != 0 && is_missing {
                return Err(Error::plain(format!("the image '{image}' does not exist")));
            }
            output.checked().map(drop)
        };
        remove.await.map_err(|error| self.failed(error))
    }

    fn failed(self, error: Error) -> Error {
        error.context(ErrorKind::Plain, format!("{self:?} operation failed"))
    }
}
