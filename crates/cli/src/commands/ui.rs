//! `sandcastle ui`: serve the dashboard.

use std::net::Ipv4Addr;

use sandcastle_core::cancel::unless_cancelled;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::run::Caller;
use tokio::net::TcpListener;

use crate::dashboard::{self, DashboardFiles};
use crate::report::ReportSource;

/// Serve a dashboard of this repository's runs, until Ctrl-C
///
/// It prints an address on this machine alone. Whoever has that address can read,
/// stop and steer the runs, so keep it to yourself. It is new at each start.
#[derive(clap::Args)]
#[command(verbatim_doc_comment)]
pub struct UiCommand {
    /// The port to listen on [default: any free one]
    #[arg(long)]
    port: Option<u16>,
}

impl UiCommand {
    pub async fn run(self, caller: &Caller, files: &dyn DashboardFiles) -> Result<i32> {
        let source = ReportSource::open(caller).await?;
        let port = self.port.unwrap_or(0);
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
            Error::plain(format!("Cannot listen on port {port}: {error}. Choose another --port."))
        })?;
        let port = listener.local_addr()?.port();
        let (address, router) = dashboard::router(source, files, port, &caller.cancel).await?;
        caller.console.out(format!("{address}\n"));
        caller.console.err("The dashboard is at that address. Ctrl-C stops it.\n".into());
        unless_cancelled(&caller.cancel, axum::serve(listener, router).into_future()).await??;
        Ok(0)
    }
}
