//! What a command has asked of a campaign. Another may submit under the same name, and its results are not this one's.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use muster_proto::{
    api::{Campaign, Submitted, Task},
    ids::TaskId,
    repo::Repo,
    spec::Spec,
};

pub struct Asked {
    fingerprint: String,
    repos: Vec<Repo>,
}

impl From<Campaign> for Asked {
    fn from(campaign: Campaign) -> Self {
        Self { fingerprint: campaign.fingerprint, repos: Vec::new() }
    }
}

impl Asked {
    pub fn of(submitted: &Submitted, spec: &Spec) -> Self {
        let repos = spec.repos.iter().map(|entry| entry.0.clone()).collect();
        Self { fingerprint: submitted.campaign.fingerprint.clone(), repos }
    }

    pub fn check_spec(&self, campaign: &Campaign) -> Result<()> {
        Self::ensure(campaign.fingerprint == self.fingerprint, campaign, "another spec")
    }

    pub fn check(&self, campaign: &Campaign, tasks: &[Task]) -> Result<()> {
        self.check_spec(campaign)?;
        let listed: HashMap<&TaskId, &Repo> = tasks.iter().map(|task| (&task.task_id, &task.source)).collect();
        let is_listed = |repo: &Repo| {
            let theirs = listed.get(&TaskId::of(&campaign.name, repo));
            theirs.is_some_and(|theirs| (theirs.identity(), &theirs.row) == (repo.identity(), &repo.row))
        };
        Self::ensure(self.repos.iter().all(is_listed), campaign, "other tasks")
    }

    fn ensure(is_ours: bool, Campaign { name, .. }: &Campaign, what: &str) -> Result<()> {
        ensure!(
            is_ours,
            "another command has submitted `{name}` with {what}, so its results are not this command's. \
             Give each spec a `name` of its own, or run this again once the other has ended"
        );
        Ok(())
    }
}
