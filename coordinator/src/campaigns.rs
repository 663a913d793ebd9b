//! Submitting a spec, and starting a task again.

use std::collections::HashSet;

use jiff::Timestamp;
use muster_proto::{
    api::Submitted,
    ids::{CampaignName, TaskId, unique},
    message::Redo,
    repo::Repo,
};

use crate::{
    core::{Core, Refusal},
    edits::{Effect, Revision},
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
    pub fn submit(
        &mut self,
        name: &CampaignName,
        mut spec: Admitted,
        others: Others,
        by: &str,
    ) -> Result<Submitted, Refusal> {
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
        self.store_campaign(name, &spec, others);

        let revision = Revision::new(&spec.fingerprints, &spec.models, &spec.budget, spec.fresh);
        let (mut added, mut restarted, mut verified_again, mut kept) = (0, 0, 0, 0);
        let keys: Vec<TaskKey> = spec.repos.iter().map(|(id, repo)| self.key_for(name, id, repo)).collect();
        for ((key, (_, repo)), after) in keys.iter().zip(spec.repos).zip(spec.after) {
            let task = &self.state.tasks[key];
            added += usize::from(task.inputs.is_none() && task.format_1_fingerprint.is_none());
            let (has_begun, has_ended) = (task.run.is_some(), task.end.is_some());
            match self.revise(key, &revision, repo) {
                Effect::Stands => kept += usize::from(has_ended),
                Effect::Resumes => {}
                Effect::VerifiesAgain => verified_again += 1,
                Effect::Retries | Effect::StartsOver => restarted += usize::from(has_begun),
            }
            self.list(key, after.into_iter().map(|place| keys[place].1).collect());
        }
        let listed: HashSet<u32> = keys.iter().map(|key| key.1).collect();
        let unlisted = self.state.tasks_of(name).filter(|(key, _)| others != Others::Keep && !listed.contains(&key.1));
        let (mut set_aside, mut set_aside_open) = (0, 0);
        for key in unlisted.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            let task = &self.state.tasks[&key];
            let is_current = others == Others::KeepResults
                && self.effect(&key, &revision, task.profile, &task.repo) == Effect::Stands;
            if is_current && (was_running || task.end.is_some()) {
                continue;
            }
            // The campaign's own view counts the unfinished tasks of this spec.
            if !is_current {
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
        if new_work {
            self.interrupt_distilling(name);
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
        Ok(Submitted {
            campaign: self.campaign_view(name)?,
            added,
            restarted,
            verified_again,
            kept,
            set_aside,
            set_aside_open,
        })
    }

    fn store_campaign(&mut self, name: &CampaignName, spec: &Admitted, others: Others) {
        let (old, before) = (
            self.state.campaigns.get(name).cloned(),
            self.fingerprints.insert(name.clone(), spec.fingerprints.clone()),
        );
        if old.as_ref().is_some_and(|old| old.models != spec.models) {
            // Their workers would go on calling the old model at the new one's price.
            self.park_runs(|run| run.task.0 == *name);
        }
        let makes_the_same = before.as_ref().is_some_and(|before| before.makes_the_same(&spec.fingerprints));
        self.state.campaigns.insert(name.clone(), revised(old.as_ref(), spec, others, makes_the_same, self.now.wall));
        if self.state.works.get(name) != Some(&spec.fingerprints.work) {
            self.state.works.insert(name.clone(), spec.fingerprints.work.clone());
        }
        if let Some((old, before)) = old.filter(|old| old.fingerprint != spec.fingerprint).zip(before) {
            self.follow_lists(name, (&before.work, &old.models), (&spec.fingerprints.work, &spec.models));
        }
    }

    fn key_for(&mut self, name: &CampaignName, id: &TaskId, repo: &Repo) -> TaskKey {
        if let Some(key) = self.keys.get(id) {
            return key.clone();
        }
        let key = (name.clone(), self.state.all_tasks_of(name).next_back().map_or(0, |(key, _)| key.1 + 1));
        self.state.tasks.insert(key.clone(), Task::new(id.clone(), repo.clone()));
        self.keys.insert(id.clone(), key.clone());
        key
    }

    fn list(&mut self, key: &TaskKey, after: Vec<u32>) {
        if !self.state.tasks[key].listed || self.state.tasks[key].after != after {
            self.change_task(key, |task| (task.listed, task.after) = (true, after));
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

    /// Drops a task's run or result, so that it starts from nothing but what people have said of it.
    pub fn restart(&mut self, key: &TaskKey, base: Base) {
        self.change_task(key, |task| (task.start_patch, task.redo, task.made_before) = (None, None, None));
        self.retry_task(key, base);
    }

    /// Gives a task a new run. A patch that it was going on from stays its start.
    pub fn retry_task(&mut self, key: &TaskKey, base: Base) {
        self.retire_run(key);
        self.learning.notes.remove(key);
        let task = &self.state.tasks[key];
        // Another commit may fit another profile. A kept patch stays under its own until a run finds that out.
        let is_open = base == Base::Latest && !task.has_earlier_patch();
        let inputs = if is_open { Some(self.fingerprints[&key.0].of(None, &task.repo)) } else { task.inputs };
        self.change_task(key, |task| {
            task.forget_run();
            (task.rung, task.retries, task.not_before, task.inputs) = (0, 0, None, inputs);
            task.retried = task.has_earlier_patch();
            task.profile.take_if(|_| is_open);
            task.base_commit.take_if(|_| base == Base::Latest);
        });
    }

    /// Starts a task again from the patch of its run `redo.from`.
    pub fn go_on_from(&mut self, key: &TaskKey, redo: Redo, base: Base) {
        self.change_task(key, |task| {
            let made = task.end.as_ref().and_then(|end| end.outcome.made.clone());
            (task.start_patch, task.redo, task.made_before) = (None, Some(redo), made.or(task.made_before.take()));
            // On another commit the script's changes have another digest.
            task.made_before.iter_mut().filter(|_| base == Base::Latest).for_each(|made| made.script = None);
        });
        self.retry_task(key, base);
    }

    /// The same for a run that has something to tell the agent, or a base that has moved.
    pub fn redo(&mut self, key: &TaskKey, redo: Redo, base: Base) -> Result<(), Refusal> {
        if redo.note.is_some() && !self.state.layers(key).has_agent() {
            return Err(Refusal::Conflict("the task has no `instruction`, so there is no agent to go back to".into()));
        }
        self.go_on_from(key, redo, base);
        Ok(())
    }
}

/// The campaign under `spec`. Its rollout lasts as long as it `makes_the_same` patches.
fn revised(old: Option<&Campaign>, spec: &Admitted, others: Others, makes_the_same: bool, now: Timestamp) -> Campaign {
    let same_work = old.filter(|old| old.fingerprint == spec.fingerprint);
    let keeps_unverified = others != Others::Drop && same_work.is_some_and(|old| old.unverified);
    let instruction = spec.fingerprints.work.instruction.as_deref().unwrap_or_default();
    let hints = old.iter().flat_map(|old| &old.hints).filter(|hint| !instruction.contains(*hint));
    Campaign {
        fingerprint: spec.fingerprint.clone(),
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
        hints: hints.cloned().collect(),
        rollout: match old.filter(|_| makes_the_same) {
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
