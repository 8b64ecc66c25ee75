//! kube's client, over a custom connector that follows the caller's proxy settings.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::rt::TokioExecutor;
use kube::client::ConfigExt;
use kube::config::AuthInfo;
use kube::{Client, Config};
use secrecy::ExposeSecret;
use tower::{BoxError, ServiceBuilder};

use crate::http::proxy::{TcpConnector, dialer, proxy_for};
use crate::process::Host;
use crate::sandbox::tls::client_identity;

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// Short, since a connection that the network has lost looks just like an idle one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// `proxy` overrides the one that `host`'s environment names.
pub fn client(host: &Host, config: &Config, proxy: Option<String>) -> Result<Client, BoxError> {
    let proxy = proxy.or_else(|| proxy_for(host, &config.cluster_url));
    let http = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(8)
        .build(with_tls(config, dialer(proxy.as_deref())?)?);
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .layer(config.extra_headers_layer()?)
        .map_err(BoxError::from)
        .service(http);
    Ok(Client::new(service, &config.default_namespace))
}

/// Uses kube's TLS settings, except for the client certificate: kube refuses X.509 version 1.
fn with_tls(config: &Config, tcp: TcpConnector) -> Result<HttpsConnector<TcpConnector>, BoxError> {
    let mut anonymous = config.clone();
    anonymous.auth_info = AuthInfo::default();
    let mut tls = anonymous.rustls_client_config()?;
    let user = &config.auth_info;
    let key_data = user.client_key_data.as_ref().map(ExposeSecret::expose_secret);
    let certificate = read(user.client_certificate_data.as_deref(), &user.client_certificate)?;
    match (certificate, read(key_data, &user.client_key)?) {
        (Some(chain), Some(key)) => {
            tls.client_auth_cert_resolver = client_identity(&chain, &key, tls.crypto_provider())?;
        }
        (None, None) => {}
        _ => return Err("its user needs both a client certificate and a client key".into()),
    }
    let mut https = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
    if let Some(name) = config.tls_server_name.clone() {
        https = https.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
    }
    Ok(https.enable_http1().wrap_connector(tcp))
}

/// Reads a kubeconfig value that is given either as base64 or as a file.
pub fn read(data: Option<&str>, file: &Option<String>) -> Result<Option<Vec<u8>>, BoxError> {
    if let Some(data) = data.filter(|data| !data.is_empty()) {
        let decoded = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
        return Ok(Some(decoded.map_err(|_| "a certificate or key is not base64")?));
    }
    let Some(file) = file.as_ref().filter(|file| !file.is_empty()) else { return Ok(None) };
    Ok(Some(std::fs::read(file).map_err(|why| format!("cannot read {file}: {why}"))?))
}
