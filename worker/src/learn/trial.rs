//! Tries a new recipe on a repository, in a fresh sandbox, as a task of that repository would.

use std::time::Duration;

use jiff::Timestamp;
use muster_proto::{
    edits::Edits,
    event::{Event, Record},
    learn::{Case, Distil, Fit, Trial},
    message::Assignment,
    phase::Commands,
    status::Failure,
    task_spec::TaskSpec,
};

use crate::{
    agent::Agent,
    clock::Clock,
    guard,
    run::{Context, Stop},
    workspace::Workspace,
};

/// On a repository that the recipe was not written from, with the campaign's checks.
pub async fn trial(context: Context<'_>, distil: &Distil, case: &Case, script: &str) -> Result<Trial, Stop> {
    attempt(context, context.campaign.layers(distil.profile, &case.repo).resolve(), case, script).await
}

/// On each example. The error is what the model must mend. The agent's patches are verified, so no check is run.
pub async fn regression(context: Context<'_>, distil: &Distil, script: &str) -> Result<Result<String, String>, Stop> {
    let (mut report, mut is_wrong, mut is_useful) = (String::new(), false, false);
    for case in distil.examples.iter().chain(&distil.earlier) {
        let mut work = context.campaign.layers(distil.profile, &case.repo).resolve();
        for phase in [&mut work.only_if, &mut work.baseline, &mut work.must_fail_before, &mut work.verify] {
            *phase = Commands::default();
        }
        let Trial { repo, result, detail } = attempt(context, work, case, script).await?;
        is_wrong |= result == Fit::Wrong;
        is_useful |= result == Fit::Agrees;
        report += &format!("{repo}: {detail}\n");
    }
    Ok(match (is_wrong, is_useful) {
        (true, _) => Err(format!("not accepted. Mend each wrong change, or leave those places alone.\n{report}")),
        (_, false) => Err(format!("not accepted. It must make the whole change in one example at least.\n{report}")),
        _ => Ok(report),
    })
}

async fn attempt(context: Context<'_>, work: TaskSpec, case: &Case, script: &str) -> Result<Trial, Stop> {
    let task = Assignment {
        repo: case.repo.clone(),
        base_commit: case.base_commit.clone(),
        start_patch: None,
        redo: None,
        ..context.task.clone()
    };
    // `run_time` is for one repository. Here each command's own time-out is the bound.
    let clock = Clock::new(Duration::ZERO);
    let mut workspace = Workspace::new(Context { task: &task, work: &work, clock: &clock, ..context });
    let (result, detail) = match context.clock.stopped(Box::pin(fit(&mut workspace, case, script))).await {
        // The repository's own fault says nothing of the recipe.
        Err(Stop::Fail(failure)) if !failure.reason.is_infrastructure() => {
            (Fit::Abstains, format!("it could not be tried: {}", failure.reason))
        }
        other => other?,
    };
    Ok(Trial { repo: case.repo.short_name().to_owned(), result, detail })
}

async fn fit(workspace: &mut Workspace<'_>, case: &Case, script: &str) -> Result<(Fit, String), Stop> {
    let (Context { task, work, bus, .. }, mut agent) = (workspace.context, Agent::default());
    let record = |event| Record { at: Timestamp::now(), elapsed_ms: 0, event };
    agent.apply(record(workspace.prepare(&agent).await?));
    if !work.script.is_empty() {
        agent.apply(record(workspace.script(&agent).await?));
    }
    for recipe in &task.guidance.recipes {
        agent.apply(record(workspace.apply_recipe(&agent, recipe).await?));
    }
    let changes = match workspace.run_recipe(&agent, "", script).await? {
        Ok(changes) => changes,
        Err(why) => return Ok((Fit::FallsShort, why)),
    };
    let agents = match &case.run {
        Some(run) => Some(Edits::of(&bus.run_log(&task.scope, run).patch().await?)),
        None => None,
    };
    let earlier = workspace.patch(&agent, &agent.changes).await?.unwrap_or_default().text;
    let before = Edits::of(&earlier);
    if changes.is_empty() {
        return Ok(abstention(agents, &before));
    }
    agent.apply(record(Event::Applied { recipe: 0, changes }));
    let patch = match workspace.patch(&agent, &agent.changes).await? {
        Ok(patch) if patch.text == earlier => return Ok(abstention(agents, &before)),
        Ok(patch) => patch,
        Err(Failure { detail, .. }) => return Ok((Fit::Wrong, detail)),
    };
    match workspace.run_recipe(&agent, "", script).await? {
        Ok(more) if !workspace.alters_patch(&agent, &more).await? => {}
        _ => return Ok((Fit::Wrong, "a second run of it changes more, or fails".into())),
    }
    let ours = Edits::of(&patch.text);
    let mut missing = String::new();
    if let Some(agents) = &agents {
        // What earlier recipes got wrong, and the agent mended, is not this one's doing.
        let (extra, lacking) = (ours.beyond(&agents.with(&before)), agents.beyond(&ours));
        if !extra.is_empty() {
            let why = format!("it makes changes that the verified patch lacks:{extra}\nNot made:{lacking}");
            return Ok((Fit::Wrong, why));
        }
        missing = lacking + &ours.beyond(agents);
    }
    workspace.drop_sandbox();
    let failure = match workspace.verify(&agent, &agent.changes).await? {
        Err(failure) => Some(failure.detail),
        Ok(_) if agents.is_none() => guard::objections(&patch, &work.harness).into_iter().next(),
        Ok(_) => None,
    };
    Ok(match failure {
        Some(why) => (Fit::FallsShort, why),
        None if agents.is_none() => (Fit::Passes, "it passes the checks".into()),
        None if missing.is_empty() => (Fit::Agrees, "it makes the same change".into()),
        None if work.has_checks() => (Fit::Wrong, format!("it passes the checks without these changes:{missing}")),
        None => (Fit::FallsShort, format!("it makes a part of the change. Not made:{missing}")),
    })
}

fn abstention(agents: Option<Edits>, before: &Edits) -> (Fit, String) {
    let detail = match agents.map(|agents| agents.beyond(before)) {
        Some(missing) if !missing.is_empty() => format!("it changes nothing. Not made:{missing}"),
        _ => "it changes nothing".into(),
    };
    (Fit::Abstains, detail)
}
