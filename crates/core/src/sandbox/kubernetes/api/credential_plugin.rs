//! Running a kubeconfig's credential plugin. kube's own runner would block, use the process's
//! environment, and put the plugin's variables in its errors.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

use crate::cancel::Timeout;
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Host, Spawn};
use crate::sandbox::run_host_helper;

/// Long enough to sign in through a browser.
const PLUGIN_TIMEOUT: Timeout = Timeout::seconds(120.0);

#[derive(Deserialize)]
struct ExecCredential {
    status: Credential,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Replaces `user`'s plugin, if it has one, with the credential that it prints. Returns its expiry.
pub async fn sign_in(host: &Host, user: &mut AuthInfo) -> Result<Option<Timestamp>> {
    let has_token = user.token.is_some() || user.token_file.is_some();
    let Some(plugin) = user.exec.take().filter(|_| !has_token) else { return Ok(None) };
    let command = plugin.command.as_deref().unwrap_or_default();
    let credential = run(host, command, &plugin).await.map_err(|error| {
        error.context(
            ErrorKind::Plain,
            format!("The kubeconfig's credential plugin `{command}` failed"),
        )
    })?;
    user.token = credential.token.map(Into::into);
    if let Some((certificate, key)) =
        credential.client_certificate_data.zip(credential.client_key_data)
    {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    Ok(credential.expiration_timestamp)
}

async fn run(host: &Host, command: &str, plugin: &ExecConfig) -> Result<Credential> {
    if plugin.interactive_mode == Some(ExecInteractiveMode::Always) {
        return Err(Error::plain("it needs the terminal, which parallel runs can't share"));
    }
    let is_path = std::path::Path::new(command).is_absolute();
    let program = if is_path { Some(command.into()) } else { host.which(command) };
    let program = program.filter(|program| program.exists()).ok_or_else(|| {
        let hint = plugin.install_hint.as_deref().unwrap_or_default();
        Error::plain(format!("it is not installed. {hint}").trim_end())
    })?;
    let mut request = json!({
        "apiVersion": plugin.api_version,
        "kind": "ExecCredential",
        "spec": { "interactive": false },
    });
    if let Some(cluster) = &plugin.cluster {
        request["spec"]["cluster"] = json!(cluster);
    }
    let mut env = host.env.clone();
    let own = plugin.env.iter().flatten();
    env.extend(
        own.filter_map(|pair| Some((pair.get("name")?.clone(), pair.get("value")?.clone()))),
    );
    env.insert("KUBERNETES_EXEC_INFO".into(), request.to_string());
    let spawn = Spawn::new(program, &host.cwd, env).args(plugin.args.iter().flatten());

    let stdout = run_host_helper(spawn, PLUGIN_TIMEOUT).await?;
    let stdout = stdout.ok_or_else(|| Error::plain(format!("it took over {PLUGIN_TIMEOUT}")))?;
    // The parser's error is dropped, since it may quote the credential.
    let printed = serde_json::from_str::<ExecCredential>(&stdout);
    printed.map(|it| it.status).map_err(|_| Error::plain("it printed no ExecCredential"))
}
