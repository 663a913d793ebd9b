//! Decides which runs go on the queue. It holds no more than the fleet has free slots for, so a
//! new campaign waits for one slot and not for a backlog.

mod rollout;

use std::collections::VecDeque;

use muster_proto::{
    ids::{CampaignName, RunId},
    message::Queued,
};

use crate::{
    core::{Core, Liveness},
    state::{Place, Run, Task, TaskKey},
};

/// What one campaign could start now.
struct Line {
    campaign: CampaignName,
    active: usize,
    /// A run that was handed back, or none for a task that has yet to get one.
    next: VecDeque<(TaskKey, Option<RunId>)>,
}

impl Core {
    pub fn slots(&self) -> usize {
        let workers = self.workers.values().map(|(worker, _)| worker);
        workers.map(|worker| if worker.draining || worker.fault.is_some() { worker.busy } else { worker.slots }).sum()
    }

    /// Each free slot goes to the campaign with the fewest runs. Those with equally many take turns.
    pub fn dispatch(&mut self) {
        let free =
            self.slots().saturating_sub(self.state.runs.values().filter(|run| run.place != Place::Parked).count());
        if free == 0 {
            return;
        }
        let running =
            self.state.campaigns.iter().filter(|(name, it)| it.pause.is_none() && !self.finished.contains(*name));
        let names: Vec<CampaignName> = running.map(|(name, _)| name.clone()).collect();
        let mut lines: Vec<Line> = names.iter().filter_map(|name| self.line(name, free)).collect();
        for _ in 0..free {
            let waiting = lines.iter_mut().filter(|line| !line.next.is_empty());
            let first = waiting.min_by_key(|line| (line.active, self.slot_turns.place(&line.campaign)));
            let Some(line) = first else { break };
            let Some((key, run)) = line.next.pop_front() else { break };
            line.active += 1;
            self.slot_turns.give(&line.campaign);
            self.queue(key, run);
        }
    }

    /// Up to `most` runs that may start: those that have spent the longest, and then new ones in order.
    fn line(&mut self, name: &CampaignName, most: usize) -> Option<Line> {
        if self.state.runs_of(name).next().is_none() && self.state.tasks_of(name).all(|(_, task)| task.end.is_some()) {
            self.finished.insert(name.clone());
            return None;
        }
        if self.state.campaigns[name].learn.is_some() && self.startable(name).next().is_none() {
            self.advance_learning(name);
        }
        let room = self.room_in_wave(name);
        let campaign = Some(&self.state.campaigns[name]).filter(|campaign| campaign.pause.is_none())?;
        let (mut parked, active): (Vec<_>, Vec<_>) =
            self.state.runs_of(name).partition(|(_, run)| run.place == Place::Parked);
        parked.retain(|(_, run)| {
            let task = &self.state.tasks[&run.task];
            run.block.is_none() && task.listed && task.not_before <= Some(self.now.wall)
        });
        parked.sort_by_key(|(id, _)| self.ledger.runs.get(*id).and_then(|account| account.rank).unwrap_or(u64::MAX));
        let affordable = self.ledger.runs_affordable(name, self.caps(campaign));
        let parked = parked.iter().map(|(id, run)| (run.task.clone(), Some((*id).clone())));
        let next = parked.chain(self.startable(name).take(room).map(|key| (key.clone(), None)));
        Some(Line {
            campaign: name.clone(),
            active: active.len(),
            next: next.take(most.min(affordable.saturating_sub(active.len()))).collect(),
        })
    }

    fn startable<'a>(&'a self, name: &'a CampaignName) -> impl Iterator<Item = &'a TaskKey> {
        let may_start = move |(key, task): &(&TaskKey, &Task)| {
            task.run.is_none()
                && task.end.is_none()
                && task.not_before <= Some(self.now.wall)
                && self.state.blockers(name, task).next().is_none()
                && !self.waits_to_learn(key, task)
        };
        self.state.tasks_of(name).filter(may_start).map(|(key, _)| key)
    }

    fn queue(&mut self, key: TaskKey, run: Option<RunId>) {
        let id = run.unwrap_or_else(|| {
            let id = self.open_run(Run::new(key.clone()));
            self.change_task(&key, |task| task.run = Some(id.clone()));
            id
        });
        let Some(run) = self.state.runs.get_mut(&id) else { return };
        (run.ticket, run.place) = (run.ticket + 1, Place::Queued);
        self.to_queue.push(Queued { run: id.clone(), ticket: run.ticket });
        self.sightings.insert(id, Liveness::new(self.now.uptime));
    }
}
