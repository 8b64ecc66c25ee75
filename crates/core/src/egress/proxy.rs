//! The HTTP proxy. Whatever it reads from a sandbox is untrusted.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::{Mutex, RwLock};
use sandcastle_relay::MAX_STREAMS;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tower::BoxError;

use super::EgressOptions;
use super::address::Destination;
use super::authority::Authority;
use super::dial::{Dialer, Resolver, system_resolver};
use super::forward::{Body, Forwarder, own_reply};
use super::meter::TokenMeter;
use super::rules::{Admission, Rules};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::events::Refusal;
use crate::http::{Roots, root_cause};
use crate::process::{Env, Host};

/// For a request's head, a handshake, or the next request on an idle connection.
const READ_TIMEOUT: Duration = Duration::from_secs(120);
const BUFFER_BYTES: usize = 128 << 10;
const MAX_REFUSALS: usize = 100;
const TLS_HANDSHAKE: u8 = 0x16;

pub struct Proxy {
    options: Arc<EgressOptions>,
    dialer: Arc<Dialer>,
    forwarder: Forwarder,
    authority: RwLock<Arc<Authority>>,
    pub meter: TokenMeter,
    /// The destinations that have been reported.
    refused: Mutex<HashSet<String>>,
    refusals: mpsc::UnboundedSender<Refusal>,
    connections: Arc<Semaphore>,
    pub closed: Cancel,
}

/// What a connection carries: requests for any host, or after a CONNECT, for one.
#[derive(Clone)]
struct Connection {
    proxy: Arc<Proxy>,
    tunnel: Option<(Destination, bool)>,
    _place: Arc<OwnedSemaphorePermit>,
}

fn new_authority(rules: &Rules) -> Result<Arc<Authority>> {
    let failed = |error| Error::plain(format!("Cannot make the proxy's certificate: {error}"));
    Authority::new(rules.opened()).map(Arc::new).map_err(failed)
}

impl Proxy {
    /// It allows nothing until the first [`Self::admit`]. Each new refusal is sent to `refusals`.
    pub fn new(
        options: Arc<EgressOptions>,
        host: Arc<Host>,
        roots: &Roots,
        refusals: mpsc::UnboundedSender<Refusal>,
    ) -> Result<Self> {
        Self::with_resolver(options, host, roots, refusals, system_resolver)
    }

    pub(super) fn with_resolver(
        options: Arc<EgressOptions>,
        host: Arc<Host>,
        roots: &Roots,
        refusals: mpsc::UnboundedSender<Refusal>,
        resolve: Resolver,
    ) -> Result<Self> {
        let (dialer, meter) =
            (Arc::new(Dialer { host, rules: RwLock::default(), resolve }), TokenMeter::default());
        Ok(Self {
            forwarder: Forwarder::new(Arc::clone(&dialer), roots.client_config()?, meter.clone()),
            authority: new_authority(&dialer.rules())?.into(),
            refused: Mutex::default(),
            connections: Arc::new(Semaphore::new(MAX_STREAMS)),
            closed: Cancel::new(),
            options,
            dialer,
            meter,
            refusals,
        })
    }

    /// Takes in the secrets in `env`, and allows `agent` its API. That may change [`Self::certificate`].
    pub async fn admit(
        &self,
        agent: Option<&str>,
        env: Env,
        has_own_key: bool,
    ) -> Result<Admission> {
        let (before, mut rules) = (self.rules(), Rules::clone(&self.rules()));
        let admission =
            rules.admit(&self.options, &self.dialer.host, agent, env, has_own_key).await?;
        if !rules.opened().eq(before.opened()) {
            *self.authority.write() = new_authority(&rules)?;
        }
        *self.dialer.rules.write() = Arc::new(rules);
        self.refused.lock().clear();
        Ok(admission)
    }

    pub fn rules(&self) -> Arc<Rules> {
        self.dialer.rules()
    }

    /// The authority's, in DER.
    pub fn certificate(&self) -> Vec<u8> {
        self.authority.read().certificate().into()
    }

    /// Serves a connection in the background, or drops it if there are too many.
    pub fn accept(self: &Arc<Self>, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        if let Ok(place) = Arc::clone(&self.connections).try_acquire_owned() {
            let connection =
                Connection { proxy: Arc::clone(self), tunnel: None, _place: Arc::new(place) };
            self.spawn(connection.serve(Box::new(stream)));
        }
    }

    fn spawn(&self, work: impl Future<Output = Result<(), BoxError>> + Send + 'static) {
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(Box::pin(work)));
    }

    /// The reply to a request that could not be carried out.
    fn failure(
        &self,
        to: &Destination,
        error: &(dyn std::error::Error + 'static),
    ) -> Response<Body> {
        let mut causes = std::iter::successors(Some(error), |error| error.source());
        let Some(refusal) = causes.find_map(|cause| cause.downcast_ref::<Refusal>()) else {
            return own_reply(
                StatusCode::BAD_GATEWAY,
                &format!("Sandcastle's proxy cannot reach {to}: {}", root_cause(error)),
            );
        };
        let mut refused = self.refused.lock();
        if refused.len() < MAX_REFUSALS && refused.insert(refusal.destination.clone()) {
            self.refusals.send(refusal.clone()).ok();
        }
        own_reply(StatusCode::FORBIDDEN, &refusal.to_string())
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

impl Connection {
    /// Boxed, since a tunnel is served in turn.
    fn serve(self, stream: Box<dyn Stream>) -> BoxFuture<'static, Result<(), BoxError>> {
        let service = service_fn(move |request| {
            let connection = self.clone();
            Box::pin(async move { Ok::<_, Infallible>(connection.respond(request).await) })
        });
        let mut server = http1::Builder::new();
        server
            .timer(TokioTimer::new())
            .header_read_timeout(READ_TIMEOUT)
            .max_buf_size(BUFFER_BYTES)
            .half_close(true);
        Box::pin(async move {
            Ok(server.serve_connection(TokioIo::new(stream), service).with_upgrades().await?)
        })
    }

    async fn respond(self, request: Request<Incoming>) -> Response<Body> {
        let (proxy, is_connect) = (Arc::clone(&self.proxy), request.method() == Method::CONNECT);
        let asked =
            || Some((Destination::of(request.uri())?, request.uri().scheme_str() == Some("https")));
        let Some((to, is_tls)) =
            self.tunnel.clone().or_else(asked).filter(|_| !is_connect || self.tunnel.is_none())
        else {
            return own_reply(
                StatusCode::BAD_REQUEST,
                "Sandcastle's proxy takes CONNECT, or an absolute http URL",
            );
        };
        let reply = match proxy.dialer.check(&to) {
            Err(refusal) => Err(refusal.into()),
            Ok(()) if is_connect => self.open_tunnel(request, &to).await,
            Ok(()) => proxy.forwarder.forward(request, &to, is_tls).await,
        };
        reply.unwrap_or_else(|error| proxy.failure(&to, &*error))
    }

    async fn open_tunnel(
        self,
        request: Request<Incoming>,
        to: &Destination,
    ) -> Result<Response<Body>, BoxError> {
        let (proxy, to) = (Arc::clone(&self.proxy), to.clone());
        let is_opened = proxy.rules().opened().any(|pattern| pattern.matches(&to));
        let server = if is_opened { None } else { Some(proxy.dialer.connect(&to).await?) };
        proxy.spawn(async move {
            let mut client = TokioIo::new(hyper::upgrade::on(request).await?);
            let Some(mut server) = server else {
                return self.intercept(BufReader::new(client), to).await;
            };
            tokio::io::copy_bidirectional_with_sizes(
                &mut client,
                &mut server,
                BUFFER_BYTES,
                BUFFER_BYTES,
            )
            .await?;
            Ok(())
        });
        Ok(Response::default())
    }

    /// Serves a tunnel to a secret's host. Node's `fetch` sends plain HTTP through a tunnel too.
    async fn intercept(
        self,
        mut client: BufReader<impl Stream + 'static>,
        to: Destination,
    ) -> Result<(), BoxError> {
        let is_tls =
            timeout(READ_TIMEOUT, client.fill_buf()).await??.first() == Some(&TLS_HANDSHAKE);
        let client: Box<dyn Stream> = match is_tls {
            true => {
                let config = self.proxy.authority.read().server_config(&to.host)?;
                Box::new(timeout(READ_TIMEOUT, TlsAcceptor::from(config).accept(client)).await??)
            }
            false => Box::new(client),
        };
        Self { tunnel: Some((to, is_tls)), ..self }.serve(client).await
    }
}
