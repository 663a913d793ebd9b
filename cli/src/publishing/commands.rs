//! `publish`, `merge`, `close` and `upkeep`: each sends its command, waits for the queue, and says what came of it.

use std::{cell::RefCell, collections::HashSet};

use anyhow::Result;
use muster_proto::{
    api::Task,
    ids::CampaignName,
    pull::{Busy, Checks, Chosen, Ordered, Preview, Publish, Pull, PullState, Wait},
};
use serde::Serialize;
use serde_json::json;

use super::{
    Target,
    tracking::{print_requests, set_aside, tally, wait},
};
use crate::{
    Exit,
    api::Api,
    args::{Global, Watch},
    output::{self, note, say},
    run::{self, Summary},
    session::{self, Session},
    signals,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Publish,
    Stop,
    Merge { without_checks: bool },
    Close,
    Upkeep,
}

impl Verb {
    fn path(self) -> &'static str {
        match self {
            Self::Publish => "publish",
            Self::Stop => "publish/stop",
            Self::Merge { .. } => "merge",
            Self::Close => "close",
            Self::Upkeep => "upkeep",
        }
    }

    /// Whether a task's request is as the order asked.
    fn is_done(self, pull: Option<&Pull>) -> bool {
        let Some(pull) = pull else { return self == Self::Close };
        let has_arrived = match self {
            Self::Merge { .. } => pull.state == PullState::Merged,
            Self::Close => matches!(pull.state, PullState::Closed | PullState::Merged | PullState::Pushed),
            _ => !matches!(pull.waits_for, Some(Wait::Queue | Wait::Upkeep | Wait::Approval)),
        };
        has_arrived && pull.detail.is_none()
    }
}

pub async fn publish(global: &Global, target: &Target, order: &Publish) -> Result<Exit> {
    if !order.dry_run {
        return give(global, target, Verb::Publish, order).await;
    }
    let ordered = session::connect(global, async |api| send(api, &target.campaign, Verb::Publish, order).await).await?;
    if global.json {
        return output::json(&ordered).map(|()| Exit::Good);
    }
    if let Some(Preview { repo, title, body, .. }) = ordered.previews.first() {
        say(format!("The request for {repo}:\n\n{title}\n\n{body}\n"));
    }
    let row = |it: &Preview| [&it.repo, &it.action, &it.branch, &it.title].map(String::clone);
    output::table(["repository", "would", "branch", "title"], ordered.previews.iter().map(row));
    Ok(Exit::Good)
}

pub async fn stop(global: &Global, name: &CampaignName) -> Result<Exit> {
    session::connect(global, async |api| {
        send(api, name, Verb::Stop, &()).await?;
        let pulls = api.campaign(name).await?.pull_requests;
        let why = pulls.as_ref().and_then(|pulls| pulls.paused.as_deref());
        output::report(global, &pulls, || say(why.unwrap_or_default()))?;
        Ok(Exit::Good)
    })
    .await
}

pub async fn give(global: &Global, target: &Target, verb: Verb, order: &impl Serialize) -> Result<Exit> {
    let (name, stop) = (&target.campaign, signals::stop_token()?);
    let session = Session::existing(global)?;
    if target.detach {
        let ordered = send(session.detached()?, name, verb, order).await?;
        return output::report(global, &ordered, || {}).map(|()| Exit::Good);
    }
    let first = RefCell::new(None);
    let command = async |api: &Api| {
        // After a change of host, it is given again for the same tasks, so that a limit is not spent twice.
        let mut body = serde_json::to_value(order)?;
        if let Some(Ordered { tasks, .. }) = first.borrow().as_ref().filter(|it: &&Ordered| !it.tasks.is_empty()) {
            body["tasks"] = json!(tasks);
        }
        let ordered = send(api, name, verb, &body).await?;
        let ordered = first.borrow_mut().get_or_insert(ordered).clone();
        let pushes_too = |busy: Busy| busy.ordered + busy.automatic + busy.other;
        wait(api, name, &stop, if verb == Verb::Publish { pushes_too } else { |busy| busy.other }).await?;
        conclude(global, api, name, verb, &ordered).await
    };
    session.run(None, command).await
}

pub async fn upkeep(global: &Global, name: &CampaignName, which: &Chosen, watch: &Watch) -> Result<Exit> {
    let (ordered, session) = (RefCell::new(Ordered::default()), run::session_for_campaign(global, name).await?);
    let stop = signals::stop_token()?;
    let start = async |api: &Api| {
        *ordered.borrow_mut() = send(api, name, Verb::Upkeep, which).await?;
        if !watch.detach {
            wait(api, name, &stop, |busy| busy.other).await?;
        }
        Ok(api.campaign(name).await?.into())
    };
    let finish = |_: &_, summary: Summary| Ok(run::exit_for(&summary.campaign));
    match run::start_and_follow(global, &session, name, watch, start, finish).await? {
        None => return Ok(Exit::Good),
        Some(Exit::BadSetup) => return Ok(Exit::BadSetup),
        Some(_) => {}
    }
    let ordered = ordered.into_inner();
    let exit = session.run(None, async |api| conclude(global, api, name, Verb::Upkeep, &ordered).await).await?;
    // A request that was not yet looked at shows no sign of that.
    Ok(exit.max(Exit::good_if(!stop.is_cancelled())))
}

async fn send(api: &Api, name: &CampaignName, verb: Verb, order: &impl Serialize) -> Result<Ordered> {
    let ordered: Ordered = api.post(&format!("/v1/campaigns/{name}/{}", verb.path()), order).await?;
    if !ordered.left_out.is_empty() {
        let advice =
            if ordered.left_out.contains_key("unverified") { " --unverified publishes those too." } else { "" };
        note(format!("Left out: {}.{advice}", tally(&ordered.left_out)));
    }
    Ok(ordered)
}

async fn conclude(global: &Global, api: &Api, name: &CampaignName, verb: Verb, ordered: &Ordered) -> Result<Exit> {
    let (campaign, chosen) = (api.campaign(name).await?, ordered.tasks.iter().collect::<HashSet<_>>());
    let mut tasks: Vec<Task> = api.tasks(name).await?;
    tasks.extend(set_aside(api, name).await?);
    tasks.retain(|task| chosen.contains(&task.task_id));
    let json = json!({"campaign": campaign, "tasks": tasks, "left_out": ordered.left_out});
    output::report(global, &json, || print_requests(&campaign, &tasks))?;
    let is_too_new = |pull: &Pull| pull.waits_for == Some(Wait::Checks) && pull.checks == Checks::None;
    if verb == (Verb::Merge { without_checks: true })
        && tasks.iter().filter_map(|task| task.pull_request.as_ref()).any(is_too_new)
    {
        note(
            "--without-checks merges a request only once `pull_request.checks_timeout` has passed since its push, \
             because a check may yet start. Merge again later, or lower that and `muster run` the file first.",
        );
    }
    if let Some(pause) =
        campaign.pause.filter(|_| verb == Verb::Upkeep && tasks.iter().any(|task| !task.status.is_end()))
    {
        note(format!("Paused ({}): {}", pause.cause, pause.message));
    }
    Ok(Exit::good_if(tasks.iter().all(|task| verb.is_done(task.pull_request.as_ref()))))
}
