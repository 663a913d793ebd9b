//! What people do to campaigns: submit, pause, resume, cancel, retry and delete.

use std::{collections::HashSet, sync::Arc};

use muster_proto::{
    api::{self, Act, Selection, Submitted},
    ids::{Name, TaskId, unique},
    message::Outcome,
    repo::Repo,
    status::{Cause, Failure, Pause, Reason, Status},
};

use crate::{
    core::{Core, Mode, Refusal},
    policy::Admitted,
    state::{Campaign, Place, Task, TaskKey},
};

const LONGEST_HISTORY: usize = 1000;

/// What a submission means for the tasks that it does not list.
#[derive(Clone, Copy, PartialEq)]
pub enum Others {
    Drop,
    KeepResults,
    Keep,
}

impl Core {
    /// Makes or updates a campaign, and lets it run. The same spec again changes nothing.
    pub fn submit(&mut self, name: &Name, spec: Admitted, others: Others, by: &str) -> Result<Submitted, Refusal> {
        let Admitted { work, fingerprint, models, budget, repos, after } = spec;
        let old = self.state.campaigns.get(name).cloned();
        let new_work = old.as_ref().is_none_or(|old| old.fingerprint != fingerprint);
        let new_budget = old.as_ref().is_none_or(|old| old.budget != budget);
        if others == Others::Keep && old.is_some() && (new_work || new_budget) {
            return Err(Refusal::Conflict(format!("the campaign `{name}` has another spec or budget")));
        }
        let is_running = old.as_ref().is_some_and(|old| old.pause.is_none());
        if old.as_ref().is_some_and(|old| old.models != models) {
            // Their workers would go on calling the old model at the new one's price.
            for run in self.state.runs_of(name).map(|(id, _)| id.clone()).collect::<Vec<_>>() {
                self.release(&run, Place::Parked);
            }
        }
        let campaign = Campaign {
            partial: if others == Others::Keep {
                old.as_ref().is_some_and(|old| old.partial)
            } else {
                others == Others::KeepResults
            },
            scope: old.as_ref().map_or_else(unique, |old| old.scope.clone()),
            pause: old.as_ref().and_then(|old| old.pause.clone()),
            baselines_accepted: old.as_ref().is_some_and(|old| old.baselines_accepted),
            created_at: old.as_ref().map_or(self.now.wall, |old| old.created_at),
            history: old.map(|old| old.history).unwrap_or_default(),
            active_at: self.now.wall,
            fingerprint: fingerprint.clone(),
            models,
            budget,
        };
        self.state.campaigns.insert(name.clone(), campaign);

        let (mut added, mut restarted, mut kept) = (0, 0, 0);
        let keys: Vec<TaskKey> = repos.iter().map(|(id, repo)| self.key_for(name, id, repo)).collect();
        for ((key, (_, repo)), after) in keys.iter().zip(repos).zip(after) {
            let task = &self.state.tasks[key];
            let after: Vec<u32> = after.into_iter().map(|place| keys[place].1).collect();
            if task.fingerprint != fingerprint {
                added += usize::from(task.fingerprint.is_empty());
                restarted += usize::from(task.run.is_some());
                // Another spec is another piece of work, and starts from the ref as it is now.
                self.restart(key, true);
            } else if task.end.is_some() {
                kept += 1;
            }
            let task = &self.state.tasks[key];
            if !task.listed || task.repo != repo || task.after != after || task.fingerprint != fingerprint {
                self.change_task(key, |task| {
                    (task.listed, task.repo, task.after, task.fingerprint) = (true, repo, after, fingerprint.clone());
                });
            }
        }
        let listed: HashSet<u32> = keys.iter().map(|key| key.1).collect();
        let stays = |task: &Task| match others {
            Others::Drop => false,
            Others::KeepResults => (is_running || task.end.is_some()) && task.fingerprint == fingerprint,
            Others::Keep => true,
        };
        let dropped = self.state.tasks_of(name).filter(|(key, task)| !listed.contains(&key.1) && !stays(task));
        for key in dropped.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.unlist(&key);
        }

        if new_work || new_budget || added > 0 {
            self.record(name, by, format!("submitted {} under spec {}", self.describe(&keys), &fingerprint[..8]));
        }
        if others != Others::Keep {
            self.resume(name, by)?;
        }
        if new_work {
            self.state.works.insert(name.clone(), Arc::new(work));
            self.ledger.forget_forecast(name);
            self.state.campaigns.get_mut(name).into_iter().for_each(|campaign| campaign.baselines_accepted = false);
        }
        Ok(Submitted { campaign: self.campaign_view(name)?, added, restarted, kept })
    }

    fn key_for(&mut self, name: &Name, id: &TaskId, repo: &Repo) -> TaskKey {
        if let Some(key) = self.keys.get(id) {
            return key.clone();
        }
        let key = (name.clone(), self.state.all_tasks_of(name).next_back().map_or(0, |(key, _)| key.1 + 1));
        let task = Task {
            id: id.clone(),
            repo: repo.clone(),
            listed: false,
            after: Vec::new(),
            fingerprint: String::new(),
            base_commit: None,
            rung: 0,
            retries: 0,
            not_before: None,
            run: None,
            earlier_runs: Vec::new(),
            started_at: None,
            end: None,
            revision: 0,
        };
        self.state.tasks.insert(key.clone(), task);
        self.keys.insert(id.clone(), key.clone());
        key
    }

    fn unlist(&mut self, key: &TaskKey) {
        self.change_task(key, |task| task.listed = false);
        let Some(run) = self.state.tasks[key].run.clone() else { return };
        // A worker that holds it is told to hand it back.
        if self.state.runs.get(&run).is_some_and(|run| !matches!(run.place, Place::Held { .. })) {
            self.release(&run, Place::Parked);
        }
    }

    /// Drops a task's run or result, so that it starts from nothing.
    fn restart(&mut self, key: &TaskKey, unpin: bool) {
        self.retire_run(key, false);
        self.change_task(key, |task| {
            task.forget_run();
            (task.rung, task.retries, task.not_before) = (0, 0, None);
            task.base_commit.take_if(|_| unpin);
        });
    }

    pub fn pause_by(&mut self, name: &Name, by: &str) -> Result<(), Refusal> {
        if self.campaign(name)?.pause.as_ref().is_none_or(|pause| pause.cause == Cause::DailyCap) {
            self.pause(name, Pause::new(Cause::Requested, "It was stopped. Run it again, or resume it, to go on."));
            self.record(name, by, "paused".into());
        }
        Ok(())
    }

    /// The first cause stands until the campaign is resumed, unless it is one that would lift by itself.
    pub fn pause(&mut self, name: &Name, pause: Pause) {
        let gives_way = |old: &Pause| old.cause == Cause::DailyCap && pause.cause != Cause::DailyCap;
        let Some(campaign) =
            self.state.campaigns.get_mut(name).filter(|campaign| campaign.pause.as_ref().is_none_or(gives_way))
        else {
            return;
        };
        tracing::info!(campaign = %name, cause = %pause.cause, "paused: {}", pause.message);
        campaign.pause = Some(pause);
        campaign.active_at = self.now.wall;
        let queued = self.state.runs_of(name).filter(|(_, run)| run.place == Place::Queued);
        for run in queued.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.release(&run, Place::Parked);
        }
        self.announce_campaign("campaign.paused", name);
    }

    pub fn resume(&mut self, name: &Name, by: &str) -> Result<(), Refusal> {
        let Some(cause) = self.campaign(name)?.pause.as_ref().map(|pause| pause.cause) else { return Ok(()) };
        if let Some(campaign) = self.state.campaigns.get_mut(name) {
            campaign.pause = None;
            campaign.baselines_accepted |= cause == Cause::Baselines;
        }
        self.gates.values_mut().for_each(|gate| gate.renew_patience());
        self.record(name, by, "resumed".into());
        self.reschedule = true;
        Ok(())
    }

    /// A private coordinator starts no work that it was not asked for, and no worker outlived the last one.
    pub fn pause_interrupted(&mut self) {
        for run in self
            .state
            .runs
            .iter()
            .filter(|(_, run)| run.place != Place::Parked)
            .map(|(id, _)| id.clone())
            .collect::<Vec<_>>()
        {
            self.release(&run, Place::Parked);
        }
        for name in self
            .state
            .campaigns
            .keys()
            .filter(|name| self.state.campaigns[*name].pause.is_none() && !self.is_over(name))
            .cloned()
            .collect::<Vec<_>>()
        {
            self.pause(&name, Pause::new(Cause::Requested, "It was interrupted. Run it again to go on."));
        }
    }

    pub fn cancel(&mut self, name: &Name, which: &Selection, by: &str) -> Result<usize, Refusal> {
        let keys = self.select(name, which, |status| !status.is_end())?;
        for key in &keys {
            let failure = Some(Failure::new(Reason::Cancelled, format!("cancelled by {by}")));
            self.end_task(key, Outcome { failure, ..Outcome::default() });
        }
        if !keys.is_empty() {
            self.record(name, by, format!("cancelled {}", self.describe(&keys)));
            self.conclude(name);
        }
        Ok(keys.len())
    }

    /// With an empty selection, retries what failed or timed out.
    pub fn retry(&mut self, name: &Name, which: &Selection, by: &str) -> Result<usize, Refusal> {
        let chosen = !(which.tasks.is_empty() && which.statuses.is_empty() && which.reasons.is_empty());
        let keys = self.select(name, which, |status| {
            matches!(status, Status::Failed | Status::Timeout) || (chosen && status.is_end())
        })?;
        keys.iter().for_each(|key| self.restart(key, which.latest));
        if !keys.is_empty() {
            self.record(name, by, format!("retried {}", self.describe(&keys)));
            self.resume(name, by)?;
        }
        Ok(keys.len())
    }

    fn select(
        &self,
        name: &Name,
        which: &Selection,
        eligible: impl Fn(Status) -> bool,
    ) -> Result<Vec<TaskKey>, Refusal> {
        self.campaign(name)?;
        let asked: HashSet<&str> = which.tasks.iter().map(|text| text.trim_end_matches('/')).collect();
        let (mut named, mut unmatched) = (HashSet::new(), asked.clone());
        for (key, task) in self.state.tasks_of(name).take_while(|_| !asked.is_empty()) {
            for alias in task.repo.aliases().into_iter().chain([task.id.to_string()]).filter(|it| asked.contains(&**it))
            {
                named.insert(key.1);
                unmatched.remove(&*alias);
            }
        }
        if let Some(text) = unmatched.iter().next() {
            return Err(Refusal::NotFound(format!("task {text:?} in `{name}`")));
        }
        let wanted = |(key, task): &(&TaskKey, &Task)| {
            let status = self.status(name, task);
            eligible(status)
                && (named.is_empty() || named.contains(&key.1))
                && (which.statuses.is_empty() || which.statuses.contains(&status))
                && (which.reasons.is_empty()
                    || task.failure().is_some_and(|failure| which.reasons.contains(&failure.reason)))
        };
        Ok(self.state.tasks_of(name).filter(wanted).map(|(key, _)| key.clone()).collect())
    }

    fn describe(&self, keys: &[TaskKey]) -> String {
        match keys {
            [key] => self.state.tasks[key].repo.to_string(),
            _ => format!("{} tasks", keys.len()),
        }
    }

    /// Deletes a campaign that is not running, with its results and its account.
    pub fn delete(&mut self, name: &Name) -> Result<(), Refusal> {
        if matches!(self.campaign_view(name)?.state, api::State::Running | api::State::Pausing) {
            return Err(Refusal::Conflict(format!("`{name}` is running: pause or cancel it first")));
        }
        for key in self.state.all_tasks_of(name).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.retire_run(&key, false);
            self.state.tasks.remove(&key).and_then(|task| self.keys.remove(&task.id));
        }
        if let Some(campaign) = self.state.campaigns.remove(name) {
            self.state.trash.insert(campaign.scope, self.now.wall);
        }
        self.state.works.remove(name);
        self.ledger.campaigns.remove(name);
        self.turns.remove(name);
        Ok(())
    }

    /// Expires idle campaigns, and resumes those that waited for a new day.
    pub fn sweep_campaigns(&mut self) {
        let today = self.today();
        let (mut expired, mut rested) = (Vec::new(), Vec::new());
        for (name, campaign) in self.state.campaigns.iter() {
            let idle: std::time::Duration =
                self.now.wall.duration_since(campaign.active_at).try_into().unwrap_or_default();
            let capped = campaign.pause.as_ref().is_some_and(|pause| pause.cause == Cause::DailyCap);
            if capped && self.settings.mode == Mode::Shared {
                rested.extend((campaign.active_at.as_second().div_euclid(86_400) < today).then(|| name.clone()));
            } else if self.settings.config.expire_after.is_some_and(|keep| keep.0 < idle) {
                expired.push(name.clone());
            }
        }
        for name in expired {
            // One that is still running refuses.
            if self.delete(&name).is_ok() {
                tracing::info!(campaign = %name, "expired");
            }
        }
        for name in rested {
            let _ = self.resume(&name, "muster");
        }
    }

    fn record(&mut self, name: &Name, by: &str, what: String) {
        tracing::info!(campaign = %name, by, "{what}");
        let Some(campaign) = self.state.campaigns.get_mut(name) else { return };
        if campaign.history.len() >= LONGEST_HISTORY {
            // The first entry says who started it.
            campaign.history.remove(1);
        }
        campaign.history.push(Act { at: self.now.wall, by: by.to_owned(), what });
        campaign.active_at = self.now.wall;
    }
}
