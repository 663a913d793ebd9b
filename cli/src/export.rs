//! The results folder.

use std::{
    collections::HashSet,
    fs,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use muster_proto::{
    api::{Campaign, EVENTS, PATCH, Task},
    event::{Event, Record},
    harness::Mode,
    ids::CampaignName,
    spec::Spec,
};
use serde_json::{Value, json};

use crate::{
    api::Api,
    findings,
    output::{pretty, write_whole},
};

pub const METADATA: &str = "metadata.json";
pub const SPEC: &str = "spec.json";

pub struct Results {
    folder: PathBuf,
}

impl Results {
    pub fn open(folder: Option<PathBuf>, name: &CampaignName) -> Result<Self> {
        let folder = folder.unwrap_or_else(|| usual_folder(name));
        if let Ok(bytes) = fs::read(folder.join("summary.json"))
            && serde_json::from_slice::<Value>(&bytes).unwrap_or_default()["campaign"]["name"] != name.as_str()
        {
            bail!("{} holds a summary.json that is not this campaign's: pass another --out", folder.display());
        }
        fs::create_dir_all(folder.join("runs"))
            .with_context(|| format!("the results folder {} cannot be made", folder.display()))?;
        Ok(Self { folder })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// For `muster replay`.
    pub fn write_spec(&self, spec: &Spec) -> Result<()> {
        write_whole(&self.folder.join(SPEC), &pretty(&Spec { repos: Vec::new(), ..spec.clone() })?)
    }

    fn write_findings(&self, campaign: &Campaign, tasks: &[Task]) -> Result<()> {
        let mut all = Vec::new();
        for task in tasks {
            let mut found = Vec::new();
            if let Some(folder) = run_folder(task).filter(|_| task.findings > 0) {
                for event in events(&self.folder.join(folder).join(EVENTS))? {
                    if let Event::Finished { findings, .. } = event? {
                        found.extend(findings);
                    }
                }
            }
            all.push((task, found));
        }
        findings::render(campaign, &all)?
            .iter()
            .try_for_each(|(name, bytes)| write_whole(&self.folder.join(name), bytes))
    }

    pub async fn write_runs(&self, api: &Api, tasks: impl Iterator<Item = &Task>) -> Result<()> {
        stream::iter(tasks).map(Ok).try_for_each_concurrent(8, |task| self.write_run(api, task)).await
    }

    async fn write_run(&self, api: &Api, task: &Task) -> Result<()> {
        let Some(folder) = run_folder(task).map(|name| self.folder.join(name)) else { return Ok(()) };
        let metadata = pretty(task)?;
        let is_whole = || [PATCH, EVENTS].iter().all(|file| folder.join(file).exists());
        if task.status.is_end() && fs::read(folder.join(METADATA)).is_ok_and(|old| old == metadata) && is_whole() {
            return Ok(());
        }
        fs::create_dir_all(&folder).with_context(|| format!("{} cannot be made", folder.display()))?;
        api.save_log(task, &folder.join(EVENTS)).await?;
        let mut patch = Vec::new();
        for event in events(&folder.join(EVENTS))? {
            event?.patch().into_iter().for_each(|newer| patch.clone_from(&newer.0));
        }
        write_whole(&folder.join(PATCH), &patch)?;
        write_whole(&folder.join(METADATA), &metadata)
    }

    /// Only Muster's own files of this campaign's earlier runs. The store still has those.
    fn remove_earlier_runs(&self, name: &CampaignName, tasks: &[Task]) -> Result<()> {
        let current: HashSet<PathBuf> = tasks.iter().filter_map(run_folder).map(|it| self.folder.join(it)).collect();
        let folders = fs::read_dir(self.folder.join("runs"))?.flatten().map(|entry| entry.path());
        for folder in folders.filter(|folder| !current.contains(folder)) {
            let metadata = fs::read(folder.join(METADATA)).unwrap_or_default();
            if serde_json::from_slice::<Task>(&metadata).is_ok_and(|task| task.campaign == *name) {
                [PATCH, EVENTS, METADATA].iter().for_each(|file| drop(fs::remove_file(folder.join(file))));
                let _ = fs::remove_dir(folder);
            }
        }
        Ok(())
    }

    /// Writes what is missing, removes what is out of date, and gives the summary.
    pub async fn finish(&self, api: &Api, campaign: &Campaign, tasks: &[Task]) -> Result<Value> {
        self.write_runs(api, tasks.iter()).await?;
        self.remove_earlier_runs(&campaign.name, tasks)?;
        if campaign.mode == Mode::Report {
            self.write_findings(campaign, tasks)?;
        }
        let with_folder = |task: &Task| {
            let mut entry = json!(task);
            entry["folder"] = run_folder(task).into();
            entry
        };
        let summary = json!({"campaign": campaign, "tasks": tasks.iter().map(with_folder).collect::<Value>()});
        write_whole(&self.folder.join("junit.xml"), muster_coordinator::junit(campaign, tasks).as_bytes())?;
        write_whole(&self.folder.join("summary.md"), muster_coordinator::markdown(campaign, tasks).as_bytes())?;
        write_whole(&self.folder.join("summary.json"), &pretty(&summary)?)?;
        write_whole(&self.folder.join("report.html"), &api.report(&campaign.name).await?)?;
        Ok(summary)
    }
}

pub fn usual_folder(name: &CampaignName) -> PathBuf {
    Path::new("muster-out").join(name.as_str())
}

/// Holds one event at a time.
fn events(log: &Path) -> Result<impl Iterator<Item = Result<Event>> + use<>> {
    Ok(BufReader::new(fs::File::open(log)?).lines().map(|line| Ok(serde_json::from_str::<Record>(&line?)?.event)))
}

fn run_folder(task: &Task) -> Option<String> {
    let row = task.source.row.as_ref().map(|row| row.id.clone());
    let name = format!("{}-{}", task.source.short_name(), row.unwrap_or_else(|| task.source.folder()));
    let name: String =
        name.chars().take(80).map(|c| if c.is_ascii_alphanumeric() || "._".contains(c) { c } else { '-' }).collect();
    let name = Some(name.trim_matches(['-', '.'])).filter(|name| !name.is_empty()).unwrap_or("repository");
    Some(format!("runs/{name}-{}", task.run_id.as_ref()?))
}
