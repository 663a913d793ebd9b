//! The pages' routes.

use axum::{
    Extension, Router,
    extract::State,
    http::header::CONTENT_TYPE,
    response::Html,
    routing::{get, post},
};
use minijinja::{Value, context};
use muster_proto::{
    event::Record,
    ids::{CampaignName, RunId},
    review::Window,
};
use serde::Deserialize;

use super::{
    App, By, Failure, Text, actions,
    extract::{Path, Query},
};
use crate::pages::{self, Filter, Pager, RunPage, Snapshot};

type Page = Result<Html<String>, Failure>;

const GROUPS_A_PAGE: u32 = 25;

pub fn routes() -> Router<App> {
    Router::new()
        .route("/", get(home))
        .route("/campaigns/{name}", get(campaign))
        .route("/campaigns/{name}/review", get(review))
        .route("/campaigns/{name}/review/{group}", get(group))
        .route("/campaigns/{name}/actions/{action}", post(actions::act))
        .route("/runs/{run}", get(run))
        .route("/runs/{run}/change.patch", get(patch))
}

/// On a thread of its own, since a large campaign takes a while.
async fn show(template: &'static str, Extension(caller): By, values: impl FnOnce() -> Value + Send + 'static) -> Page {
    let page = tokio::task::spawn_blocking(move || pages::render(template, context! { caller, ..values() }));
    Ok(Html(page.await??))
}

async fn home(State(app): State<App>, by: By) -> Page {
    let values = app.ask(|core| pages::home(core)).await?;
    show("home.html", by, || values).await
}

async fn campaign(
    State(app): State<App>,
    by: By,
    Path(name): Path<CampaignName>,
    Query(filter): Query<Filter>,
) -> Page {
    let snapshot = app.ask(move |core| Snapshot::of(core, &name)).await?;
    show("campaign.html", by, move || snapshot.page(&filter)).await
}

#[derive(Deserialize)]
struct Paged {
    page: Option<u32>,
}

fn window(pager: &Pager) -> Window {
    Window { skip: pager.skip as u32, limit: GROUPS_A_PAGE }
}

async fn review(
    State(app): State<App>,
    by: By,
    Path(name): Path<CampaignName>,
    Query(Paged { page }): Query<Paged>,
) -> Page {
    let all = app.groups(name.clone()).await?;
    let totals = all.totals();
    let pager = Pager::new(page, totals.groups, GROUPS_A_PAGE as usize);
    let groups = app.patch_loader.page(&all, window(&pager)).await?;
    let campaign = app.ask(move |core| core.campaign_view(&name)).await?;
    show("review.html", by, move || context! { campaign, totals, groups, pager }).await
}

async fn group(
    State(app): State<App>,
    by: By,
    Path((name, id)): Path<(CampaignName, CampaignName)>,
    Query(Paged { page }): Query<Paged>,
) -> Page {
    let all = app.groups(name.clone()).await?;
    let pager = Pager::new(page, all.size_of(id.as_str()), GROUPS_A_PAGE as usize);
    let members = app.patch_loader.members(&all, id.as_str(), window(&pager)).await?;
    let campaign = app.ask(move |core| core.campaign_view(&name)).await?;
    // Sending its tasks back ends a group, and this is the page that the person then returns to.
    show("group.html", by, move || context! { campaign, members, pager }).await
}

async fn run(State(app): State<App>, by: By, Path(run): Path<RunId>) -> Page {
    let page = app.ask(move |core| RunPage::of(core, run)).await?;
    let (mut log, mut records) = (page.log(&app.bus), Vec::new());
    while let Some(record) = log.next::<Record>().await? {
        records.push(record);
    }
    show("run.html", by, move || page.values(&records)).await
}

async fn patch(State(app): State<App>, Path(run): Path<RunId>) -> Text {
    let page = app.ask(move |core| RunPage::of(core, run)).await?;
    Ok(([(CONTENT_TYPE, "text/x-diff")], page.log(&app.bus).patch().await?))
}
