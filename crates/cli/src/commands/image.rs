//! `sandcastle docker` and `sandcastle podman`: build or remove the image.

use std::path::PathBuf;

use sandcastle_core::error::Result;
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::container::default_image_name;

use crate::image::EngineCli;

/// Build or remove the image for docker()
#[derive(clap::Args)]
pub struct DockerCommand {
    #[command(subcommand)]
    action: Option<ImageAction<Dockerfile>>,
}

/// Build or remove the image for podman()
#[derive(clap::Args)]
pub struct PodmanCommand {
    #[command(subcommand)]
    action: Option<ImageAction<Containerfile>>,
}

#[derive(clap::Subcommand)]
enum ImageAction<File: clap::Args> {
    /// Build the image from .sandcastle/
    BuildImage {
        #[command(flatten)]
        image: ImageArgs,
        #[command(flatten)]
        file: File,
    },
    /// Remove the image, unless a container uses it
    RemoveImage {
        #[command(flatten)]
        image: ImageArgs,
    },
}

#[derive(clap::Args)]
pub struct ImageArgs {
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

impl DockerCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        run_action(EngineCli::Docker, caller, self.action, |file| file.dockerfile).await
    }
}

impl PodmanCommand {
    pub async fn run(self, caller: &Caller) -> Result<i32> {
        run_action(EngineCli::Podman, caller, self.action, |file| file.containerfile).await
    }
}

impl ImageArgs {
    pub fn name(&self, caller: &Caller) -> String {
        let default = || default_image_name(&caller.host.cwd.to_string_lossy());
        self.image_name.clone().unwrap_or_else(default)
    }
}

async fn run_action<File: clap::Args>(
    engine: EngineCli,
    caller: &Caller,
    action: Option<ImageAction<File>>,
    path: fn(File) -> Option<PathBuf>,
) -> Result<i32> {
    let (console, command) = (&caller.console, engine.command());
    match action {
        None => console.out(format!(
            "Use `sandcastle {command} build-image` or `sandcastle {command} remove-image`. \
             --help lists their flags.\n"
        )),
        Some(ImageAction::BuildImage { image, file }) => {
            engine.build(caller, &image.name(caller), path(file)).await?;
            console.out("Build complete!\n".into());
        }
        Some(ImageAction::RemoveImage { image }) => {
            engine.remove(caller, &image.name(caller)).await?;
            console.out("Image removed.\n".into());
        }
    }
    Ok(0)
}
