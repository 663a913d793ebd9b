//! The commands that start work: they follow the campaign to its end, and write its results.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, bail};
use muster_coordinator::{Mode, Settings, admit};
use muster_proto::{
    api::{Affected, Campaign, Events, Following, State, Submitted, Task},
    config::Config,
    ids::{CampaignName, unique},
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
    asked::Asked,
    edit,
    export::Results,
    input::{self, Source},
    output::{self, note},
    progress::{self, Progress},
    publishing, recipes,
    session::{self, Session},
    signals,
};

/// How long a local run waits for Docker or the disk to be mended.
const LONGEST_FAULT: Duration = Duration::from_secs(3600);

pub async fn run(global: &Global, Run { file, repos, limit, model, yes, watch }: Run) -> Result<Exit> {
    let (mut spec, source) = input::spec::load(global, &file, &model)?;
    let partial = !repos.is_empty() || limit.is_some();
    let narrow = |spec: &mut Spec| {
        if partial { input::subset::narrow(global, spec, &repos, limit.map(Into::into)) } else { Ok(()) }
    };
    let asks_a_forge = spec.has_queries();
    if !asks_a_forge {
        narrow(&mut spec)?;
    }
    let session = session_for_spec(global, &spec, &source).await?;
    let is_confirmed = std::cell::Cell::new(false);
    let submit = async |api: &Api| {
        let located = |error| source.locate(error);
        let mut spec = spec.clone();
        if asks_a_forge {
            publishing::discover(api, &mut spec).await.map_err(located)?;
            narrow(&mut spec)?;
        }
        if !yes && !is_confirmed.replace(true) {
            edit::confirm(api, &spec).await.map_err(located)?;
        }
        let submitted: Submitted =
            api.post(&format!("/v1/campaigns?partial={partial}"), &spec).await.map_err(located)?;
        introduce(&submitted, partial);
        Ok(Asked::of(&submitted, &spec))
    };
    let finish = |results: &Results, summary: Summary| {
        results.write_spec(&spec)?;
        report_work(global, results, &summary)
    };
    Ok(start_and_follow(global, &session, &spec.name, &watch, submit, finish).await?.unwrap_or(Exit::Good))
}

/// Checks a spec as far as this machine can. In local mode, its models are added to the config.
pub async fn session_for_spec(global: &Global, spec: &Spec, source: &Source) -> Result<Session> {
    spec.work().map_err(|invalid| source.invalid(&invalid))?;
    let session = Session::with_models(global, &spec.model).await?;
    if let Session::Local(config) = &session {
        let settings = Settings { config: Config::clone(config), mode: Mode::Local };
        let admitted = admit(spec, &settings).map_err(|invalid| source.invalid(&invalid))?;
        check_keys(config, admitted.models.iter().map(|model| &model.name))?;
    }
    Ok(session)
}

/// `verb` is "retry" or "approve".
pub async fn act(global: &Global, name: CampaignName, verb: &str, body: impl Serialize, watch: Watch) -> Result<Exit> {
    let (key, done) = (unique(), std::cell::Cell::new(false));
    let start = async |api: &Api| {
        // After a change of host it is not done a second time, to tasks that have since failed or blocked again.
        if !done.get() {
            let Affected { tasks } = api.post_as(&key, &format!("/v1/campaigns/{name}/{verb}"), &body).await?;
            done.set(true);
            note(format!("{name}: {} will go on", counted(tasks, "task")));
            if tasks == 0 || !api.is_local() {
                return Ok(api.campaign(&name).await?.into());
            }
        }
        api.resume(&name).await.map(Asked::from)
    };
    go_on(global, &name, &watch, start).await
}

pub async fn resume(global: &Global, name: CampaignName, watch: Watch) -> Result<Exit> {
    go_on(global, &name, &watch, async |api| api.resume(&name).await.map(Asked::from)).await
}

async fn go_on(
    global: &Global,
    name: &CampaignName,
    watch: &Watch,
    start: impl AsyncFn(&Api) -> Result<Asked>,
) -> Result<Exit> {
    let session = session_for_campaign(global, name).await?;
    let finish = |results: &Results, summary: Summary| report_work(global, results, &summary);
    Ok(start_and_follow(global, &session, name, watch, start, finish).await?.unwrap_or(Exit::Good))
}

pub async fn export(global: &Global, name: CampaignName, out: Option<PathBuf>) -> Result<Exit> {
    session::connect(global, async |api| {
        // A mistyped name gets no folder.
        api.campaign(&name).await?;
        let results = Results::open(out.clone(), &name)?;
        report(global, &results, &conclude(api, &name, &results, None).await?)
    })
    .await
}

/// In local mode, the config has the models that the campaign was started with.
pub async fn session_for_campaign(global: &Global, name: &CampaignName) -> Result<Session> {
    let session = Session::existing(global)?;
    if let Session::Remote(_) = session {
        return Ok(session);
    }
    let models = session.run(None, async |api| api.campaign(name).await).await?.models;
    let config = input::config::with_models(global, &models).await?;
    check_keys(&config, &models)?;
    Ok(Session::Local(config.into()))
}

fn check_keys<'a>(config: &Config, models: impl IntoIterator<Item = &'a String>) -> Result<()> {
    for name in models {
        let model = config.models.get(name).ok_or_else(|| anyhow!("the model {name:?} is no longer in the config"))?;
        Client::new(name, model, &config.network)
            .map_err(|problem| anyhow!("the model {name:?} cannot be used: {problem}"))?;
    }
    Ok(())
}

fn introduce(
    Submitted { campaign, restarted, verified_again, kept, set_aside, set_aside_open, .. }: &Submitted,
    partial: bool,
) {
    let (name, tasks) = (&campaign.name, counted(campaign.tasks, "task"));
    match campaign.models.join(", then ").as_str() {
        "" => note(format!("{name}: {tasks}, by script alone")),
        models => note(format!("{name}: {tasks} with {models}, capped at {}", output::caps(campaign))),
    }
    if *restarted > 0 {
        note(format!("The spec has changed. Tasks that start again: {restarted}."));
    }
    if *verified_again > 0 {
        note(edit::verified_again(*verified_again));
    }
    if *kept > 0 {
        note(format!("Results that stand: {kept}."));
    }
    if *set_aside > 0 {
        let (tasks, open) = (counted(*set_aside, "task"), counted(*set_aside_open, "open pull request"));
        let run = if partial { "A full run, without --repo or --limit," } else { "A run that lists them" };
        note(format!(
            "Set aside: {tasks} of the earlier spec, with {open}. They leave the results folder. {run} brings them back."
        ));
    }
    if campaign.is_unverified() {
        note("Where there is no `verify`, results are unverified.");
    }
}

/// Gives what `finish` makes of the results, or nothing with `--detach`.
pub async fn start_and_follow<T>(
    global: &Global,
    session: &Session,
    name: &CampaignName,
    watch: &Watch,
    start: impl AsyncFn(&Api) -> Result<Asked>,
    finish: impl Fn(&Results, Summary) -> Result<T>,
) -> Result<Option<T>> {
    if watch.detach {
        let api = session.detached()?;
        start(api).await?;
        if global.json {
            output::json(&api.campaign(name).await?)?;
        }
        return Ok(None);
    }
    let results = Results::open(watch.out.clone(), name)?;
    let stop = signals::stop_token()?;
    let command = async |api: &Api| {
        let asked = start(api).await?;
        crate::reviewing::announce(api, name);
        follow(api, name, &asked, &results, &stop).await?;
        publishing::settle(api, name, &stop).await?;
        finish(&results, conclude(api, name, &results, Some(&asked)).await?)
    };
    session.run(Some(watch.pools), command).await.map(Some)
}

async fn follow(
    api: &Api,
    name: &CampaignName,
    asked: &Asked,
    results: &Results,
    stop: &CancellationToken,
) -> Result<()> {
    let (mut progress, mut sound_at) = (Progress::new(), Instant::now());
    let (mut from, mut stopping) = (Following { after: 0, wait_ms: 0 }, false);
    let path = format!("/v1/campaigns/{name}/events");
    loop {
        let events: Events = match stop.run_until_cancelled(api.get(&path, &from)).await {
            Some(events) => events?,
            None if !api.is_local() => {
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
        asked.check_spec(&events.campaign)?;
        progress.show(&events);
        results.write_runs(api, events.tasks.iter().filter(|task| task.status.is_end())).await?;
        match events.workers.iter().find_map(|worker| worker.fault.as_ref()).filter(|_| api.is_local()) {
            Some(fault) if sound_at.elapsed() > LONGEST_FAULT => bail!("{fault}. Then run this again to go on."),
            Some(_) => {}
            None => sound_at = Instant::now(),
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

async fn conclude(api: &Api, name: &CampaignName, results: &Results, asked: Option<&Asked>) -> Result<Summary> {
    let (tasks, campaign) = (api.tasks(name).await?, api.campaign(name).await?);
    asked.map_or(Ok(()), |asked| asked.check(&campaign, &tasks))?;
    recipes::export(api, &campaign, results.folder()).await?;
    let workers = api.workers().await?;
    Ok(Summary { json: results.finish(api, &campaign, &tasks).await?, campaign, tasks, workers })
}

fn report(global: &Global, results: &Results, Summary { campaign, tasks, json, .. }: &Summary) -> Result<Exit> {
    output::report(global, json, || progress::closing_table(campaign, tasks, Some(results.folder())))?;
    Ok(exit_for(campaign))
}

/// Where the campaign publishes by itself, that is a part of the work.
fn report_work(global: &Global, results: &Results, summary: &Summary) -> Result<Exit> {
    let (exit, Summary { campaign, tasks, .. }) = (report(global, results, summary)?, summary);
    let publishes = campaign.pull_requests.as_ref().is_some_and(|pulls| pulls.auto);
    Ok(exit.max(Exit::good_if(!publishes || publishing::check_published(&campaign.name, tasks))))
}

pub fn exit_for(campaign: &Campaign) -> Exit {
    match &campaign.pause {
        Some(pause) if pause.cause == Cause::Setup && campaign.state != State::Finished => Exit::BadSetup,
        Some(pause) if pause.cause == Cause::Overbilled => Exit::NotAllGood,
        _ => Exit::good_if(campaign.counts.keys().all(|status| status.is_good())),
    }
}
