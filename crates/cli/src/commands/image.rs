//! `sandcastle docker` and `sandcastle podman`: build or remove the image.

use std::path::PathBuf;

use sandcastle_core::error::Result;
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::container::default_image_name;

use crate::image::EngineCli;

#[derive(clap::Args)]
pub struct ImageCommand<File: clap::Args> {
    #[command(subcommand)]
    action: Option<ImageAction<File>>,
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
    RemoveImage(ImageArgs),
}

#[derive(clap::Args)]
pub struct ImageArgs {
    /// The image's name [default: sandcastle:<this folder's name>]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub image_name: Option<String>,
}

#[derive(clap::Args)]
pub struct Dockerfile {
    /// Build this file instead, with the current folder as its context
    #[arg(long, value_name = "PATH")]
    pub dockerfile: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Containerfile {
    /// Build this file instead, with the current folder as its context
    #[arg(long, value_name = "PATH")]
    pub containerfile: Option<PathBuf>,
}

impl ImageArgs {
    pub fn name(&self, caller: &Caller) -> String {
        let default = || default_image_name(&caller.host.cwd.to_string_lossy());
        self.image_name.clone().unwrap_or_else(default)
    }
}

impl<File: clap::Args> ImageCommand<File> {
    /// `path` reads the flag that names the file to build.
    pub async fn run(
        self,
        caller: &Caller,
        engine: EngineCli,
        path: fn(File) -> Option<PathBuf>,
    ) -> Result<i32> {
        let command = format!("sandcastle {}", engine.command());
        let message = match self.action {
            Some(ImageAction::BuildImage { image, file }) => {
                engine.build(caller, &image.name(caller), path(file)).await?;
                "Build complete!"
            }
            Some(ImageAction::RemoveImage(image)) => {
                engine.remove(caller, &image.name(caller)).await?;
                "Image removed."
            }
            None => &format!(
                "Use `{command} build-image` or `{command} remove-image`. --help lists their flags."
            ),
        };
        caller.console.out(format!("{message}\n"));
        Ok(0)
    }
}
