//! The HTTP API and the pages. One table gives both the API's router and its OpenAPI document.

mod actions;
mod auth;
mod browser;
mod extract;
mod handlers;
mod learning;
mod openapi;
mod pages;
mod publishing;
mod reviewing;

use std::{sync::Arc, time::Instant};

use axum::{
    Extension, Json, Router,
    extract::{DefaultBodyLimit, State},
    http::StatusCode,
    middleware,
    response::{IntoResponse, Response},
    routing::get,
};
use muster_proto::{
    api::{
        Affected, Approval, Campaign, Events, Following, NewTask, Page, Paging, Problem, Selection, Submitted,
        Submitting, Task, TaskQuery, WhichRun,
    },
    bus::{self, Bus},
    config::Unset,
    message::Worker,
    spec::{LARGEST_REQUEST, Spec},
};
use secrecy::SecretString;
use tokio::sync::watch;

use self::openapi::Routes;
use crate::{
    Settings,
    core::Refusal,
    metrics,
    review::Desk,
    service::{Handle, NotLeading},
};

#[derive(Clone)]
struct App {
    coordinator: Handle,
    bus: Bus,
    settings: Arc<Settings>,
    tokens: Arc<auth::Tokens>,
    desk: Arc<Desk>,
    /// When a page was last asked for.
    looked_at: watch::Sender<Option<Instant>>,
}

pub fn router(coordinator: Handle, bus: Bus, settings: Arc<Settings>, token: SecretString) -> Result<Router, Unset> {
    use handlers::*;
    let mut api = Routes::default();
    let one = |rest: &str| format!("/v1/campaigns/{{name}}{rest}");
    api.post(
        "/v1/campaigns",
        "Submit a campaign, or update and resume it. The same spec again changes nothing",
        submit,
    )
    .query::<Submitting>()
    .body::<Spec>()
    .gives::<Submitted>();
    api.get("/v1/campaigns", "List campaigns", campaigns).query::<Paging>().gives::<Page<Campaign>>();
    api.get(&one(""), "Inspect a campaign", campaign).gives::<Campaign>();
    api.delete(&one(""), "Delete a campaign that is not running", delete).gives::<Affected>();
    api.get(&one("/events"), "Follow a campaign", events).query::<Following>().gives::<Events>();
    api.post(&one("/pause"), "Pause at the next checkpoints", pause).gives::<Campaign>();
    api.post(&one("/resume"), "Resume", resume).gives::<Campaign>();
    api.post(&one("/cancel"), "Cancel unfinished tasks", cancel).body::<Selection>().gives::<Affected>();
    api.post(&one("/retry"), "Start ended tasks again; by default, those that failed or timed out", retry)
        .body::<Selection>()
        .gives::<Affected>();
    api.post(&one("/approve"), "Approve, refuse or answer tasks that wait for a person", approve)
        .body::<Approval>()
        .gives::<Affected>();
    api.get(&one("/junit.xml"), "A JUnit report", junit).gives_text("application/xml");
    api.get(&one("/summary.md"), "A Markdown summary", markdown).gives_text("text/markdown");
    api.post("/v1/tasks", "Add one task", add_task).body::<NewTask>().gives::<Task>();
    api.get("/v1/tasks", "List tasks", tasks).query::<TaskQuery>().gives::<Page<Task>>();
    api.get("/v1/tasks/{id}", "Inspect a task", task).gives::<Task>();
    api.get("/v1/tasks/{id}/artifacts/change.patch", "A run's patch; empty until the run ends", patch)
        .query::<WhichRun>()
        .gives_text("text/x-diff");
    api.get("/v1/tasks/{id}/artifacts/events.jsonl", "A run's log", log)
        .query::<WhichRun>()
        .gives_text("application/x-ndjson");
    api.get("/v1/workers", "List workers", workers).gives::<Vec<Worker>>();
    reviewing::routes(&mut api);
    publishing::routes(&mut api);
    learning::routes(&mut api);

    let (router, document) = api.finish();
    let tokens = Arc::new(auth::Tokens::new(token, &settings.config)?);
    let desk = Arc::new(Desk::new(bus.clone()));
    let app = App { coordinator, bus, settings, tokens, desk, looked_at: watch::Sender::default() };
    Ok(router
        .route_layer(middleware::from_fn_with_state(app.clone(), auth::check))
        .merge(pages::routes().route_layer(middleware::from_fn_with_state(app.clone(), auth::check_page)))
        .merge(browser::routes())
        .route("/openapi.json", get(|| async { Json(document) }))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .fallback(|| async { Failure::new(StatusCode::NOT_FOUND, "there is no such path; see /openapi.json") })
        .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
        .layer(middleware::from_fn(browser::dress))
        .with_state(app))
}

async fn ready(State(app): State<App>) -> Result<&'static str, Failure> {
    Ok(app.coordinator.ask(|_| "ok\n").await?)
}

/// A standby has only its process's own metrics.
async fn scrape(State(app): State<App>) -> Result<String, Failure> {
    let failed = |error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error);
    let mut families =
        app.coordinator.ask(|core| metrics::gather(core)).await.unwrap_or(Ok(Vec::new())).map_err(failed)?;
    families.extend(prometheus::gather());
    prometheus::TextEncoder::new().encode_to_string(&families).map_err(failed)
}

pub struct Failure(StatusCode, Problem);

impl Failure {
    fn new(status: StatusCode, error: impl ToString) -> Self {
        Self(status, Problem { error: error.to_string(), key: None })
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        // A browser gets the same words as a page.
        (self.0, Extension(self.1.clone()), Json(self.1)).into_response()
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(invalid) => {
                Self(StatusCode::UNPROCESSABLE_ENTITY, Problem { error: invalid.problem, key: Some(invalid.key) })
            }
            Refusal::NotFound(_) => Self::new(StatusCode::NOT_FOUND, refusal),
            Refusal::Conflict(_) => Self::new(StatusCode::CONFLICT, refusal),
        }
    }
}

impl From<NotLeading> for Failure {
    fn from(_: NotLeading) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "this coordinator is standing by, or cannot reach NATS")
    }
}

impl From<bus::Error> for Failure {
    fn from(error: bus::Error) -> Self {
        match error {
            bus::Error::Nats(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
            _ => Self::new(StatusCode::CONFLICT, error),
        }
    }
}

impl From<minijinja::Error> for Failure {
    fn from(error: minijinja::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("the page cannot be made: {error}"))
    }
}
