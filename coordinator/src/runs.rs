//! A run's life between workers: claimed, handed back, lost, finished.

use std::time::Duration;

use muster_proto::{
    bus::ACK_WAIT,
    ids::{Name, RunId},
    message::{
        Assignment, Charge, Claim, Claimed, Earlier, Finish, Heartbeat, Hold, Leave, Orders, Outcome, Pin, Pinned,
        Queued, Signal,
    },
    status::{Cause, Reason},
};

use crate::{
    core::{Core, Sighting},
    ledger::Bill,
    metrics,
    state::{End, Place, Run, Task, TaskKey},
};

const WORKER_SILENCE: Duration = Duration::from_secs(6);

/// So that one short outage does not use up every retry.
pub fn retry_wait(earlier_retries: usize) -> Duration {
    Duration::from_secs(5 << (2 * earlier_retries.min(3)))
}

impl Core {
    pub fn open_run(&mut self, run: Run) -> RunId {
        let id = RunId::generate();
        self.ledger.open_run(&run.task.0, id.clone());
        self.state.runs.insert(id.clone(), run);
        id
    }

    pub fn claim(&mut self, Claim { queued, worker, delivery }: Claim) -> Claimed {
        let Some(run) = self.state.runs.get(&queued.run).filter(|run| run.ticket == queued.ticket) else {
            return Claimed::Stale;
        };
        let key = run.task.clone();
        let held = Place::Held { worker, delivery };
        match &run.place {
            Place::Parked => return Claimed::Stale,
            Place::Held { delivery: latest, .. } if delivery < *latest => return Claimed::Superseded,
            place if *place == held => {}
            // NATS redelivers after an outage of its own, too.
            Place::Held { .. } if self.silence(&queued.run) < WORKER_SILENCE => return Claimed::Superseded,
            _ => {
                self.release(&queued.run, held);
                let now = self.now.wall;
                self.change_owner(&queued.run, |task| task.started_at = task.started_at.or(Some(now)));
            }
        }
        let (task, campaign) = (&self.state.tasks[&key], &self.state.campaigns[&key.0]);
        Claimed::Go(Box::new(Assignment {
            guidance: self.guidance(&queued.run),
            model: self.identity_of(&queued.run).cloned(),
            verdict: self.state.runs[&queued.run].verdict.clone(),
            start_patch: task.start_patch.clone(),
            redo: task.redo.clone(),
            hold: Hold { epoch: self.state.runs[&queued.run].epoch, run: queued.run },
            scope: campaign.scope.clone(),
            fingerprint: campaign.fingerprint.clone(),
            repo: task.repo.clone(),
            base_commit: task.base_commit.clone(),
            budget: campaign.budget.clone(),
            campaign: key.0,
        }))
    }

    /// The run, if `hold` is its current one.
    pub fn held(&self, hold: &Hold) -> Option<&Run> {
        self.state.runs.get(&hold.run).filter(|run| run.epoch == hold.epoch && matches!(run.place, Place::Held { .. }))
    }

    /// Whether the run may make no further call.
    pub fn is_unwanted(&self, run: &Run) -> bool {
        self.state.campaigns[&run.task.0].pause.is_some() || !self.state.tasks[&run.task].listed
    }

    /// Moves a run, and fences whoever held it.
    pub fn release(&mut self, id: &RunId, place: Place) {
        self.abandon_call(id);
        let Some(run) = self.state.runs.get_mut(id) else { return };
        run.epoch += 1;
        run.place = place;
        let key = run.task.clone();
        self.sightings.insert(id.clone(), Sighting { at: self.now.uptime, verifying: false });
        self.change_owner(id, |_| {});
        if !self.state.tasks[&key].listed {
            self.ledger.unrank(id);
        }
    }

    pub fn park_runs(&mut self, which: impl Fn(&Run) -> bool) {
        let chosen = self.state.runs.iter().filter(|(_, run)| which(run));
        for id in chosen.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.release(&id, Place::Parked);
        }
    }

    /// A distilling run is no task's own, and changes none.
    fn change_owner(&mut self, run: &RunId, change: impl FnOnce(&mut Task)) {
        match self.state.runs.get(run).filter(|run| !run.distils) {
            Some(run) => self.change_task(&run.task.clone(), change),
            None => self.reschedule = true,
        }
    }

    fn abandon_call(&mut self, run: &RunId) {
        self.ledger.charge_open(run);
        self.gates.values_mut().for_each(|gate| gate.leave(run, Charge::Unknown, &Signal::default()));
    }

    pub fn leave(&mut self, Leave { hold, pause, block }: Leave) -> bool {
        let Some(name) = self.held(&hold).map(|run| run.task.0.clone()) else { return false };
        self.release(&hold.run, Place::Parked);
        if let Some(block) = block
            && let Some(run) = self.state.runs.get_mut(&hold.run)
        {
            run.block = Some(block);
            self.ledger.unrank(&hold.run);
            let key = run.task.clone();
            self.announce_task("task.blocked", &key);
            self.conclude(&name);
        }
        if let Some(pause) = pause {
            self.pause(&name, pause);
        }
        true
    }

    pub fn finish(&mut self, Finish { hold, mut outcome }: Finish) -> bool {
        let Some(key) = self.held(&hold).map(|run| run.task.clone()) else { return false };
        if let Some((made, before)) = outcome.made.as_mut().zip(self.state.tasks[&key].made_before.as_ref()) {
            (made.by_agent, made.recipes) = (made.by_agent || before.by_agent, before.recipes.clone());
            outcome.reusable = false;
        }
        if self.learn_from(&hold.run, &outcome) {
            return true;
        }
        let (task, campaign) = (&self.state.tasks[&key], &self.state.campaigns[&key.0]);
        let reason = outcome.failure.as_ref().map(|failure| failure.reason);
        let retry = reason.is_some_and(Reason::is_infrastructure) && task.retries < campaign.budget.retries;
        let agent_failed =
            outcome.steps > 0 && !outcome.status().is_good() && !reason.is_some_and(Reason::is_infrastructure);
        let model_failed = matches!(reason, Some(Reason::ContextOverflow | Reason::ModelRefused));
        let climb = (agent_failed || model_failed) && task.rung + 1 < campaign.models.len();
        metrics::run_ended(outcome.status(), reason);
        // A run can end without a pin, if it fails just after choosing its profile.
        self.change_task(&key, |task| task.base_commit = task.base_commit.take().or(outcome.base_commit.clone()));
        let spent = self.retire_run(&key);
        self.ledger.add_to_forecast(&key.0, spent);
        if retry || climb {
            let now = self.now.wall;
            self.change_task(&key, |task| {
                task.forget_run();
                task.not_before = retry.then(|| now + retry_wait(task.retries.into()));
                task.retries += u8::from(retry);
                task.rung += usize::from(climb);
            });
            return true;
        }
        if outcome.reusable {
            let earlier = Earlier { scope: self.state.campaigns[&key.0].scope.clone(), run: hold.run };
            self.state.verified.insert(outcome.fingerprint.clone(), earlier);
        }
        self.end_task(&key, outcome, spent);
        if reason == Some(Reason::BaselineFailed) {
            self.judge_baselines(&key.0);
        } else if reason.is_some_and(|reason| !reason.status().is_good()) {
            self.judge_failures(&key.0);
        }
        self.conclude(&key.0);
        true
    }

    /// Gives a task its one result, once its run is retired.
    pub fn end_task(&mut self, key: &TaskKey, outcome: Outcome, spent: Bill) {
        let end = End { at: self.now.wall, outcome, spent };
        self.change_task(key, |task| task.end = Some(end));
        self.offer_result(key);
        self.announce_task("task.finished", key);
    }

    /// Closes the account of the task's unfinished run. Its worker is told at its next heartbeat.
    pub fn retire_run(&mut self, key: &TaskKey) -> Bill {
        let Some(run) = self.state.tasks[key].run.clone() else { return Bill::default() };
        let started = self.state.tasks[key].started_at.filter(|_| self.state.runs.contains_key(&run));
        let seconds = started.map_or(0.0, |start| self.now.wall.duration_since(start).as_secs_f64());
        let spent = self.close_run(&run);
        self.change_task(key, |task| {
            task.spent += spent;
            task.seconds += seconds;
        });
        spent
    }

    pub fn close_run(&mut self, run: &RunId) -> Bill {
        self.abandon_call(run);
        self.state.runs.remove(run);
        self.sightings.remove(run);
        self.ledger.close_run(run)
    }

    /// Notes the end of a campaign, if this is it.
    pub fn conclude(&mut self, name: &Name) {
        if self.is_over(name) {
            let now = self.now.wall;
            self.change_campaign(name, |campaign| campaign.active_at = now);
            self.announce_campaign("campaign.finished", name);
        }
    }

    pub fn heartbeat(&mut self, Heartbeat { worker, holds, verifying, gone }: Heartbeat) -> Orders {
        let mut orders = Orders::default();
        for hold in holds {
            let Some(run) = self.held(&hold) else {
                orders.abandon.push(hold);
                continue;
            };
            let (key, verifying) = (run.task.clone(), verifying.contains(&hold.run));
            // Under any other pause a run goes on up to its next call, since it may need none.
            let cause = self.state.campaigns[&key.0].pause.as_ref().map(|pause| pause.cause);
            if matches!(cause, Some(Cause::Requested | Cause::Setup)) || !self.state.tasks[&key].listed {
                orders.hand_back.push(hold.clone());
            }
            let before = self.sightings.insert(hold.run, Sighting { at: self.now.uptime, verifying });
            if before.is_some_and(|before| before.verifying != verifying) {
                self.change_task(&key, |_| {});
            }
        }
        match gone {
            true => self.workers.remove(&worker.id),
            false => self.workers.insert(worker.id.clone(), (worker, self.now.uptime)),
        };
        self.reschedule = true;
        orders
    }

    fn silence(&self, run: &RunId) -> Duration {
        self.now.uptime
            - self.sightings.get(run).map_or(Duration::ZERO, |sighting| sighting.at).max(self.listening_since)
    }

    /// A task keeps the commit that it first fetched.
    pub fn pin(&mut self, Pin { hold, base_commit, profile, fingerprint }: Pin) -> Pinned {
        let key = match self.held(&hold) {
            None => return Pinned::Superseded,
            Some(run) if run.distils => return Pinned::Yes { equal: None },
            Some(run) => run.task.clone(),
        };
        let own = self.state.campaigns[&key.0].fingerprint_for(profile, &self.state.tasks[&key].repo);
        self.change_task(&key, |task| {
            task.base_commit.get_or_insert(base_commit);
            (task.profile, task.fingerprint) = (profile, own);
        });
        Pinned::Yes {
            equal: self.state.verified.get(&fingerprint).filter(|_| !self.state.tasks[&key].retried).cloned(),
        }
    }

    /// Takes runs from silent workers, and makes sure that each queued run has its message.
    pub fn sweep_runs(&mut self) {
        let now = self.now.uptime;
        self.workers.retain(|_, (_, seen)| now - *seen < WORKER_SILENCE);
        let silent =
            self.state.runs.iter().filter(|(id, run)| run.place != Place::Parked && self.silence(id) > ACK_WAIT);
        for (id, run) in silent.map(|(id, run)| (id.clone(), run.clone())).collect::<Vec<_>>() {
            if self.is_unwanted(&run) {
                self.release(&id, Place::Parked);
            } else {
                self.release(&id, Place::Queued);
                self.to_queue.push(Queued { run: id, ticket: run.ticket });
            }
        }
    }
}
