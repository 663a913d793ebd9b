//! Waits for the queue, and shows what each request waits for.

use std::{collections::BTreeMap, fmt::Display, time::Duration};

use anyhow::Result;
use muster_proto::{
    api::{Campaign, Task},
    ids::CampaignName,
    pull::{Busy, Chosen, Ordered, Pull, Pulls, Wait},
    status::Status,
    text::{counted, headline},
};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::{
    api::Api,
    output::{self, note, say},
};

/// How long `status` waits for forges that have stopped answering.
const PATIENCE: Duration = Duration::from_secs(15);
const BETWEEN_NOTES: Duration = Duration::from_secs(10);

async fn pulls(api: &Api, name: &CampaignName) -> Result<Pulls> {
    Ok(api.campaign(name).await?.pull_requests.unwrap_or_default())
}

/// The tasks that the campaign no longer lists, and that have a request.
pub async fn set_aside(api: &Api, name: &CampaignName) -> Result<Vec<Task>> {
    api.all("/v1/tasks?set_aside=true", Some(name.clone())).await
}

/// After a campaign's tasks have ended: waits for what it publishes by itself.
pub async fn settle(api: &Api, name: &CampaignName, stop: &CancellationToken) -> Result<()> {
    let pulls = wait(api, name, stop, |busy| busy.automatic).await?;
    if pulls != Pulls::default() {
        note(format!("Pull requests: {}. `muster status {name}` lists them.", summary(&pulls)));
    }
    pulls.paused.iter().for_each(|message| note(format!("Publishing is paused. {message}")));
    Ok(())
}

/// Whether `auto` has published each success that it took, or holds it for approval. Names those that it has not.
pub fn check_published(name: &CampaignName, tasks: &[Task]) -> bool {
    let why_not = |pull: &Pull| match &pull.detail {
        _ if pull.published || pull.waits_for == Some(Wait::Approval) => None,
        Some(detail) => Some(one_line(detail)),
        None => (pull.waits_for == Some(Wait::Queue)).then(|| "it is still in the queue".into()),
    };
    let successes = tasks.iter().filter(|task| task.status == Status::Success);
    let why_not = |task: &Task| match &task.pull_request {
        Some(pull) => why_not(pull),
        None => (!task.verified && !task.rejected)
            .then(|| "it has no checks, and `pull_request.unverified` is not set".into()),
    };
    let unpublished: Vec<_> = successes.filter_map(|task| Some((task, why_not(task)?))).collect();
    for (task, why) in unpublished.iter().take(5) {
        note(format!("{}: {why}", task.source));
    }
    if !unpublished.is_empty() {
        note(format!("Not published: {}. `muster publish {name}` tries again.", counted(unpublished.len(), "task")));
    }
    unpublished.is_empty()
}

fn one_line(detail: &str) -> String {
    headline(&detail.split_whitespace().collect::<Vec<_>>().join(" "), 600)
}

/// Until `left` is 0.
pub(super) async fn wait(
    api: &Api,
    name: &CampaignName,
    stop: &CancellationToken,
    left: fn(Busy) -> usize,
) -> Result<Pulls> {
    let (mut said, mut said_at, mut pause) = (None, Instant::now(), Duration::from_millis(20));
    loop {
        let now = pulls(api, name).await?;
        let left = left(now.busy);
        if left == 0 {
            return Ok(now);
        }
        if stop.is_cancelled() {
            note(format!("{left} still to go. Without --server, give the command again to go on."));
            return Ok(now);
        }
        if now.held.is_some() && now.held != said {
            note(format!("{left} to go. Waiting for {}.", now.held.as_deref().unwrap_or_default()));
            (said, said_at) = (now.held, Instant::now());
        } else if now.held.is_none() && said_at.elapsed() > BETWEEN_NOTES {
            note(format!("{left} to go."));
            said_at = Instant::now();
        }
        stop.run_until_cancelled(sleep(pause)).await;
        pause = (pause * 5 / 4).min(Duration::from_millis(500));
    }
}

/// A private coordinator tracks nothing between commands, so `status` has it look first.
pub async fn refresh(api: &Api, name: &CampaignName) -> Result<()> {
    api.post::<Ordered>(&format!("/v1/campaigns/{name}/refresh"), &Chosen::default()).await?;
    let (mut fewest, mut moved_at, mut said_at) = (usize::MAX, Instant::now(), Instant::now());
    loop {
        match pulls(api, name).await?.busy.other {
            0 => return Ok(()),
            left if left < fewest => (fewest, moved_at) = (left, Instant::now()),
            left if moved_at.elapsed() > PATIENCE => {
                note(format!("Pull requests that are shown as they were last seen: {left}."));
                return Ok(());
            }
            _ => {}
        }
        if said_at.elapsed() > BETWEEN_NOTES {
            note(format!("Asking the forge: {fewest} to go."));
            said_at = Instant::now();
        }
        sleep(Duration::from_millis(30)).await;
    }
}

pub fn print_requests(campaign: &Campaign, tasks: &[Task]) {
    let Some(pulls) = &campaign.pull_requests else { return say("No pull requests.") };
    let published: Vec<_> = tasks.iter().filter_map(|task| Some((task, task.pull_request.as_ref()?))).collect();
    let rows = published.iter().map(|(task, pull)| {
        let waits_for = pull.waits_for.map(|wait| wait.to_string()).unwrap_or_default();
        let (checks, review) = (pull.checks.to_string(), pull.review.to_string());
        let place = pull.url.clone().unwrap_or_else(|| pull.branch.clone());
        [task.source.to_string(), pull.state.to_string(), checks, review, waits_for, place]
    });
    if !published.is_empty() {
        output::table(["repository", "request", "checks", "review", "waits for", "where"], rows);
        say("");
    }
    for (task, pull) in &published {
        pull.detail.iter().for_each(|detail| say(format!("{}: {}", task.source, one_line(detail))));
    }
    say(format!("Pull requests: {}.", summary(pulls)));
    for (wait, count) in &pulls.waits_for {
        say(format!("{count:>5} {wait}: {}", advice(*wait)));
    }
    pulls.paused.iter().for_each(|message| say(format!("Publishing is paused. {message}")));
}

fn advice(wait: Wait) -> &'static str {
    match wait {
        Wait::Queue => "Not yet published. Without --server, `muster publish` goes on.",
        Wait::Approval => "The patch is held until it is approved with `muster review`.",
        Wait::Upkeep => "The task is to run again.",
        Wait::Attention => "Muster cannot go on by itself; the reason is above.",
        Wait::Rebase => "It conflicts with its base, or is behind it. Run `muster upkeep`.",
        Wait::Fix => "Its checks failed. `muster upkeep` tells the agent.",
        Wait::Changes => "A reviewer asked for changes. `muster upkeep` tells the agent.",
        Wait::Checks => "Its checks have not ended, or `checks_timeout` has not passed without any.",
        Wait::Ready => {
            "It is a draft. Mark it as ready, or set `draft: false`, then `muster run` and `muster publish`."
        }
        Wait::Review => "The forge's rules for its base are not yet met.",
        Wait::Merge => "`muster merge` merges it; with --without-checks, if it has none.",
    }
}

pub fn summary(pulls: &Pulls) -> String {
    if pulls.states.is_empty() { "none".into() } else { tally(&pulls.states) }
}

/// Such as "2 archived, 1 empty".
pub(super) fn tally(counts: &BTreeMap<impl Display, usize>) -> String {
    counts.iter().map(|(what, count)| format!("{count} {what}")).collect::<Vec<_>>().join(", ")
}
