//! What each route does.

use std::time::Duration;

use axum::{
    Extension, Json,
    extract::State,
    http::header::{CONTENT_TYPE, HeaderName},
};
use muster_proto::{
    api::{
        Affected, Approval, Campaign, Events, Following, NewTask, Page, Paging, Selection, Submitted, Submitting, Task,
        TaskQuery, WhichRun,
    },
    ids::{Name, TaskId},
    log::Log,
    message::Worker,
    spec::{Invalid, Spec},
};

use super::{
    App, Failure,
    auth::Caller,
    extract::{Body, Path, Query},
};
use crate::{
    campaigns::Others,
    core::{Core, Refusal},
    policy::{Admitted, admit},
    report,
    service::NotLeading,
};

pub type Answer<T> = Result<Json<T>, Failure>;
pub type Text = Result<([(HeaderName, &'static str); 1], Vec<u8>), Failure>;
pub type By = Extension<Caller>;

impl App {
    pub(super) async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Core) -> Result<T, Refusal> + Send + 'static,
    ) -> Answer<T> {
        Ok(Json(self.coordinator.ask(job).await??))
    }

    /// Off the coordinator's own task, since a large spec takes a while.
    pub(super) async fn admit(&self, mut spec: Spec) -> Result<Admitted, Failure> {
        spec.list_rows().map_err(Refusal::Invalid)?;
        super::publishing::discover(self, &mut spec).await?;
        let settings = self.settings.clone();
        let admitted = tokio::task::spawn_blocking(move || admit(&spec, &settings)).await.map_err(|_| NotLeading)?;
        Ok(admitted.map_err(Refusal::Invalid)?)
    }

    pub(super) async fn run_log(&self, id: TaskId, which: WhichRun) -> Result<Log, Failure> {
        let Json((scope, run)) = self
            .ask(move |core| {
                let key = core.task_key(&id)?;
                let task = &core.state.tasks[key];
                let mut runs = task.run.iter().chain(task.earlier_runs.iter().filter(|_| which.run.is_some()));
                let run = runs.find(|run| which.run.as_ref().is_none_or(|wanted| wanted == *run));
                let run = run.ok_or_else(|| Refusal::NotFound(format!("such run of task `{id}`")))?;
                Ok((core.campaign(&key.0)?.scope.clone(), run.clone()))
            })
            .await?;
        Ok(self.bus.run_log(&scope, &run))
    }

    async fn report(&self, name: Name, media_type: &'static str, render: fn(&Campaign, &[Task]) -> String) -> Text {
        let all_tasks = |core: &Core, name: &Name| {
            core.state.tasks_of(name).map(|(key, _)| core.task_view(key)).collect::<Vec<_>>()
        };
        let Json((campaign, tasks)) =
            self.ask(move |core| Ok((core.campaign_view(&name)?, all_tasks(core, &name)))).await?;
        Ok(([(CONTENT_TYPE, media_type)], render(&campaign, &tasks).into_bytes()))
    }
}

pub async fn submit(
    State(app): State<App>,
    by: By,
    Query(how): Query<Submitting>,
    Body(spec): Body<Spec>,
) -> Answer<Submitted> {
    let name = spec.name.clone();
    let admitted = Admitted { fresh: how.fresh, ..app.admit(spec).await? };
    let others = if how.partial { Others::KeepResults } else { Others::Drop };
    app.ask(move |core| core.submit(&name, admitted, others, &by.name)).await
}

pub async fn add_task(State(app): State<App>, by: By, Body(NewTask { repo, mut spec }): Body<NewTask>) -> Answer<Task> {
    Invalid::unless(spec.repos.is_empty(), "spec.repos", "must be empty: the task's repository is `repo`")
        .map_err(Refusal::Invalid)?;
    Invalid::unless(!repo.0.is_query(), "repo", "must be one repository, not a query").map_err(Refusal::Invalid)?;
    let (name, id) = (spec.name.clone(), TaskId::of(&spec.name, &repo.0));
    spec.repos.push(repo);
    let admitted = app.admit(spec).await?;
    app.ask(move |core| {
        core.submit(&name, admitted, Others::Keep, &by.name)?;
        Ok(core.task_view(core.task_key(&id)?))
    })
    .await
}

pub async fn campaigns(State(app): State<App>, Query(paging): Query<Paging>) -> Answer<Page<Campaign>> {
    app.ask(move |core| core.campaign_page(&paging)).await
}

pub async fn campaign(State(app): State<App>, Path(name): Path<Name>) -> Answer<Campaign> {
    app.ask(move |core| core.campaign_view(&name)).await
}

pub async fn delete(State(app): State<App>, by: By, Path(name): Path<Name>) -> Answer<Affected> {
    app.ask(move |core| {
        let tasks = core.campaign_view(&name)?.tasks;
        core.delete(&name)?;
        tracing::info!(campaign = %name, by = by.name, "deleted");
        Ok(Affected { tasks })
    })
    .await
}

pub async fn events(State(app): State<App>, Path(name): Path<Name>, Query(from): Query<Following>) -> Answer<Events> {
    let deadline = tokio::time::Instant::now() + Duration::from_millis(from.wait_ms.min(30_000).into());
    let mut revision = app.coordinator.revision.clone();
    loop {
        revision.mark_unchanged();
        let name = name.clone();
        let events = app.ask(move |core| core.events(&name, from.after)).await?;
        if !events.tasks.is_empty() || tokio::time::timeout_at(deadline, revision.changed()).await.is_err() {
            return Ok(events);
        }
        // A busy fleet changes all the time; looking each time would slow it.
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub async fn pause(State(app): State<App>, by: By, Path(name): Path<Name>) -> Answer<Campaign> {
    app.ask(move |core| core.pause_by(&name, &by.name).and_then(|()| core.campaign_view(&name))).await
}

pub async fn resume(State(app): State<App>, by: By, Path(name): Path<Name>) -> Answer<Campaign> {
    app.ask(move |core| core.resume(&name, &by.name).and_then(|()| core.campaign_view(&name))).await
}

pub async fn cancel(
    State(app): State<App>,
    by: By,
    Path(name): Path<Name>,
    Body(which): Body<Selection>,
) -> Answer<Affected> {
    app.ask(move |core| Ok(Affected { tasks: core.cancel(&name, &which, &by.name)? })).await
}

pub async fn retry(
    State(app): State<App>,
    by: By,
    Path(name): Path<Name>,
    Body(which): Body<Selection>,
) -> Answer<Affected> {
    app.ask(move |core| Ok(Affected { tasks: core.retry(&name, &which, &by.name)? })).await
}

pub async fn approve(
    State(app): State<App>,
    by: By,
    Path(name): Path<Name>,
    Body(approval): Body<Approval>,
) -> Answer<Affected> {
    app.ask(move |core| Ok(Affected { tasks: core.approve(&name, approval, &by.name)? })).await
}

pub async fn junit(State(app): State<App>, Path(name): Path<Name>) -> Text {
    app.report(name, "application/xml", report::junit).await
}

pub async fn markdown(State(app): State<App>, Path(name): Path<Name>) -> Text {
    app.report(name, "text/markdown; charset=utf-8", report::markdown).await
}

pub async fn tasks(State(app): State<App>, Query(query): Query<TaskQuery>) -> Answer<Page<Task>> {
    app.ask(move |core| core.task_page(&query)).await
}

pub async fn task(State(app): State<App>, Path(id): Path<TaskId>) -> Answer<Task> {
    app.ask(move |core| Ok(core.task_view(core.task_key(&id)?))).await
}

pub async fn patch(State(app): State<App>, Path(id): Path<TaskId>, Query(which): Query<WhichRun>) -> Text {
    Ok(([(CONTENT_TYPE, "text/x-diff")], app.run_log(id, which).await?.patch().await?))
}

pub async fn log(State(app): State<App>, Path(id): Path<TaskId>, Query(which): Query<WhichRun>) -> Text {
    let mut log = app.run_log(id, which).await?;
    let mut lines = String::new();
    while let Some(record) = log.next::<Box<serde_json::value::RawValue>>().await? {
        lines.extend([record.get(), "\n"]);
    }
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], lines.into_bytes()))
}

pub async fn workers(State(app): State<App>) -> Answer<Vec<Worker>> {
    app.ask(|core| Ok(core.worker_views())).await
}
