//! Decides which jobs may start now.

use std::time::Duration;

use jiff::Timestamp;
use muster_proto::{ids::CampaignName, pull::PullRequest, text::counted};
use serde::{Deserialize, Serialize};

use super::{
    job::{Job, Step},
    pace::{Limits, Pace},
    pause::Pause,
    record::{Clock, DesiredState, PullRecord},
};
use crate::{Mode, core::Core, state::TaskKey};

/// Pushes at once, and as many other jobs, so that a long queue does not stop tracking.
const JOBS_PER_FORGE: usize = 4;
/// A request that awaits no checks is looked at this many times less often.
const AT_REST: u32 = 10;

/// One campaign's queue.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Line {
    pub pause: Option<Pause>,
    /// A person went on in spite of the checks of what was pushed before this.
    pub accepted_at: Option<Timestamp>,
    pub next_push: Option<Timestamp>,
}

/// A job that is out.
pub struct Flight {
    pub forge: String,
    pub writes: u32,
    pub pushes: bool,
    /// Whether someone asked for it.
    pub awaited: bool,
}

/// Requests that the same limits hold back.
struct Lane {
    forge: String,
    pushes: bool,
    /// Under `max_awaiting_checks`.
    has_place: bool,
}

/// A look that is due. Those that someone waits for go first, then those that await their checks, each the longest
/// unseen first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Poll {
    unasked: bool,
    at_rest: bool,
    last: Option<Timestamp>,
    place: u32,
    upkeep: bool,
}

impl Core {
    pub fn next_jobs(&mut self) -> Vec<Job> {
        let has_requests = |name: &&CampaignName| self.publishing.of(name).next().is_some();
        let mut names: Vec<CampaignName> = self.state.campaigns.keys().filter(has_requests).cloned().collect();
        names.sort_by_key(|name| self.publisher.served_at.get(name).copied());
        let mut jobs = Vec::new();
        for name in &names {
            let settings = self.publishing.settings_of(name);
            let is_working = self.start_wanted(name, &settings, &mut jobs);
            self.start_looks(name, &settings, is_working, &mut jobs);
        }
        jobs
    }

    pub(super) fn clock(&self, settings: &PullRequest) -> Clock {
        Clock { now: self.now.wall, timeout: settings.checks_timeout.0 }
    }

    pub(super) fn lacks_approval(&self, key: &TaskKey, request: &PullRecord) -> bool {
        let is_required =
            || request.approved_only || self.publishing.settings.get(&key.0).is_some_and(|it| it.approved_only);
        self.is_rejected(key) || (is_required() && !self.is_approved(key))
    }

    pub(super) fn awaits_approval(&self, key: &TaskKey, request: &PullRecord) -> bool {
        let is_for_this_run = matches!(&request.want, Some(DesiredState::Publish(run)) if Some(run) == self.state.tasks[key].run.as_ref());
        is_for_this_run && self.lacks_approval(key, request)
    }

    /// Whether the coordinator will do what is wanted without a person.
    pub(super) fn is_due(&self, key: &TaskKey, request: &PullRecord) -> bool {
        request.want.is_some()
            && self.is_awake(key)
            && !(request.wants_opening() && self.publishing_pause(&key.0).is_some())
            && !self.awaits_approval(key, request)
    }

    /// Gives whether anything is wanted.
    fn start_wanted(&mut self, name: &CampaignName, settings: &PullRequest, jobs: &mut Vec<Job>) -> bool {
        let (clock, now) = (self.clock(settings), self.now.wall);
        self.judge_checks(name);
        let takes_a_place = |(key, request): &(&TaskKey, &PullRecord)| {
            request.awaits_checks(clock) || self.publisher.flights.get(*key).is_some_and(|flight| flight.pushes)
        };
        let mut awaiting = self.publishing.of(name).filter(takes_a_place).count();
        let due = self.publishing.of(name).filter(|(key, request)| self.is_due(key, request));
        let due: Vec<u32> = due.map(|(key, _)| key.1).collect();
        let (mut key, mut held, mut full) = ((name.clone(), 0), None, Vec::new());
        for place in &due {
            key.1 = *place;
            let request = &self.publishing.requests[&key];
            let (pushes, has_place) = (request.wants_publishing(), request.awaits_checks(clock));
            let is_its_lane = |it: &Lane| it.pushes == pushes && it.has_place == has_place && it.forge == request.forge;
            // Once one has to wait, so do all in its lane, and they are passed over cheaply.
            if full.iter().any(is_its_lane)
                || request.not_before > Some(now)
                || self.publisher.flights.contains_key(&key)
            {
                continue;
            }
            let lane = Lane { forge: request.forge.clone(), pushes, has_place };
            let Some(step) = self.step_for(&key) else {
                self.give_up_want(&key);
                continue;
            };
            let limit = self
                .push_limit(name, settings, &lane, awaiting)
                .or_else(|| self.forge_limit(&lane.forge, step.writes()));
            if limit.is_some() || !self.has_free_slot(&lane.forge, |flight| flight.pushes == lane.pushes) {
                held = held.or(limit);
                full.push(lane);
                continue;
            }
            if let Some(rate) = settings.per_hour.filter(|_| lane.pushes) {
                self.publishing.lines.or_default(name).next_push = Some(now + Duration::from_secs(3600) / rate.get());
            }
            awaiting += usize::from(lane.pushes && !lane.has_place);
            jobs.push(self.start(&key, self.publishing.requests[&key].want.clone(), step, clock));
        }
        match held {
            Some(limit) => self.publisher.held.insert(name.clone(), limit),
            None => self.publisher.held.remove(name),
        };
        !due.is_empty()
    }

    /// Nothing if the result that it was wanted for is no longer the task's.
    fn step_for(&self, key: &TaskKey) -> Option<Step> {
        let (request, task) = (&self.publishing.requests[key], &self.state.tasks[key]);
        Some(match request.want.clone()? {
            DesiredState::Publish(run) => {
                Step::Publish(Box::new(self.proposal(key).filter(|it| it.run == run && task.listed)?))
            }
            DesiredState::Merge(how) if self.may_merge(key, request) => Step::Merge(how),
            DesiredState::Merge(_) => Step::Poll,
            DesiredState::Close { delete_branch } => Step::Close { delete_branch },
            DesiredState::Upkeep => self.upkeep_step(key),
        })
    }

    pub(super) fn may_merge(&self, key: &TaskKey, request: &PullRecord) -> bool {
        self.state.tasks[key].listed
            && request.unfinished().is_none()
            && self.newer_result(key, request).is_none()
            && !self.lacks_approval(key, request)
    }

    fn upkeep_step(&self, key: &TaskKey) -> Step {
        Step::Upkeep { feedback: self.state.layers(key).has_agent() && self.publishing.settings_of(&key.0).rounds > 0 }
    }

    fn give_up_want(&mut self, key: &TaskKey) {
        match self.publishing.requests[key].pushed {
            Some(_) => self.change_request(key, |request| request.want = None),
            None => self.drop_request(key),
        }
    }

    fn start_looks(&mut self, name: &CampaignName, settings: &PullRequest, is_working: bool, jobs: &mut Vec<Job>) {
        let (clock, is_shared) = (self.clock(settings), self.settings.mode == Mode::Shared);
        let keeps_up = is_shared && settings.upkeep && self.state.campaigns[name].pause.is_none();
        let mut due = Vec::new();
        for (key, request) in self.publishing.of(name).filter(|(key, _)| !self.publisher.flights.contains_key(*key)) {
            let (asked, awaits) = (self.publisher.stale.contains(key), request.awaits_checks(clock));
            let upkeep = keeps_up && !asked && !awaits && request.needs_keeping_up();
            if asked || upkeep || (request.open().is_some() && (is_shared || (is_working && awaits))) {
                let interval = self.limits(&request.forge).poll * if awaits { 1 } else { AT_REST };
                let last = self.publisher.looked_at.get(key).copied();
                if asked || last.is_none_or(|last| last + interval <= clock.now) {
                    due.push(Poll { unasked: !asked, at_rest: !awaits, last, place: key.1, upkeep });
                }
            }
        }
        due.sort_unstable();
        let mut key = (name.clone(), 0);
        for Poll { unasked, place, upkeep, .. } in due {
            key.1 = place;
            let forge = &self.publishing.requests[&key].forge;
            let too_soon = unasked && self.publisher.next_look.get(forge).is_some_and(|next| *next > clock.now);
            if too_soon || !self.has_free_slot(forge, |flight| !flight.pushes) {
                continue;
            }
            if let Some(limit) = self.forge_limit(forge, 0) {
                self.publisher.held.entry(name.clone()).or_insert(limit);
                continue;
            }
            self.publisher.next_look.insert(forge.clone(), clock.now + self.limits(forge).between_looks);
            let step = if upkeep { self.upkeep_step(&key) } else { Step::Poll };
            jobs.push(self.start(&key, None, step, clock));
        }
    }

    fn start(&mut self, key: &TaskKey, want: Option<DesiredState>, step: Step, clock: Clock) -> Job {
        let (request, task) = (self.publishing.requests[key].clone(), &self.state.tasks[key]);
        let awaited = self.publisher.stale.remove(key) || want.is_some();
        let pushes = matches!(step, Step::Publish(_));
        self.publisher
            .flights
            .insert(key.clone(), Flight { forge: request.forge.clone(), writes: step.writes(), pushes, awaited });
        self.publisher.served_at.insert(key.0.clone(), clock.now);
        Job { key: key.clone(), task: task.id.clone(), repo: task.repo.clone(), want, step, request, clock }
    }

    fn limits(&self, forge: &str) -> Limits {
        Limits::of(self.settings.config.forges.get(forge))
    }

    fn flights<'a>(&'a self, forge: &'a str) -> impl Iterator<Item = &'a Flight> {
        self.publisher.flights.values().filter(move |flight| flight.forge == forge)
    }

    fn has_free_slot(&self, forge: &str, is_alike: impl Fn(&Flight) -> bool) -> bool {
        self.flights(forge).filter(|flight| is_alike(flight)).count() < JOBS_PER_FORGE
    }

    /// The campaign's own limit that holds the lane back, while `awaiting` requests await their checks.
    fn push_limit(&self, name: &CampaignName, settings: &PullRequest, lane: &Lane, awaiting: usize) -> Option<String> {
        if !lane.pushes {
            return None;
        }
        let needs_a_place = !lane.has_place && !lane.forge.is_empty() && !settings.branch_only;
        if needs_a_place && awaiting >= settings.max_awaiting_checks.get() as usize {
            return Some(format!("{} that await their checks", counted(settings.max_awaiting_checks, "request")));
        }
        let next_push = self.publishing.lines.get(name)?.next_push?;
        (next_push > self.now.wall).then(|| "the pace of `per_hour`".into())
    }

    fn forge_limit(&self, forge: &str, writes: u32) -> Option<String> {
        let unused = Pace::default();
        let (pace, now) = (self.publishing.paces.get(forge).unwrap_or(&unused), self.now.wall);
        if let Some(until) = pace.blocked_until.filter(|until| *until > now) {
            return Some(format!("the forge `{forge}`, which asked for a wait until {until:.0}"));
        }
        let in_flight = self.flights(forge).map(|flight| flight.writes).sum();
        (writes > 0 && !pace.has_room(self.limits(forge), now, in_flight, writes))
            .then(|| format!("the limit on writes to the forge `{forge}`"))
    }
}
