//! Pull requests as the API shows them.

use muster_forge::Mergeable;
use muster_proto::{
    ids::CampaignName,
    pull::{Pull, PullRequest, PullState, Pulls, Wait},
    status::Status,
};

use super::record::{Applied, PullRecord};
use crate::{core::Core, state::TaskKey};

const SET_ASIDE: &str =
    "its task is set aside, so it is neither updated nor merged: run the campaign with the task, or `muster close` it";

impl Core {
    pub fn has_open_request(&self, key: &TaskKey) -> bool {
        self.publishing.requests.get(key).is_some_and(|request| request.open().is_some())
    }

    /// Returns true if a pull request of the campaign is open, may be, or waits in the queue.
    pub fn has_live_requests(&self, name: &CampaignName) -> bool {
        self.publishing.of(name).any(|(_, it)| it.open().is_some() || it.may_be_open_unseen() || it.wants_publishing())
    }

    /// A request stays on the forge when its task is unlisted, so it is still shown, and can be closed.
    pub fn is_set_aside_with_request(&self, key: &TaskKey) -> bool {
        !self.state.tasks[key].listed && self.publishing.requests.get(key).is_some()
    }

    pub fn pull_view(&self, key: &TaskKey) -> Option<Pull> {
        let request = self.publishing.requests.get(key)?;
        let (seen, settings) = (request.seen.as_ref(), self.publishing.settings_of(&key.0));
        let (waits_for, why) = self.waits_for(key, request, &settings).unzip();
        let task = &self.state.tasks[key];
        let goes_unpublished = match (request.state(), &request.pushed) {
            (PullState::Merged | PullState::Closed, None) => true,
            (PullState::Merged, Some(pushed)) => {
                Some(&pushed.run) != task.run.as_ref()
                    && task.run != request.upkept
                    && self.status(&key.0, task) == Status::Success
            }
            _ => false,
        };
        let unopened = goes_unpublished.then(|| {
            format!(
                "{} has had a request already, without this result: name another `pull_request.branch`",
                request.branch
            )
        });
        let is_whole = |applied: &Applied| {
            let has_request = seen.is_some() && !applied.people.is_empty();
            Some(&applied.run) == task.run.as_ref() && (has_request || settings.branch_only || request.forge.is_empty())
        };
        Some(Pull {
            state: request.state(),
            url: seen.and_then(|seen| seen.url.clone()),
            number: seen.map(|seen| seen.number),
            branch: request.branch.clone(),
            commit: request.pushed.as_ref().map(|pushed| pushed.commit.clone()),
            published: request.applied.as_ref().is_some_and(is_whole),
            checks: seen.map(|seen| seen.checks).unwrap_or_default(),
            review: seen.map(|seen| seen.review).unwrap_or_default(),
            conflict: seen.is_some_and(|seen| seen.is_open() && seen.mergeable == Mergeable::Conflict),
            waits_for,
            detail: request.problem.clone().or(why.flatten()).or(request.setback.clone()).or(unopened),
            rounds: request.rounds,
            merged: seen.and_then(|seen| seen.merged.clone()),
        })
    }

    pub fn pulls_view(&self, name: &CampaignName) -> Option<Pulls> {
        let (settings, live) = (self.publishing.settings_of(name), &self.publisher);
        let mut pulls = Pulls {
            held: live.held.get(name).cloned(),
            paused: self.publishing_pause(name).map(|pause| pause.message.clone()),
            ..Pulls::default()
        };
        for (key, request) in self.publishing.of(name) {
            let flight = live.flights.get(key).filter(|flight| flight.awaited);
            let is_due = self.is_due(key, request);
            if flight.is_some_and(|flight| flight.pushes) || (is_due && request.wants_publishing()) {
                let follows_a_run = settings.auto || self.state.tasks[key].redo.is_some();
                *if follows_a_run { &mut pulls.busy.automatic } else { &mut pulls.busy.ordered } += 1;
            } else {
                pulls.busy.other += usize::from(flight.is_some() || is_due || live.stale.contains(key));
            }
            *pulls.states.entry(request.state()).or_default() += 1;
            if let Some((wait, _)) = self.waits_for(key, request, &settings) {
                *pulls.waits_for.entry(wait).or_default() += 1;
            }
        }
        (pulls != Pulls::default()).then_some(Pulls { auto: settings.auto, ..pulls })
    }

    /// With the reason, where that is not the request's own `problem`.
    fn waits_for(&self, key: &TaskKey, request: &PullRecord, settings: &PullRequest) -> Option<(Wait, Option<String>)> {
        let clock = self.clock(settings);
        if request.is_over() {
            return None;
        }
        if !self.state.tasks[key].listed {
            let is_live = request.open().is_some() || request.wants_publishing();
            return is_live.then(|| (Wait::Attention, Some(SET_ASIDE.into())));
        }
        let wait = if self.awaits_approval(key, request) {
            Wait::Approval
        } else if request.wants_publishing() {
            Wait::Queue
        } else if request.state() != PullState::Failed && self.state.tasks[key].end.is_none() {
            Wait::Upkeep
        } else if let Some(why) = request.taken_over(clock).or_else(|| self.newer_result(key, request)) {
            return Some((Wait::Attention, Some(why)));
        } else if request.open().is_some() && self.lacks_approval(key, request) {
            Wait::Approval
        } else if let Some(why) = request.problem.as_deref().or(request.unfinished()) {
            return Some((Wait::Attention, Some(why.into())));
        } else {
            request.obstacle(clock)?
        };
        Some((wait, None))
    }

    /// Why what was pushed is not the task's result, if it is not.
    pub(super) fn newer_result(&self, key: &TaskKey, request: &PullRecord) -> Option<String> {
        let task = &self.state.tasks[key];
        request.pushed.as_ref().filter(|pushed| Some(&pushed.run) != task.run.as_ref())?;
        let reason = task.failure().map(|failure| format!(" ({})", failure.reason)).unwrap_or_default();
        Some(match self.status(&key.0, task) {
            Status::Success => "the task has a newer result: publish it".into(),
            Status::Skipped => format!("the task is now skipped{reason}, so the request can be closed"),
            status => format!("the task is now {status}{reason}, so the request was not updated"),
        })
    }
}
