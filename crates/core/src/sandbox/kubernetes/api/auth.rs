//! Signing in as kubectl does: running a credential plugin, or renewing an OIDC token.
//!
//! kube's own plugin runner would block, use the process's environment, and put the plugin's
//! variables in its errors. Its OIDC renewal needs a client secret, ignores the issuer's CA and the
//! caller's proxy, and saves nothing, which signs the user out if refresh tokens are single-use.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use hyper::header::{AUTHORIZATION, CONTENT_TYPE};
use hyper::{Request, Uri};
use jiff::{SignedDuration, Timestamp};
use kube::Config;
use kube::config::{ExecConfig, ExecInteractiveMode, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tower::BoxError;
use url::form_urlencoded::{Serializer, byte_serialize};

use super::kubeconfig::ClusterConfig;
use super::transport::{self, REQUEST_TIMEOUT};
use crate::cancel::{Timeout, timeout};
use crate::error::{Error, ErrorKind, Result};
use crate::process::{Host, Spawn, os};
use crate::sandbox::root_cause;
use crate::state::atomic;

/// Long enough to sign in through a browser.
const PLUGIN_TIMEOUT: Timeout = Timeout::seconds(120.0);

const ID_TOKEN: &str = "id-token";
const REFRESH_TOKEN: &str = "refresh-token";

/// An auth-provider's `config`.
type OidcConfig = HashMap<String, String>;

/// Each used refresh token, with the config that it produced. Kept in memory since a kubeconfig may
/// be read-only, and locked so that no token is used twice.
static RENEWED: Mutex<Vec<(String, OidcConfig)>> = Mutex::const_new(Vec::new());

/// The `status` of the `ExecCredential` that a plugin prints.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Replaces the user's OIDC provider or plugin with a valid credential, and returns its expiry.
pub async fn sign_in(host: &Arc<Host>, cluster: &mut ClusterConfig) -> Result<Option<Timestamp>> {
    let mut expires_at = None;
    if let Some(oidc) = cluster.config.auth_info.auth_provider.take_if(|it| it.name == "oidc") {
        // In a task of its own, so that new tokens are saved even if this future is dropped.
        let oidc = tokio::spawn(refresh(Arc::clone(host), cluster.clone(), oidc.config)).await??;
        cluster.config.auth_info.token = oidc.get(ID_TOKEN).map(|token| token.as_str().into());
        expires_at = expiry(&oidc);
    }
    let user = &mut cluster.config.auth_info;
    let has_token = user.token.is_some() || user.token_file.is_some();
    let Some(plugin) = user.exec.take().filter(|_| !has_token) else { return Ok(expires_at) };
    let command = plugin.command.as_deref().unwrap_or_default();
    let failed = format!("The kubeconfig's credential plugin `{command}` failed");
    let issued = run_plugin(host, command, &plugin).await;
    let issued = issued.map_err(|error| error.context(ErrorKind::Plain, failed))?;
    user.token = issued.token.map(Into::into);
    if let Some((certificate, key)) = issued.client_certificate_data.zip(issued.client_key_data) {
        user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
        user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
    }
    Ok(issued.expiration_timestamp.or(expires_at))
}

async fn run_plugin(host: &Host, command: &str, plugin: &ExecConfig) -> Result<Credential> {
    if plugin.interactive_mode == Some(ExecInteractiveMode::Always) {
        return Err(Error::plain("it needs the terminal, which parallel runs can't share"));
    }
    let is_path = Path::new(command).is_absolute();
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
    let own = plugin.env.iter().flatten().filter_map(|it| it.get("name").zip(it.get("value")));
    env.extend(own.map(|(name, value)| (name.clone(), value.clone())));
    env.insert("KUBERNETES_EXEC_INFO".into(), request.to_string());
    let spawn = Spawn::new(program, &host.cwd, env).args(plugin.args.iter().flatten());

    let stdout = spawn.run_helper(PLUGIN_TIMEOUT).await?;
    let stdout = stdout.ok_or_else(|| Error::plain(format!("it took over {PLUGIN_TIMEOUT}")))?;
    // The parser's error is dropped, since it may quote the credential.
    let printed: Value = serde_json::from_str(&stdout).unwrap_or_default();
    let credential = Credential::deserialize(&printed["status"]);
    credential.map_err(|_| Error::plain("it printed no ExecCredential"))
}

async fn refresh(host: Arc<Host>, cluster: ClusterConfig, first: OidcConfig) -> Result<OidcConfig> {
    let (files, name) = (&cluster.location.kubeconfigs, &cluster.user);
    let mut renewed = RENEWED.lock().await;
    // kubectl or another script may have renewed the token since the files were read.
    let stored = files.iter().find_map(|file| Some((file, settings_in(file, name)?)));
    let saved = stored.as_ref().map_or(&first, |(_, settings)| settings);
    let saved_token = saved.get(REFRESH_TOKEN).cloned().unwrap_or_default();
    let known = renewed.iter().find(|(token, _)| *token == saved_token);
    let mut settings = known.map_or(saved, |(_, settings)| settings).clone();

    if !expiry(&settings).is_some_and(is_fresh) && !saved_token.is_empty() {
        let renewal = timeout(REQUEST_TIMEOUT, renew(&host, &mut settings)).await;
        renewal.unwrap_or_else(|_| Err("the issuer does not answer".into())).map_err(|error| {
            Error::plain(format!(
                "The OIDC token of kubeconfig user '{name}' has expired and could not be renewed: \
                 {}. Sign in to the cluster again.",
                root_cause(&*error)
            ))
        })?;
        renewed.retain(|(token, _)| *token != saved_token);
        renewed.push((saved_token, settings.clone()));
        if let Some((file, saved)) = stored {
            let (file, settings) = (file.clone(), settings.clone());
            tokio::task::spawn_blocking(move || save(&file, &saved, &settings)).await.ok();
        }
    }
    Ok(settings)
}

fn settings_in(file: &Path, name: &str) -> Option<OidcConfig> {
    let mut users = Kubeconfig::read_from(file).ok()?.auth_infos.into_iter();
    Some(users.find(|user| user.name == name)?.auth_info?.auth_provider?.config)
}

fn expiry(settings: &OidcConfig) -> Option<Timestamp> {
    let claims = settings.get(ID_TOKEN)?.split('.').nth(1)?.trim_end_matches('=');
    let json = BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?;
    let claims: Value = serde_json::from_slice(&json).ok()?;
    Timestamp::from_second(claims["exp"].as_f64()? as i64).ok()
}

async fn renew(host: &Host, settings: &mut OidcConfig) -> Result<(), BoxError> {
    let get = |key: &str| settings.get(key).map_or("", String::as_str);
    let issuer = get("idp-issuer-url").trim_end_matches('/');
    let discovery = Request::get(format!("{issuer}/.well-known/openid-configuration"));
    let about = ask(host, settings, discovery.body(Vec::new())?).await?;
    let endpoint = about["token_endpoint"].as_str().ok_or("the issuer names no token endpoint")?;

    let (id, secret) = (get("client-id"), get("client-secret"));
    let escape = |text: &str| byte_serialize(text.as_bytes()).collect::<String>();
    let login = BASE64_STANDARD.encode(format!("{}:{}", escape(id), escape(secret)));
    let post = |login_header: bool| {
        let request = Request::post(endpoint);
        let mut request = request.header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        let mut form = vec![("grant_type", "refresh_token"), ("refresh_token", get(REFRESH_TOKEN))];
        if login_header {
            request = request.header(AUTHORIZATION, format!("Basic {login}"));
        } else {
            form.extend([("client_id", id), ("client_secret", secret)]);
            form.retain(|(_, value)| !value.is_empty());
        }
        request.body(Serializer::new(String::new()).extend_pairs(form).finish().into_bytes())
    };
    // Issuers differ in where they want the client's name and secret.
    let tokens = match ask(host, settings, post(true)?).await {
        Ok(tokens) => tokens,
        Err(_) => ask(host, settings, post(false)?).await?,
    };
    let id_token = tokens["id_token"].as_str().ok_or("the issuer gave no ID token")?;
    settings.insert(ID_TOKEN.into(), id_token.into());
    if let Some(next) = tokens["refresh_token"].as_str().filter(|token| !token.is_empty()) {
        settings.insert(REFRESH_TOKEN.into(), next.into());
    }
    Ok(())
}

async fn ask(host: &Host, oidc: &OidcConfig, mut req: Request<Vec<u8>>) -> Result<Value, BoxError> {
    let mut origin = req.uri().clone().into_parts();
    let path = origin.path_and_query.replace("/".parse()?).ok_or("idp-issuer-url is not a URL")?;
    *req.uri_mut() = path.into();
    let mut config = Config::new(Uri::from_parts(origin)?);
    let data = oidc.get("idp-certificate-authority-data").map(String::as_str);
    let authority = transport::read(data, &oidc.get("idp-certificate-authority").cloned())?;
    let roots = authority.as_deref().map(CertificateDer::pem_slice_iter);
    config.root_cert = roots.map(|roots| roots.flatten().map(|it| it.to_vec()).collect());
    let client = transport::client(host, &config, None)?;
    // Not `Client::request`, whose errors quote the response, which may contain a token.
    let response = client.send(req.map(Into::into)).await?;
    if !response.status().is_success() {
        return Err(format!("the issuer answered {}", response.status()).into());
    }
    let body = response.into_body().collect_bytes().await?;
    serde_json::from_slice(&body).map_err(|_| "the issuer's answer is not JSON".into())
}

/// Swaps the tokens in the file's text, so that its comments and layout stay.
fn save(file: &Path, old: &OidcConfig, new: &OidcConfig) {
    // kubectl uses the same lock file.
    let mut lock = file.as_os_str().to_owned();
    lock.push(".lock");
    let Ok(_) = fs::File::create_new(&lock) else { return };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~+/=".contains(&byte);
    let is_token = |text: &&String| text.len() >= 8 && text.bytes().all(is_plain);
    // If this fails, the tokens in memory still serve this process.
    if let (Ok(mut text), Ok(real)) = (fs::read_to_string(file), os::canonicalize(file)) {
        for key in [ID_TOKEN, REFRESH_TOKEN] {
            if let [Some(old), Some(new)] = [old, new].map(|it| it.get(key).filter(is_token)) {
                text = text.replace(old, new);
            }
        }
        atomic::write_synced(&real, text.as_bytes()).ok();
    }
    fs::remove_file(lock).ok();
}

/// Whether a credential is far enough from its expiry to be used.
pub fn is_fresh(expiry: Timestamp) -> bool {
    Timestamp::now().duration_until(expiry) > SignedDuration::from_secs(10)
}
