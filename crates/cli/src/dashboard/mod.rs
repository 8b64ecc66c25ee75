//! The dashboard's server. The page itself is built from `ui/`.

mod access;
mod api;

use std::sync::Arc;

use async_trait::async_trait;
use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use axum::{Router, middleware};
use sandcastle_core::cancel::Cancel;
use sandcastle_core::error::{ErrorKind, Result};

use self::access::Access;
#[cfg(feature = "testing")]
pub use self::api::Overview;
use crate::report::ReportSource;

/// Reads the built page. Node does that, since Yarn keeps a package in a zip file.
#[async_trait]
pub trait DashboardFiles: Send + Sync {
    async fn read(&self, name: &str) -> Result<String>;
}

/// Each one's path, file and type.
const FILES: [(&str, &str, &str); 3] = [
    ("", "index.html", "text/html; charset=utf-8"),
    ("app.js", "app.js", "text/javascript; charset=utf-8"),
    ("app.css", "app.css", "text/css; charset=utf-8"),
];

/// Returns the dashboard's address too.
pub async fn router(
    source: ReportSource,
    files: &dyn DashboardFiles,
    port: u16,
    cancel: &Cancel,
) -> Result<(String, Router)> {
    let access = Arc::new(Access::new(port));
    let (root, source) = (access.root(), Arc::new(source));
    let mut router = Router::new().nest(&format!("{root}api"), api::router(&source, cancel));
    for (path, name, kind) in FILES {
        let problem = "The package lacks its dashboard, so install or build it again";
        let text = files.read(name).await.map_err(|it| it.context(ErrorKind::Plain, problem))?;
        let response = ([(CONTENT_TYPE, kind)], Bytes::from(text));
        router = router.route(&format!("{root}{path}"), get(response));
    }
    // Reads the history while the user opens a browser.
    tokio::spawn(async move { source.runs().await });
    Ok((access.address(), router.layer(middleware::from_fn_with_state(access, access::check))))
}
