//! `muster replay`: recorded replies against real sandboxes, as a campaign of its own. It calls no model.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use muster_proto::{
    api::{EVENTS, PATCH, Submitted},
    event::{Event, Reply},
    ids::{CampaignName, RunId},
    learn::MadeBy,
    repo::{Entry, Repo},
    spec::Spec,
    status::{Reason, Status},
    text::headline,
};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Exit,
    api::{Api, records},
    args::{Global, Replay},
    asked::Asked,
    export::{self, METADATA, SPEC},
    input,
    output::{self, note, say},
    run,
    session::Session,
};

/// What a replay needs of a run's folder.
#[derive(Deserialize)]
struct Recorded {
    source: Repo,
    status: Status,
    reason: Option<Reason>,
    base_commit: Option<String>,
    reused_from: Option<RunId>,
    made_by: Option<MadeBy>,
    #[serde(skip)]
    replies: Vec<Reply>,
    /// Each tool result, with its step.
    #[serde(skip)]
    results: Vec<(usize, String)>,
    #[serde(skip)]
    patch: Vec<u8>,
}

pub async fn replay(
    global: &Global,
    Replay { campaign, tasks, from, spec: other_spec, mut watch }: Replay,
) -> Result<Exit> {
    ensure!(!watch.detach, "a replay cannot be detached: it compares at the end");
    let from = from.unwrap_or_else(|| export::usual_folder(&campaign));
    let mut recorded = read(&from)?;
    recorded.retain(|_, run| {
        // A run that only verified an earlier patch again has none of the replies that made it.
        let has_replies =
            !(run.replies.is_empty() && matches!(run.made_by, Some(MadeBy::Agent | MadeBy::RecipeAndAgent)));
        has_replies
            && run.reused_from.is_none()
            && run.base_commit.is_some()
            && (tasks.is_empty() || tasks.iter().any(|name| run.source.answers_to(name)))
    });
    let mut spec: Spec = input::spec::load(global, &other_spec.clone().unwrap_or(from.join(SPEC)), &[])?.0;
    let repos: Vec<(Repo, &Recorded)> = match other_spec {
        Some(_) => {
            spec.repos.iter().filter_map(|Entry(repo)| Some((repo.clone(), recorded.get(&repo.to_string())?))).collect()
        }
        None => recorded
            .values()
            .map(|run| (Repo { git_ref: run.base_commit.clone(), ..run.source.clone() }, run))
            .collect(),
    };
    ensure!(!repos.is_empty(), "{} holds no run to replay", from.display());
    let name: CampaignName = format!("{:.57}-replay", campaign).parse().map_err(anyhow::Error::msg)?;
    spec.repos = repos.iter().map(|(repo, _)| Entry(Repo { after: Vec::new(), ..repo.clone() })).collect();
    spec.recordings = Some(repos.iter().map(|(repo, run)| (repo.to_string(), run.replies.clone())).collect());
    spec.make_trial();
    // An MCP server's effects are not the sandbox's to repeat.
    (spec.name, spec.judge, spec.mcp) = (name.clone(), false, Vec::new());

    note(format!("{name}: a replay of recorded replies. No model is called."));
    let submit = async |api: &Api| {
        if api.campaign(&name).await.is_ok_and(|earlier| earlier.replay) {
            api.delete(&name).await?;
        }
        ensure!(api.campaign(&name).await.is_err(), "there is a campaign `{name}` that is no replay");
        api.post::<Submitted>("/v1/campaigns", &spec).await.map(|submitted| Asked::of(&submitted, &spec))
    };
    let out = watch.out.get_or_insert_with(|| export::usual_folder(&name)).clone();
    run::start_and_follow(global, &Session::plain(global)?, &name, &watch, submit, |_, _| Ok(())).await?;

    let (again, mut entries, mut same) = (read(&out)?, Vec::new(), true);
    for (repo, before) in &repos {
        let after = again.get(&repo.to_string()).ok_or_else(|| anyhow!("{repo} was not replayed"))?;
        let differences = differences(before, after);
        let same_outcome = (before.status, before.reason, &before.patch) == (after.status, after.reason, &after.patch);
        same &= same_outcome;
        if !global.json {
            say(format!(
                "{}: {} (replay), {} outcome",
                before.source,
                after.status,
                if same_outcome { "the same" } else { "ANOTHER" }
            ));
            differences.iter().for_each(|difference| say(format!("  {difference}")));
        }
        entries
            .push(json!({"repo": before.source.to_string(), "same_outcome": same_outcome, "differences": differences}));
    }
    if global.json {
        output::json(&entries)?;
    }
    Ok(Exit::good_if(same))
}

fn differences<'a>(before: &'a Recorded, after: &'a Recorded) -> Vec<String> {
    let differing = before.results.iter().zip(&after.results).find(|(old, new)| old != new);
    let first = differing.map(|((step, old), (_, new))| {
        let lines = |text: &'a str| text.lines().chain(["(its end)"]);
        let (old, new) = lines(old).zip(lines(new)).find(|(old, new)| old != new).unwrap_or_default();
        format!("a result first differs at step {step}: {:?} is now {:?}", headline(old, 100), headline(new, 100))
    });
    let ending = |run: &Recorded| run.reason.map_or(run.status.to_string(), |reason| reason.to_string());
    let ended = (ending(before) != ending(after))
        .then(|| format!("it ended as {}, and now as {}", ending(before), ending(after)));
    [first, ended, (before.patch != after.patch).then(|| "the patch differs".into())].into_iter().flatten().collect()
}

fn read(results: &Path) -> Result<BTreeMap<String, Recorded>> {
    let folders =
        fs::read_dir(results.join("runs")).with_context(|| format!("{} is not a results folder", results.display()))?;
    let folders: Vec<PathBuf> =
        folders.flatten().map(|entry| entry.path()).filter(|folder| folder.join(METADATA).exists()).collect();
    let read_one = |folder: &PathBuf| {
        let mut run: Recorded = serde_json::from_slice(&fs::read(folder.join(METADATA))?)?;
        run.patch = fs::read(folder.join(PATCH))?;
        for record in records(&fs::read(folder.join(EVENTS))?)? {
            match record.event {
                Event::Replied { reply, .. } => run.replies.push(reply),
                Event::Stepped { results, .. } => {
                    run.results.extend(results.into_iter().map(|result| (run.replies.len(), result.text)))
                }
                _ => {}
            }
        }
        anyhow::Ok((run.source.to_string(), run))
    };
    folders
        .iter()
        .map(|folder| read_one(folder).with_context(|| format!("{} cannot be read", folder.display())))
        .collect()
}
