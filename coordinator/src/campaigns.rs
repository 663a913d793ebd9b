//! Submitting a spec: which tasks are new, which stand, and which start again.

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use muster_proto::{
    api::Submitted,
    ids::{Name, TaskId, unique},
    message::Redo,
    repo::Repo,
};

use crate::{
    core::{Core, Refusal},
    ledger::Bill,
    policy::Admitted,
    state::{Campaign, Place, Rollout, Task, TaskKey},
};

/// What a submission means for the tasks that it does not list.
#[derive(Clone, Copy, PartialEq)]
pub enum Others {
    Drop,
    KeepResults,
    /// It only adds tasks, so a campaign that exists also keeps its settings.
    Keep,
}

/// The commit on which a task starts again.
#[derive(Clone, Copy, PartialEq)]
pub enum Base {
    Pinned,
    /// Its ref as it is now.
    Latest,
}

impl Core {
    /// Makes or updates a campaign, and lets it run. The same spec again changes nothing.
    pub fn submit(&mut self, name: &Name, mut spec: Admitted, others: Others, by: &str) -> Result<Submitted, Refusal> {
        let old = self.state.campaigns.get(name);
        let new_work = old.is_none_or(|old| old.fingerprint != spec.fingerprint);
        let new_budget = old.is_none_or(|old| old.budget != spec.budget);
        let only_adds = others == Others::Keep && old.is_some();
        if let Some(old) = old.filter(|_| only_adds) {
            let differences = [
                (new_work || old.models != spec.models, "spec"),
                (new_budget, "budget"),
                (spec.learn.is_some() && spec.learn != old.learn, "`learn`"),
                (spec.waves.is_some() && spec.waves != old.waves, "`waves`"),
                (
                    spec.pull_request.as_ref().is_some_and(|it| *it != *self.publishing.settings_of(name)),
                    "`pull_request`",
                ),
            ];
            if let Some((_, what)) = differences.into_iter().find(|(differs, _)| *differs) {
                return Err(Refusal::Conflict(format!("the campaign `{name}` has another {what}")));
            }
            (spec.learn, spec.waves) = (old.learn.clone(), old.waves.clone());
        }
        let was_running = old.is_some_and(|old| old.pause.is_none());
        if old.is_some_and(|old| old.models != spec.models) {
            // Their workers would go on calling the old model at the new one's price.
            self.park_runs(|run| run.task.0 == *name);
        }
        let campaign = revise(self.state.campaigns.get(name), &spec, others, self.now.wall);
        self.state.campaigns.insert(name.clone(), campaign.clone());
        if new_work {
            self.state.works.insert(name.clone(), Arc::new(spec.work));
        }

        let (mut added, mut restarted, mut kept) = (0, 0, 0);
        let keys: Vec<TaskKey> = spec.repos.iter().map(|(id, repo)| self.key_for(name, id, repo)).collect();
        for ((key, (_, repo)), after) in keys.iter().zip(spec.repos).zip(spec.after) {
            let task = &self.state.tasks[key];
            if task.fingerprint != campaign.fingerprint_for(task.profile, &repo) {
                added += usize::from(task.fingerprint.is_empty());
                restarted += usize::from(task.run.is_some());
                // Another spec is another piece of work, and starts from the ref as it is now.
                self.restart(key, Base::Latest);
                self.change_task(key, |task| {
                    (task.spent, task.seconds, task.retried) = (Bill::default(), 0.0, spec.fresh);
                });
            } else if task.end.is_some() {
                kept += 1;
            }
            self.list(key, repo, after.into_iter().map(|place| keys[place].1).collect());
        }
        let listed: HashSet<u32> = keys.iter().map(|key| key.1).collect();
        let is_current = |task: &Task| task.fingerprint == campaign.fingerprint_for(task.profile, &task.repo);
        let stays = |task: &Task| match others {
            Others::Drop => false,
            Others::KeepResults => (was_running || task.end.is_some()) && is_current(task),
            Others::Keep => true,
        };
        let dropped = self.state.tasks_of(name).filter(|(key, task)| !listed.contains(&key.1) && !stays(task));
        let (mut set_aside, mut set_aside_open) = (0, 0);
        for key in dropped.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            // The campaign's own view counts the unfinished tasks of this spec.
            if others == Others::Drop || !is_current(&self.state.tasks[&key]) {
                set_aside += 1;
                set_aside_open += usize::from(self.has_open_request(&key));
            }
            self.unlist(&key);
        }

        if new_work || new_budget || added > 0 {
            self.record(name, by, format!("submitted {} under spec {}", self.describe(&keys), &spec.fingerprint[..8]));
        }
        if others != Others::Keep {
            self.resume(name, by)?;
        }
        self.review_distilling(name);
        if !only_adds {
            self.configure_publishing(name, spec.pull_request);
        }
        let offered = if only_adds { keys } else { self.state.tasks_of(name).map(|(key, _)| key.clone()).collect() };
        self.offer_results(name, &offered);
        if new_work {
            self.ledger.forget_forecast(name);
            // Only now, since resuming accepts the old spec's baselines.
            self.change_campaign(name, |campaign| campaign.baselines_accepted = false);
        }
        Ok(Submitted { campaign: self.campaign_view(name)?, added, restarted, kept, set_aside, set_aside_open })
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
            spent: Bill::default(),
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

    fn list(&mut self, key: &TaskKey, repo: Repo, after: Vec<u32>) {
        let task = &self.state.tasks[key];
        let fingerprint = self.state.campaigns[&key.0].fingerprint_for(task.profile, &repo);
        if !task.listed || task.repo != repo || task.after != after || task.fingerprint != fingerprint {
            self.change_task(key, |task| {
                (task.listed, task.repo, task.after, task.fingerprint) = (true, repo, after, fingerprint);
            });
        }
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
    pub fn restart(&mut self, key: &TaskKey, base: Base) {
        self.retire_run(key);
        self.learning.notes.remove(key);
        let task = &self.state.tasks[key];
        let profile = task.profile.filter(|_| base == Base::Pinned);
        let fingerprint = self.state.campaigns[&key.0].fingerprint_for(profile, &task.repo);
        self.change_task(key, |task| {
            task.forget_run();
            (task.rung, task.retries, task.not_before) = (0, 0, None);
            (task.retried, task.start_patch, task.redo, task.made_before) = (false, None, None, None);
            (task.profile, task.fingerprint) = (profile, fingerprint);
            task.base_commit.take_if(|_| base == Base::Latest);
        });
    }

    /// Starts a task again from the patch of its run `redo.from`; with `latest`, on its ref as it is now.
    pub fn redo(&mut self, key: &TaskKey, redo: Redo, latest: bool) -> Result<(), Refusal> {
        if redo.note.is_some() && !self.state.layers(key).has_agent() {
            return Err(Refusal::Conflict("the task has no `instruction`, so there is no agent to go back to".into()));
        }
        let task = &self.state.tasks[key];
        let made = task.end.as_ref().and_then(|end| end.outcome.made.clone()).or(task.made_before.clone());
        self.restart(key, if latest { Base::Latest } else { Base::Pinned });
        self.change_task(key, |task| (task.retried, task.redo, task.made_before) = (true, Some(redo), made));
        Ok(())
    }
}

/// The campaign under `spec`. Its hints and its rollout last as long as its work is the same.
fn revise(old: Option<&Campaign>, spec: &Admitted, others: Others, now: Timestamp) -> Campaign {
    let same_work = old.filter(|old| old.fingerprint == spec.fingerprint);
    let keeps_unverified = others != Others::Drop && same_work.is_some_and(|old| old.unverified);
    Campaign {
        fingerprint: spec.fingerprint.clone(),
        profiles: spec.profiles.clone(),
        models: spec.models.clone(),
        budget: spec.budget.clone(),
        learn: spec.learn.clone(),
        waves: spec.waves.clone(),
        unverified: spec.unverified || keeps_unverified,
        partial: match others {
            Others::Drop => false,
            Others::KeepResults => true,
            Others::Keep => old.is_some_and(|old| old.partial),
        },
        hints: same_work.map(|old| old.hints.clone()).unwrap_or_default(),
        rollout: match same_work {
            Some(old) => Rollout { waits: old.rollout.waits && old.waves == spec.waves, ..old.rollout },
            None => Rollout::new(now),
        },
        scope: old.map_or_else(unique, |old| old.scope.clone()),
        pause: old.and_then(|old| old.pause.clone()),
        baselines_accepted: old.is_some_and(|old| old.baselines_accepted),
        history: old.map(|old| old.history.clone()).unwrap_or_default(),
        created_at: old.map_or(now, |old| old.created_at),
        active_at: now,
    }
}
