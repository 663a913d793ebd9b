//! `muster apply`.

use std::{
    cell::RefCell,
    collections::HashMap,
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use muster_git::{Applied, apply_to_checkout};
use muster_proto::{api::Task, ids::CampaignName, status::Status};
use serde_json::json;
use tokio::sync::Mutex;

use crate::{Exit, args::Global, inspect::named_or_successful, output, session};

pub async fn apply(global: &Global, name: CampaignName, names: Vec<String>, to: Option<PathBuf>) -> Result<Exit> {
    session::connect(global, async |api| {
        let all = api.tasks(&name).await?;
        let (rejected, tasks): (Vec<_>, Vec<_>) =
            named_or_successful(&all, &names)?.into_iter().partition(|task| task.rejected && names.is_empty());
        if !rejected.is_empty() {
            output::note(format!("Left out: {} rejected. Name a task to apply it all the same.", rejected.len()));
        }
        // All first, so that an error of the API's cannot cut a `git apply` short.
        let patches: Vec<_> = stream::iter(&tasks).map(|task| api.patch(task)).buffered(16).try_collect().await?;
        let checkouts = Checkouts::default();
        let apply = async |(task, patch): (_, Vec<u8>)| (task, checkouts.apply(task, &patch, to.as_deref()).await);
        let mut results = stream::iter(tasks.into_iter().zip(patches)).map(apply).buffered(8);
        let (mut entries, mut good) = (Vec::new(), true);
        while let Some((task, applied)) = results.next().await {
            let (result, why) = match applied {
                Applied::Now => ("applied", None),
                Applied::Already => ("already applied", None),
                Applied::Refused(why) => ("refused", Some(why)),
            };
            good &= why.is_none();
            entries.push(json!({
                "task_id": task.task_id, "repo": task.repo, "result": result, "why": why, "verified": task.verified,
            }));
            let remark = match why {
                Some(why) => format!(": {why}"),
                None if task.verified => String::new(),
                None => " (unverified)".into(),
            };
            if !global.json {
                output::say(format!("{}: {result}{remark}", task.source));
            }
        }
        if global.json {
            output::json(&entries)?;
        } else if entries.is_empty() && rejected.is_empty() {
            output::say("No task has succeeded, so there is nothing to apply.");
        }
        Ok(Exit::good_if(good))
    })
    .await
}

/// Tasks of one checkout take their turns in order.
#[derive(Default)]
struct Checkouts(RefCell<HashMap<PathBuf, Rc<Mutex<Changed>>>>);

/// For the heading of each file in the patches that a checkout has taken, the task that it came from.
type Changed = HashMap<Vec<u8>, String>;

impl Checkouts {
    async fn apply(&self, task: &Task, patch: &[u8], clones: Option<&Path>) -> Applied {
        let Some(base) = task.base_commit.as_ref().filter(|_| task.status == Status::Success) else {
            return Applied::Refused(format!("the task is {}", output::status(task)));
        };
        let checkout = match clones {
            Some(folder) => folder.join(task.source.short_name()),
            None if task.source.is_path() => task.source.url.clone().into(),
            None => return Applied::Refused("it is not a local checkout; clone it, and pass --to".into()),
        };
        if clones.is_some() && !checkout.exists() {
            return Applied::Refused(format!(
                "there is no {}: --to DIR clones nothing, so DIR must hold existing clones, each named as its repository",
                checkout.display()
            ));
        }
        let turns = self.0.borrow_mut().entry(checkout.canonicalize().unwrap_or_default()).or_default().clone();
        let mut changed = turns.lock().await;
        let applied = apply_to_checkout(&checkout, base, patch).await;
        let mut applied = applied.unwrap_or_else(|error| Applied::Refused(error.to_string()));
        let mut files = patch.split(|byte| *byte == b'\n').filter(|line| line.starts_with(b"diff --git "));
        if let Applied::Refused(why) = &mut applied {
            if let Some(other) = files.find_map(|file| changed.get(file)) {
                *why += &format!(
                    "\nThe task {other} has just changed this checkout, and the two patches were never verified together. \
                     Commit its patch, run `muster retry {} {} --latest`, and apply again. Or use another clone, with --to.",
                    task.campaign, task.task_id
                );
            }
        } else {
            changed.extend(files.map(|file| (file.to_vec(), task.source.to_string())));
        }
        applied
    }
}
