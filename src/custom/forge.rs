//! Trackers and forges as scripts give them: objects whose methods are built in, or the user's own.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use napi::ValueType;
use napi_derive::napi;
use sandcastle_core::error::{Error, ErrorKind, Result};
use sandcastle_core::forge::outage::Outage;
use sandcastle_core::forge::{
    Feedback, Forge, ForgeInfo, Listing, NewPullRequest, PullRequest, PullRequestState, Task,
    Tracker, TrackerInfo,
};
use sandcastle_core::git::Repo;
use serde::Serialize;
use serde_json::json;

use crate::js::{BuiltIn, Callback, FromJs, Js, Json, Method};

/// What `github()`, `gitea()`, `beads()` and `files()` make.
pub struct NativeTracker {
    pub tracker: Arc<dyn Tracker>,
    pub forge: Option<Arc<dyn Forge>>,
    /// Its defaults come from the first repository that it is used with.
    pub repo: OnceLock<Arc<Repo>>,
}

#[napi]
pub struct BuiltInTracker {
    pub(crate) inner: Arc<NativeTracker>,
}

impl BuiltIn for NativeTracker {
    fn from_instance(js: &Js<'_>) -> Option<Arc<Self>> {
        js.instance::<BuiltInTracker>().map(|it| Arc::clone(&it.inner))
    }
}

impl NativeTracker {
    fn bind(&self, repo: &Arc<Repo>) -> Result<()> {
        let git_dir = |repo: &Repo| -> PathBuf { repo.checkout.common_dir.clone() };
        let first = self.repo.get_or_init(|| Arc::clone(repo));
        if git_dir(first) == git_dir(repo) {
            return Ok(());
        }
        let problem = format!("This tracker or forge has been used with {}", first.dir.display());
        Err(Error::plain(format!("{problem}. Make a new one for each repository.")))
    }

    pub fn forge(&self) -> Result<&dyn Forge> {
        self.forge.as_deref().ok_or_else(|| Error::plain("this tracker is no forge"))
    }
}

/// What the user's function throws may be an outage, and is tried again. A bad value is not.
async fn call<R: FromJs>(callback: &Callback<R>, args: impl Serialize) -> Result<R> {
    callback.call(Json::of(args)).await.map_err(|error| match *error.kind {
        ErrorKind::Thrown => {
            Outage::suspect(Error::plain(format!("{} failed: {error}", callback.name)))
        }
        _ => error,
    })
}

struct JsTracker {
    name: Option<String>,
    list: Method<NativeTracker, Vec<Task>>,
    close: Method<NativeTracker, ()>,
    comment: Option<Method<NativeTracker, ()>>,
}

pub fn tracker(js: &Js<'_>) -> Result<Arc<dyn Tracker>> {
    let js = js.object("github(), gitea(), beads(), files() or { list, close }")?.untracked();
    let (list, close) = (Method::read(&js.get("list")?)?, Method::read(&js.get("close")?)?);
    Ok(Arc::new(JsTracker {
        name: js.string_if_set("name")?,
        list,
        close,
        comment: js.optional("comment", Method::read)?,
    }))
}

impl JsTracker {
    fn native(&self) -> Option<&NativeTracker> {
        self.list
            .built_in()
            .or(self.close.built_in())
            .or(self.comment.as_ref().and_then(Method::built_in))
    }
}

#[async_trait]
impl Tracker for JsTracker {
    async fn connect(&self, repo: &Arc<Repo>) -> Result<TrackerInfo> {
        let Some(native) = self.native() else {
            return Ok(TrackerInfo::local(format!(
                "custom {}",
                self.name.as_deref().unwrap_or_default()
            )));
        };
        native.bind(repo)?;
        let mut info = native.tracker.connect(repo).await?;
        // The user's own `close` may leave a task open on purpose.
        info.shows_reopening &= self.close.built_in().is_some() && self.list.built_in().is_some();
        Ok(info)
    }

    async fn list(&self) -> Result<Listing> {
        match &self.list {
            Method::BuiltIn(native) => native.tracker.list().await,
            Method::Js(list) => {
                Ok(Listing { tasks: call(list, [(); 0]).await?, warnings: Vec::new() })
            }
        }
    }

    async fn close(&self, id: &str) -> Result<()> {
        match &self.close {
            Method::BuiltIn(native) => native.tracker.close(id).await,
            Method::Js(close) => call(close, [id]).await,
        }
    }

    async fn comment(&self, id: &str, text: &str) -> Result<()> {
        match &self.comment {
            Some(Method::BuiltIn(native)) => native.tracker.comment(id, text).await,
            Some(Method::Js(comment)) => call(comment, [id, text]).await,
            None => Ok(()),
        }
    }

    async fn is_open(&self, id: &str) -> Result<bool> {
        match &self.list {
            Method::BuiltIn(native) => native.tracker.is_open(id).await,
            Method::Js(_) => Ok(self.list().await?.tasks.iter().any(|task| task.id == id)),
        }
    }

    async fn comments(&self, id: &str) -> Result<Vec<String>> {
        match self.native() {
            Some(native) => native.tracker.comments(id).await,
            None => Ok(Vec::new()),
        }
    }
}

/// An issue's id is often a number.
fn id(js: &Js<'_>) -> Result<String> {
    if js.kind() == ValueType::Number { js.text() } else { js.non_empty_string() }
}

impl FromJs for Task {
    fn read(js: &Js<'_>) -> Result<Self> {
        js.object("a task, such as { id, title }")?;
        Ok(Self {
            id: id(&js.get("id")?)?,
            title: js.get("title")?.string()?,
            body: js.optional("body", Js::string)?.unwrap_or_default(),
            blocked_by: js.optional_list("blockedBy", id)?,
            on_hold: js.string_if_set("onHold")?,
        })
    }
}

struct JsForge {
    find: Method<NativeTracker, Option<PullRequest>>,
    create: Method<NativeTracker, PullRequest>,
    feedback: Option<Method<NativeTracker, Vec<Feedback>>>,
    reply: Option<Method<NativeTracker, ()>>,
}

pub fn forge(js: &Js<'_>) -> Result<Arc<dyn Forge>> {
    let js = js.object("github(), gitea() or { findPullRequest, createPullRequest }")?.untracked();
    Ok(Arc::new(JsForge {
        find: Method::read(&js.get("findPullRequest")?)?,
        create: Method::read(&js.get("createPullRequest")?)?,
        feedback: js.optional("listFeedback", Method::read)?,
        reply: js.optional("commentOnPullRequest", Method::read)?,
    }))
}

/// The tracker `js` as a forge, if it is one too.
pub fn tracker_as_forge(js: &Js<'_>) -> Result<Option<Arc<dyn Forge>>> {
    js.untracked().optional("createPullRequest", |_| forge(js))
}

#[async_trait]
impl Forge for JsForge {
    async fn connect_forge(&self, repo: &Arc<Repo>) -> Result<ForgeInfo> {
        let feedback = self.feedback.as_ref().and_then(Method::built_in);
        let reply = self.reply.as_ref().and_then(Method::built_in);
        let native = self.find.built_in().or(self.create.built_in()).or(feedback).or(reply);
        let Some(native) = native else { return Ok(ForgeInfo::default()) };
        native.bind(repo)?;
        native.forge()?.connect_forge(repo).await
    }

    async fn find(
        &self,
        branch: &str,
        base: &str,
        number: Option<u64>,
    ) -> Result<Option<PullRequest>> {
        match &self.find {
            Method::BuiltIn(native) => native.forge()?.find(branch, base, number).await,
            Method::Js(find) => {
                call(find, [json!({ "branch": branch, "base": base, "number": number })]).await
            }
        }
    }

    async fn create(&self, new: &NewPullRequest) -> Result<PullRequest> {
        match &self.create {
            Method::BuiltIn(native) => native.forge()?.create(new).await,
            Method::Js(create) => call(create, [new]).await,
        }
    }

    async fn feedback(
        &self,
        on: &PullRequest,
        handled: &BTreeSet<String>,
    ) -> Result<Vec<Feedback>> {
        match &self.feedback {
            Some(Method::BuiltIn(native)) => native.forge()?.feedback(on, handled).await,
            Some(Method::Js(feedback)) => call(feedback, [on]).await,
            None => Ok(Vec::new()),
        }
    }

    async fn reply(&self, on: &PullRequest, text: &str, handled: &[String]) -> Result<()> {
        match &self.reply {
            Some(Method::BuiltIn(native)) => native.forge()?.reply(on, text, handled).await,
            Some(Method::Js(reply)) => call(reply, (on, text)).await,
            None => Ok(()),
        }
    }
}

impl FromJs for PullRequest {
    fn read(js: &Js<'_>) -> Result<Self> {
        let state = js.object("a pull request, such as { number, url }")?.get("state")?;
        let state = match state.if_present(Js::string)?.as_deref() {
            None | Some("open") => PullRequestState::Open,
            Some("merged") => PullRequestState::Merged,
            Some("closed") => PullRequestState::Closed,
            Some(_) => return Err(state.invalid(r#""open", "merged" or "closed""#)),
        };
        Ok(Self {
            number: js.get("number")?.count()?.into(),
            url: js.get("url")?.string()?,
            state,
            body: None,
            head: None,
        })
    }
}

impl FromJs for Feedback {
    fn read(js: &Js<'_>) -> Result<Self> {
        Ok(Self {
            id: id(&js.object("{ id, text }")?.get("id")?)?,
            text: js.get("text")?.string()?,
        })
    }
}
