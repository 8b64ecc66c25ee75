//! A program in a pod, on the user's own streams. Unlike a job, it ends with its connection.

use super::job::{JobInput, prelude};
use super::marker::{CommandEnd, MarkedOutput};
use crate::cancel::Cancel;
use crate::error::{Error, Result};
use crate::process::shell::quote;
use crate::process::{ProcessTree, Terminal, TerminalSize};
use crate::sandbox::kubernetes::LEASE;
use crate::sandbox::kubernetes::api::socket::{CHUNK_BYTES, ExecSocket, Frame, HEARTBEAT_INTERVAL};
use crate::sandbox::kubernetes::pod::Pod;
use crate::sandbox::sink::{OutputSink, OutputStream};
use crate::sandbox::{CONTINUE_SCRIPT, InteractiveExec};

impl Pod {
    pub async fn attach(&self, session: InteractiveExec<'_>, cancel: &Cancel) -> Result<i32> {
        let (terminal, tree) = (session.terminal, ProcessTree::unique());
        let size = terminal.stdin_is_tty().then(|| terminal.size());
        let mark = uuid::Uuid::new_v4().simple().to_string();
        // A terminal would echo the variables, so they go ahead, to a file that is only in memory.
        let file = format!("/dev/shm/.sandcastle-{mark}");
        let script = JobInput::Bytes(self.script(session, &tree, &mark, size).into());
        self.feed(&format!("umask 077; cat >{file}"), script, cancel).await?;

        let work = async {
            let (cluster, pod) = (&self.heartbeat.cluster, &self.heartbeat.pod);
            let socket = ExecSocket::open(cluster, pod, &["sh", &file], size.is_some()).await?;
            if size.is_some() {
                terminal.make_raw()?;
            }
            let feed = async {
                let keys = self.type_keys(terminal, &socket, &tree);
                tokio::join!(keys, follow_size(terminal, &socket, size), keep_pinging(&socket))
            };
            let ending = tokio::select! {
                ending = show(&socket, terminal, &mark, size.is_some()) => ending?,
                _ = feed => None,
            };
            if let Some(ending) = ending {
                return self.exit_code(ending).await;
            }
            self.heartbeat.refresh_status().await;
            let lost = || Error::plain(format!("the connection to pod {pod} was lost"));
            Err(self.heartbeat.end_reason().unwrap_or_else(lost))
        };
        let result = self.while_alive(cancel, work).await;
        if result.is_err() {
            self.kill(&tree, &format!("rm -f {file}")).await;
        }
        result
    }

    /// Stays as the program's parent, outlives Ctrl-C, keeps its own remarks off the screen, and
    /// ends the output as a job's supervisor does.
    fn script(
        &self,
        session: InteractiveExec<'_>,
        tree: &ProcessTree,
        mark: &str,
        size: Option<TerminalSize>,
    ) -> String {
        let (cwd, env) = self.cwd_and_env(session.cwd.as_deref(), session.env);
        let prelude = prelude(tree, &cwd, &env);
        let argv: Vec<_> = session.argv.iter().map(|arg| quote(arg)).collect();
        // The first resize may arrive once the program is already drawing.
        let stty = size.map(|size| format!("stty rows {} cols {}", size.rows, size.columns));
        let end = format!(r#"printf '\036{mark}%03d' "$code""#);
        [
            r#"rm "$0"; trap : INT QUIT; exec 3>&2 2>/dev/null"#.into(),
            stty.unwrap_or_default(),
            format!("(exec 2>&3 3>&-\n{prelude}exec {})", argv.join(" ")),
            format!("code=$?; {end}; {end} >&3\n"),
        ]
        .join("\n")
    }

    async fn type_keys(&self, terminal: &Terminal, socket: &ExecSocket, tree: &ProcessTree) {
        while let Ok(keys) = terminal.read(CHUNK_BYTES).await
            && !keys.is_empty()
        {
            socket.send(&keys).await;
            // No shell in there could bring it back.
            if terminal.stdin_is_tty() && Terminal::asks_to_suspend(&keys).await {
                self.run_helper(&format!("set -- {}\n{CONTINUE_SCRIPT}", tree.mark())).await.ok();
            }
        }
        socket.close_stdin().await;
    }
}

/// Only the mark counts as an ending: a program may well exit with 0 when its connection drops.
async fn show(
    socket: &ExecSocket,
    mut terminal: &Terminal,
    mark: &str,
    is_tty: bool,
) -> Result<Option<CommandEnd>> {
    let (mut out, mut err) = (MarkedOutput::new(mark), MarkedOutput::new(mark));
    while let Frame::Data(stream, bytes) = socket.next(LEASE).await {
        let spool = if matches!(stream, OutputStream::Stdout) { &mut out } else { &mut err };
        terminal.take(stream, spool.feed(&bytes)).await?;
        if out.ending.is_some() && (is_tty || err.ending.is_some()) {
            return Ok(out.ending);
        }
    }
    Ok(None)
}

async fn follow_size(terminal: &Terminal, socket: &ExecSocket, first: Option<TerminalSize>) {
    let Some(mut size) = first else { return };
    loop {
        socket.resize(size).await;
        size = terminal.resized(size).await;
    }
}

async fn keep_pinging(socket: &ExecSocket) {
    loop {
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        socket.ping().await;
    }
}
