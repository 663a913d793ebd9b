//! Decides which runs go on the queue. It holds no more than the fleet has free slots for, so a
//! new campaign waits for one slot and not for a backlog.

use std::collections::VecDeque;

use muster_proto::{
    ids::{Name, RunId},
    message::Queued,
};

use crate::{
    core::{Core, Sighting},
    state::{Place, Run, TaskKey},
};

struct Line {
    active: usize,
    next: VecDeque<TaskKey>,
}

impl Core {
    pub fn slots(&self) -> usize {
        let workers = self.workers.values().map(|(worker, _)| worker);
        workers.map(|worker| if worker.draining || worker.fault.is_some() { worker.busy } else { worker.slots }).sum()
    }

    pub fn dispatch(&mut self) {
        let free =
            self.slots().saturating_sub(self.state.runs.values().filter(|run| run.place != Place::Parked).count());
        if free == 0 {
            return;
        }
        let running = self.state.campaigns.iter().filter(|(_, campaign)| campaign.pause.is_none());
        let mut lines: Vec<Line> = running.map(|(name, _)| self.line(name, free)).collect();
        for _ in 0..free {
            let waiting = lines.iter_mut().filter(|line| !line.next.is_empty());
            let Some(line) = waiting.min_by_key(|line| (line.active, self.turns_taken(&line.next[0].0))) else { break };
            line.active += 1;
            if let Some(key) = line.next.pop_front() {
                self.queue(key);
            }
        }
        self.reschedule = false;
    }

    /// Between two campaigns with equally many runs, the one that has started fewer goes first.
    fn turns_taken(&self, name: &Name) -> usize {
        self.state.tasks_of(name).take_while(|(_, task)| task.run.is_some()).take(1000).count()
    }

    /// Up to `most` tasks that may start: those that have spent the longest, and then new ones in order.
    fn line(&self, name: &Name, most: usize) -> Line {
        let (mut parked, active): (Vec<_>, Vec<_>) =
            self.state.runs_of(name).partition(|(_, run)| run.place == Place::Parked);
        parked.retain(|(_, run)| run.block.is_none() && self.state.tasks[&run.task].listed);
        parked.sort_by_key(|(id, _)| self.ledger.runs.get(*id).and_then(|account| account.rank).unwrap_or(u64::MAX));
        let new = self.state.tasks_of(name).filter(|(_, task)| {
            task.run.is_none()
                && task.end.is_none()
                && task.not_before <= Some(self.now.wall)
                && self.state.blockers(name, task).next().is_none()
        });
        let affordable = self.ledger.runs_affordable(name, self.caps(&self.state.campaigns[name]));
        let keys = parked.iter().map(|(_, run)| &run.task).chain(new.map(|(key, _)| key));
        Line {
            active: active.len(),
            next: keys.take(most.min(affordable.saturating_sub(active.len()))).cloned().collect(),
        }
    }

    fn queue(&mut self, key: TaskKey) {
        let id = self.state.tasks[&key].run.clone().unwrap_or_else(RunId::generate);
        let (ticket, epoch) = self.state.runs.get(&id).map_or((1, 0), |run| (run.ticket + 1, run.epoch));
        if ticket == 1 {
            self.ledger.open_run(&key.0, id.clone());
            self.change_task(&key, |task| task.run = Some(id.clone()));
        }
        let verdict = self.state.runs.get(&id).and_then(|run| run.verdict.clone());
        self.state
            .runs
            .insert(id.clone(), Run { task: key, ticket, epoch, place: Place::Queued, block: None, verdict });
        self.sightings.insert(id.clone(), Sighting { at: self.now.uptime, verifying: false });
        self.to_queue.push(Queued { run: id, ticket });
    }
}
