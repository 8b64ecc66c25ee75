//! Relaying the user's terminal to a command in a container or a pod.

use tokio::sync::mpsc;

use crate::process::{Stdin, Terminal, TerminalSize};

const READ_BYTES: usize = 32 * 1024;

/// Gives the user's input to `feed`, and each size of a TTY, from `size` on, to `resize`.
///
/// After Ctrl-Z it calls `resume`, since the sandbox has no job-control shell to do that.
pub async fn relay<Feed: Future, Resize: Future, Resume: Future>(
    terminal: &Terminal,
    mut size: Option<TerminalSize>,
    feed: impl FnOnce(Stdin) -> Feed,
    resize: impl Fn(TerminalSize) -> Resize,
    resume: impl Fn() -> Resume,
) {
    let (sender, receiver) = mpsc::channel(1);
    let read_keys = async move {
        while let Ok(keys) = terminal.read(READ_BYTES).await
            && !keys.is_empty()
            && sender.send(keys.clone().into()).await.is_ok()
        {
            if terminal.stdin_is_tty() && Terminal::asks_to_suspend(&keys).await {
                resume().await;
            }
        }
    };
    let follow_size = async move {
        while let Some(current) = size {
            resize(current).await;
            size = Some(terminal.resized(current).await);
        }
    };
    let feed = async { drop(feed(Stdin::Stream(receiver)).await) };
    tokio::join!(read_keys, follow_size, feed);
}
