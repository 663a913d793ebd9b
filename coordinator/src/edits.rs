//! What an edited spec means for a task that has begun: its result stands, is verified again, or is made again.

use muster_proto::{
    api::Edit,
    ids::CampaignName,
    learn::Made,
    message::{Redo, Rerun},
    model::Identity,
    phase::Phase,
    repo::Repo,
    spec::Budget,
    status::{Reason, Status},
    task_spec::TaskSpec,
};

use crate::{
    campaigns::Base,
    core::Core,
    fingerprint::{Fingerprints, Inputs},
    ledger::Bill,
    migrate::Format1,
    policy::Admitted,
    state::{Place, Prior, Run, Task, TaskKey},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Stands,
    /// Its run goes on from its log.
    Resumes,
    /// Its patch is verified again. The agent goes on from one that now fails.
    VerifiesAgain,
    /// It has no finished patch of its own, and gets a new run. One that it was going on from is kept.
    Retries,
    /// It is another piece of work, and starts from its ref as it is now.
    StartsOver,
}

/// The spec that tasks are held against.
pub struct Revision<'a> {
    pub fingerprints: &'a Fingerprints,
    /// For a sample, which measures the models: another model's result is no result.
    pub is_sample: bool,
    /// Made when a task needs it.
    format_1: std::cell::OnceCell<Format1>,
    models: &'a [Identity],
    budget: &'a Budget,
}

impl<'a> Revision<'a> {
    pub fn new(fingerprints: &'a Fingerprints, models: &'a [Identity], budget: &'a Budget, is_sample: bool) -> Self {
        Self { fingerprints, is_sample, models, budget, format_1: Default::default() }
    }

    /// What the task has run under, if that is known, and what it is to run under.
    fn compare(&self, task: &Task, profile: Option<usize>, repo: &Repo) -> (Option<Inputs>, Inputs) {
        let now = self.fingerprints.of(profile, repo);
        let is_same = |stored: &String| {
            *stored
                == self.format_1.get_or_init(|| Format1::new(&self.fingerprints.work, self.models)).of(profile, repo)
        };
        match task.inputs {
            // Until a run has found its profile, it keeps its change if any profile asks for that.
            Some(before) if now.change.is_none() && !self.fingerprints.may_ask_for(before, repo) => (Some(before), now),
            Some(before) => (Some(before), now.or(before)),
            None => (task.format_1_fingerprint.as_ref().is_some_and(is_same).then_some(now), now),
        }
    }
}

fn differs<T: PartialEq>(before: Option<T>, now: Option<T>) -> bool {
    before.is_some() && before != now
}

impl Core {
    /// What submitting `spec` would do. Nothing is changed.
    pub fn foresee(&self, name: &CampaignName, spec: &Admitted) -> Edit {
        let revision = Revision::new(&spec.fingerprints, &spec.models, &spec.budget, spec.fresh);
        let (mut edit, mut spent) = (Edit::default(), Bill::default());
        for (key, repo) in spec.repos.iter().filter_map(|(id, repo)| Some((self.keys.get(id)?, repo))) {
            let task = &self.state.tasks[key];
            let profile = moved_profile(task, &self.state.works[name], &spec.fingerprints.work);
            match self.effect(key, &revision, profile, repo) {
                _ if task.run.is_none() => {}
                Effect::Stands => edit.kept += usize::from(task.end.is_some()),
                Effect::Resumes => edit.resumed += 1,
                Effect::VerifiesAgain => edit.verified_again += 1,
                Effect::Retries | Effect::StartsOver => {
                    edit.restarted += 1;
                    edit.discarded += usize::from(self.status(name, task) == Status::Success);
                    spent += self.spent_in_all(task);
                }
            }
        }
        Edit { tokens: spent.tokens(), cost_usd: spent.cost(), ..edit }
    }

    /// `profile` is the task's under the revision.
    pub fn effect(&self, key: &TaskKey, revision: &Revision, profile: Option<usize>, repo: &Repo) -> Effect {
        let task = &self.state.tasks[key];
        let (Some(before), now) = revision.compare(task, profile, repo) else { return Effect::StartsOver };
        let is_good = task.end.as_ref().is_some_and(|end| end.outcome.status().is_good());
        let has_script = !revision.fingerprints.work.layers(profile, repo).commands(Phase::Script).is_empty();
        if differs(before.change, now.change) || (revision.is_sample && before.means != now.means) {
            Effect::StartsOver
        } else if before == now || (is_good && before == Inputs { means: before.means, ..now }) {
            Effect::Stands
        } else if self.can_resume(key, revision.budget) && !(has_script && differs(before.environment, now.environment))
        {
            Effect::Resumes
        } else if has_finished_patch(task) {
            Effect::VerifiesAgain
        } else {
            Effect::Retries
        }
    }

    fn can_resume(&self, key: &TaskKey, budget: &Budget) -> bool {
        let (task, account) =
            (&self.state.tasks[key], self.state.tasks[key].run.as_ref().and_then(|run| self.ledger.runs.get(run)));
        account.is_some_and(|account| account.spent.tokens() > 0)
            && (task.end.is_none() || self.can_reopen(key, budget))
    }

    /// Brings a task under the revision, as the entry `repo`.
    pub fn revise(&mut self, key: &TaskKey, revision: &Revision, repo: Repo) -> Effect {
        let task = &self.state.tasks[key];
        let effect = self.effect(key, revision, task.profile, &repo);
        let (before, now) = revision.compare(task, task.profile, &repo);
        if effect == Effect::Stands && task.inputs == Some(now) && task.repo == repo {
            return effect;
        }
        let rejected = self.is_rejected(key);
        self.change_task(key, |task| (task.repo, task.inputs, task.format_1_fingerprint) = (repo, Some(now), None));
        match (effect, before) {
            (Effect::Stands, _) => {}
            (Effect::Resumes, Some(before)) => {
                self.resume_run(key);
                self.tighten_redo(key, before, now);
            }
            (Effect::VerifiesAgain, Some(before)) => self.verify_again(key, before, now, rejected),
            (Effect::Retries, Some(before)) => {
                self.retry_task(
                    key,
                    if self.state.tasks[key].has_earlier_patch() { Base::Pinned } else { Base::Latest },
                );
                self.tighten_redo(key, before, now);
            }
            _ => {
                self.restart(key, Base::Latest);
                self.change_task(key, |task| {
                    (task.spent, task.seconds, task.prior, task.retried) =
                        (Bill::default(), 0.0, None, revision.is_sample);
                });
            }
        }
        effect
    }

    fn resume_run(&mut self, key: &TaskKey) {
        self.reopen(key);
        let Some(id) = self.state.tasks[key].run.clone() else { return };
        self.release(&id, Place::Parked);
        if let Some(run) = self.state.runs.get_mut(&id) {
            run.resumptions.edits += 1;
            // The run asks again if it still must.
            run.block = None;
        }
    }

    fn verify_again(&mut self, key: &TaskKey, before: Inputs, now: Inputs, is_rejected: bool) {
        let task = &self.state.tasks[key];
        let (Some(from), Some(end)) = (task.run.clone(), &task.end) else { return };
        let (made, is_success) = (end.outcome.made.clone().unwrap_or_default(), end.outcome.failure.is_none());
        let prior = is_success.then(|| Prior {
            run: from.clone(),
            patch_digest: end.outcome.patch_digest.clone(),
            base_commit: task.base_commit.clone(),
        });
        let (prior, models) = (prior.or(task.prior.clone()), &self.state.campaigns[&key.0].models);
        // A model that has failed gives way, if the ladder has grown.
        let has_failed = end.outcome.steps > 0 && !is_success && models.get(task.rung) == made.model.as_ref();
        let rung = (task.rung + usize::from(has_failed)).min(models.len().saturating_sub(1));
        let is_rejected = is_rejected || (!is_success && task.redo.as_ref().is_some_and(|redo| redo.is_rejected));
        if differs(before.environment, now.environment) && !made.is_paid_for() && !made.recipes.is_empty() {
            self.restart(key, Base::Pinned);
        } else {
            let note = self.learning.notes.get(key).cloned();
            self.go_on_from(key, Redo { is_cleared: is_success, is_rejected, ..Redo::new(from, None) }, Base::Pinned);
            if let Some(note) = note {
                self.learning.notes.insert(key.clone(), note);
            }
            self.tighten_redo(key, before, now);
            self.change_task(key, |task| task.rung = rung);
        }
        self.change_task(key, |task| task.prior = prior);
    }

    /// What has changed applies again to the patch that the task goes on from.
    fn tighten_redo(&mut self, key: &TaskKey, before: Inputs, now: Inputs) {
        let has_script = !self.state.layers(key).commands(Phase::Script).is_empty();
        self.change_task(key, |task| {
            let (Some(redo), made) = (&mut task.redo, task.made_before.clone().unwrap_or_default()) else { return };
            redo.is_cleared &= before.guards == now.guards;
            if has_script && !made.by_person && differs(before.environment, now.environment) {
                let unknown = if made.by_agent { Rerun::IfContained } else { Rerun::Never };
                redo.rerun = Some(made.script.map_or(unknown, Rerun::IfSame));
            }
        });
    }

    /// Keeps each task, listed or not, with its profile and its model, wherever the new spec has those.
    pub fn follow_lists(
        &mut self,
        name: &CampaignName,
        before: (&TaskSpec, &[Identity]),
        now: (&TaskSpec, &[Identity]),
    ) {
        for key in self.state.all_tasks_of(name).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            let task = &self.state.tasks[&key];
            let is_same = |model: &Identity| {
                before.1.get(task.rung).is_some_and(|it| (it.api, &it.model) == (model.api, &model.model))
            };
            let has_begun = task.run.is_some() || task.rung > 0;
            let (profile, rung) =
                (moved_profile(task, before.0, now.0), now.1.iter().position(is_same).filter(|_| has_begun));
            let loses_model = has_begun && rung.is_none() && !before.1.is_empty();
            if (profile, rung.unwrap_or(0)) != (task.profile, task.rung) {
                self.change_task(&key, |task| (task.profile, task.rung) = (profile, rung.unwrap_or(0)));
            }
            if loses_model {
                self.change_unfinished_run(&key, |run| {
                    run.resumptions.edits += 1;
                    run.resumptions.models += 1;
                });
            }
        }
    }

    fn change_unfinished_run(&mut self, key: &TaskKey, change: impl FnOnce(&mut Run)) {
        let task = &self.state.tasks[key];
        if task.end.as_ref().is_some_and(|end| end.suspended.is_some()) {
            self.change_task(key, |task| {
                if let Some(suspended) = task.end.as_mut().and_then(|end| end.suspended.as_mut()) {
                    change(&mut suspended.run);
                }
            });
        } else if let Some(run) = task.run.as_ref().and_then(|run| self.state.runs.get_mut(run)) {
            change(run);
        }
    }
}

/// The place in `now` of the task's profile. Nothing if that is gone, since only a run can find the next.
fn moved_profile(task: &Task, before: &TaskSpec, now: &TaskSpec) -> Option<usize> {
    // A task that was set aside in format 1 has the place that it had in its own spec.
    if task.inputs.is_none() {
        return task.profile;
    }
    match before.profiles.get(task.profile?) {
        Some(profile) => now.profiles.iter().position(|it| it.if_file == profile.if_file),
        None => (!now.profiles.is_empty() && now.stands_alone(&task.repo)).then_some(now.profiles.len()),
    }
}

/// Returns true for a success, and for a paid patch that its maker called done. Half a change may pass weak checks.
fn has_finished_patch(task: &Task) -> bool {
    let Some(outcome) = task.end.as_ref().map(|end| &end.outcome) else { return false };
    let is_paid_for = outcome.made.as_ref().is_some_and(Made::is_paid_for);
    match outcome.failure.as_ref().map(|failure| failure.reason) {
        None => true,
        Some(Reason::NoChange) => is_paid_for,
        Some(Reason::VerifyFailed | Reason::PhaseTimeout | Reason::SetupAltersPatch) => {
            is_paid_for && outcome.files_changed > 0 && !outcome.was_preparing
        }
        Some(_) => false,
    }
}
