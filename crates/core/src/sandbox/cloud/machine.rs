//! The trait that an adapter for a cloud's SDK implements.

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use tokio::sync::{Mutex, mpsc};

use crate::error::Result;
use crate::process::Stdin;
use crate::sandbox::sink::OutputStream;

/// One machine in a cloud. Calls may hang. The adapter redacts their errors.
#[async_trait]
pub trait Machine: Send + Sync {
    /// Creates the machine, and returns its id.
    async fn create(&self) -> Result<String>;
    /// Returns the id of a machine that a failed `create` left behind.
    async fn find(&self) -> Result<Option<String>>;
    async fn workspace(&self) -> Result<String>;
    /// Returns when the program's output ends. Dropping the future doesn't kill the program.
    async fn run(&self, program: Program) -> Result<()>;
    async fn upload(&self, path: &str, content: Bytes) -> Result<()>;
    async fn download(&self, path: &str) -> Result<Bytes>;
    /// Succeeds if the machine is already gone.
    async fn destroy(&self) -> Result<()>;
    /// Closes the SDK's own connections.
    async fn disconnect(&self) -> Result<()>;
}

/// A program to run on a [`Machine`]. The cloud only has to carry lines of text in and out.
pub struct Program {
    pub argv: Vec<String>,
    pub sudo: bool,
    pub stdin: Option<Mutex<Stdin>>,
    /// Unbounded, since the SDKs can't be told to wait.
    pub output: mpsc::UnboundedSender<(OutputStream, String)>,
}

pub(super) type Receiver = mpsc::UnboundedReceiver<(OutputStream, String)>;

impl Program {
    pub(super) fn new(argv: Vec<String>, sudo: bool) -> (Self, Receiver) {
        let (output, receiver) = mpsc::unbounded_channel();
        (Self { argv, sudo, stdin: None, output }, receiver)
    }

    /// The next line for the program's stdin. After the last, the adapter writes an empty line.
    pub async fn next_input(&self) -> Option<String> {
        let mut stdin = self.stdin.as_ref()?.lock().await;
        loop {
            let chunk = stdin.next().await?;
            if !chunk.is_empty() {
                return Some(BASE64_STANDARD.encode(chunk) + "\n");
            }
        }
    }
}
