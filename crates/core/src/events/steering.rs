//! Messages for a live run's agent, from another process.
//!
//! The sender writes a file, and keeps it open. The run claims it by deleting it, and later appends
//! how it was delivered. So the sender gets its reply even if the run ends at once.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;

use super::event::Delivery;
use crate::error::{AtPath, Error, Result};
use crate::process::os;

const EXTENSION: &str = "v1";
const MAX_MESSAGE_BYTES: usize = 64 * 1024;

/// The sender's end.
pub struct SentMessage {
    path: PathBuf,
    /// At the end of the message.
    file: File,
    reply: String,
}

impl SentMessage {
    pub(super) fn send(folder: &Path, text: &str) -> Result<Self> {
        if text.trim().is_empty() {
            return Err(Error::plain("The message is blank. Say what the agent should do."));
        }
        if text.len() > MAX_MESSAGE_BYTES || text.contains('\0') {
            let limit = "A message is at most 64 KiB of text, with no NUL";
            return Err(Error::plain(format!(
                "{limit}. Put more in a file that the agent can read."
            )));
        }
        // Named by its time, so that messages arrive in order.
        let name = format!("{}-{}", Timestamp::now().as_nanosecond(), std::process::id());
        let path = folder.join(name).with_extension(EXTENSION);
        let write = || {
            fs::create_dir_all(folder)?;
            let (mut file, draft) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
            file.write_all(text.as_bytes())?;
            os::rename(&draft, &path).map(|()| file)
        };
        Ok(Self { file: write().at("write", &path)?, path, reply: String::new() })
    }

    pub fn is_claimed(&self) -> bool {
        !self.path.exists()
    }

    /// Returns whether the run had not claimed the message yet.
    pub fn withdraw(&self) -> bool {
        fs::remove_file(&self.path).is_ok()
    }

    /// `None` until the run has replied.
    pub fn delivery(&mut self) -> Option<Delivery> {
        self.file.read_to_string(&mut self.reply).ok()?;
        serde_json::from_str(&self.reply).ok()
    }
}

/// The run's end: the messages that it has claimed, and not yet given to the agent.
#[derive(Default)]
pub struct SteeringInbox {
    /// Each with the file to reply in.
    messages: Mutex<VecDeque<(String, Option<File>)>>,
    added: Notify,
}

impl SteeringInbox {
    /// Claims the messages in `folder`.
    pub(super) async fn collect(&self, folder: &Path) {
        if !folder.exists() {
            return;
        }
        let folder = folder.to_owned();
        let claim_all = move || {
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
            paths.retain(|path| path.extension().is_some_and(|it| it == EXTENSION));
            paths.sort();
            Vec::from_iter(paths.iter().filter_map(|path| claim(path)))
        };
        for (text, file) in spawn_blocking(claim_all).await.unwrap_or_default() {
            self.add(text, Some(file));
        }
    }

    pub fn add(&self, text: String, reply_to: Option<File>) {
        self.messages.lock().push_back((text, reply_to));
        self.added.notify_one();
    }

    /// The oldest message, which stays in the inbox.
    pub fn peek(&self) -> Option<String> {
        self.messages.lock().front().map(|(text, _)| text.clone())
    }

    /// Like [`Self::peek`], but waits for one.
    pub async fn next(&self) -> String {
        loop {
            match self.peek() {
                Some(text) => return text,
                None => self.added.notified().await,
            }
        }
    }

    /// Removes the oldest message, and tells its sender of `delivery`.
    pub(super) fn take(&self, delivery: Delivery) -> Option<String> {
        let (text, reply_to) = self.messages.lock().pop_front()?;
        reply_to.and_then(|file| serde_json::to_writer(file, &delivery).ok());
        Some(text)
    }
}

/// `None` if the sender has withdrawn it.
fn claim(path: &Path) -> Option<(String, File)> {
    let file = os::open_regular(File::options().read(true).append(true), path).ok()?;
    fs::remove_file(path).ok()?;
    let text = std::io::read_to_string((&file).take(MAX_MESSAGE_BYTES as u64)).ok()?;
    Some((text, file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn messages_arrive_in_order_and_are_answered_after_their_folder_has_gone() {
        let (dir, inbox) = (tempfile::tempdir().unwrap(), SteeringInbox::default());
        let [mut first, withdrawn, mut last] =
            ["first", "withdrawn", "last"].map(|it| SentMessage::send(dir.path(), it).unwrap());
        assert!(!first.is_claimed() && withdrawn.withdraw());
        inbox.collect(dir.path()).await;
        assert!(first.is_claimed() && !last.withdraw());
        drop(dir);
        assert_eq!(inbox.take(Delivery::Live).as_deref(), Some("first"));
        assert_eq!([first.delivery(), last.delivery()], [Some(Delivery::Live), None]);
        assert_eq!(inbox.next().await, "last");
    }
}
