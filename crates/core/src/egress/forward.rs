//! Passing on a request that the proxy can read, and streaming its reply back.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::ext::ReasonPhrase;
use hyper::header::{self, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response, StatusCode, Uri, Version};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;
use serde_json::json;
use tower::BoxError;

use super::address::{Destination, HostName};
use super::dial::Dialer;
use super::meter::{ReplyMeter, TokenMeter};
use super::secret::{Concealer, Swaps};
use crate::http::proxy::TcpConnector;

/// Shorter than servers' own, so that a request is not sent on a connection that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// The headers that are about one connection.
const HOP_BY_HOP: [&str; 7] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "upgrade",
];

pub type Body = UnsyncBoxBody<Bytes, hyper::Error>;

pub struct Forwarder {
    dialer: Arc<Dialer>,
    client: Client<HttpsConnector<TcpConnector>, Incoming>,
    meter: TokenMeter,
}

/// The message is in the status line too, which is all that many clients show of a refused CONNECT.
/// The body is shaped like a model API's error, for an agent's CLI to show.
pub fn own_reply(status: StatusCode, message: &str) -> Response<Body> {
    let error = json!({ "error": { "message": message, "type": "invalid_request_error" }, "type": "error" });
    let mut reply = Response::new(
        Full::from(format!("{error}\n")).map_err(|never| match never {}).boxed_unsync(),
    );
    *reply.status_mut() = status;
    reply.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    if let Ok(phrase) = ReasonPhrase::try_from(message.as_bytes()) {
        reply.extensions_mut().insert(phrase);
    }
    reply
}

impl Forwarder {
    pub fn new(dialer: Arc<Dialer>, tls: ClientConfig, meter: TokenMeter) -> Self {
        let connecting = Arc::clone(&dialer);
        let connect = TcpConnector::new(tower::service_fn(move |uri: Uri| {
            let dialer = Arc::clone(&connecting);
            async move {
                dialer
                    .connect(&Destination::of(&uri).ok_or("it is no host")?)
                    .await
                    .map(TokioIo::new)
            }
        }));
        let https =
            HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http().enable_http1();
        let mut client = Client::builder(TokioExecutor::new());
        client
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIMEOUT)
            .pool_max_idle_per_host(16);
        Self { dialer, client: client.build(https.wrap_connector(connect)), meter }
    }

    pub async fn forward(
        &self,
        mut request: Request<Incoming>,
        to: &Destination,
        is_tls: bool,
    ) -> Result<Response<Body>, BoxError> {
        let rules = self.dialer.rules();
        // Agents' CLIs give up at a 400, but retry a 403 or a 429.
        if rules.is_model(to) && self.meter.is_over_limit() {
            return Ok(own_reply(
                StatusCode::BAD_REQUEST,
                "Sandcastle refused the call: budget.tokens is spent",
            ));
        }
        // What passes over a WebSocket could be neither counted nor concealed. At a 426, Codex uses HTTP.
        if request
            .headers()
            .get(header::UPGRADE)
            .is_some_and(|it| it.as_bytes().eq_ignore_ascii_case(b"websocket"))
        {
            return Ok(own_reply(
                StatusCode::UPGRADE_REQUIRED,
                "Sandcastle's proxy takes no WebSocket to this host",
            ));
        }
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str()).to_owned();
        let scheme = if is_tls { "https" } else { "http" };
        *request.uri_mut() =
            Uri::builder().scheme(scheme).authority(to.to_string()).path_and_query(path).build()?;
        *request.version_mut() = Version::HTTP_11;
        let (is_head, headers) = (request.method() == Method::HEAD, request.headers_mut());
        remove(headers, &HOP_BY_HOP);
        // The client sets it from the URL, so that a shared front end can't be asked for another site.
        headers.remove(header::HOST);

        let is_private = is_tls || matches!(to.host, HostName::Address(_));
        let mut swaps = if is_private { rules.swaps(to).await } else { Swaps::default() };
        let (has_secret, is_read) =
            (swaps.reveal(headers), !swaps.is_empty() || rules.is_model(to));
        if is_read {
            headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }

        let (mut head, body) = self.client.request(request).await?.into_parts();
        remove(&mut head.headers, &HOP_BY_HOP);
        head.extensions.clear();
        let is_encoded =
            head.headers.get(header::CONTENT_ENCODING).is_some_and(|it| it != "identity");
        if has_secret && is_encoded {
            return Err("its reply is compressed, and so can't be searched for the secret".into());
        } else if !is_read {
            return Ok(Response::from_parts(head, body.boxed_unsync()));
        }
        let concealer = swaps.into_concealer();
        concealer.headers(&mut head.headers);
        remove(&mut head.headers, if is_head { &[] } else { &["content-length"] });
        Ok(Response::from_parts(
            head,
            filtered(body, concealer, rules.is_model(to).then(|| self.meter.reply())),
        ))
    }
}

fn remove(headers: &mut HeaderMap, names: &[&str]) {
    names.iter().for_each(|name| drop(headers.remove(*name)));
}

/// Passes each chunk on as it comes, without trailers.
fn filtered(body: Incoming, concealer: Concealer, meter: Option<ReplyMeter>) -> Body {
    let next = async |state: Option<(Incoming, Concealer, Option<ReplyMeter>)>| {
        let Some((mut body, mut concealer, mut meter)) = state else { return Ok(None) };
        let Some(frame) = body.frame().await.transpose()? else {
            return Ok(Some((Frame::data(concealer.finish().into()), None)));
        };
        let chunk = frame.into_data().unwrap_or_default();
        meter.iter_mut().for_each(|meter| meter.read(&chunk));
        Ok(Some((Frame::data(concealer.chunk(&chunk).into()), Some((body, concealer, meter)))))
    };
    StreamBody::new(stream::try_unfold(Some((body, concealer, meter)), next)).boxed_unsync()
}
