//! The JSON that the dashboard reads, and the actions that it can take.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use sandcastle_core::cancel::{Cancel, blocking};
use sandcastle_core::error::Error;
use sandcastle_core::events::RunId;
use sandcastle_core::events::history::{EventPage, RunSummary};
use sandcastle_core::git::FileChange;
use sandcastle_core::secrets;
use serde::{Deserialize, Serialize};

use crate::commands::steer;
use crate::report::{Group, Period, Report, ReportSource, RunDetail};
use crate::requests::{self, StoredRequests};
use crate::runs;

#[derive(Clone)]
struct Api {
    source: Arc<ReportSource>,
    cancel: Cancel,
}

pub fn router(source: &Arc<ReportSource>, cancel: &Cancel) -> Router {
    Router::new()
        .route("/overview", get(overview))
        .route("/runs/{id}", get(detail))
        .route("/runs/{id}/events", get(events))
        .route("/runs/{id}/stop", post(stop))
        .route("/runs/{id}/steer", post(send_message))
        .route("/commits/{sha}", get(changed_files))
        .route("/commits/{sha}/diff", get(file_diff))
        .route("/questions/{id}", post(answer))
        .with_state(Api { source: Arc::clone(source), cancel: cancel.clone() })
}

/// An error's message, as text for the page to show.
struct ApiError(Error);

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (StatusCode::BAD_REQUEST, secrets::redact_error(self.0).message).into_response()
    }
}

type Reply<T> = Result<Json<T>, ApiError>;

#[derive(Deserialize)]
struct OverviewQuery {
    since: Option<String>,
    #[serde(default)]
    search: String,
    /// The most runs of each group.
    limit: Option<usize>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(feature = "testing", derive(ts_rs::TS))]
pub struct Overview {
    /// Its `runs` are only the newest that match the search.
    #[serde(flatten)]
    report: Report,
    /// How many match in each group: needs you, working and done.
    matches: [usize; 3],
    /// How many matching tasks are left out.
    more_tasks: usize,
    repository: String,
    is_recording: bool,
}

async fn overview(
    State(Api { source, .. }): State<Api>,
    Query(query): Query<OverviewQuery>,
) -> Reply<Overview> {
    let mut report =
        source.report(Period::parse(query.since.as_deref(), &source.repo.host)?).await?;
    let (search, mut matches) = (query.search.trim().to_lowercase(), [0; 3]);
    report.runs.retain(|it| {
        let count = &mut matches[it.group() as usize];
        let is_match = search.is_empty() || mentions(&it.run, &search);
        *count += usize::from(is_match);
        is_match && (*count <= query.limit.unwrap_or(100) || it.group() == Group::Working)
    });
    let is_match = |text: &str| text.to_lowercase().contains(&search);
    report.tasks.retain(|it| is_match(&it.task.id) || is_match(&it.task.title));
    let more_tasks = report.tasks.len().saturating_sub(query.limit.unwrap_or(100));
    report.tasks.truncate(report.tasks.len() - more_tasks);
    let name = source.repo.checkout.root.file_name().unwrap_or_default();
    let (repository, is_recording) = (name.to_string_lossy().into(), source.history.days > 0);
    Ok(Json(Overview { report, matches, more_tasks, repository, is_recording }))
}

fn mentions(run: &RunSummary, search: &str) -> bool {
    let (id, texts) = (run.id.to_string(), [&run.name, &run.title].into_iter().flatten());
    let mut texts = texts.chain([&id, &run.source_branch, &run.agent]);
    run.outcome.name() == search || texts.any(|text| text.to_lowercase().contains(search))
}

async fn detail(State(api): State<Api>, Path(id): Path<String>) -> Reply<RunDetail> {
    Ok(Json(api.source.detail(&id).await?))
}

/// With neither offset, the last page.
#[derive(Deserialize)]
struct PageQuery {
    after: Option<u64>,
    before: Option<u64>,
}

async fn events(
    State(api): State<Api>,
    Path(id): Path<RunId>,
    Query(query): Query<PageQuery>,
) -> Reply<EventPage> {
    let read = move || {
        let gone = || Error::plain("The run's record has been deleted.");
        let record = api.source.history.record(id).ok_or_else(gone)?;
        Ok(query.after.map_or_else(|| record.page_before(query.before), |it| record.page_after(it)))
    };
    Ok(Json(blocking(read).await?))
}

async fn stop(State(api): State<Api>, Path(id): Path<String>) -> Reply<&'static str> {
    let run = runs::find_unfinished(&api.source.repo, &id).await?;
    if !run.is_alive {
        return Err(runs::died_error(&run).into());
    }
    run.request_stop()?;
    Ok(Json("The run is stopping. Its work is kept."))
}

#[derive(Deserialize)]
struct Message {
    text: String,
}

async fn send_message(
    State(api): State<Api>,
    Path(id): Path<String>,
    Json(message): Json<Message>,
) -> Reply<String> {
    let mut run = runs::find_unfinished(&api.source.repo, &id).await?;
    let timeout = steer::DEFAULT_TIMEOUT_SECONDS;
    Ok(Json(steer::steer(&mut run, &message.text, timeout, &api.cancel).await?))
}

async fn changed_files(State(api): State<Api>, Path(sha): Path<String>) -> Reply<Vec<FileChange>> {
    Ok(Json(api.source.repo.git().await?.changed_files(&sha).await?))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FileQuery {
    path: String,
    old_path: Option<String>,
}

async fn file_diff(
    State(api): State<Api>,
    Path(sha): Path<String>,
    Query(file): Query<FileQuery>,
) -> Reply<String> {
    let paths = Vec::from_iter(file.old_path.as_deref().into_iter().chain([&*file.path]));
    let diff = api.source.repo.git().await?.file_diff(&sha, &paths).await?;
    Ok(Json(secrets::redact(&diff).into_owned()))
}

#[derive(Deserialize)]
struct Answer {
    actor: String,
    value: String,
    reason: Option<String>,
}

async fn answer(
    State(api): State<Api>,
    Path(id): Path<String>,
    Json(answer): Json<Answer>,
) -> Reply<&'static str> {
    let stored = StoredRequests::read(&api.source.repo.host, None).await?;
    let found = stored.store.zip(stored.requests.into_iter().find(|request| request.id == id));
    let (store, request) =
        found.ok_or_else(|| Error::plain("That question is no longer waiting."))?;
    let reason = answer.reason.filter(|reason| !reason.trim().is_empty());
    let reason = reason.unwrap_or_else(|| "Decided in the dashboard".into());
    let reply = request.reply(answer.actor, answer.value, reason)?;
    Ok(Json(requests::describe(store.submit_reply(&request.run_id, reply).await?)))
}
