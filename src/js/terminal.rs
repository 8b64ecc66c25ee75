//! The script's stdin, stdout and stderr, opened for an interactive session.

use std::sync::Arc;

use napi::bindgen_prelude::{Buffer, Unknown};
use napi_derive::napi;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::process;

use super::call::Call;
use super::export::{Outcome, sync_export};
use super::value::Js;

#[napi]
pub struct Terminal {
    pub(crate) inner: Arc<process::Terminal>,
}

#[napi]
impl Terminal {
    /// The input that no program read.
    #[napi]
    pub fn take_unread(&self) -> Buffer {
        self.inner.take_unread().into()
    }
}

#[napi]
pub fn open_terminal(call: &Call, streams: Unknown<'_>, typed_ahead: Buffer) -> Outcome<Terminal> {
    sync_export(|| {
        let streams = Js::options(streams)?;
        let fds = [fd(&streams, "stdin")?, fd(&streams, "stdout")?, fd(&streams, "stderr")?];
        let registry = Arc::clone(&call.caller.host.cleanup);
        Ok(Terminal { inner: process::Terminal::open(fds, typed_ahead.to_vec(), registry)?.into() })
    })
}

fn fd(streams: &Js<'_>, name: &str) -> Result<i32> {
    let fd = streams.get(name)?.get("fd")?.count().ok().and_then(|fd| i32::try_from(fd).ok());
    let expected = "a stream with a file descriptor";
    fd.ok_or_else(|| Error::plain(format!("{name} must be {expected}, such as process.{name}")))
}
