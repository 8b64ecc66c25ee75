//! Building and removing images, with the `docker` or `podman` command because it has the user's
//! builder, credentials and settings.

mod context;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use sandcastle_core::cancel::Timeout;
use sandcastle_core::error::{Error, ErrorKind, Result};
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::container::{EngineKind, Inventory, default_ids};

use self::context::BuildContext;
use crate::external::ExternalCommand;
use crate::{progress, text};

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

    pub fn kind(self) -> EngineKind {
        match self {
            Self::Docker => EngineKind::Docker,
            Self::Podman => EngineKind::Podman { keep_id: true },
        }
    }

    pub fn file_name(self) -> &'static str {
        match self {
            Self::Docker => "Dockerfile",
            Self::Podman => "Containerfile",
        }
    }

    /// The command with which the user builds `image`, or else the default image.
    pub fn build_command(self, image: Option<&str>) -> String {
        let flag = image.into_iter().flat_map(|name| ["--image-name", name]);
        text::command(["npx", "sandcastle", self.command(), "build-image"].into_iter().chain(flag))
    }

    pub async fn build(self, caller: &Caller, image: &str, file: Option<PathBuf>) -> Result<()> {
        let (cwd, config_dir) = (&caller.host.cwd, caller.host.cwd.join(".sandcastle"));
        if !config_dir.is_dir() {
            let problem = format!("No .sandcastle/ found in {}", cwd.display());
            return Err(Error::plain(format!("{problem}. Run `sandcastle init` first.")));
        }
        // Each engine can read the other's file too.
        let files = [self, Self::Docker, Self::Podman].map(|it| config_dir.join(it.file_name()));
        let default_file = files.iter().find(|file| file.is_file()).unwrap_or(&files[0]);
        let (root, file) = match file {
            Some(file) => (cwd.clone(), caller.host.resolve(file)),
            None => (config_dir.clone(), default_file.clone()),
        };
        let build = async {
            if !file.is_file() {
                return Err(Error::plain(format!("{} does not exist", file.display())));
            }
            let command = ExternalCommand::find(caller, self.command())?;
            caller.console.out(format!("Building {image} from {}\n", file.display()));
            let build_args = self.build_args(caller).await?;
            let context = BuildContext::stage(caller, root, file.clone());
            let context = progress::show(caller, "Preparing the build context", context).await?;
            let command = command.args(["build", &format!("--tag={image}")]).args(build_args);
            let paths = [OsString::from("--file"), file.into(), context.path.clone().into()];
            let built = command.args(paths).run_visibly().await;
            context.removal.run().await;
            let code = built?.exit_code;
            let error = format!("the build exited with code {code}. Its output, above, says why.");
            if code == 0 { Ok(()) } else { Err(Error::plain(error)) }
        };
        build.await.map_err(|error| self.failed(error))
    }

    /// Podman maps the host's user to the image's when a container starts, and so needs no ids.
    async fn build_args(self, caller: &Caller) -> Result<Vec<String>> {
        if self == Self::Podman {
            return Ok(Vec::new());
        }
        let query = async { Inventory::open(&caller.host, self.kind()).await?.is_rootless().await };
        let reply = progress::timeout(caller, "Asking docker", INFO_TIMEOUT, Box::pin(query));
        // If the engine can't be reached, the build itself reports that.
        let (uid, gid) = default_ids(matches!(reply.await?, Some(Ok(true))));
        Ok(vec![format!("--build-arg=AGENT_UID={uid}"), format!("--build-arg=AGENT_GID={gid}")])
    }

    pub async fn remove(self, caller: &Caller, image: &str) -> Result<()> {
        let remove = async {
            let command = ExternalCommand::find(caller, self.command())?.args(["rmi", "--", image]);
            let output = command.output(REMOVE_TIMEOUT).await?;
            // Docker has no exit code of its own for a missing image.
            let says = |text| output.stderr.contains(text);
            if output.exit_code != 0 && (says("No such image") || says("image not known")) {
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
