//! A program in a container, on the user's own streams.

use bollard::exec::ResizeExecOptions;
use bollard::models::ExecConfig;
use tokio::io::AsyncWriteExt;

use super::Container;
use super::exec::{ContainerExec, StdinWriter};
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::Result;
use crate::process::{Terminal, TerminalSize};
use crate::sandbox::{CONTINUE_SCRIPT, InteractiveExec};

impl Container {
    pub(super) async fn attach(
        &self,
        session: InteractiveExec<'_>,
        cancel: &Cancel,
    ) -> Result<i32> {
        let mut terminal = session.terminal;
        let size = terminal.stdin_is_tty().then(|| terminal.size());
        // Before API 1.42 a size can only be sent once the program is already drawing.
        let sized = size.iter().flat_map(|TerminalSize { rows, columns }| {
            let script = format!(r#"stty rows {rows} cols {columns} 2>/dev/null; exec "$@""#);
            ["sh".into(), "-c".into(), script, "sh".into()]
        });
        let config = ExecConfig {
            cmd: Some(sized.chain(session.argv).collect()),
            attach_stdin: Some(true),
            tty: Some(size.is_some()),
            ..ExecConfig::default()
        };
        let command =
            unless_cancelled(cancel, self.command(config, session.cwd, session.env)).await??;
        if size.is_some() {
            terminal.make_raw()?;
        }
        let feed = async |input| {
            tokio::join!(
                command.type_keys(session.terminal, input),
                command.follow_size(session.terminal, size)
            );
        };
        command.run(feed, &mut terminal, cancel).await
    }
}

impl ContainerExec<'_> {
    async fn type_keys(&self, terminal: &Terminal, mut input: StdinWriter) {
        while let Ok(keys) = terminal.read(32 * 1024).await
            && !keys.is_empty()
            && input.write_all(&keys).await.is_ok()
            && input.flush().await.is_ok()
        {
            // No shell in there could bring it back.
            if terminal.stdin_is_tty() && Terminal::asks_to_suspend(&keys).await {
                self.signal_with(CONTINUE_SCRIPT).await.ok();
            }
        }
        input.shutdown().await.ok();
    }

    async fn follow_size(&self, terminal: &Terminal, first: Option<TerminalSize>) {
        let Some(mut size) = first else { return };
        loop {
            let options = ResizeExecOptions { height: size.rows, width: size.columns };
            self.container.engine.api.resize_exec(&self.id, options).await.ok();
            size = terminal.resized(size).await;
        }
    }
}
