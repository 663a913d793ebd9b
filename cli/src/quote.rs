//! `muster plan --sample`: runs a random sample, and forecasts the rest.

use std::{cell::RefCell, collections::HashSet, num::NonZeroUsize};

use anyhow::{Result, ensure};
use muster_proto::{
    api::{Campaign, State, Submitted, Task},
    ids::{Name, TaskId},
    message::Worker,
    repo::Repo,
    spec::Spec,
    statistics::{Interval, Z95, mean, share},
    status::Status,
    text::counted,
    units::Usd,
};
use serde::Serialize;

use crate::{
    Exit,
    api::Api,
    args::{Global, Watch},
    input::{self, Source},
    output::{self, grouped, note, say},
    run::{self, Summary},
};

/// The tasks that were drawn, in the order of the draw.
pub struct Sample {
    pub campaign: Campaign,
    pub tasks: Vec<Task>,
    slots: usize,
}

/// For the whole campaign. Each interval is a 95% one.
#[derive(Serialize)]
struct Quote {
    tasks: usize,
    sampled: usize,
    /// Of the tasks that are not skipped.
    success_rate: Interval,
    skipped_rate: Interval,
    tokens: Option<Interval>,
    usd: Option<Interval>,
    /// For the tasks that are left, on `slots`.
    seconds: Option<Interval>,
    slots: usize,
}

pub async fn quote(global: &Global, mut spec: Spec, source: Source, count: NonZeroUsize, watch: Watch) -> Result<Exit> {
    let (all, learns) =
        (spec.repos.iter().map(|it| TaskId::of(&spec.name, &it.0)).collect::<HashSet<_>>().len(), spec.learn.is_some());
    let drawn = draw(&spec.name, &spec, count);
    let Sample { campaign, tasks, slots } = run_sample(global, &mut spec, &source, &drawn, &watch).await?;
    let left = (all - tasks.len()) as f64;
    let rest = |values: &[f64]| mean(values, left).map(|each| each.map(|value| value.max(0.0) * left));
    let whole = |values: Vec<f64>| rest(&values).map(|rest| rest.map(|value| value + values.iter().sum::<f64>()));
    let quote = Quote {
        tasks: all,
        sampled: tasks.len(),
        success_rate: success_rate(&tasks),
        skipped_rate: share(tasks.iter().filter(|task| task.status == Status::Skipped).count(), tasks.len(), Z95),
        tokens: whole(tasks.iter().map(tokens).collect()),
        usd: tasks.iter().map(|task| task.cost_usd_all_runs.map(f64::from)).collect::<Option<_>>().and_then(whole),
        seconds: rest(&tasks.iter().map(seconds).collect::<Vec<_>>())
            .map(|it| it.map(|sum| sum / (slots as f64).min(left).max(1.0))),
        slots,
    };
    if global.json {
        return output::json(&quote).map(|()| Exit::Good);
    }
    say(format!("\nFrom a random {} of {}, with 95% intervals:", tasks.len(), counted(all, "task")));
    let dollars = |value: f64| Usd::try_from(value).unwrap_or_default().to_string();
    let rows = [
        ("success, where not skipped", shown(Some(quote.success_rate), percent)),
        ("skipped", shown(Some(quote.skipped_rate), percent)),
        ("tokens in all", shown(quote.tokens, |value| grouped(value as u64))),
        ("cost in all", shown(quote.usd, dollars)),
        (&format!("time for the rest, on {slots} slots"), shown(quote.seconds, duration)),
    ];
    output::table(["forecast", ""], rows.map(|(name, value)| [name.to_owned(), value]));
    let passes =
        |forecast: Option<Interval>, cap: Option<f64>| forecast.zip(cap).is_some_and(|(it, cap)| it.high > cap);
    let budget = &campaign.budget;
    if passes(quote.tokens, budget.campaign_tokens.map(|cap| cap.get() as f64))
        || passes(quote.usd, budget.campaign_usd.map(Into::into))
    {
        say(format!("The cap of {} may not be enough. The campaign would pause at it.", output::caps(&campaign)));
    }
    if learns {
        say("This is the agent alone. With `learn`, recipes may make it much less.");
    }
    say("`muster run` keeps these results.");
    Ok(Exit::Good)
}

/// The same name always draws the same, and a larger sample holds a smaller one.
pub fn draw(name: &Name, spec: &Spec, count: NonZeroUsize) -> Vec<Repo> {
    let by_id: std::collections::BTreeMap<TaskId, &Repo> =
        spec.repos.iter().map(|it| (TaskId::of(name, &it.0), &it.0)).collect();
    by_id.into_values().take(count.get()).cloned().collect()
}

/// Runs `drawn` as a part of the campaign, with nothing that would make one task's cost depend on another's.
pub async fn run_sample(
    global: &Global,
    spec: &mut Spec,
    source: &Source,
    drawn: &[Repo],
    watch: &Watch,
) -> Result<Sample> {
    ensure!(!watch.detach, "a sample cannot be detached: it is reported at its end");
    input::subset::keep(spec, drawn.to_vec());
    (spec.learn, spec.waves, spec.pull_request, spec.budget.failure_share) = (None, None, None, 1.0);
    let (spec, slots, ended) = (&*spec, RefCell::new(0), RefCell::new(None));
    let submit = async |api: &Api| {
        let before = api.campaign(&spec.name).await.ok();
        let is_under_way = before.is_some_and(|it| it.pull_requests.is_some() || it.state == State::Running);
        ensure!(!is_under_way, "`{}` is running or has pull requests, so it is past a sample", spec.name);
        let submitted = api.post::<Submitted>("/v1/campaigns?partial=true&fresh=true", spec).await;
        submitted.map_err(|error| source.locate(error))?;
        note(format!("{}: a sample of {}", spec.name, counted(drawn.len(), "task")));
        Ok(())
    };
    let finish = |_: &_, summary: &Summary| {
        slots.replace(summary.workers.iter().map(|worker: &Worker| worker.slots).sum());
        ended.replace(Some((summary.campaign.clone(), summary.tasks.clone())));
        Ok(())
    };
    let config = run::local_config(global, spec, source, &spec.model).await?;
    run::start_and_follow(global, config, &spec.name, watch, submit, finish).await?;
    let (campaign, all) = ended.into_inner().ok_or_else(|| anyhow::anyhow!("the sample did not end"))?;
    let ids: Vec<TaskId> = drawn.iter().map(|repo| TaskId::of(&spec.name, repo)).collect();
    let tasks: Vec<Task> = ids.iter().filter_map(|id| all.iter().find(|task| task.task_id == *id)).cloned().collect();
    // Those that end first are the cheap ones.
    let why = campaign.pause.as_ref().map_or("It was stopped.", |pause| &pause.message);
    let is_whole =
        tasks.len() == drawn.len() && tasks.iter().all(|task| task.status.is_end() || task.status == Status::Blocked);
    ensure!(is_whole, "the sample is unfinished, and would mislead. {why}");
    let was_free = tasks.iter().any(|task| task.reused_from.is_some() || !task.recipes.is_empty());
    ensure!(!was_free, "`{}` has results from recipes or from equal runs, so it is past a sample", spec.name);
    Ok(Sample { campaign, tasks, slots: slots.into_inner() })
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

fn duration(seconds: f64) -> String {
    format!("{:#}", indicatif::HumanDuration(std::time::Duration::from_secs_f64(seconds)))
}

pub fn shown(interval: Option<Interval>, show: impl Fn(f64) -> String) -> String {
    interval.map_or("unknown".into(), |it| format!("{} ({} to {})", show(it.estimate), show(it.low), show(it.high)))
}
