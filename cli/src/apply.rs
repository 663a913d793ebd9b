//! `muster apply`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use muster_git::{Applied, apply_to_checkout};
use muster_proto::{api::Task, ids::Name, status::Status};
use serde_json::json;

use crate::{Exit, api::Api, args::Global, inspect::named_or_successful, output, session};

pub async fn apply(global: &Global, name: Name, names: Vec<String>, to: Option<PathBuf>) -> Result<Exit> {
    session::connect(global, async |api| {
        let all = api.tasks(&name).await?;
        let (mut entries, mut good) = (Vec::new(), true);
        for task in named_or_successful(&all, &names)? {
            let (result, why) = match apply_one(api, task, to.as_deref()).await? {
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

async fn apply_one(api: &Api, task: &Task, clones: Option<&Path>) -> Result<Applied> {
    let Some(base) = task.base_commit.as_ref().filter(|_| task.status == Status::Success) else {
        return Ok(Applied::Refused(format!("the task is {}", output::status(task))));
    };
    let checkout = match clones {
        Some(folder) => folder.join(task.source.short_name()),
        None if task.source.is_path() => task.source.url.clone().into(),
        None => return Ok(Applied::Refused("it is not a local checkout; clone it, and pass --to".into())),
    };
    Ok(apply_to_checkout(&checkout, base, &api.patch(task).await?)
        .await
        .unwrap_or_else(|error| Applied::Refused(error.to_string())))
}
