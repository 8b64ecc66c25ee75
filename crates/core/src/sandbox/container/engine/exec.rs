//! Starting and inspecting a command in a container, where Docker and Podman differ.

use std::pin::Pin;

use bollard::container::LogOutput;
use bollard::exec::{StartExecOptions, StartExecResults};
use bytes::BytesMut;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hyper::Request;
use hyper::header::{CONNECTION, UPGRADE};
use hyper_util::rt::TokioIo;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWrite};

use super::{ApiResult, Engine};

pub type StdinWriter = Pin<Box<dyn AsyncWrite + Send>>;
pub type OutputFrames = BoxStream<'static, ApiResult<LogOutput>>;

pub struct ExecState {
    pub is_running: bool,
    pub exit_code: Option<i32>,
}

impl Engine {
    pub async fn start_exec(&self, id: &str, tty: bool) -> ApiResult<(OutputFrames, StdinWriter)> {
        if tty && self.is_podman() {
            return self.start_unframed(id).await;
        }
        // Without `tty`, Docker frames even a TTY's output, so bollard need not guess the format.
        let options =
            StartExecOptions { detach: false, tty: false, output_capacity: Some(64 * 1024) };
        match self.api.start_exec(id, Some(options)).await? {
            StartExecResults::Attached { output, input } => Ok((output, input)),
            StartExecResults::Detached => Err(std::io::Error::other("it did not attach").into()),
        }
    }

    /// Podman never frames a TTY's output, and bollard would take a byte below 3 for a header.
    async fn start_unframed(&self, id: &str) -> ApiResult<(OutputFrames, StdinWriter)> {
        let request = Request::post(format!("/exec/{id}/start"));
        let request = request.header(CONNECTION, "Upgrade").header(UPGRADE, "tcp");
        let response = self.client.request(request, Some(&json!({ "Tty": true }))).await?;
        let (output, input) = tokio::io::split(TokioIo::new(hyper::upgrade::on(response).await?));
        let frames = futures_util::stream::unfold(output, |mut output| async {
            let mut bytes = BytesMut::with_capacity(16 * 1024);
            output.read_buf(&mut bytes).await.ok().filter(|count| *count > 0)?;
            Some((Ok(LogOutput::Console { message: bytes.freeze() }), output))
        });
        Ok((frames.boxed(), Box::pin(input)))
    }

    pub async fn exec_state(&self, id: &str) -> ApiResult<ExecState> {
        let state = self.client.get(&format!("/exec/{id}/json")).await?;
        // Podman reports the exit code 0 for a command that never started.
        let has_ended = !self.is_podman() || state["CanRemove"] == true;
        let exit_code = state["ExitCode"].as_i64().and_then(|code| code.try_into().ok());
        Ok(ExecState {
            is_running: state["Running"] == true,
            exit_code: exit_code.filter(|_| has_ended),
        })
    }
}
