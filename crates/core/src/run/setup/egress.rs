//! Making a sandbox's proxy, and keeping the file that has its keys out of it.

use std::path::Path;
use std::sync::Arc;

use super::worktree::WorkingTree;
use crate::egress::EgressOptions;
use crate::error::{AtPath, Error, Result};
use crate::git::private::generated_dir;
use crate::process::{Env, os};
use crate::prompt::dotenv;
use crate::sandbox::egress::SandboxEgress;
use crate::state::read_text;

const ENV_FILE: &str = ".sandcastle/.env";

/// Returns it with `env`, concealed. `sent` is what will be copied straight into the sandbox.
pub async fn create(
    options: &Arc<EgressOptions>,
    tree: &WorkingTree,
    agent: Option<&str>,
    env: &Env,
    sent: &[String],
) -> Result<(Arc<SandboxEgress>, Env)> {
    let repo = &tree.branches.repo;
    let (mut egress, admission) =
        SandboxEgress::new(options, &repo.host, agent, env.clone()).await?;
    let with_key = |dir: &Path| {
        let file = os::canonicalize(dir.join(ENV_FILE)).ok()?;
        let text = read_text(&file)?;
        egress.proxy.rules().is_in(&text, &dotenv::parse(&text)).then_some(file)
    };
    let is_sent = sent
        .iter()
        .any(|path| path == "." || Path::new(ENV_FILE).starts_with(path.trim_start_matches("./")));
    if is_sent && with_key(&repo.dir).is_some() {
        return Err(Error::plain(format!(
            "copyToWorktree would take the keys in {ENV_FILE} into the sandbox. Leave it out."
        )));
    }
    let root = os::canonicalize(tree.root()).at("open", tree.root())?;
    if let Some(path) =
        with_key(&tree.dir()).and_then(|file| Some(file.strip_prefix(&root).ok()?.to_owned()))
    {
        let (folder, empty) =
            (generated_dir(tree.checkout()), generated_dir(tree.checkout()).join("empty"));
        std::fs::create_dir_all(folder)
            .and_then(|()| std::fs::write(&empty, ""))
            .at("write", &empty)?;
        egress.hidden = Some((path, empty));
    }
    Ok((Arc::new(egress), admission.env))
}
