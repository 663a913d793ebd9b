//! What follows a run's end: the task's result, another try, or the next model of the ladder.

use std::time::Duration;

use muster_proto::{
    backoff::Backoff,
    ids::RunId,
    learn::Made,
    message::{Earlier, Finish, Outcome},
    spec::Budget,
    status::Reason,
};

use crate::{
    core::Core,
    ledger::Bill,
    metrics,
    state::{End, Place, Prior, Suspended, TaskKey},
};

/// So that one short outage does not use up every retry.
pub fn retry_wait(earlier_retries: usize) -> Duration {
    Backoff::seconds(5, 320).wait(2 * earlier_retries as u32)
}

impl Core {
    pub fn finish(&mut self, Finish { hold, mut outcome }: Finish) -> bool {
        let Some(key) = self.held(&hold).map(|run| run.task.clone()) else { return false };
        self.inherit(&key, &mut outcome);
        let reason = outcome.failure.as_ref().map(|failure| failure.reason);
        let is_fault = reason.is_some_and(Reason::is_infrastructure);
        if is_fault && outcome.steps > 0 && self.wait_out_fault(&hold.run, outcome.steps) {
            metrics::run_ended(outcome.status(), reason);
            return true;
        }
        if self.learn_from(&hold.run, &outcome) {
            return true;
        }
        metrics::run_ended(outcome.status(), reason);
        // A run can end without a pin, if it fails just after choosing its profile.
        self.change_task(&key, |task| task.base_commit = task.base_commit.take().or(outcome.base_commit.clone()));
        if !self.try_again(&key, &outcome) {
            self.accept(&key, hold.run, outcome);
        }
        true
    }

    /// A run that went on from an earlier patch was made as that one was, besides what it added.
    fn inherit(&self, key: &TaskKey, outcome: &mut Outcome) {
        let task = &self.state.tasks[key];
        outcome.reusable &= task.made_before.is_none() && task.feedback.is_empty();
        let Some((made, before)) = outcome.made.as_mut().zip(task.made_before.as_ref()) else { return };
        // A script that ran again, and made something else, left nothing of that patch.
        if made.script.is_some() && task.redo.as_ref().is_some_and(|redo| redo.rerun.is_some()) {
            return;
        }
        *made = Made {
            by_agent: made.by_agent || before.by_agent,
            audited: made.audited,
            model: made.model.take().or(before.model.clone()),
            script: made.script.take().or(before.script.clone()),
            ..before.clone()
        };
    }

    /// Parks a run that has been paid for, to go on from its log. Returns false if its retries are used up.
    fn wait_out_fault(&mut self, id: &RunId, steps: u64) -> bool {
        let Some(run) = self.state.runs.get_mut(id) else { return false };
        let (key, has_advanced) = (run.task.clone(), steps > std::mem::replace(&mut run.steps_at_fault, steps));
        let retries = if has_advanced { 0 } else { self.state.tasks[&key].retries };
        if retries >= self.state.campaigns[&key.0].budget.retries {
            return false;
        }
        run.resumptions.retries += 1;
        self.release(id, Place::Parked);
        let next = self.now.wall + retry_wait(retries.into());
        self.change_task(&key, |task| (task.retries, task.not_before) = (retries + 1, Some(next)));
        true
    }

    /// Returns true if the task gets a new run: after a fault that cost nothing, or on a stronger model.
    fn try_again(&mut self, key: &TaskKey, outcome: &Outcome) -> bool {
        let (task, campaign) = (&self.state.tasks[key], &self.state.campaigns[&key.0]);
        let Some(reason) = outcome.failure.as_ref().map(|failure| failure.reason) else { return false };
        let retry = reason.is_infrastructure() && task.retries < campaign.budget.retries;
        let is_blameless = reason.status().is_good() || reason.is_infrastructure() || outcome.was_preparing;
        let agent_failed = outcome.steps > 0 && !is_blameless;
        let model_failed = matches!(reason, Reason::ContextOverflow | Reason::ModelRefused);
        let climb = (agent_failed || model_failed) && task.rung + 1 < campaign.models.len();
        if retry || climb {
            let (spent, now) = (self.retire_run(key), self.now.wall);
            self.ledger.add_to_forecast(&key.0, spent);
            self.change_task(key, |task| {
                task.forget_run();
                task.not_before = retry.then(|| now + retry_wait(task.retries.into()));
                task.retries += u8::from(retry);
                task.rung += usize::from(climb);
            });
        }
        retry || climb
    }

    /// Makes a run's outcome its task's result.
    fn accept(&mut self, key: &TaskKey, run: RunId, outcome: Outcome) {
        let reason = outcome.failure.as_ref().map(|failure| failure.reason);
        let is_cut_short = |reason: Reason| {
            let is_capped = matches!(reason, Reason::RunTokens | Reason::RunSteps | Reason::RunTime);
            is_capped || reason.is_infrastructure() || outcome.was_preparing
        };
        let (spent, suspended) = match outcome.steps > 0 && reason.is_some_and(is_cut_short) {
            true => self.suspend(key, &run),
            false => (self.retire_run(key), None),
        };
        self.ledger.add_to_forecast(&key.0, spent);
        if reason.is_none() {
            self.note_success(key, &run, &outcome);
        }
        if outcome.reusable && !self.was_rejected(key, &outcome.patch_digest) {
            let earlier = Earlier { scope: self.state.campaigns[&key.0].scope.clone(), run };
            self.state.verified.insert(outcome.fingerprint.clone(), earlier);
        }
        self.end_task(key, outcome, spent, suspended);
        if reason == Some(Reason::BaselineFailed) {
            self.judge_baselines(&key.0);
        } else if reason.is_some_and(|reason| !reason.status().is_good()) {
            self.judge_failures(&key.0);
        }
        self.conclude(&key.0);
    }

    fn note_success(&mut self, key: &TaskKey, run: &RunId, outcome: &Outcome) {
        let task = &self.state.tasks[key];
        let is_same =
            |prior: &&Prior| prior.patch_digest == outcome.patch_digest && prior.base_commit == task.base_commit;
        if let Some(before) = task.prior.as_ref().filter(is_same).map(|prior| prior.run.clone()) {
            self.carry_over_request(key, &before, run);
        }
        self.change_task(key, |task| {
            task.prior = None;
            task.feedback.meet(run, task.redo.as_ref().filter(|_| outcome.steps == 0).map(|redo| &redo.from));
        });
    }

    /// Takes a run out of the schedule, and leaves its account open. Gives what it has spent.
    fn suspend(&mut self, key: &TaskKey, id: &RunId) -> (Bill, Option<Box<Suspended>>) {
        self.release(id, Place::Parked);
        self.ledger.unrank(id);
        self.sightings.remove(id);
        let budget = self.state.campaigns[&key.0].budget.clone();
        let spent = self.ledger.runs.get(id).map(|account| account.spent).unwrap_or_default();
        (spent, self.state.runs.remove(id).map(|run| Box::new(Suspended { run, budget })))
    }

    /// Returns true if the task's failed run can go on from its log, and would not just meet the same cap.
    pub fn can_reopen(&self, key: &TaskKey, budget: &Budget) -> bool {
        let task = &self.state.tasks[key];
        let suspended = task.end.as_ref().and_then(|end| end.suspended.as_deref());
        task.failure().zip(suspended).is_some_and(|(failure, it)| has_room(failure.reason, &it.budget, budget))
    }

    /// Lets such a run go on. Returns false if the task has none.
    pub fn reopen(&mut self, key: &TaskKey) -> bool {
        let task = &self.state.tasks[key];
        let suspended = task
            .end
            .as_ref()
            .and_then(|end| end.suspended.as_deref())
            .filter(|_| self.can_reopen(key, &self.state.campaigns[&key.0].budget));
        let Some((id, mut run)) = task.run.clone().zip(suspended.map(|it| it.run.clone())) else { return false };
        run.resumptions.retries += 1;
        self.state.runs.insert(id, run);
        self.change_task(key, |task| (task.end, task.retries, task.not_before) = (None, 0, None));
        true
    }

    /// Gives a task its one result, once its run is retired or suspended.
    pub fn end_task(&mut self, key: &TaskKey, outcome: Outcome, spent: Bill, suspended: Option<Box<Suspended>>) {
        let end = End { at: self.now.wall, outcome, spent, suspended };
        self.change_task(key, |task| task.end = Some(end));
        self.offer_result(key);
        self.announce_task("task.finished", key);
    }
}

/// Returns false if a run ended at a cap that has not been raised since.
fn has_room(reason: Reason, then: &Budget, now: &Budget) -> bool {
    match reason {
        Reason::RunTokens => now.run_tokens > then.run_tokens,
        Reason::RunSteps => now.run_steps > then.run_steps,
        Reason::RunTime => now.run_time > then.run_time,
        _ => true,
    }
}
