//! The commands that start work: they follow the campaign to its end, and write its results.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use muster_coordinator::{Mode, Settings, admit};
use muster_proto::{
    api::{Affected, Campaign, Events, Following, State, Submitted, Task},
    config::Config,
    ids::Name,
    message::Worker,
    spec::Spec,
    status::Cause,
    text::counted,
};
use muster_worker::model::Client;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::{
    Exit,
    api::Api,
    args::{Global, Run, Watch},
    export::Results,
    input::{self, Source},
    output::{self, note},
    progress::{self, Progress},
    publishing, recipes, session, signals,
};

pub async fn run(global: &Global, Run { file, repos, limit, model, watch }: Run) -> Result<Exit> {
    let (mut spec, source) = input::spec::load(&file, &model)?;
    let partial = !repos.is_empty() || limit.is_some();
    let narrow =
        |spec: &mut Spec| if partial { input::subset::narrow(spec, &repos, limit.map(Into::into)) } else { Ok(()) };
    let asks_a_forge = spec.has_queries();
    if !asks_a_forge {
        narrow(&mut spec)?;
    }
    let config = local_config(global, &spec, &source, &model).await?;
    let submit = async |api: &Api| {
        let located = |error| source.locate(error);
        let mut spec = spec.clone();
        if asks_a_forge {
            publishing::discover(api, &mut spec).await.map_err(located)?;
            narrow(&mut spec)?;
        }
        let submitted = api.post(&format!("/v1/campaigns?partial={partial}"), &spec).await;
        introduce(&submitted.map_err(located)?);
        Ok(())
    };
    let finish = |results: &Results, summary: &Summary| {
        results.write_spec(&spec).and_then(|()| report(global, results, summary))
    };
    start_and_follow(global, config, &spec.name, &watch, submit, finish).await
}

/// Checks a spec as far as this machine can. In local mode, gives the config with `models` added.
pub async fn local_config(global: &Global, spec: &Spec, source: &Source, models: &[String]) -> Result<Option<Config>> {
    spec.work().map_err(|invalid| source.invalid(&invalid))?;
    if global.server.is_some() {
        return Ok(None);
    }
    let settings = Settings { config: input::config::with_models(global, models).await?, mode: Mode::Local };
    let admitted = admit(spec, &settings).map_err(|invalid| source.invalid(&invalid))?;
    check_keys(&settings.config, admitted.models.iter().map(|model| &model.name))?;
    Ok(Some(settings.config))
}

/// `verb` is "retry" or "approve".
pub async fn act(global: &Global, name: Name, verb: &str, body: impl Serialize, watch: Watch) -> Result<Exit> {
    let done = std::cell::Cell::new(false);
    let start = async |api: &Api| {
        // After a change of host it is not done a second time, to tasks that have since failed or blocked again.
        if !done.get() {
            let Affected { tasks } = api.post(&format!("/v1/campaigns/{name}/{verb}"), &body).await?;
            done.set(true);
            note(format!("{name}: {} will go on", counted(tasks, "task")));
            if tasks == 0 || global.server.is_some() {
                return Ok(());
            }
        }
        api.resume(&name).await.map(drop)
    };
    start_and_follow(global, config_for(global, &name).await?, &name, &watch, start, |results, summary| {
        report(global, results, summary)
    })
    .await
}

pub async fn resume(global: &Global, name: Name, watch: Watch) -> Result<Exit> {
    let start = async |api: &Api| api.resume(&name).await.map(drop);
    start_and_follow(global, config_for(global, &name).await?, &name, &watch, start, |results, summary| {
        report(global, results, summary)
    })
    .await
}

pub async fn export(global: &Global, name: Name, out: Option<PathBuf>) -> Result<Exit> {
    session::connect(global, async |api| {
        api.campaign(&name).await?;
        conclude(api, &name, &Results::open(out.clone(), &name)?, |results, summary| report(global, results, summary))
            .await
    })
    .await
}

/// In local mode, the config with the models that the campaign was started with.
pub async fn config_for(global: &Global, name: &Name) -> Result<Option<Config>> {
    if global.server.is_some() {
        return Ok(None);
    }
    let models = session::connect(global, async |api| api.campaign(name).await).await?.models;
    let config = input::config::with_models(global, &models).await?;
    check_keys(&config, &models)?;
    Ok(Some(config))
}

fn check_keys<'a>(config: &Config, models: impl IntoIterator<Item = &'a String>) -> Result<()> {
    for name in models {
        let model = config.models.get(name).ok_or_else(|| anyhow!("the model {name:?} is no longer in the config"))?;
        Client::new(name, model, &config.network)
            .map_err(|problem| anyhow!("the model {name:?} cannot be used: {problem}"))?;
    }
    Ok(())
}

fn introduce(Submitted { campaign, restarted, kept, .. }: &Submitted) {
    let (name, tasks) = (&campaign.name, counted(campaign.tasks, "task"));
    match campaign.models.join(", then ").as_str() {
        "" => note(format!("{name}: {tasks}, by script alone")),
        models => note(format!("{name}: {tasks} with {models}, capped at {}", output::caps(campaign))),
    }
    if *restarted > 0 {
        note(format!("The spec has changed. Tasks that start again: {restarted}."));
    }
    if *kept > 0 {
        note(format!("Results that stand: {kept}."));
    }
    if !campaign.verified && campaign.mode == muster_proto::harness::Mode::Change {
        note("Where there is no `verify`, results are unverified.");
    }
}

/// `config` is set in local mode.
pub async fn start_and_follow(
    global: &Global,
    config: Option<Config>,
    name: &Name,
    watch: &Watch,
    start: impl AsyncFn(&Api) -> Result<()>,
    finish: impl Fn(&Results, &Summary) -> Result<()>,
) -> Result<Exit> {
    if watch.detach {
        ensure!(config.is_none(), "--detach needs --server: without one, the work ends with this command");
        let api = session::remote(global)?;
        start(&api).await?;
        return if global.json { output::json(&api.campaign(name).await?) } else { Ok(()) }.map(|()| Exit::Good);
    }
    let results = Results::open(watch.out.clone(), name)?;
    let stop = signals::stop_token()?;
    let command = async |api: &Api| {
        start(api).await?;
        crate::reviewing::announce(api, name);
        follow(api, name, &results, &stop, config.is_some()).await?;
        publishing::settle(api, name, &stop).await?;
        conclude(api, name, &results, &finish).await
    };
    match &config {
        Some(config) => session::hosted(config, Some(watch.pools), command).await,
        None => command(&session::remote(global)?).await,
    }
}

async fn follow(api: &Api, name: &Name, results: &Results, stop: &CancellationToken, is_local: bool) -> Result<()> {
    let mut progress = Progress::new();
    let (mut from, mut stopping) = (Following { after: 0, wait_ms: 0 }, false);
    let path = format!("/v1/campaigns/{name}/events");
    loop {
        let events: Events = match stop.run_until_cancelled(api.get(&path, &from)).await {
            Some(events) => events?,
            None if !is_local => {
                progress.note(format!("The campaign goes on at the server. `muster pause {name}` stops it."));
                return Ok(());
            }
            None => {
                if !std::mem::replace(&mut stopping, true) {
                    api.pause(name).await?;
                    progress.note("Stopping once no model call is out. Ctrl-C again gives those up.".into());
                }
                api.get(&path, &from).await?
            }
        };
        progress.show(&events);
        results.write_runs(api, events.tasks.iter().filter(|task| task.status.is_end())).await?;
        if let Some(fault) = events.workers.iter().find_map(|worker| worker.fault.as_ref()).filter(|_| is_local) {
            bail!("{fault}. Then run this again to go on.");
        }
        if !events.more && matches!(events.campaign.state, State::Finished | State::Paused) {
            return Ok(());
        }
        from = Following { after: events.next, wait_ms: 250 };
    }
}

pub struct Summary {
    pub campaign: Campaign,
    pub tasks: Vec<Task>,
    pub workers: Vec<Worker>,
    json: serde_json::Value,
}

async fn conclude(
    api: &Api,
    name: &Name,
    results: &Results,
    finish: impl Fn(&Results, &Summary) -> Result<()>,
) -> Result<Exit> {
    let (campaign, tasks) = (api.campaign(name).await?, api.tasks(name).await?);
    recipes::export(api, &campaign, results.folder()).await?;
    let workers = api.workers().await?;
    let summary = Summary { json: results.finish(api, &campaign, &tasks).await?, campaign, tasks, workers };
    finish(results, &summary)?;
    Ok(exit_for(&summary.campaign))
}

pub fn report(global: &Global, results: &Results, summary: &Summary) -> Result<()> {
    if global.json {
        return output::json(&summary.json);
    }
    progress::closing_table(&summary.campaign, &summary.tasks, Some(results.folder()));
    Ok(())
}

pub fn exit_for(campaign: &Campaign) -> Exit {
    match &campaign.pause {
        Some(pause) if pause.cause == Cause::Setup && campaign.state != State::Finished => Exit::BadSetup,
        Some(pause) if matches!(pause.cause, Cause::Baselines | Cause::Overbilled) => Exit::NotAllGood,
        _ => Exit::good_if(campaign.counts.keys().all(|status| status.is_good())),
    }
}
