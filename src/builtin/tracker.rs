//! The built-in trackers: their options, and their methods for a script that calls them itself.

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use napi::bindgen_prelude::Unknown;
use napi_derive::napi;
use sandcastle_core::error::{Error, Result};
use sandcastle_core::forge::hosted::{HostedOptions, HostedRepo, Service, Trust};
use sandcastle_core::forge::{Beads, DEFAULT_TASK_FOLDER, NewPullRequest, PullRequest, TaskFiles};
use sandcastle_core::git::Repo;
use serde::Serialize;

use crate::custom::forge::{BuiltInTracker, NativeTracker};
use crate::js::{Call, FromJs, Js, Json, Outcome, Pending, async_export, sync_with_options};

#[napi]
pub fn built_in_tracker(
    call: &Call,
    factory: String,
    options: Unknown<'_>,
) -> Outcome<BuiltInTracker> {
    sync_with_options(&format!("{factory}()"), options, |js| {
        let hosted = |service| hosted(service, js).map(|it| (Arc::clone(&it) as _, Some(it as _)));
        let (tracker, forge) = match &*factory {
            "github" => hosted(Service::GitHub)?,
            "gitea" => hosted(Service::Gitea)?,
            "beads" => (Arc::new(Beads::new(js.string_if_set("label")?)) as _, None),
            _ => {
                let folder =
                    js.optional("dir", Js::non_empty_string)?.unwrap_or(DEFAULT_TASK_FOLDER.into());
                (Arc::new(TaskFiles { folder: call.caller.host.resolve(folder) }) as _, None)
            }
        };
        Ok(BuiltInTracker {
            inner: Arc::new(NativeTracker { tracker, forge, repo: OnceLock::new() }),
        })
    })
}

fn hosted(service: Service, js: &Js<'_>) -> Result<Arc<HostedRepo>> {
    let trust = |js: &Js<'_>| match js.string().as_deref() {
        Ok("everyone") => Ok(Trust::Everyone),
        _ if js.is_list() => js.list(Js::non_empty_string).map(Trust::Logins),
        _ => Err(js.invalid(r#"a list of logins, or "everyone""#)),
    };
    let token = |js: &Js<'_>| js.string().map_err(|_| js.invalid_as("a string", None));
    Ok(HostedRepo::new(HostedOptions {
        service: Some(service),
        url: js.string_if_set("url")?,
        repository: js.string_if_set("repository")?,
        label: js.string_if_set("label")?,
        token: js.optional("token", token)?.filter(|it| !it.is_empty()),
        trust: js.optional("trust", trust)?.unwrap_or_default(),
    }))
}

#[napi]
impl BuiltInTracker {
    #[napi]
    pub fn list<'a>(&self, call: &'a Call) -> Pending<'a> {
        self.connected(call, Ok(()), async |native, ()| Ok(native.tracker.list().await?.tasks))
    }

    #[napi]
    pub fn close<'a>(&self, call: &'a Call, id: String) -> Pending<'a> {
        self.connected(call, Ok(id), async |native, id| native.tracker.close(&id).await)
    }

    #[napi]
    pub fn comment<'a>(&self, call: &'a Call, id: String, text: String) -> Pending<'a> {
        self.connected(call, Ok((id, text)), async |native, (id, text)| {
            native.tracker.comment(&id, &text).await
        })
    }

    #[napi]
    pub fn find_pull_request<'a>(&self, call: &'a Call, query: Unknown<'_>) -> Pending<'a> {
        let js = Js::new(query, "query");
        let read = || {
            Ok((
                js.get("branch")?.string()?,
                js.get("base")?.string()?,
                js.optional("number", Js::count)?,
            ))
        };
        self.connected(call, read(), async |native, (branch, base, number)| {
            native.forge()?.find(&branch, &base, number.map(Into::into)).await
        })
    }

    #[napi]
    pub fn create_pull_request<'a>(&self, call: &'a Call, new: Unknown<'_>) -> Pending<'a> {
        let js = Js::new(new, "request");
        let text = |key| js.get(key)?.string();
        let read = || {
            let (branch, base, title, body) =
                (text("branch")?, text("base")?, text("title")?, text("body")?);
            Ok(NewPullRequest { branch, base, title, body, draft: js.flag("draft")? })
        };
        self.connected(call, read(), async |native, new| native.forge()?.create(&new).await)
    }

    #[napi]
    pub fn list_feedback<'a>(&self, call: &'a Call, pull: Unknown<'_>) -> Pending<'a> {
        let pull = PullRequest::read(&Js::new(pull, "pullRequest"));
        self.connected(call, pull, async |native, pull| {
            native.forge()?.feedback(&pull, &BTreeSet::new()).await
        })
    }

    #[napi]
    pub fn comment_on_pull_request<'a>(
        &self,
        call: &'a Call,
        pull: Unknown<'_>,
        text: String,
    ) -> Pending<'a> {
        let args = PullRequest::read(&Js::new(pull, "pullRequest")).map(|pull| (pull, text));
        self.connected(call, args, async |native, (pull, text)| {
            native.forge()?.reply(&pull, &text, &[]).await
        })
    }
}

impl BuiltInTracker {
    /// Outside a backlog, the repository is that of the working directory.
    fn connected<
        'a,
        A: Send + 'static,
        T: Serialize,
        F: Future<Output = Result<T, Error>> + Send,
    >(
        &self,
        call: &'a Call,
        args: Result<A>,
        method: impl FnOnce(Arc<NativeTracker>, A) -> F + Send + 'static,
    ) -> Pending<'a> {
        let native = Arc::clone(&self.inner);
        async_export(call, |caller| {
            Ok(async move {
                if native.repo.get().is_none() {
                    let repo = Repo::open(Arc::clone(&caller.host), caller.host.cwd.clone(), false)
                        .await?;
                    native.repo.get_or_init(|| repo);
                }
                if let Some(repo) = native.repo.get() {
                    native.tracker.connect(repo).await?;
                }
                Ok(Json::of(method(native, args?).await?))
            })
        })
    }
}
