use crate::error::{Error, Result};
use crate::run::Caller;

#[derive(clap::Args)]
pub struct Clean {}

impl Clean {
    pub async fn run(self, _caller: &Caller) -> Result<i32> {
        Err(Error::plain("This command is not built yet."))
    }
}
