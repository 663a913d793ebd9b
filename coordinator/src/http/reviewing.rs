//! The API's routes for grouped review.

use axum::{
    Json,
    extract::State,
    http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE},
    response::IntoResponse,
};
use muster_proto::{
    api::{Affected, Task},
    ids::CampaignName,
    review::{Members, Review, Ruling, Window},
    spec::Invalid,
};

use super::{
    Answer, App, Failure,
    extract::{Body, Path, Query, Sender},
    openapi::Routes,
};
use crate::{
    core::{Core, Refusal},
    pages,
    review::{Groups, failures},
};

pub fn routes(api: &mut Routes) {
    let path = "/v1/campaigns/{name}/review";
    api.get(path, "Hunks and failures in groups", review).query::<Window>().gives::<Review>();
    api.post(path, "Approve, reject or reopen groups", rule).body::<Ruling>().gives::<Affected>();
    api.get(&format!("{path}/{{group}}"), "A group's hunks", members).query::<Window>().gives::<Members>();
    api.get("/v1/campaigns/{name}/report.html", "A report that needs no other file", report).gives_text("text/html");
    api.get("/v1/watched", "Whether someone has had a page open in the last few seconds", watched).gives::<bool>();
}

/// The campaign's failures need no more than these.
pub fn tasks_with_a_reason(core: &Core, name: &CampaignName) -> Vec<Task> {
    core.state.tasks_of(name).filter(|(_, task)| task.failure().is_some()).map(|(key, _)| core.task_view(key)).collect()
}

fn check(window: Window) -> Result<(), Invalid> {
    Invalid::unless((1..=1000).contains(&window.limit), "limit", "must be from 1 to 1,000")
}

impl App {
    pub(super) async fn groups(&self, name: CampaignName) -> Result<Groups, Failure> {
        let (scope, patches) = self.ask(move |core| core.patches(&name)).await?;
        Ok(self.patch_loader.group(scope, patches).await?)
    }

    pub(super) async fn rule(&self, name: CampaignName, ruling: Ruling, by: Sender) -> Answer<Affected> {
        // A note makes its own ticket stale, so that is a refusal only if the order is new.
        let covered = self.groups(name.clone()).await?.covered_by(&ruling.tickets);
        self.once(by, move |core, by| Ok(Affected { tasks: core.rule(&name, ruling, covered?, by)? })).await
    }
}

async fn review(
    State(app): State<App>,
    Path(name): Path<CampaignName>,
    Query(window): Query<Window>,
) -> Answer<Review> {
    check(window)?;
    let all = app.groups(name.clone()).await?;
    let tasks = app.ask(move |core| Ok(tasks_with_a_reason(core, &name))).await?;
    let groups = app.patch_loader.page(&all, window).await?;
    Ok(Json(Review { totals: all.totals(), groups, failures: failures::group(&tasks) }))
}

async fn members(
    State(app): State<App>,
    Path((name, group)): Path<(CampaignName, CampaignName)>,
    Query(window): Query<Window>,
) -> Answer<Members> {
    check(window)?;
    let members = app.patch_loader.members(&app.groups(name).await?, group.as_str(), window).await?;
    Ok(Json(members.ok_or_else(|| Refusal::NotFound(format!("group `{group}` among the patches as they are now")))?))
}

async fn rule(
    State(app): State<App>,
    by: Sender,
    Path(name): Path<CampaignName>,
    Body(ruling): Body<Ruling>,
) -> Answer<Affected> {
    app.rule(name, ruling, by).await
}

async fn report(State(app): State<App>, Path(name): Path<CampaignName>) -> Result<impl IntoResponse, Failure> {
    let all = app.groups(name.clone()).await?;
    let groups = app.patch_loader.page(&all, Window { skip: 0, limit: 200 }).await?;
    let snapshot = app.ask(move |core| pages::Snapshot::of(core, &name)).await?;
    let headers =
        [(CONTENT_TYPE, "text/html; charset=utf-8".into()), (CONTENT_SECURITY_POLICY, pages::report_policy())];
    Ok((headers, snapshot.report(all.totals(), &groups)?))
}

async fn watched(State(app): State<App>) -> Json<bool> {
    Json(app.looked_at.borrow().is_some_and(|at| at.elapsed().as_secs() < 5))
}
