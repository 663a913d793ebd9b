//! What people ask for: publish, merge, close, upkeep and a fresh look.

use muster_proto::{
    harness::Mode,
    ids::{CampaignName, digest},
    pull::{Chosen, Close, Merge, Ordered, Publish},
    status::Status,
};

use super::{
    pause::Until,
    record::{DesiredState, Merging, PullRecord},
    wording::{self, Proposal},
};
use crate::{
    core::{Core, Refusal},
    state::TaskKey,
};

impl Core {
    /// A dry run also gives what would be published.
    pub fn publish(
        &mut self,
        name: &CampaignName,
        order: &Publish,
        by: &str,
    ) -> Result<(Ordered, Vec<Proposal>), Refusal> {
        let keys = self.named(name, &order.tasks)?;
        if !self.is_publishable(name) {
            return Err(Refusal::Conflict(format!("`{name}` is a report or a replay, and has nothing to publish")));
        }
        let (mut ordered, mut proposals, mut queued) = (Ordered::default(), Vec::new(), Vec::new());
        let mut room = order.limit.map_or(u32::MAX, Into::into);
        let settings = self.publishing.settings_of(name);
        for key in keys {
            if !self.state.tasks[&key].listed {
                *ordered.left_out.entry("set aside".into()).or_default() += 1;
                continue;
            }
            let (status, outdated) = (self.status(name, &self.state.tasks[&key]), self.is_outdated(&key));
            let is_new = self.current_request(&key).is_none_or(|it| it.applied.is_none() && !it.is_over());
            let may_be_unverified = order.unverified || settings.unverified;
            let needs_approval = outdated && (order.approved || settings.approved_only);
            let reasons = [
                (status != Status::Success, &*status.to_string()),
                (!may_be_unverified && !self.state.layers(&key).has_checks(), "unverified"),
                (self.is_rejected(&key), "rejected"),
                (needs_approval && !self.is_approved(&key), "not approved"),
                (is_new && room == 0, "over the limit"),
                (order.dry_run && !outdated, "published already"),
            ];
            if let Some((_, reason)) = reasons.into_iter().find(|(holds, _)| *holds) {
                *ordered.left_out.entry(reason.into()).or_default() += 1;
                continue;
            }
            room -= u32::from(is_new);
            ordered.tasks.push(self.state.tasks[&key].id.clone());
            if order.dry_run {
                proposals.extend(self.proposal(&key));
            } else if outdated {
                self.queue_publication(&key, Some(order.approved));
                let run = self.state.tasks[&key].run.clone();
                self.change_request(&key, |request| request.may_take_back = run.filter(|_| order.take_back));
                queued.push(key);
            } else {
                self.change_request(&key, |request| request.problem = None);
                self.publisher.stale.insert(key);
            }
        }
        if !order.dry_run {
            self.lift_publishing_pause(name, by, if order.resume { Until::Resume } else { Until::Publish });
        }
        self.record_order(name, by, "publish", &queued);
        Ok((ordered, proposals))
    }

    /// Whether the campaign is neither a report nor a replay.
    pub(super) fn is_publishable(&self, name: &CampaignName) -> bool {
        let harness = &self.state.works[name].harness;
        harness.mode == Mode::Change && harness.recordings.is_none()
    }

    pub fn stop_publishing(&mut self, name: &CampaignName, by: &str) -> Result<Ordered, Refusal> {
        self.campaign(name)?;
        self.pause_publishing(name, by, format!("It was stopped by {by}."), Until::Resume);
        Ok(Ordered::default())
    }

    pub fn merge(&mut self, name: &CampaignName, order: Merge, by: &str) -> Result<Ordered, Refusal> {
        let Merge { tasks, method, without_checks, delete_branch } = order;
        self.order(name, &tasks, by, "merge", |request| {
            request.open().map(|_| DesiredState::Merge(Merging { method, without_checks, delete_branch }))
        })
    }

    pub fn close(
        &mut self,
        name: &CampaignName,
        Close { tasks, delete_branch }: Close,
        by: &str,
    ) -> Result<Ordered, Refusal> {
        self.order(name, &tasks, by, "close", |request| {
            (!request.is_over()).then_some(DesiredState::Close { delete_branch })
        })
    }

    pub fn upkeep(&mut self, name: &CampaignName, Chosen { tasks }: Chosen, by: &str) -> Result<Ordered, Refusal> {
        let ordered =
            self.order(name, &tasks, by, "update", |it| it.needs_keeping_up().then_some(DesiredState::Upkeep))?;
        if !ordered.tasks.is_empty() {
            self.resume_for_redoing(name, by)?;
        }
        Ok(ordered)
    }

    /// It only reads from the forge.
    pub fn refresh(&mut self, name: &CampaignName, Chosen { tasks }: Chosen) -> Result<Ordered, Refusal> {
        let mut keys = self.named(name, &tasks)?;
        keys.retain(|key| self.has_open_request(key));
        let tasks = keys.iter().map(|key| self.state.tasks[key].id.clone()).collect();
        self.publisher.stale.extend(keys);
        Ok(Ordered { tasks, ..Ordered::default() })
    }

    fn order(
        &mut self,
        name: &CampaignName,
        tasks: &[String],
        by: &str,
        verb: &str,
        want: impl Fn(&PullRecord) -> Option<DesiredState>,
    ) -> Result<Ordered, Refusal> {
        let (mut ordered, mut keys) = (Ordered::default(), Vec::new());
        for key in self.named(name, tasks)? {
            let request = self.publishing.requests.get(&key);
            let awaits_update = request.is_some_and(PullRecord::wants_publishing);
            let reason = match request.and_then(&want) {
                Some(DesiredState::Merge(_) | DesiredState::Upkeep) if !self.state.tasks[&key].listed => {
                    "set aside".into()
                }
                Some(DesiredState::Merge(_)) if awaits_update => "with an update still to push".into(),
                Some(DesiredState::Merge(_)) if request.is_some_and(|it| self.lacks_approval(&key, it)) => {
                    "not approved".into()
                }
                Some(DesiredState::Upkeep) if self.is_rejected(&key) => "rejected".into(),
                Some(want) => {
                    let queued = request
                        .and_then(|it| it.want.clone())
                        .filter(|_| awaits_update && want == DesiredState::Upkeep);
                    self.want(&key, queued.unwrap_or(want));
                    ordered.tasks.push(self.state.tasks[&key].id.clone());
                    keys.push(key);
                    continue;
                }
                None => request.map_or("not published".into(), |request| request.state().to_string()),
            };
            *ordered.left_out.entry(reason).or_default() += 1;
        }
        self.record_order(name, by, verb, &keys);
        Ok(ordered)
    }

    /// Of the listed tasks, and the others that have a request.
    fn named(&self, name: &CampaignName, tasks: &[String]) -> Result<Vec<TaskKey>, Refusal> {
        self.campaign(name)?;
        let tracked =
            || self.state.all_tasks_of(name).filter(|(key, task)| task.listed || self.is_set_aside_with_request(key));
        let named = Self::places_named(name, tracked(), tasks)?;
        Ok(tracked().map(|(key, _)| key).filter(|key| named.is_empty() || named.contains(&key.1)).cloned().collect())
    }

    fn record_order(&mut self, name: &CampaignName, by: &str, verb: &str, keys: &[TaskKey]) {
        if !keys.is_empty() {
            self.record(name, by, format!("asked to {verb} {}", self.describe(keys)));
        }
    }

    /// The task's record, unless it is for another repository, or for another branch on which no request can be
    /// open or about to open.
    pub(super) fn current_request(&self, key: &TaskKey) -> Option<&PullRecord> {
        let is_pushing = self.publisher.flights.get(key).is_some_and(|flight| flight.pushes);
        let stands = |request: &&PullRecord| {
            let stays_a_branch = request.forge.is_empty()
                || (request.applied.as_ref().is_some_and(|it| it.branch_only)
                    && self.publishing.settings_of(&key.0).branch_only);
            request.open().is_some()
                || (request.may_be_open_unseen() && !stays_a_branch)
                || is_pushing
                || request.branch == self.branch_for(key)
        };
        let repo = digest(&self.state.tasks[key].repo.identity());
        self.publishing.requests.get(key).filter(|request| request.repo == repo).filter(stands)
    }

    pub(super) fn branch_for(&self, key: &TaskKey) -> String {
        wording::branch(&self.publishing.settings_of(&key.0).branch, &key.0, &self.state.tasks[key].repo)
    }

    /// Whether publishing the task's result would change anything.
    pub(super) fn is_outdated(&self, key: &TaskKey) -> bool {
        let wanted = || self.proposal(key).map(|proposal| proposal.applied());
        self.current_request(key).is_none_or(|request| !request.is_over() && request.applied != wanted())
    }

    pub(super) fn queue_publication(&mut self, key: &TaskKey, approved_only: Option<bool>) {
        let task = &self.state.tasks[key];
        let Some(run) = task.run.clone() else { return };
        let mut request = match self.current_request(key) {
            Some(request) => request.clone(),
            None => PullRecord {
                repo: digest(&task.repo.identity()),
                branch: self.branch_for(key),
                ..PullRecord::default()
            },
        };
        let forge = muster_forge::locate(&self.settings.config, &task.repo.url);
        request.forge = forge.map(|(name, _)| name.clone()).unwrap_or_default();
        request.approved_only = approved_only.unwrap_or(request.approved_only);
        let before = self.publishing.requests.get(key).filter(|before| before.repo != request.repo);
        if let Some(url) = before.and_then(PullRecord::open).and_then(|(_, seen)| seen.url.clone()) {
            self.record(&key.0, "muster", format!("left {url} open: its task is now for another repository"));
        }
        self.publishing.requests.insert(key.clone(), request);
        self.want(key, DesiredState::Publish(run));
    }
}
