//! The routes for discovery and pull requests.

use std::{convert::Infallible, time::Duration};

use axum::{
    Json,
    extract::State,
    http::header::CONTENT_TYPE,
    response::{IntoResponse, Response},
};
use futures::stream;
use muster_proto::{
    api::Edit,
    forge::{Plan, Planning},
    ids::CampaignName,
    pull::{Chosen, Close, Merge, Ordered, Publish},
    repo::Entry,
    spec::Spec,
};
use tokio::time::timeout;

use super::{
    Answer, App, Failure,
    extract::{Body, Path, Query, Sender},
    openapi::Routes,
};
use crate::publish;

/// Under the time after which clients and proxies give up on a silent connection.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

pub fn routes(api: &mut Routes) {
    let at = |rest: &str| format!("/v1/campaigns/{{name}}/{rest}");
    let summary = "Answer a spec's queries. After 5 seconds the status is 200, and the body may still be a Problem";
    api.post("/v1/plan", summary, plan).query::<Planning>().body::<Spec>().gives::<Plan>();
    api.post("/v1/plan/edit", "What submitting a spec would redo, and what that has cost", edit)
        .body::<Spec>()
        .gives::<Edit>();
    api.post(&at("publish"), "Queue the tasks that succeeded for publishing", publish)
        .body::<Publish>()
        .gives::<Ordered>();
    api.post(&at("publish/stop"), "Open no more requests", stop_publishing).gives::<Ordered>();
    api.post(&at("merge"), "Merge the requests that are green", merge).body::<Merge>().gives::<Ordered>();
    api.post(&at("close"), "Close requests", close).body::<Close>().gives::<Ordered>();
    api.post(&at("upkeep"), "Bring requests up to date. It may spend", upkeep).body::<Chosen>().gives::<Ordered>();
    api.post(&at("refresh"), "Look at open requests now", refresh).body::<Chosen>().gives::<Ordered>();
}

/// Replaces each entry of `repos` that is a query by the repositories that it finds.
pub async fn discover(app: &App, spec: &mut Spec) -> Result<(), Failure> {
    if spec.repos.iter().any(|entry| entry.0.is_query()) {
        spec.repos = app.plan(spec, Planning { access: false }).await?.repos.into_iter().map(Entry).collect();
    }
    Ok(())
}

impl App {
    async fn plan(&self, spec: &Spec, how: Planning) -> Result<Plan, Failure> {
        let name = spec.name.clone();
        let known: Vec<_> = self
            .ask(move |core| Ok(core.state.all_tasks_of(&name).map(|(_, task)| task.repo.clone()).collect()))
            .await?;
        Ok(publish::plan(&self.settings, spec, &known, how).await?)
    }
}

/// A large organisation takes minutes. Line ends, which JSON allows before a value, keep the connection open.
async fn plan(State(app): State<App>, Query(how): Query<Planning>, Body(mut spec): Body<Spec>) -> Response {
    let mut planned = Box::pin(async move {
        spec.list_rows()?;
        app.plan(&spec, how).await
    });
    if let Ok(ended) = timeout(LONGEST_SILENCE, &mut planned).await {
        return ended.map(Json).into_response();
    }
    let chunks = stream::unfold(Some(planned), |planned| async {
        let mut planned = planned?;
        let (chunk, rest) = match timeout(LONGEST_SILENCE, &mut planned).await {
            Ok(Ok(plan)) => (serde_json::to_vec(&plan).ok()?, None),
            Ok(Err(failure)) => (serde_json::to_vec(&failure.1).ok()?, None),
            Err(_) => (b"\n".to_vec(), Some(planned)),
        };
        Some((Ok::<_, Infallible>(chunk), rest))
    });
    ([(CONTENT_TYPE, "application/json")], axum::body::Body::from_stream(chunks)).into_response()
}

async fn edit(State(app): State<App>, Body(mut spec): Body<Spec>) -> Answer<Edit> {
    spec.list_rows()?;
    discover(&app, &mut spec).await?;
    let (name, settings) = (spec.name.clone(), app.settings.clone());
    let admitted = tokio::task::spawn_blocking(move || crate::admit(&spec, &settings)).await??;
    app.answer(move |core| Ok(core.foresee(&name, &admitted))).await
}

async fn publish(
    State(app): State<App>,
    by: Sender,
    Path(name): Path<CampaignName>,
    Body(order): Body<Publish>,
) -> Answer<Ordered> {
    if !order.dry_run {
        return app.once(by, move |core, by| Ok(core.publish(&name, &order, by)?.0)).await;
    }
    let (ordered, proposals) = app.ask(move |core| core.publish(&name, &order, &by.name)).await?;
    // Off the coordinator's own task, since many bodies take a while.
    let previews = tokio::task::spawn_blocking(move || proposals.iter().map(|it| it.preview()).collect());
    Ok(Json(Ordered { previews: previews.await?, ..ordered }))
}

async fn stop_publishing(State(app): State<App>, by: Sender, Path(name): Path<CampaignName>) -> Answer<Ordered> {
    app.once(by, move |core, by| core.stop_publishing(&name, by)).await
}

async fn merge(
    State(app): State<App>,
    by: Sender,
    Path(name): Path<CampaignName>,
    Body(order): Body<Merge>,
) -> Answer<Ordered> {
    app.once(by, move |core, by| core.merge(&name, order, by)).await
}

async fn close(
    State(app): State<App>,
    by: Sender,
    Path(name): Path<CampaignName>,
    Body(order): Body<Close>,
) -> Answer<Ordered> {
    app.once(by, move |core, by| core.close(&name, order, by)).await
}

async fn upkeep(
    State(app): State<App>,
    by: Sender,
    Path(name): Path<CampaignName>,
    Body(which): Body<Chosen>,
) -> Answer<Ordered> {
    app.once(by, move |core, by| core.upkeep(&name, which, by)).await
}

async fn refresh(State(app): State<App>, Path(name): Path<CampaignName>, Body(which): Body<Chosen>) -> Answer<Ordered> {
    app.answer(move |core| core.refresh(&name, which)).await
}
