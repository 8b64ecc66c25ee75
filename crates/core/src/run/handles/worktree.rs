//! A worktree that lasts across calls, each with a sandbox of its own.

use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::RwLock;

use super::{Facts, OpenSandbox, SANDBOX_HOLDER, close, closed, give_up};
use crate::error::Result;
use crate::process::{Env, Terminal};
use crate::run::Caller;
use crate::run::brief::{Briefing, read_dotenv};
use crate::run::converse::{self, Conversation, Manner};
use crate::run::iterate::{RunResult, iterate};
use crate::run::options::{Brief, Hooks, Looping, Placement, Setup, Timeouts};
use crate::run::site::Site;
use crate::run::station::Plan;
use crate::run::venue::Venue;
use crate::run::workspace::Workspace;
use crate::sandbox::{Provider, Tag};

pub struct OpenWorktree {
    pub facts: Facts,
    /// The defaults for sandboxes made from it.
    pub timeouts: Timeouts,
    /// Its `copyToWorktree`, which each isolated sandbox needs a copy of too.
    copies: Vec<String>,
    workspace: RwLock<Option<Workspace>>,
}

impl OpenWorktree {
    pub async fn create(caller: &Caller, place: Placement) -> Result<Self> {
        let report = caller.silent_reporter();
        let site = Site::open(caller, place.dir(&caller.host)?, &place, None).await?;
        let mut workspace = Workspace::open(&site, false, &report, &caller.cancel).await?;
        let Setup { copy: copies, hooks, timeouts } = place.setup;
        if let Err(error) =
            workspace.furnish(&copies, &hooks.worktree_ready, &report, &caller.cancel).await
        {
            // A host hook is not given `.env`, but may have read it.
            read_dotenv(&caller.host, &site.repo.dir).await.ok();
            let error = crate::secrets::hide_in(error);
            return Err(give_up(workspace, error, &report).await);
        }
        Ok(Self {
            facts: Facts::of(&workspace, None),
            timeouts,
            copies,
            workspace: RwLock::new(Some(workspace)),
        })
    }

    pub async fn run(
        &self,
        caller: &Caller,
        provider: Provider,
        hooks: Hooks,
        brief: Brief,
        looping: Looping,
    ) -> Result<RunResult> {
        let workspace = self.share(caller).await?;
        let dir = &workspace.site.repo.dir;
        let briefing = Briefing::for_loop(caller, brief, &looping, provider.tag, dir).await?;
        let env = briefing.sandbox_env(&caller.host, dir, &provider).await?;
        let venue = Venue::in_worktree(workspace, self.plan(provider, env, hooks)).await?;
        Box::pin(iterate(caller, venue, &briefing, &looping)).await
    }

    pub async fn interactive(
        &self,
        caller: &Caller,
        provider: Provider,
        hooks: Hooks,
        brief: Brief,
        terminal: &Terminal,
    ) -> Result<Conversation> {
        let workspace = self.share(caller).await?;
        let briefing = Briefing::for_session(caller, brief).await?;
        let env = briefing.sandbox_env(&caller.host, &workspace.site.repo.dir, &provider).await?;
        let venue = Venue::in_worktree(workspace, self.plan(provider, env, hooks)).await?;
        converse::converse(caller, venue, &briefing, terminal, Manner::Framed).await
    }

    pub async fn create_sandbox(
        &self,
        caller: &Caller,
        provider: Provider,
        mut setup: Setup,
    ) -> Result<OpenSandbox> {
        let report = caller.silent_reporter();
        let mut workspace = self.share(caller).await?;
        let hold = workspace.site.hold(SANDBOX_HOLDER)?;
        workspace.site.timeouts = setup.timeouts;
        if provider.tag == Tag::Isolated {
            setup.copy.splice(..0, self.copies.clone());
        }
        setup.hooks.worktree_ready.clear();
        OpenSandbox::start(caller, workspace, hold, provider, setup, &report).await
    }

    /// The path, if the worktree is kept for the work in it.
    pub async fn close(&self, caller: &Caller) -> Option<PathBuf> {
        let mut workspace = self.workspace.write().await;
        close(workspace.take()?, &caller.silent_reporter()).await
    }

    fn plan(&self, provider: Provider, env: Env, hooks: Hooks) -> Plan {
        Plan::new(
            provider,
            env,
            Setup { hooks, copy: self.copies.clone(), timeouts: self.timeouts },
        )
    }

    async fn share(&self, caller: &Caller) -> Result<Workspace> {
        let mut shared =
            self.workspace.read().await.as_ref().ok_or_else(|| closed("worktree"))?.share()?;
        shared.site.host = Arc::clone(&caller.host);
        Ok(shared)
    }
}
