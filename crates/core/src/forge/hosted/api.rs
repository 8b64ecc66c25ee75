//! Requests to one repository's REST API: pages, redirects, caching and failures.

use std::collections::HashMap;
use std::time::Duration;

use bytes::Bytes;
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, Response, StatusCode};
use jiff::Timestamp;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::Value;
use url::Url;

use super::Service;
use crate::cancel;
use crate::error::{Error, Result};
use crate::events::sanitize::first_line;
use crate::forge::outage::Outage;
use crate::http::{HttpClient, root_cause};

/// A GET that fails is repeated after these, so that one bad page doesn't restart a long list.
const QUICK_RETRIES: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(800)];
const MAX_REDIRECTS: usize = 5;
const MAX_PAGES: usize = 2000;
const MAX_CACHED_BYTES: usize = 128 << 20;

/// Gitea has lists with pages but no `Link` header. One this long may have a next page.
const MIN_PAGE_LENGTH: usize = 10;

pub struct Api {
    pub http: HttpClient,
    pub service: Service,
    /// Ends with `/repos/<owner>/<name>`.
    pub root: String,
    pub token: String,
    /// Responses that have an ETag, by URL. GitHub doesn't count a 304 against the rate limit.
    pub cache: Mutex<HashMap<String, Response<Bytes>>>,
}

/// The cause of an [`Error`] that the server answered with.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Status(StatusCode);

pub fn has_status(error: &Error, codes: &[u16]) -> bool {
    let status = error.cause.as_ref().and_then(|cause| cause.downcast_ref());
    status.is_some_and(|Status(status)| codes.contains(&status.as_u16()))
}

/// `None` if the server lacks the thing, or the token may not read it.
pub fn if_readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if has_status(&error, &[403, 404, 410]) => Ok(None),
        result => result.map(Some),
    }
}

pub fn encode(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

impl Api {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        self.parse(path, self.get_response(path).await?.body())
    }

    pub async fn get_text(&self, path: &str) -> Result<String> {
        Ok(String::from_utf8_lossy(self.get_response(path).await?.body()).into())
    }

    pub async fn post<T: DeserializeOwned>(&self, path: &str, body: &Value) -> Result<T> {
        self.parse(path, self.send(Method::POST, path, Some(body)).await?.body())
    }

    pub async fn patch(&self, path: &str, body: &Value) -> Result<()> {
        self.send(Method::PATCH, path, Some(body)).await.map(drop)
    }

    /// Reads every page of a list.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        self.list_within(path, |page: Option<Vec<T>>| page.unwrap_or_default()).await
    }

    /// Like [`Self::list`], where each page is an object that holds the `items`.
    pub async fn list_within<P: DeserializeOwned, T>(
        &self,
        path: &str,
        items: impl Fn(P) -> Vec<T>,
    ) -> Result<Vec<T>> {
        let (route, filter) = path.split_once('?').unwrap_or((path, ""));
        let size = if self.service == Service::GitHub { "per_page=100" } else { "limit=50" };
        let first = format!("{size}{}{filter}", if filter.is_empty() { "" } else { "&" });
        let (mut all, mut query, mut previous) = (Vec::new(), first.clone(), Bytes::new());
        for number in 1..=MAX_PAGES {
            let response = self.get_response(&format!("{route}?{query}")).await?;
            // Other lists of Gitea's ignore `page`.
            if *response.body() == previous {
                return Ok(all);
            }
            let page = items(self.parse(route, response.body())?);
            let may_go_on = self.service == Service::Gitea && page.len() >= MIN_PAGE_LENGTH;
            all.extend(page);
            query = match text_header(&response, "link").map(next_query) {
                Some(Some(next)) => next,
                None if may_go_on => format!("{first}&page={}", number + 1),
                _ => return Ok(all),
            };
            previous = response.into_body();
        }
        Err(Error::plain(format!("{}{route} has over {MAX_PAGES} pages. Set a label.", self.root)))
    }

    fn parse<T: DeserializeOwned>(&self, path: &str, body: &[u8]) -> Result<T> {
        serde_json::from_slice(body).map_err(|error| {
            // A proxy or a captive portal may be answering in its place.
            let problem = format!("{}{path} is not what its API should give: {error}", self.root);
            Error::plain(problem).caused_by(Outage::Unexplained)
        })
    }

    async fn get_response(&self, path: &str) -> Result<Response<Bytes>> {
        for delay in QUICK_RETRIES {
            let result = self.send(Method::GET, path, None).await;
            match result.as_ref().err().and_then(Outage::of) {
                Some(Outage::Refused { retry_after: Some(_) }) | None => return result,
                Some(_) => cancel::sleep(delay).await,
            }
        }
        self.send(Method::GET, path, None).await
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Response<Bytes>> {
        let address = format!("{}{path}", self.root);
        let what = format!("{method} {}", address.split('?').next().unwrap_or_default());
        let invalid = |why: String| Error::plain(format!("{what} is not a valid request: {why}"));
        let first = Url::parse(&address).map_err(|why| invalid(why.to_string()))?;
        let cached = self.cache.lock().get(&address).filter(|_| method == Method::GET).cloned();
        let mut url = first.clone();
        for _ in 0..MAX_REDIRECTS {
            let mut request = Request::builder()
                .method(method.clone())
                .uri(url.as_str())
                .header(header::USER_AGENT, "sandcastle")
                .header(header::ACCEPT, "application/vnd.github+json, application/json")
                .header(header::CONTENT_TYPE, "application/json");
            // A job's log is fetched from another host, which must not get the token.
            if url.origin() == first.origin() {
                let scheme = if self.service == Service::GitHub { "Bearer" } else { "token" };
                request = request.header(header::AUTHORIZATION, format!("{scheme} {}", self.token));
            }
            if let Some(tag) = cached.as_ref().and_then(|it| it.headers().get(header::ETAG)) {
                request = request.header(header::IF_NONE_MATCH, tag);
            }
            let request = request.body(body.map(Value::to_string).unwrap_or_default().into());
            let response = self.http.send(request.map_err(|why| invalid(why.to_string()))?).await;
            let response = response.map_err(|why| {
                let problem = format!("{what} got no answer: {}", root_cause(&*why));
                Error::plain(problem).caused_by(Outage::Unreachable)
            })?;
            let location = text_header(&response, "location").and_then(|to| url.join(to).ok());
            match (response.status(), location, &cached) {
                (StatusCode::NOT_MODIFIED, _, Some(cached)) => return Ok(cached.clone()),
                (status, Some(to), _) if status.is_redirection() => url = to,
                (status, ..) if status.is_success() => {
                    if method == Method::GET && url == first {
                        self.remember(address, &response);
                    }
                    return Ok(response);
                }
                _ => return Err(failure(&what, &response)),
            }
        }
        Err(Error::plain(format!("{what} was redirected {MAX_REDIRECTS} times")))
    }

    fn remember(&self, address: String, response: &Response<Bytes>) {
        if response.headers().contains_key(header::ETAG) {
            let mut cache = self.cache.lock();
            if cache.values().map(|it| it.body().len()).sum::<usize>() > MAX_CACHED_BYTES {
                cache.clear();
            }
            cache.insert(address, response.clone());
        }
    }
}

fn text_header<'a>(response: &'a Response<Bytes>, name: &str) -> Option<&'a str> {
    response.headers().get(name).and_then(|it| HeaderValue::to_str(it).ok())
}

/// The query of a `Link` header's next page. Its host is ignored, since the token goes only to ours.
fn next_query(link: &str) -> Option<String> {
    let next = link.split('<').find(|entry| entry.contains(r#"rel="next""#))?;
    Some(next.split_once('>')?.0.split_once('?')?.1.into())
}

fn failure(what: &str, response: &Response<Bytes>) -> Error {
    let body: Value = serde_json::from_slice(response.body()).unwrap_or_default();
    let said = [&body["message"], &body["errors"][0]["message"]];
    let said = first_line(&Vec::from_iter(said.iter().filter_map(|it| it.as_str())).join(": "));
    let (status, number) =
        (response.status(), |name| text_header(response, name)?.parse::<i64>().ok());
    let mut error = Error::plain(format!("{what} failed with {status}. {said}").trim_end());

    let reset = number("x-ratelimit-reset").filter(|_| number("x-ratelimit-remaining") == Some(0));
    let until_reset = reset.map(|at| at.saturating_sub(Timestamp::now().as_second()).max(0) + 1);
    let is_limited =
        matches!(status.as_u16(), 403 | 429) && said.to_lowercase().contains("rate limit");
    // GitHub asks for a minute's wait after a secondary limit that names none.
    let seconds = number("retry-after").or(until_reset).or(is_limited.then_some(60));
    let retry_after = seconds.map(|it| Duration::from_secs(it.unsigned_abs()));
    match status.as_u16() {
        403 if retry_after.is_none() => error.message += "\nCheck the token's permissions.",
        403 | 408 | 429 | 500.. => return error.caused_by(Outage::Refused { retry_after }),
        401 => error.message += "\nThe token is wrong, or has expired.",
        _ => {}
    }
    error.caused_by(Status(status))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded(64))]

        #[test]
        fn only_the_next_pages_query_is_taken(query in "[a-z=&%,;0-9]{1,20}", is_first: bool) {
            let mut links = [format!(r#"<http://other/x?{query}>; rel="next""#), r#"<http://h/x?p=9>; rel="last""#.into()];
            prop_assert_eq!(next_query(&links[1]), None);
            links.rotate_left(usize::from(is_first));
            prop_assert_eq!(next_query(&links.join(", ")), Some(query));
        }
    }
}
