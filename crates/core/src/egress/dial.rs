//! Connecting to a destination, if the rules allow the address that it turns out to have.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper::Uri;
use parking_lot::RwLock;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tower::{BoxError, ServiceExt};

use super::address::{Destination, HostName, is_public};
use super::rules::Rules;
use crate::events::Refusal;
use crate::http::proxy::{dialer, proxy_for};
use crate::process::Host;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Behind a company's proxy, names often don't resolve at all.
const PROXIED_LOOKUP_TIMEOUT: Duration = Duration::from_secs(1);

pub type Resolver = fn(String) -> BoxFuture<'static, io::Result<Vec<IpAddr>>>;

pub fn system_resolver(name: String) -> BoxFuture<'static, io::Result<Vec<IpAddr>>> {
    Box::pin(
        async move { Ok(tokio::net::lookup_host((name, 0)).await?.map(|it| it.ip()).collect()) },
    )
}

fn unlisted(to: &Destination) -> Refusal {
    Refusal { destination: to.to_string(), allow: vec![to.as_entry()] }
}

pub struct Dialer {
    pub host: Arc<Host>,
    pub rules: RwLock<Arc<Rules>>,
    pub resolve: Resolver,
}

impl Dialer {
    pub fn rules(&self) -> Arc<Rules> {
        Arc::clone(&self.rules.read())
    }

    /// No name is looked up unless it is allowed, since a lookup too carries data out.
    pub fn check(&self, to: &Destination) -> Result<(), Refusal> {
        if self.rules().allows(to) { Ok(()) } else { Err(unlisted(to)) }
    }

    /// It connects to the very address that it has checked. The error may be a [`Refusal`].
    pub async fn connect(&self, to: &Destination) -> Result<TcpStream, BoxError> {
        self.check(to)?;
        let uri: Uri =
            format!("{}://{to}", if to.port == 80 { "http" } else { "https" }).parse()?;
        let proxy = proxy_for(&self.host, &uri);
        let found = match &to.host {
            HostName::Address(address) => vec![*address],
            HostName::Name(name)
                if proxy.is_some() && name.contains('.') && !name.ends_with(".localhost") =>
            {
                let found = timeout(PROXIED_LOOKUP_TIMEOUT, (self.resolve)(name.clone())).await;
                let found = found.ok().and_then(Result::ok).unwrap_or_default();
                // To the user's proxy the name may be a private host's, which `*` does not cover.
                if found.is_empty() && !self.rules().lists(to) {
                    return Err(unlisted(to).into());
                }
                found
            }
            HostName::Name(name) => (self.resolve)(name.clone()).await?,
        };
        let addresses = self.allowed(to, found)?;
        if let Some(proxy) = proxy.filter(|_| addresses.iter().all(|it| is_public(it.ip()))) {
            return Ok(timeout(3 * CONNECT_TIMEOUT, dialer(Some(&proxy))?.oneshot(uri))
                .await??
                .into_inner());
        }
        let mut error = io::Error::other("its name has no address");
        for address in addresses {
            match timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await {
                Ok(Ok(stream)) => return Ok(stream.set_nodelay(true).map(|()| stream)?),
                Ok(Err(failure)) => error = failure,
                Err(late) => error = late.into(),
            }
        }
        Err(error.into())
    }

    /// A name leads to a private address only if both are listed. IPv4 comes first: it works more often.
    fn allowed(
        &self,
        to: &Destination,
        mut found: Vec<IpAddr>,
    ) -> Result<Vec<SocketAddr>, Refusal> {
        found.sort_by_key(IpAddr::is_ipv6);
        let (rules, port) = (self.rules(), to.port);
        let literal = |address: &IpAddr| Destination {
            host: HostName::Address(address.to_canonical()),
            port,
        };
        let is_allowed =
            |it: &&IpAddr| is_public(**it) || (rules.lists(to) && rules.lists(&literal(it)));
        let allowed = Vec::from_iter(
            found.iter().filter(is_allowed).map(|address| SocketAddr::new(*address, port)),
        );
        let Some(private) = found.first().filter(|_| allowed.is_empty()) else {
            return Ok(allowed);
        };
        let missing = [to.clone(), literal(private)].into_iter().filter(|it| !rules.lists(it));
        Err(Refusal {
            destination: to.to_string(),
            allow: missing.map(|it| it.as_entry()).collect(),
        })
    }
}
