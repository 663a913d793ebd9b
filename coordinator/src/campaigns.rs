//! Submitting a spec: which tasks are new, which stand, and which start again.

use std::{collections::HashSet, sync::Arc};

use muster_proto::{
    api::Submitted,
    ids::{Name, TaskId, unique},
    message::Redo,
    price::Spend,
    repo::Repo,
};

use crate::{
    core::{Core, Refusal},
    policy::Admitted,
    state::{Campaign, Place, Task, TaskKey},
};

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
        let Admitted {
            work,
            fingerprint,
            profiles,
            unverified,
            pull_request,
            learn,
            waves,
            fresh,
            models,
            budget,
            repos,
            after,
        } = spec;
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
        let unchecked_before = old.as_ref().is_some_and(|old| old.unverified == Some(true));
        let same_work = old.as_ref().filter(|_| !new_work);
        let campaign = Campaign {
            hints: same_work.map(|old| old.hints.clone()).unwrap_or_default(),
            wave: same_work.map_or(0, |old| old.wave),
            wave_waits: same_work.is_some_and(|old| old.wave_waits && old.waves == waves),
            waves_from: same_work.map_or(Some(self.now.wall), |old| old.waves_from),
            judged_from: same_work.and_then(|old| old.judged_from),
            learn,
            waves,
            profiles,
            unverified: Some(unverified || (others != Others::Drop && !new_work && unchecked_before)),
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
        self.state.campaigns.insert(name.clone(), campaign.clone());
        if new_work {
            self.state.works.insert(name.clone(), Arc::new(work));
        }

        let (mut added, mut restarted, mut kept) = (0, 0, 0);
        let keys: Vec<TaskKey> = repos.iter().map(|(id, repo)| self.key_for(name, id, repo)).collect();
        for ((key, (_, repo)), after) in keys.iter().zip(repos).zip(after) {
            let task = &self.state.tasks[key];
            let after: Vec<u32> = after.into_iter().map(|place| keys[place].1).collect();
            if task.fingerprint != campaign.fingerprint_for(task.profile, &repo) {
                added += usize::from(task.fingerprint.is_empty());
                restarted += usize::from(task.run.is_some());
                // Another spec is another piece of work, and starts from the ref as it is now.
                self.restart(key, true);
                self.change_task(key, |task| (task.spent, task.seconds, task.retried) = (Spend::default(), 0.0, fresh));
            } else if task.end.is_some() {
                kept += 1;
            }
            let task = &self.state.tasks[key];
            let fingerprint = campaign.fingerprint_for(task.profile, &repo);
            if !task.listed || task.repo != repo || task.after != after || task.fingerprint != fingerprint {
                self.change_task(key, |task| {
                    (task.listed, task.repo, task.after, task.fingerprint) = (true, repo, after, fingerprint);
                });
            }
        }
        let listed: HashSet<u32> = keys.iter().map(|key| key.1).collect();
        let stays = |task: &Task| match others {
            Others::Drop => false,
            Others::KeepResults => {
                (is_running || task.end.is_some())
                    && task.fingerprint == campaign.fingerprint_for(task.profile, &task.repo)
            }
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
        self.review_distilling(name);
        self.configure_publishing(name, pull_request);
        if new_work {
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
            profile: None,
            rung: 0,
            retries: 0,
            not_before: None,
            retried: false,
            start_patch: None,
            redo: None,
            made_before: None,
            spent: Spend::default(),
            seconds: 0.0,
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
    pub fn restart(&mut self, key: &TaskKey, unpin: bool) {
        self.retire_run(key, false);
        self.learning.notes.remove(key);
        let task = &self.state.tasks[key];
        let profile = task.profile.filter(|_| !unpin);
        let fingerprint = self.state.campaigns[&key.0].fingerprint_for(profile, &task.repo);
        self.change_task(key, |task| {
            task.forget_run();
            (task.rung, task.retries, task.not_before) = (0, 0, None);
            (task.retried, task.start_patch, task.redo, task.made_before) = (false, None, None, None);
            (task.profile, task.fingerprint) = (profile, fingerprint);
            task.base_commit.take_if(|_| unpin);
        });
    }

    /// Starts a task again from the patch of its run `redo.from`; with `latest`, on its ref as it is now.
    pub fn redo(&mut self, key: &TaskKey, redo: Redo, latest: bool) -> Result<(), Refusal> {
        if redo.note.is_some() && !self.state.layers(key).has_agent() {
            return Err(Refusal::Conflict("the task has no `instruction`, so there is no agent to go back to".into()));
        }
        let task = &self.state.tasks[key];
        let made = task.end.as_ref().and_then(|end| end.outcome.made.clone()).or(task.made_before.clone());
        self.restart(key, latest);
        self.change_task(key, |task| (task.retried, task.redo, task.made_before) = (true, Some(redo), made));
        Ok(())
    }
}
