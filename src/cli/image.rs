//! `docker` and `podman`: building and removing the sandbox's image.
//!
//! These call the engine's own command, for its builder, its credentials and its settings.

use std::ffi::OsString;
use std::path::PathBuf;

use super::context::Context;
use super::text;
use super::tool::Tool;
use crate::cancel::Limit;
use crate::error::{Error, Kind, Result};
use crate::process::{os, shell};
use crate::run::Caller;
use crate::sandbox::container::default_image_name;

const REMOVAL_LIMIT: Limit = Limit::seconds(300.0);

/// Build or remove the image for docker()
#[derive(clap::Args)]
pub struct Docker {
    #[command(subcommand)]
    action: Option<Action<Dockerfile>>,
}

/// Build or remove the image for podman()
#[derive(clap::Args)]
pub struct Podman {
    #[command(subcommand)]
    action: Option<Action<Containerfile>>,
}

#[derive(clap::Subcommand)]
enum Action<File: clap::Args> {
    /// Build the image from .sandcastle/
    BuildImage {
        #[command(flatten)]
        image: Image,
        #[command(flatten)]
        file: File,
    },
    /// Remove the image, unless a container uses it
    RemoveImage {
        #[command(flatten)]
        image: Image,
    },
}

#[derive(clap::Args)]
pub struct Image {
    /// The image's name [default: sandcastle:<this folder's name>]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub image_name: Option<String>,
}

#[derive(clap::Args)]
struct Dockerfile {
    /// Build this file instead, with the current folder as its context
    #[arg(long, value_name = "PATH")]
    dockerfile: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Containerfile {
    /// Build this file instead, with the current folder as its context
    #[arg(long, value_name = "PATH")]
    containerfile: Option<PathBuf>,
}

impl Docker {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        Engine::Docker.act(caller, self.action, |file| file.dockerfile).await
    }
}

impl Podman {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        Engine::Podman.act(caller, self.action, |file| file.containerfile).await
    }
}

impl Image {
    pub fn name(&self, caller: &Caller) -> String {
        let default = || default_image_name(&caller.host.cwd.to_string_lossy());
        self.image_name.clone().unwrap_or_else(default)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Engine {
    Docker,
    Podman,
}

impl Engine {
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
        let flag = image.map(|name| format!(" --image-name {}", shell::word(name)));
        format!("npx sandcastle {} build-image{}", self.command(), flag.unwrap_or_default())
    }

    async fn act<File: clap::Args>(
        self,
        caller: &Caller,
        action: Option<Action<File>>,
        path: fn(File) -> Option<PathBuf>,
    ) -> Result<i32> {
        let (console, command) = (&caller.console, self.command());
        match action {
            None => console.out(format!(
                "Use `sandcastle {command} build-image` or `sandcastle {command} remove-image`. \
                 --help lists their flags.\n"
            )),
            Some(Action::BuildImage { image, file }) => {
                self.build(caller, &image.name(caller), path(file)).await?;
                console.out("Build complete!\n".into());
            }
            Some(Action::RemoveImage { image }) => {
                self.remove(caller, &image.name(caller)).await.map_err(|e| self.failed(e))?;
                console.out("Image removed.\n".into());
            }
        }
        Ok(0)
    }

    pub async fn build(self, caller: &Caller, image: &str, file: Option<PathBuf>) -> Result<()> {
        let host = &caller.host;
        let own = host.cwd.join(".sandcastle");
        if !own.is_dir() {
            return Err(Error::plain(format!(
                "No .sandcastle/ found in {}. Run `sandcastle init` first.",
                host.cwd.display()
            )));
        }
        let (root, file) = match file {
            Some(file) => (host.cwd.clone(), host.resolve(file)),
            None => {
                // Either engine reads the other's file.
                let files = [self, Self::Docker, Self::Podman].map(|e| own.join(e.file_name()));
                (own.clone(), files.iter().find(|file| file.is_file()).unwrap_or(&files[0]).clone())
            }
        };
        let build = async {
            if !file.is_file() {
                return Err(Error::plain(format!("{} does not exist", file.display())));
            }
            let tool = Tool::find(caller, self.command())?;
            caller.console.out(format!("Building {image} from {}\n", file.display()));
            let context = Context::stage(caller, root, own, file.clone());
            let context = text::if_slow(caller, "Gathering the context", context).await?;
            let tool = tool.args(["build", &format!("--tag={image}")]).args(self.build_args());
            let paths = [OsString::from("--file"), file.into(), context.path.clone().into()];
            let built = tool.args(paths).show().await;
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
    fn build_args(self) -> Vec<String> {
        let (uid, gid) = os::user_ids();
        match self {
            Self::Docker => {
                vec![format!("--build-arg=AGENT_UID={uid}"), format!("--build-arg=AGENT_GID={gid}")]
            }
            Self::Podman => Vec::new(),
        }
    }

    async fn remove(self, caller: &Caller, image: &str) -> Result<()> {
        let tool = Tool::find(caller, self.command())?.args(["rmi", "--", image]);
        let output = tool.output(REMOVAL_LIMIT).await?;
        let is_missing = ["No such image", "image not known"].map(|s| output.stderr.contains(s));
        if output.exit_code != 0 && is_missing.contains(&true) {
            return Err(Error::plain(format!("the image '{image}' does not exist")));
        }
        output.checked().map(drop)
    }

    fn failed(self, error: Error) -> Error {
        error.during(Kind::Plain, format!("{self:?} operation failed"))
    }
}
