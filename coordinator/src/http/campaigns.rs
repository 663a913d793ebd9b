//! The routes for campaigns, tasks and workers.

use std::time::Duration;

use axum::{extract::State, http::header::CONTENT_TYPE, response::IntoResponse};
use futures::{StreamExt, TryStreamExt, stream};
use muster_bus::{self as bus, Log};
use muster_proto::{
    api::{
        Affected, Approval, Campaign, Events, Following, NewTask, Page, Paging, Selection, Submitted, Submitting, Task,
        TaskQuery, WhichRun,
    },
    ids::{CampaignName, TaskId},
    message::Worker,
    spec::{Invalid, Spec},
};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{
    Answer, App, Failure, Text,
    extract::{Body, Path, Query, Sender},
    openapi::Routes,
};
use crate::{
    campaigns::Others,
    core::{Core, Mode, Refusal},
    policy::{Admitted, admit},
    report,
};

pub fn routes(api: &mut Routes) {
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
}

impl App {
    /// Off the coordinator's own task, since a large spec takes a while.
    async fn admit(&self, mut spec: Spec) -> Result<Admitted, Failure> {
        spec.list_rows()?;
        super::publishing::discover(self, &mut spec).await?;
        let settings = self.settings.clone();
        Ok(tokio::task::spawn_blocking(move || admit(&spec, &settings)).await??)
    }

    async fn run_log(&self, id: TaskId, which: WhichRun) -> Result<Log, Failure> {
        let (scope, run) = self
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

    async fn report(
        &self,
        name: CampaignName,
        media_type: &'static str,
        render: fn(&Campaign, &[Task]) -> String,
    ) -> Text {
        let all_tasks = |core: &Core, name: &CampaignName| {
            core.state.tasks_of(name).map(|(key, _)| core.task_view(key)).collect::<Vec<_>>()
        };
        let (campaign, tasks) = self.ask(move |core| Ok((core.campaign_view(&name)?, all_tasks(core, &name)))).await?;
        Ok(([(CONTENT_TYPE, media_type)], render(&campaign, &tasks).into_bytes()))
    }
}

async fn submit(
    State(app): State<App>,
    by: Sender,
    Query(how): Query<Submitting>,
    Body(spec): Body<Spec>,
) -> Answer<Submitted> {
    let name = spec.name.clone();
    let admitted = Admitted { fresh: how.fresh, ..app.admit(spec).await? };
    let others = if how.partial { Others::KeepResults } else { Others::Drop };
    app.once(by, move |core, by| core.submit(&name, admitted, others, by)).await
}

async fn add_task(State(app): State<App>, by: Sender, Body(NewTask { repo, mut spec }): Body<NewTask>) -> Answer<Task> {
    Invalid::unless(spec.repos.is_empty(), "spec.repos", "must be empty: the task's repository is `repo`")?;
    Invalid::unless(!repo.0.is_query(), "repo", "must be one repository, not a query")?;
    let (name, id) = (spec.name.clone(), TaskId::of(&spec.name, &repo.0));
    spec.repos.push(repo);
    let admitted = app.admit(spec).await?;
    app.once(by, move |core, by| {
        core.submit(&name, admitted, Others::Keep, by)?;
        Ok(core.task_view(core.task_key(&id)?))
    })
    .await
}

async fn campaigns(State(app): State<App>, Query(paging): Query<Paging>) -> Answer<Page<Campaign>> {
    app.answer(move |core| core.campaign_page(&paging)).await
}

async fn campaign(State(app): State<App>, Path(name): Path<CampaignName>) -> Answer<Campaign> {
    app.answer(move |core| core.campaign_view(&name)).await
}

async fn delete(State(app): State<App>, by: Sender, Path(name): Path<CampaignName>) -> Answer<Affected> {
    let order = move |core: &mut Core, by: &str| {
        let tasks = core.campaign_view(&name)?.tasks;
        core.delete(&name)?;
        tracing::info!(campaign = %name, by, "deleted");
        Ok(Affected { tasks })
    };
    let deleted = app.once(by, order).await?;
    // A fleet does it after the answer.
    if app.settings.mode == Mode::Local {
        app.coordinator.empty_trash(&app.bus, Mode::Local).await?;
    }
    Ok(deleted)
}

async fn events(
    State(app): State<App>,
    Path(name): Path<CampaignName>,
    Query(from): Query<Following>,
) -> Answer<Events> {
    let deadline = Instant::now() + Duration::from_millis(from.wait_ms.min(30_000).into());
    let mut revision = app.coordinator.revision.clone();
    loop {
        revision.mark_unchanged();
        let name = name.clone();
        let events = app.answer(move |core| core.events(&name, from.after)).await?;
        if !events.tasks.is_empty() || !changes_before(deadline, &mut revision).await {
            return Ok(events);
        }
        // A busy fleet changes all the time; looking each time would slow it.
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn changes_before(deadline: Instant, revision: &mut watch::Receiver<Option<u64>>) -> bool {
    // A time-out alone never ends a wait for what has happened already.
    Instant::now() < deadline && timeout_at(deadline, revision.changed()).await.is_ok()
}

async fn pause(State(app): State<App>, by: Sender, Path(name): Path<CampaignName>) -> Answer<Campaign> {
    app.once(by, move |core, by| core.pause_by(&name, by).and_then(|()| core.campaign_view(&name))).await
}

async fn resume(State(app): State<App>, by: Sender, Path(name): Path<CampaignName>) -> Answer<Campaign> {
    app.once(by, move |core, by| core.resume(&name, by).and_then(|()| core.campaign_view(&name))).await
}

async fn cancel(
    State(app): State<App>,
    by: Sender,
    Path(name): Path<CampaignName>,
    Body(which): Body<Selection>,
) -> Answer<Affected> {
    app.once(by, move |core, by| Ok(Affected { tasks: core.cancel(&name, &which, by)? })).await
}

async fn retry(
    State(app): State<App>,
    by: Sender,
    Path(name): Path<CampaignName>,
    Body(which): Body<Selection>,
) -> Answer<Affected> {
    app.once(by, move |core, by| Ok(Affected { tasks: core.retry(&name, &which, by)? })).await
}

async fn approve(
    State(app): State<App>,
    by: Sender,
    Path(name): Path<CampaignName>,
    Body(approval): Body<Approval>,
) -> Answer<Affected> {
    app.once(by, move |core, by| Ok(Affected { tasks: core.approve(&name, approval, by)? })).await
}

async fn junit(State(app): State<App>, Path(name): Path<CampaignName>) -> Text {
    app.report(name, "application/xml", report::junit).await
}

async fn markdown(State(app): State<App>, Path(name): Path<CampaignName>) -> Text {
    app.report(name, "text/markdown; charset=utf-8", report::markdown).await
}

async fn tasks(State(app): State<App>, Query(query): Query<TaskQuery>) -> Answer<Page<Task>> {
    app.answer(move |core| core.task_page(&query)).await
}

async fn task(State(app): State<App>, Path(id): Path<TaskId>) -> Answer<Task> {
    app.answer(move |core| Ok(core.task_view(core.task_key(&id)?))).await
}

async fn patch(State(app): State<App>, Path(id): Path<TaskId>, Query(which): Query<WhichRun>) -> Text {
    Ok(([(CONTENT_TYPE, "text/x-diff")], app.run_log(id, which).await?.patch().await?))
}

/// A log can be far larger than its patch, so it is sent as it is read.
async fn log(
    State(app): State<App>,
    Path(id): Path<TaskId>,
    Query(which): Query<WhichRun>,
) -> Result<impl IntoResponse, Failure> {
    let lines = stream::try_unfold(app.run_log(id, which).await?, |mut log| async move {
        let line = log.next_json().await?.map(|json| json.chain(stream::iter([Ok("\n".into())])));
        Ok::<_, bus::Error>(line.map(|line| (line, log)))
    });
    // An error can only break the connection, so its words go to the log.
    let lines = lines.try_flatten().inspect_err(|error| tracing::error!("a run's log was cut short: {error}"));
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], axum::body::Body::from_stream(lines)))
}

async fn workers(State(app): State<App>) -> Answer<Vec<Worker>> {
    app.answer(|core| Ok(core.worker_views())).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn changes_elsewhere_do_not_stretch_the_wait_for_events() {
        let (changes, mut revision) = watch::channel(None);
        for (seconds_left, goes_on) in [(60, true), (0, false)] {
            changes.send_replace(Some(seconds_left));
            let deadline = Instant::now() + Duration::from_secs(seconds_left);
            assert_eq!(changes_before(deadline, &mut revision).await, goes_on);
        }
    }
}
