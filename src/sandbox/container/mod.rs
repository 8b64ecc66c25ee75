//! `docker()`: one container per sandbox, driven through the Engine API.

mod endpoint;
mod engine;
mod exec;
mod options;
mod transport;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bollard::models::{ContainerCreateBody, NetworkConnectRequest};
use bollard::query_parameters::CreateContainerOptions;
use tokio::sync::Mutex;

pub use engine::ContainerRecord;
pub use options::{ContainerOptions, Device, default_image_name};

use self::endpoint::Endpoint;
use self::engine::Engine;
use self::exec::Stream;
use super::{Exec, Info, Launcher, Request, Sandbox, Session, mounts};
use crate::cancel::{Cancel, unless_cancelled};
use crate::error::{AtPath, Error, Kind, Result};
use crate::process::shell::quote;
use crate::process::{Capture, Entry, Env, Output, os};

pub struct Docker(pub ContainerOptions);

#[async_trait]
impl Launcher for Docker {
    async fn launch(&self, mut request: Request, cancel: &Cancel) -> Result<Arc<dyn Sandbox>> {
        let options = &self.0;
        let (endpoint, proxies) = Endpoint::find(&request.host)?;
        let image = options.image(&request.host_repo_path);
        let (engine, image_env) = unless_cancelled(cancel, async {
            let engine = Engine::connect(&request.host, endpoint).await?;
            let image_env = engine.check_image(&image, options.uid).await?;
            Ok::<_, Error>((engine, image_env))
        })
        .await??;

        let worktree = request.mounts.iter().find(|mount| mount.host_path == request.worktree_path);
        let workspace = worktree.map_or(super::WORKSPACE, |mount| &mount.sandbox_path).to_owned();
        request.env = proxies.into_iter().chain(request.env).collect();
        let root_env = set_up_git(&mut request, &image_env, &workspace)?;
        let body = options.create_body(image, &workspace, &request);

        let name = format!("sandcastle-{}", uuid::Uuid::new_v4());
        let creating = Arc::new(Mutex::new(()));
        let record = engine.record(&name);
        let removal = request.host.ledger.enter_watched(&record, {
            let (engine, name, creating) = (engine.clone(), name.clone(), Arc::clone(&creating));
            async move {
                // Removing it while the engine is still creating it would miss it.
                let _created = creating.lock().await;
                engine.remove(&name).await.err().map(|error| error.message)
            }
        });
        let container = Container {
            info: Info {
                workspace,
                id: Some(name.clone()),
                git_is_set_up: root_env.is_some(),
                ..Info::default()
            },
            root_env: root_env.unwrap_or_default(),
            tail_chars: options.tail_chars,
            user: options.user(),
            closed: Cancel::new(),
            engine,
            name,
            removal,
        };
        let started = async {
            let platform = request.host.var("DOCKER_DEFAULT_PLATFORM").unwrap_or_default();
            container.create(body, platform, &creating, cancel).await?;
            unless_cancelled(cancel, container.start(options)).await??;
            container.own(&options.folders_made_for_mounts(), cancel).await
        };
        match started.await {
            Ok(()) => Ok(Arc::new(container)),
            Err(error) => {
                container.removal.settle().await;
                Err(error)
            }
        }
    }
}

/// Points git at a file of ours, unless the user or the image has other plans for that variable.
/// Returns the variables for root's commands, which may want to write the real system file.
fn set_up_git(request: &mut Request, image_env: &[String], workspace: &str) -> Result<Option<Env>> {
    let names = image_env.iter().filter_map(|entry| Some(entry.split_once('=')?.0));
    let mut names = names.chain(request.env.keys().map(String::as_str));
    let is_taken = names.any(|name| matches!(name, "GIT_CONFIG_SYSTEM" | "GIT_CONFIG_NOSYSTEM"));
    let Some(git) = request.git.as_ref().filter(|_| !is_taken) else { return Ok(None) };
    let file = git.write_file(workspace)?.to_string_lossy().into_owned();
    let include = quote(&format!("include.path={file}"));
    request.env.insert("GIT_CONFIG_SYSTEM".into(), file);
    Ok(Some(Env::from([
        ("GIT_CONFIG_SYSTEM".into(), "/etc/gitconfig".into()),
        ("GIT_CONFIG_PARAMETERS".into(), include),
    ])))
}

struct Container {
    engine: Engine,
    name: String,
    info: Info,
    /// `uid:gid`
    user: String,
    root_env: Env,
    tail_chars: usize,
    removal: Entry,
    closed: Cancel,
}

impl Container {
    async fn create(
        &self,
        body: ContainerCreateBody,
        platform: &str,
        creating: &Mutex<()>,
        cancel: &Cancel,
    ) -> Result<()> {
        let _creating = creating.lock().await;
        crate::cancel::check(cancel)?;
        let query =
            CreateContainerOptions { name: Some(self.name.clone()), platform: platform.into() };
        let created = self.engine.api.create_container(Some(query), body).await;
        created.map(drop).map_err(|error| self.engine.failure("create a container", &error))
    }

    async fn start(&self, options: &ContainerOptions) -> Result<()> {
        // Engines before API 1.44 take only one network at creation.
        for network in options.networks.iter().skip(1) {
            let request =
                NetworkConnectRequest { container: self.name.clone(), endpoint_config: None };
            let connected = self.engine.api.connect_network(network, request).await;
            connected.map_err(|error| {
                self.engine.failure(&format!("join network '{network}'"), &error)
            })?;
        }
        let started = self.engine.api.start_container(&self.name, None).await;
        started.map_err(|error| self.engine.failure("start the container", &error))
    }

    /// Hands folders that the engine created, as root, to the container's user.
    async fn own(&self, folders: &[String], cancel: &Cancel) -> Result<()> {
        if folders.is_empty() || self.user == exec::ROOT {
            return Ok(());
        }
        let folders: Vec<_> = folders.iter().map(|folder| quote(folder)).collect();
        let chown = Exec {
            sudo: true,
            ..Exec::new(format!("chown -h {} {}", self.user, folders.join(" ")))
        };
        let owned = self.exec(chown, cancel).await.and_then(Output::checked);
        owned
            .map(drop)
            .map_err(|error| error.during(Kind::Plain, "cannot prepare the folders of file mounts"))
    }
}

#[async_trait]
impl Sandbox for Container {
    fn info(&self) -> &Info {
        &self.info
    }

    async fn exec(&self, mut exec: Exec, cancel: &Cancel) -> Result<Output> {
        let mut capture = Capture::new(exec.lines.take(), self.tail_chars);
        let code = self.run(exec, &mut capture, cancel).await?;
        unless_cancelled(cancel, capture.finish(code)).await
    }

    async fn interactive(&self, session: Session<'_>, cancel: &Cancel) -> Result<i32> {
        self.attach(session, cancel).await
    }

    /// Through `cat` rather than an archive, so that the file belongs to the container's user.
    async fn copy_file_in(&self, from: &Path, to: &str, cancel: &Cancel) -> Result<()> {
        let copied = async {
            let mode = os::mode(&tokio::fs::metadata(from).await.at("read", from)?);
            let bytes = bytes::Bytes::from(tokio::fs::read(from).await.at("read", from)?);
            let to = mounts::join("/", to);
            let (folder, to) = (quote(&mounts::join(&to, "..")), quote(&to));
            let write = format!("mkdir -p {folder} && cat > {to} && chmod {mode:o} {to}");
            let as_user = Exec { stdin: Some(bytes.clone()), ..Exec::new(&write) };
            if self.exec(as_user, cancel).await?.exit_code == 0 {
                return Ok(());
            }
            let write = format!("{write} && chown {} {to}", self.user);
            let as_root = Exec { stdin: Some(bytes), sudo: true, ..Exec::new(write) };
            self.exec(as_root, cancel).await?.checked().map(drop)
        };
        copied.await.map_err(|error| error.during(Kind::Plain, "docker cp (in) failed"))
    }

    /// Only bytes come out: no link, name or mode of the sandbox's choosing.
    async fn copy_file_out(&self, from: &str, to: &Path, cancel: &Cancel) -> Result<()> {
        let copied = async {
            let read = format!("cat {}", quote(&mounts::join("/", from)));
            let mut errors = Capture::default();
            for sudo in [false, true] {
                let draft =
                    tempfile::NamedTempFile::new_in(to.parent().unwrap_or(to)).at("write", to)?;
                let mut download = Download { draft, errors: Capture::default() };
                if self.run(Exec { sudo, ..Exec::new(&read) }, &mut download, cancel).await? == 0 {
                    return download
                        .draft
                        .persist(to)
                        .map(drop)
                        .map_err(|e| e.error)
                        .at("write", to);
                }
                errors = download.errors;
            }
            errors.finish(1).await.checked().map(drop)
        };
        copied.await.map_err(|error| error.during(Kind::Plain, "docker cp (out) failed"))
    }

    /// Forced: the entrypoint is usually `sleep`, which would ignore a request to stop for 10 s.
    async fn close(&self) -> Result<()> {
        self.closed.cancel();
        self.removal.settle().await.map_or(Ok(()), |why| Err(Error::plain(why)))
    }
}

struct Download {
    draft: tempfile::NamedTempFile,
    errors: Capture,
}

#[async_trait]
impl exec::Sink for Download {
    async fn take(&mut self, stream: Stream, bytes: bytes::Bytes) -> Result<()> {
        match stream {
            Stream::Out => Ok(std::io::Write::write_all(&mut self.draft, &bytes)?),
            Stream::Err => self.errors.stderr(&bytes),
        }
    }
}
