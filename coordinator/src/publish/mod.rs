//! From a forge's repositories to merged pull requests.
//!
//! A command (`commands.rs`) only stores what is wanted of each task's [`PullRecord`]. `queue.rs` decides, without I/O, which
//! may be done now; `job.rs` does it; `outcome.rs` takes in what came of it. Every job first asks the forge what is
//! there already, so doing one twice does no harm.

mod commands;
mod discover;
mod job;
mod outcome;
mod pace;
mod pause;
mod plan;
mod push;
mod queue;
mod record;
mod remotes;
mod take_back;
mod text;
mod upkeep;
mod views;
mod wording;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use muster_proto::{
    ids::{CampaignName, RunId},
    pull::PullRequest,
    status::Status,
};

pub use self::{job::serve, plan::plan};
use self::{
    pace::Pace,
    queue::{Flight, Line},
    record::{DesiredState, PullRecord},
};
use crate::{
    Mode,
    core::Core,
    state::{TaskKey, keys_of},
    table::tables,
};

tables! {
    Publishing, PublishingRows {
        /// Each campaign's `pull_request` key.
        settings: CampaignName => Arc<PullRequest>,
        lines: CampaignName => Line,
        requests: TaskKey => PullRecord,
        /// By forge.
        paces: String => Pace,
    }
}

/// What is not stored.
#[derive(Default)]
pub struct Live {
    /// What was asked for since this coordinator started. A private one does nothing else.
    awake: HashSet<TaskKey>,
    /// Someone waits for a look at these.
    stale: HashSet<TaskKey>,
    looked_at: HashMap<TaskKey, Timestamp>,
    /// By forge: when tracking may look next.
    next_look: HashMap<String, Timestamp>,
    flights: HashMap<TaskKey, Flight>,
    /// When each campaign last started a job, so that they take turns.
    served_at: HashMap<CampaignName, Timestamp>,
    /// The limit that each campaign's queue waits for.
    held: HashMap<CampaignName, String>,
}

impl Publishing {
    fn of(&self, name: &CampaignName) -> impl Iterator<Item = (&TaskKey, &PullRecord)> {
        self.requests.range(keys_of(name))
    }

    pub fn settings_of(&self, name: &CampaignName) -> Arc<PullRequest> {
        self.settings.get(name).cloned().unwrap_or_default()
    }
}

impl Core {
    /// A spec was submitted.
    pub fn configure_publishing(&mut self, name: &CampaignName, request: Option<PullRequest>) {
        let settings = request.unwrap_or_default();
        if *self.publishing.settings_of(name) != settings {
            self.publishing.settings.insert(name.clone(), Arc::new(settings));
        }
    }

    /// With `auto`, takes up the results that these tasks have already.
    pub fn offer_results(&mut self, name: &CampaignName, keys: &[TaskKey]) {
        let is_automatic = self.publishing.settings_of(name).auto;
        for key in keys {
            if is_automatic && self.state.tasks[key].end.is_some() {
                self.offer_result(key);
            }
        }
    }

    /// A task has its result.
    pub fn offer_result(&mut self, key: &TaskKey) {
        let (task, settings) = (&self.state.tasks[key], self.publishing.settings_of(&key.0));
        let redo = self.publishing.requests.get(key).and_then(|request| request.redo.as_ref());
        let by_upkeep = redo.is_some() && redo == task.redo.as_ref();
        let is_fit = self.is_publishable(&key.0)
            && self.status(&key.0, task) == Status::Success
            && (by_upkeep || (settings.auto && (settings.unverified || self.state.layers(key).has_checks())));
        if redo.is_some() {
            let upkept = task.run.clone().filter(|_| by_upkeep);
            self.change_request(key, |request| (request.redo, request.upkept) = (None, upkept));
        }
        let is_closing =
            self.publishing.requests.get(key).is_some_and(|it| matches!(it.want, Some(DesiredState::Close { .. })));
        if is_fit && !self.is_rejected(key) && !is_closing && self.is_outdated(key) {
            self.queue_publication(key, None);
        }
    }

    /// The run `now` has verified the very patch of `before` again, so what was published of that still stands.
    pub fn carry_over_request(&mut self, key: &TaskKey, before: &RunId, now: &RunId) {
        self.change_request(key, |request| {
            request.pushed.iter_mut().filter(|it| it.run == *before).for_each(|it| it.run = now.clone());
            for applied in request.applied.iter_mut().filter(|it| it.run == *before) {
                (applied.run, applied.has_old_evidence) = (now.clone(), true);
            }
        });
    }

    /// The campaign is about to be deleted. Its requests stay on the forge.
    pub fn forget_pulls(&mut self, name: &CampaignName) {
        for key in self.publishing.of(name).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.drop_request(&key);
        }
        self.publishing.settings.remove(name);
        self.publishing.lines.remove(name);
        self.publisher.served_at.remove(name);
        self.publisher.held.remove(name);
    }

    fn drop_request(&mut self, key: &TaskKey) {
        self.publishing.requests.remove(key);
        let live = &mut self.publisher;
        live.awake.remove(key);
        live.stale.remove(key);
        live.looked_at.remove(key);
        live.flights.remove(key);
        self.change_task(key, |_| {});
    }

    /// Stores the request, and tells those who follow the task, only if it did change.
    fn change_request(&mut self, key: &TaskKey, change: impl FnOnce(&mut PullRecord)) {
        let Some(before) = self.publishing.requests.get(key) else { return };
        let mut request = before.clone();
        change(&mut request);
        if request != *before {
            self.publishing.requests.insert(key.clone(), request);
            self.change_task(key, |_| {});
        }
    }

    fn want(&mut self, key: &TaskKey, want: DesiredState) {
        self.publisher.awake.insert(key.clone());
        self.change_request(key, |request| {
            // An order to merge does not mend what publishing or upkeep left for a person.
            request.problem.take_if(|_| request.merge_failed || !matches!(want, DesiredState::Merge(_)));
            (request.want, request.attempts, request.not_before) = (Some(want), 0, None);
        });
    }

    fn is_awake(&self, key: &TaskKey) -> bool {
        self.settings.mode == Mode::Shared || self.publisher.awake.contains(key)
    }
}
