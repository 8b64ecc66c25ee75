//! Checks that a sandbox starts under the scripts' `egress`.

use std::path::Path;

use sandcastle_core::egress::EgressOptions;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::events::plural;
use sandcastle_core::run::Caller;
use sandcastle_core::sandbox::Provider;

use super::program::run_in_sandbox;
use crate::diagnostic::Diagnostic;

pub async fn check(
    caller: &Caller,
    provider: &Provider,
    root: &Path,
    options: Result<EgressOptions>,
) -> Diagnostic {
    let start = async {
        let hosts = options.as_ref().map_or(0, |options| options.allow.len());
        let provider = provider.clone().with_egress(Some(options?))?;
        let output =
            run_in_sandbox(caller, &provider, root, r#"test -s "$SSL_CERT_FILE""#.into()).await?;
        output
            .ok_or_else(|| Error::plain("the sandbox did not start in time"))?
            .checked()
            .map(|_| hosts)
    };
    match Box::pin(start).await {
        Ok(hosts) => Diagnostic::ok(
            "egress",
            format!(
                "{} has no network but the proxy, with {} listed",
                provider.name,
                plural(hosts, "host")
            ),
        ),
        Err(error) => Diagnostic::from_error(
            "egress",
            &error,
            "Put that right, or take `egress` out of the script.",
        ),
    }
}
