//! JSON-RPC on an agent's stdin and stdout, with one request of ours pending at a time.

use agent_client_protocol::{
    JsonRpcMessage, RawJsonRpcId, RawJsonRpcMessage, Result, UntypedMessage,
};
use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::agent::json;
use crate::process::Stdin;

/// Further messages to an agent that does not read its stdin are dropped, to bound the memory.
const MAX_QUEUED: usize = 1024;

pub struct Connection {
    stdin: Option<mpsc::Sender<Bytes>>,
    last_id: i64,
}

impl Connection {
    pub fn open() -> (Self, Stdin) {
        let (sender, receiver) = mpsc::channel(MAX_QUEUED);
        (Self { stdin: Some(sender), last_id: 0 }, Stdin::Stream(receiver))
    }

    pub fn request(&mut self, request: impl JsonRpcMessage) {
        self.last_id += 1;
        self.write(request.to_untyped_message().and_then(|UntypedMessage { method, params }| {
            RawJsonRpcMessage::request(method, params, self.last_id)
        }));
    }

    pub fn notify(&self, notification: impl JsonRpcMessage) {
        let message = notification.to_untyped_message();
        self.write(message.and_then(|it| RawJsonRpcMessage::notification(it.method, it.params)));
    }

    pub fn respond(&self, id: RawJsonRpcId, response: Result<Value>) {
        self.write(Ok(RawJsonRpcMessage::response(id, response)));
    }

    pub fn is_pending(&self, id: &RawJsonRpcId) -> bool {
        *id == self.last_id.into()
    }

    /// The end of its input tells the agent to exit.
    pub fn close(&mut self) {
        self.stdin = None;
    }

    fn write(&self, message: Result<RawJsonRpcMessage>) {
        if let Some((stdin, message)) = self.stdin.as_ref().zip(message.ok()) {
            stdin.try_send(format!("{}\n", json!(message)).into()).ok();
        }
    }
}

/// `None` for a line that is not JSON-RPC, such as a banner.
pub fn parse(line: &str) -> Option<RawJsonRpcMessage> {
    serde_json::from_value(json::object(line).into()).ok()
}
