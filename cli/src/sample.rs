//! Draws and runs a random sample of a campaign's tasks, for `plan --sample` and `compare`.

use std::{collections::BTreeMap, num::NonZeroUsize};

use anyhow::{Context, Result, ensure};
use muster_proto::{
    api::{Campaign, State, Submitted, Task},
    ids::TaskId,
    repo::Repo,
    spec::Spec,
    statistics::{Interval, Z95, share},
    status::Status,
    text::counted,
};

use crate::{
    api::Api,
    args::{Global, Watch},
    asked::Asked,
    input::{self, Source},
    output::note,
    run::{self, Summary},
};

const PAST: &str = "past a sample. Go on with `muster run`, or give the campaign another `name` to sample it afresh";

/// The tasks that were drawn, in the order of the draw.
pub struct Sample {
    pub campaign: Campaign,
    pub tasks: Vec<Task>,
    pub slots: usize,
}

/// The same name always draws the same, and a larger sample holds a smaller one.
pub fn draw(spec: &Spec, count: NonZeroUsize) -> Vec<Repo> {
    let by_id: BTreeMap<TaskId, &Repo> = spec.repos.iter().map(|it| (TaskId::of(&spec.name, &it.0), &it.0)).collect();
    by_id.into_values().take(count.get()).cloned().collect()
}

/// Runs `drawn` as a part of the campaign.
pub async fn run(global: &Global, spec: &mut Spec, source: &Source, drawn: &[Repo], watch: &Watch) -> Result<Sample> {
    ensure!(!watch.detach, "a sample cannot be detached: it is reported at its end");
    input::subset::keep(spec, drawn.to_vec());
    spec.make_trial();
    let spec = &*spec;
    let submit = async |api: &Api| {
        let before = api.campaign(&spec.name).await.ok();
        let is_under_way = before.is_some_and(|it| it.pull_requests.is_some() || it.state == State::Running);
        ensure!(!is_under_way, "`{}` is running or has pull requests, so it is {PAST}", spec.name);
        let submitted = api.post::<Submitted>("/v1/campaigns?partial=true&fresh=true", spec).await;
        let submitted = submitted.map_err(|error| source.locate(error))?;
        note(format!("{}: a sample of {}", spec.name, counted(drawn.len(), "task")));
        Ok(Asked::of(&submitted, spec))
    };
    let session = run::session_for_spec(global, spec, source).await?;
    let ended = run::start_and_follow(global, &session, &spec.name, watch, submit, |_, summary| Ok(summary)).await?;
    let Summary { campaign, tasks: all, workers, .. } = ended.context("the sample did not end")?;
    let ids: Vec<TaskId> = drawn.iter().map(|repo| TaskId::of(&spec.name, repo)).collect();
    let tasks: Vec<Task> = ids.iter().filter_map(|id| all.iter().find(|task| task.task_id == *id)).cloned().collect();
    // Those that end first are the cheap ones.
    let why = campaign.pause.as_ref().map_or("It was stopped.", |pause| &pause.message);
    let is_whole =
        tasks.len() == drawn.len() && tasks.iter().all(|task| task.status.is_end() || task.status == Status::Blocked);
    ensure!(is_whole, "the sample is unfinished, and would mislead. {why}");
    let was_free = tasks.iter().any(|task| task.reused_from.is_some() || !task.recipes.is_empty());
    ensure!(!was_free, "`{}` has results from recipes or from equal runs, so it is {PAST}", spec.name);
    Ok(Sample { campaign, tasks, slots: workers.iter().map(|worker| worker.slots).sum() })
}

pub fn success_rate(tasks: &[Task]) -> Interval {
    let count = |wanted| tasks.iter().filter(|task| task.status == wanted).count();
    share(count(Status::Success), tasks.len() - count(Status::Skipped), Z95)
}

pub fn tokens(task: &Task) -> f64 {
    task.tokens_all_runs as f64
}

pub fn seconds(task: &Task) -> f64 {
    task.seconds_all_runs
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

pub fn shown(interval: Option<Interval>, show: impl Fn(f64) -> String) -> String {
    interval.map_or("unknown".into(), |it| format!("{} ({} to {})", show(it.estimate), show(it.low), show(it.high)))
}
