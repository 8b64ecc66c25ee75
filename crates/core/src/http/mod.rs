//! A small HTTP client, which follows the caller's proxy and certificate settings.

pub mod proxy;
mod tls;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use parking_lot::Mutex;
use rustls::ClientConfig;
use tower::BoxError;

use self::proxy::{TcpConnector, dialer, proxy_for};
pub use self::tls::{Roots, crypto_provider, pem};
use crate::cancel::{self, blocking};
use crate::error::Result;
use crate::process::Host;

const TIMEOUT: Duration = Duration::from_secs(60);

/// Short, since a connection that the network has lost looks just like an idle one.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);

/// Of a longer body, at least this much of the end is kept. That suits a log, and spoils JSON.
const KEPT_BYTES: usize = 32 << 20;

type Pool = Client<HttpsConnector<TcpConnector>, Full<Bytes>>;

pub struct HttpClient {
    host: Arc<Host>,
    tls: ClientConfig,
    /// By proxy.
    pools: Mutex<HashMap<Option<String>, Pool>>,
}

impl HttpClient {
    pub async fn new(host: &Arc<Host>) -> Result<Self> {
        let host = Arc::clone(host);
        blocking(move || {
            Ok(Self { tls: Roots::load(&host).client_config()?, host, pools: Mutex::default() })
        })
        .await
    }

    /// Follows no redirect. An error means that no whole response came.
    pub async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Bytes>, BoxError> {
        let pool = self.pool(proxy_for(&self.host, request.uri()))?;
        let exchange = async {
            let (head, mut body) = pool.request(request).await?.into_parts();
            let mut bytes = Vec::new();
            while let Some(frame) = body.frame().await {
                bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
                if bytes.len() > 2 * KEPT_BYTES {
                    bytes.drain(..KEPT_BYTES);
                }
            }
            Ok(Response::from_parts(head, bytes.into()))
        };
        cancel::timeout(TIMEOUT, exchange).await.unwrap_or_else(|_| Err("it timed out".into()))
    }

    fn pool(&self, proxy: Option<String>) -> Result<Pool, BoxError> {
        let mut pools = self.pools.lock();
        if let Some(pool) = pools.get(&proxy) {
            return Ok(pool.clone());
        }
        let https = HttpsConnectorBuilder::new().with_tls_config(self.tls.clone()).https_or_http();
        let connector = https.enable_http1().wrap_connector(dialer(proxy.as_deref())?);
        let mut builder = Client::builder(TokioExecutor::new());
        let pool = builder.pool_idle_timeout(IDLE_TIMEOUT).build(connector);
        Ok(pools.entry(proxy).or_insert(pool).clone())
    }
}

/// The innermost cause of an HTTP client's error, such as a refused connection.
pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
