//! Requests that bypass bollard: those to Podman's own API, and those whose response from Podman
//! bollard would misread.

use std::future::poll_fn;
use std::pin::Pin;

use bollard::container::LogOutput;
use bollard::errors::Error as ApiError;
use bytes::BytesMut;
use futures_util::StreamExt;
use hyper::body::{Body, Incoming};
use hyper::header::{CONNECTION, CONTENT_TYPE, UPGRADE};
use hyper::http::request::Builder;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;

use super::Engine;
use super::client::REQUEST_TIMEOUT;
use crate::cancel::timeout;
use crate::sandbox::container::exec::{OutputFrames, StdinWriter};

impl Engine {
    pub async fn get(&self, path: &str) -> Result<Value, ApiError> {
        read_json(self.request(Request::get(path), None).await?).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<Value, ApiError> {
        read_json(self.request(Request::post(path), Some(body)).await?).await
    }

    /// Starts a command whose output is not framed, which is how Podman sends a TTY's. bollard
    /// would mistake a byte below 3 for the start of a frame.
    pub async fn start_unframed(
        &self,
        exec: &str,
    ) -> Result<(OutputFrames, StdinWriter), ApiError> {
        let request = Request::post(format!("/exec/{exec}/start"))
            .header(CONNECTION, "Upgrade")
            .header(UPGRADE, "tcp");
        let response = self.request(request, Some(&json!({ "Tty": true }))).await?;
        let (output, input) = tokio::io::split(TokioIo::new(hyper::upgrade::on(response).await?));
        let frames = futures_util::stream::unfold(output, |mut output| async {
            let mut bytes = BytesMut::with_capacity(16 * 1024);
            output.read_buf(&mut bytes).await.ok().filter(|count| *count > 0)?;
            Some((Ok(LogOutput::Console { message: bytes.freeze() }), output))
        });
        Ok((frames.boxed(), Box::pin(input)))
    }

    async fn request(
        &self,
        request: Builder,
        body: Option<&Value>,
    ) -> Result<Response<Incoming>, ApiError> {
        let body = bollard::body_full(body.map(Value::to_string).unwrap_or_default().into());
        let request = request.header(CONTENT_TYPE, "application/json").body(body)?;
        let response = self.client.send(request).await?;
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        let answer = read_json(response).await.unwrap_or_default();
        Err(ApiError::DockerResponseServerError {
            status_code: status.as_u16(),
            message: answer["message"].as_str().map_or_else(|| status.to_string(), Into::into),
        })
    }
}

async fn read_json(response: Response<Incoming>) -> Result<Value, ApiError> {
    let (mut body, mut bytes) = (response.into_body(), Vec::new());
    let read = async {
        while let Some(frame) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await {
            bytes.extend(frame?.into_data().unwrap_or_default());
        }
        Ok(serde_json::from_slice(&bytes)?)
    };
    timeout(REQUEST_TIMEOUT, read).await.map_err(|_| ApiError::RequestTimeoutError)?
}
