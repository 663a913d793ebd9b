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
use muster_proto::{api::Task, ids::Name, status::Status};
use serde_json::json;
use tokio::sync::Mutex;

use crate::{Exit, args::Global, inspect::named_or_successful, output, session};

pub async fn apply(global: &Global, name: Name, names: Vec<String>, to: Option<PathBuf>) -> Result<Exit> {
    session::connect(global, async |api| {
        let all = api.tasks(&name).await?;
        let tasks = named_or_successful(&all, &names)?;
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
        } else if entries.is_empty() {
            output::say("No task has succeeded, so there is nothing to apply.");
        }
        Ok(Exit::good_if(good))
    })
    .await
}

/// Tasks of one checkout take their turns in order.
#[derive(Default)]
struct Checkouts(RefCell<HashMap<PathBuf, Rc<Mutex<()>>>>);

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
        let turns = self.0.borrow_mut().entry(checkout.canonicalize().unwrap_or_default()).or_default().clone();
        let _turn = turns.lock().await;
        apply_to_checkout(&checkout, base, patch).await.unwrap_or_else(|error| Applied::Refused(error.to_string()))
    }
}
