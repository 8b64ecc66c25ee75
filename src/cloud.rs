//! `vercel()` and `daytona()`: a [`Machine`] that calls an SDK adapter in `js/sandboxes/`.

use std::any::Any;
use std::sync::{Arc, Weak};

use async_trait::async_trait;
use bytes::Bytes;
use napi::ValueType;
use napi::bindgen_prelude::{Buffer, Unknown};
use napi_derive::napi;
use sandcastle_core::cancel::Cancel;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::sandbox::cloud::{CloudOptions, CloudSandbox, Machine, OutputStream, Program};
use sandcastle_core::secrets::Redactor;
use serde_json::json;

use crate::builtin::provider::common_options;
use crate::js::{Call, Callback, FromJs, Js, Json, Outcome, Pending};
use crate::js::{async_export, sync_with_options};
use crate::running_sandbox::RunningSandbox;

#[napi]
pub fn start_cloud_sandbox<'a>(call: &'a Call, cloud: Unknown<'_>) -> Pending<'a, RunningSandbox> {
    async_export(call, |_| {
        let js = Js::options(cloud)?;
        let (provider, tail_chars) = (js.get("name")?.string()?, common_options(&js)?);
        let streams_stdin = js.flag("streamsStdin")?;
        let options = CloudOptions { provider, tail_chars, streams_stdin };
        let starting = CloudSandbox::start(Box::new(JsMachine::read(&js)?), options);
        Ok(async move { Ok(RunningSandbox { inner: Arc::new(starting.await?) }) })
    })
}

/// Hides the credentials and variables in an SDK's error message.
#[napi(catch_unwind)]
pub fn hide_values(text: String, values: Vec<String>) -> String {
    Redactor::masking(values, "[hidden]").redact(&text).into_owned()
}

/// Runs `session.args` on the terminal that `session.attach` opens.
#[napi]
pub fn run_on_cloud_terminal<'a>(
    call: &'a Call,
    sandbox: &RunningSandbox,
    session: Unknown<'_>,
) -> Pending<'a, i32> {
    let sandbox: Arc<dyn Any + Send + Sync> = Arc::clone(&sandbox.inner) as _;
    async_export(call, |caller| {
        let sandbox = sandbox.downcast::<CloudSandbox>().or(Err(Error::plain("not in a cloud")))?;
        let session = Js::options(session)?;
        let (argv, cwd) = (session.get("args")?.list(Js::string)?, session.string_if_set("cwd")?);
        let attach = Callback::read(&session.get("attach")?)?;
        Ok(async move {
            let (cwd, connect) = (cwd.as_deref().unwrap_or("."), |it| run_program(&attach, it));
            Ok(sandbox.on_terminal(argv, cwd, connect, &caller.cancel).await?)
        })
    })
}

type RunCallback = Callback<(), (Json, CloudProgram)>;

struct JsMachine {
    create: Callback<String>,
    find: Callback<Option<String>>,
    workspace: Callback<String>,
    run: RunCallback,
    upload: Callback<(), (String, Buffer)>,
    download: Callback<Bytes>,
    destroy: Callback<()>,
    disconnect: Callback<()>,
}

impl JsMachine {
    fn read(js: &Js<'_>) -> Result<Self> {
        Ok(Self {
            create: Callback::read(&js.get("create")?)?,
            find: Callback::read(&js.get("find")?)?,
            workspace: Callback::read(&js.get("workspace")?)?,
            run: Callback::read(&js.get("run")?)?,
            upload: Callback::read(&js.get("upload")?)?,
            download: Callback::read(&js.get("download")?)?,
            destroy: Callback::read(&js.get("destroy")?)?,
            disconnect: Callback::read(&js.get("disconnect")?)?,
        })
    }
}

impl FromJs for Bytes {
    fn read(js: &Js<'_>) -> Result<Self> {
        Ok(Self::copy_from_slice(&js.cast::<Buffer>()?))
    }
}

#[async_trait]
impl Machine for JsMachine {
    async fn create(&self) -> Result<String> {
        self.create.call(Json::NO_ARGS).await
    }

    async fn find(&self) -> Result<Option<String>> {
        self.find.call(Json::NO_ARGS).await
    }

    async fn workspace(&self) -> Result<String> {
        self.workspace.call(Json::NO_ARGS).await
    }

    async fn run(&self, program: Program) -> Result<()> {
        run_program(&self.run, program).await
    }

    async fn upload(&self, path: &str, content: Bytes) -> Result<()> {
        self.upload.call((path.into(), Vec::from(content).into())).await
    }

    async fn download(&self, path: &str) -> Result<Bytes> {
        self.download.call(Json::of([path])).await
    }

    async fn destroy(&self) -> Result<()> {
        self.destroy.call(Json::NO_ARGS).await
    }

    async fn disconnect(&self) -> Result<()> {
        self.disconnect.call(Json::NO_ARGS).await
    }
}

async fn run_program(run: &RunCallback, program: Program) -> Result<()> {
    let Program { argv, sudo, stdin, .. } = &program;
    let spec = Json::of(json!({ "argv": argv, "sudo": sudo, "hasStdin": stdin.is_some() }));
    let (program, finished) = (Arc::new(program), Cancel::new());
    let _finish = finished.clone().drop_guard();
    run.call((spec, CloudProgram { program: Arc::downgrade(&program), finished })).await
}

/// A program's streams, for the adapter.
#[napi]
pub struct CloudProgram {
    /// Weak, so that the streams close without waiting for garbage collection.
    program: Weak<Program>,
    finished: Cancel,
}

#[napi]
impl CloudProgram {
    #[napi]
    pub fn send_output(&self, is_stderr: bool, text: String) {
        let stream = if is_stderr { OutputStream::Stderr } else { OutputStream::Stdout };
        if let Some(program) = self.program.upgrade() {
            program.output.send((stream, text)).ok();
        }
    }

    #[napi]
    pub async fn next_input(&self) -> Option<String> {
        self.finished.run_until_cancelled(self.program.upgrade()?.next_input()).await?
    }

    /// Resolves once Rust has stopped waiting for the program.
    #[napi]
    pub async fn finished(&self) {
        self.finished.cancelled().await;
    }
}

#[napi]
pub fn check_vercel_options(options: Unknown<'_>) -> Outcome<()> {
    sync_with_options("vercel()", options, |options| {
        let positive = |js: &Js<'_>| js.number("", |n| n > 0.0 && n.is_finite()).is_ok();
        let port = |js: &Js<'_>| js.number("", |n| n.fract() == 0.0 && (1.0..65536.0).contains(&n));
        let is_preset = |name: String| name == "allow-all" || name == "deny-all";
        let policy = |js: &Js<'_>| is_object(js) || js.string().is_ok_and(is_preset);
        let strings = ["token", "teamId", "projectId", "image", "runtime", "template"];
        check(options, &strings, "a string", is_string)?;
        check(options, &["timeout", "timeoutMs"], "a positive number", positive)?;
        check(options, &["source", "resources"], "an object", is_object)?;
        check(&options.get("source")?.untracked(), &["type"], "a string", is_string)?;
        check(&options.get("resources")?.untracked(), &["vcpus"], "a positive number", positive)?;
        check(options, &["ports"], "a list of port numbers", |js| js.list(port).is_ok())?;
        check(options, &["networkPolicy"], r#"an object, "allow-all" or "deny-all""#, policy)?;
        Ok(common_options(options).map(drop)?)
    })
}

#[napi]
pub fn check_daytona_options(options: Unknown<'_>) -> Outcome<()> {
    sync_with_options("daytona()", options, |options| {
        let is_url = |text: String| text.is_empty() || url::Url::parse(&text).is_ok();
        check(options, &["apiKey", "target"], "a string", is_string)?;
        check(options, &["apiUrl"], "a URL", |js| js.string().is_ok_and(is_url))?;
        check(options, &["create"], "an object", is_object)?;
        let create = options.get("create")?.untracked();
        check(&create, &["name"], "a string", is_string)?;
        check(&create, &["envVars", "labels"], "an object", is_object)?;
        Ok(common_options(options).map(drop)?)
    })
}

/// Checks those of `keys` that are present. The error never shows a string, which may be a secret.
fn check(js: &Js<'_>, keys: &[&str], expected: &str, test: impl Fn(&Js<'_>) -> bool) -> Result<()> {
    keys.iter().try_for_each(|key| match js.get(key)? {
        member if member.is_absent() || test(&member) => Ok(()),
        member if is_string(&member) => Err(member.invalid_as(expected, None)),
        member => Err(member.invalid(expected)),
    })
}

fn is_string(js: &Js<'_>) -> bool {
    js.kind() == ValueType::String
}

fn is_object(js: &Js<'_>) -> bool {
    js.kind() == ValueType::Object && !js.is_list()
}
