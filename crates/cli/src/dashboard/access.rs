//! Who may use the dashboard: only someone who has its address, from its own page.
//!
//! The token is in the path. A cookie would be sent to every other port of this machine.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use sandcastle_core::state::digest;

/// The page loads nothing from elsewhere, runs no inline script, and can't be framed.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", POLICY),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

const REFUSAL: &str = "Open the address that `sandcastle ui` printed. It is new at each start.\n";

pub struct Access {
    port: u16,
    token: String,
}

impl Access {
    pub fn new(port: u16) -> Self {
        Self { port, token: uuid::Uuid::new_v4().simple().to_string() }
    }

    pub fn root(&self) -> String {
        format!("/{}/", self.token)
    }

    pub fn address(&self) -> String {
        format!("http://127.0.0.1:{}{}", self.port, self.root())
    }

    fn allows(&self, request: &Request) -> bool {
        let header = |name| request.headers().get(name).map(|it| it.to_str().unwrap_or_default());
        // Any other name may be a stranger's, pointed at this machine.
        let host = header(header::HOST).unwrap_or_default();
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        let is_our_host =
            ["127.0.0.1", "localhost"].contains(&name) && port.parse() == Ok(self.port);
        let is_our_page = header(header::ORIGIN).is_none_or(|it| it == format!("http://{host}"));
        // Digests are compared, so that the time taken tells nothing of the token.
        let token = request.uri().path().split('/').nth(1).unwrap_or_default();
        is_our_host && is_our_page && digest(token) == digest(&self.token)
    }
}

pub async fn check(State(access): State<Arc<Access>>, request: Request, next: Next) -> Response {
    let mut response = if !access.allows(&request) {
        (StatusCode::FORBIDDEN, REFUSAL).into_response()
    } else if request.uri().path() == access.root().trim_end_matches('/') {
        Redirect::temporary(&access.root()).into_response()
    } else {
        next.run(request).await
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
