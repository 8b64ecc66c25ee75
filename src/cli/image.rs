use crate::error::{Error, Result};
use crate::run::Caller;

#[derive(clap::Args)]
pub struct Docker {}

impl Docker {
    pub async fn run(self, _caller: &Caller) -> Result<i32> {
        Err(Error::plain("This command is not built yet."))
    }
}

#[derive(clap::Args)]
pub struct Podman {}

impl Podman {
    pub async fn run(self, _caller: &Caller) -> Result<i32> {
        Err(Error::plain("This command is not built yet."))
    }
}
