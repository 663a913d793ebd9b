//! A run's life between workers: claimed, handed back, lost, closed.

use std::time::Duration;

use muster_bus::ACK_WAIT;
use muster_proto::{
    ids::{CampaignName, RunId},
    message::{Assignment, Charge, Claim, Claimed, Heartbeat, Leave, Orders, Pin, Pinned, Queued, RunLease, Signal},
    status::Cause,
};

use crate::{
    core::{Core, Liveness},
    edits::Revision,
    ledger::Bill,
    state::{Campaign, Place, Run, Task, TaskKey},
};

const WORKER_SILENCE: Duration = Duration::from_secs(6);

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
            resumptions: self.state.runs[&queued.run].resumptions,
            start_patch: task.start_patch.clone(),
            redo: task.redo.clone(),
            hold: RunLease { epoch: self.state.runs[&queued.run].epoch, run: queued.run },
            scope: campaign.scope.clone(),
            fingerprint: campaign.fingerprint.clone(),
            repo: task.repo.clone(),
            base_commit: task.base_commit.clone(),
            budget: campaign.budget.clone(),
            campaign: key.0,
        }))
    }

    /// The run, if `hold` is its current one.
    pub fn held(&self, hold: &RunLease) -> Option<&Run> {
        self.state.runs.get(&hold.run).filter(|run| run.epoch == hold.epoch && matches!(run.place, Place::Held { .. }))
    }

    /// Whether the run may make no further call.
    pub fn is_unwanted(&self, run: &Run) -> bool {
        self.state.campaigns[&run.task.0].pause.is_some() || !self.state.tasks[&run.task].listed
    }

    /// Moves a run, and fences whoever held it.
    pub fn release(&mut self, id: &RunId, place: Place) {
        self.abandon_call(id);
        self.count_time(id);
        let Some(run) = self.state.runs.get_mut(id) else { return };
        run.epoch += 1;
        run.place = place;
        let key = run.task.clone();
        self.sightings.insert(id.clone(), Liveness::new(self.now.uptime));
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

    /// Adds the time since a worker took the run to its task's. A wait in the queue or for a person is not work.
    fn count_time(&mut self, id: &RunId) {
        let is_held = self.state.runs.get(id).is_some_and(|run| matches!(run.place, Place::Held { .. }));
        let Some(seen) = self.sightings.get(id).filter(|_| is_held) else { return };
        let until = if self.now.uptime - seen.at < WORKER_SILENCE { self.now.uptime } else { seen.at };
        let seconds = (until - seen.since).as_secs_f64();
        self.change_owner(id, |task| task.seconds += seconds);
    }

    fn abandon_call(&mut self, run: &RunId) {
        self.ledger.charge_open(run);
        self.limiters.values_mut().for_each(|limiter| limiter.leave(run, Charge::Unknown, &Signal::default()));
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

    /// Closes the account of the task's unfinished run. Its worker is told at its next heartbeat.
    pub fn retire_run(&mut self, key: &TaskKey) -> Bill {
        let Some(run) = self.state.tasks[key].run.clone() else { return Bill::default() };
        self.count_time(&run);
        let spent = self.close_run(&run);
        self.change_task(key, |task| task.spent += spent);
        spent
    }

    pub fn close_run(&mut self, run: &RunId) -> Bill {
        self.abandon_call(run);
        self.state.runs.remove(run);
        self.sightings.remove(run);
        self.ledger.close_run(run)
    }

    /// Notes the end of a campaign, if this is it.
    pub fn conclude(&mut self, name: &CampaignName) {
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
            let seen = self.sightings.entry(hold.run).or_insert(Liveness::new(self.now.uptime));
            seen.at = self.now.uptime;
            if std::mem::replace(&mut seen.verifying, verifying) != verifying {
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
        // It was set aside, and its worker may have an earlier spec than the one that it would be pinned under.
        if !self.state.tasks[&key].listed {
            self.release(&hold.run, Place::Parked);
            return Pinned::Superseded;
        }
        let (fingerprints, task) = (self.fingerprints[&key.0].clone(), &self.state.tasks[&key]);
        let (inputs, repo) = (fingerprints.of(profile, &task.repo), task.repo.clone());
        let has_a_past = task.has_earlier_patch() || self.state.runs[&hold.run].resumptions.edits > 0;
        let is_other_work = task.inputs.is_some_and(|it| {
            it.change.is_some() && (it.change, it.environment) != (inputs.change, inputs.environment)
        });
        self.change_task(&key, |task| {
            task.base_commit.get_or_insert(base_commit);
            task.profile = profile;
        });
        // It fits another profile than the one that its patch was made under.
        if has_a_past && is_other_work {
            let Campaign { models, budget, .. } = self.state.campaigns[&key.0].clone();
            self.revise(&key, &Revision::new(&fingerprints, &models, &budget, false), repo);
            return Pinned::Superseded;
        }
        self.change_task(&key, |task| task.inputs = Some(inputs));
        let task = &self.state.tasks[&key];
        let equal = self.state.verified.get(&fingerprint).filter(|_| !task.retried && task.feedback.is_empty());
        Pinned::Yes { equal: equal.cloned() }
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
