//! `status`, `show` and `diff`.

use anyhow::{Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use muster_proto::{
    api::{Campaign, Task},
    ids::{CampaignName, RunId},
    message::Worker,
    status::Status,
    text::printable,
    units::Blob,
};
use serde_json::json;

use crate::{
    Exit,
    api::{Api, records},
    args::Global,
    output::{self, cost, grouped, say},
    progress, publishing, run, session, timeline,
};

pub async fn status(global: &Global, name: Option<CampaignName>) -> Result<Exit> {
    session::connect(global, async |api| {
        let workers = api.workers().await?;
        let Some(name) = &name else { return overview(global, api, &workers).await };
        if api.is_local() {
            publishing::refresh(api, name).await?;
        }
        let (campaign, tasks) = (api.campaign(name).await?, api.tasks(name).await?);
        let set_aside = publishing::set_aside(api, name).await?;
        if global.json {
            output::json(&json!({"campaign": campaign, "tasks": tasks, "set_aside": set_aside, "workers": workers}))?;
            return Ok(run::exit_for(&campaign));
        }
        let row = |task: &Task| {
            [
                task.source.to_string(),
                output::status(task),
                task.files_changed.to_string(),
                grouped(task.tokens.total),
                cost(task.cost_usd),
                task.task_id.to_string(),
            ]
        };
        output::table(["repository", "status", "files", "tokens", "cost", "task"], tasks.iter().map(row));
        say(format!("\nThe campaign is {}, and capped at {}.", campaign.state, output::caps(&campaign)));
        for act in &campaign.history[campaign.history.len().saturating_sub(10)..] {
            say(format!("{:.0} {} {}", act.at, act.by, act.what));
        }
        list_workers(&workers);
        if campaign.pull_requests.is_some() {
            say("");
            publishing::print_requests(&campaign, &[&tasks[..], &set_aside].concat());
        }
        progress::closing_table(&campaign, &tasks, None);
        Ok(run::exit_for(&campaign))
    })
    .await
}

async fn overview(global: &Global, api: &Api, workers: &[Worker]) -> Result<Exit> {
    let campaigns: Vec<Campaign> = api.all("/v1/campaigns", None).await?;
    if global.json {
        output::json(&json!({"campaigns": campaigns, "workers": workers}))?;
        return Ok(Exit::Good);
    }
    let row = |it: &Campaign| {
        let requests =
            it.pull_requests.as_ref().map(|pulls| format!("; pull requests: {}", publishing::summary(pulls)));
        let counts = output::counts(it) + &requests.unwrap_or_default();
        [it.name.to_string(), it.state.to_string(), grouped(it.tokens.total), cost(it.cost_usd), counts]
    };
    output::table(["campaign", "state", "tokens", "cost", "tasks"], campaigns.iter().map(row));
    list_workers(workers);
    Ok(Exit::Good)
}

fn list_workers(workers: &[Worker]) {
    let row = |worker: &Worker| {
        let usual = if worker.draining { "draining" } else { "ready" };
        let state = worker.fault.as_deref().or(worker.activity.as_deref()).unwrap_or(usual);
        [worker.id.clone(), format!("{}/{}", worker.busy, worker.slots), worker.version.clone(), state.to_owned()]
    };
    if !workers.is_empty() {
        say("");
        output::table(["worker", "slots", "version", "state"], workers.iter().map(row));
    }
}

pub async fn show(
    global: &Global,
    name: CampaignName,
    task: Option<String>,
    run: Option<RunId>,
    full: bool,
) -> Result<Exit> {
    session::connect(global, async |api| {
        let all = api.tasks(&name).await?;
        let chosen = if task.is_some() { named(&all, task.as_slice())? } else { all.iter().collect() };
        let [chosen] = chosen[..] else {
            let some: Vec<_> =
                chosen.iter().take(20).map(|task| format!("\n  {}  {}", task.task_id, task.source)).collect();
            bail!("name one of these {} tasks:{}", chosen.len(), some.concat());
        };
        let earlier = chosen.earlier_runs.iter().find(|run| Some(run.as_str()) == task.as_deref());
        let records = records(&api.log(chosen, run.clone().or(earlier.cloned())).await?)?;
        output::report(global, &json!({"task": chosen, "events": records}), || {
            timeline::print(chosen, &records, full)
        })?;
        Ok(Exit::Good)
    })
    .await
}

pub async fn diff(global: &Global, name: CampaignName, names: Vec<String>) -> Result<Exit> {
    session::connect(global, async |api| {
        let all = api.tasks(&name).await?;
        let mut entries = Vec::new();
        let fetch = async |task| anyhow::Ok((task, api.patch(task).await?));
        let mut patches = stream::iter(named_or_successful(&all, &names)?).map(fetch).buffered(8);
        while let Some((task, patch)) = patches.try_next().await? {
            if global.json {
                entries.push(json!({"task": task, "patch": Blob(patch)}));
            } else {
                // `git apply` passes over this line.
                let heading = printable(&format!("# {}: {}", task.source, output::status(task))).replace('\n', " ");
                output::raw(&[heading.as_bytes(), b"\n", &patch].concat())?;
            }
        }
        if global.json {
            output::json(&entries)?;
        }
        Ok(Exit::Good)
    })
    .await
}

pub fn named_or_successful<'a>(all: &'a [Task], names: &[String]) -> Result<Vec<&'a Task>> {
    if names.is_empty() {
        Ok(all.iter().filter(|task| task.status == Status::Success).collect())
    } else {
        named(all, names)
    }
}

fn named<'a>(all: &'a [Task], names: &[String]) -> Result<Vec<&'a Task>> {
    let is = |task: &Task, text: &str| {
        task.task_id.as_str() == text
            || task.source.answers_to(text)
            || task.run_id.iter().chain(&task.earlier_runs).any(|run| run.as_str() == text)
    };
    for text in names {
        ensure!(
            all.iter().any(|task| is(task, text)),
            "there is no task {text:?}; `muster status CAMPAIGN` lists them"
        );
    }
    Ok(all.iter().filter(|task| names.iter().any(|text| is(task, text))).collect())
}
