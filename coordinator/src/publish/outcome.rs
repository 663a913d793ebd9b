//! Takes in what a job found or did.

use muster_forge::{ForgeError, Mergeable, ObservedState};
use muster_proto::{backoff::Backoff, pull::Checks, text::shorten};

use super::{
    job::Job,
    pause::Until,
    record::{Applied, DesiredState, PullRecord, Pushed},
    upkeep::Findings,
};
use crate::{Mode, core::Core};

/// With waits that double from a second up to five minutes: a quarter of a minute, and about two hours.
const MOST_ATTEMPTS_LOCAL: u32 = 5;
const MOST_ATTEMPTS_SHARED: u32 = 32;

/// A job fills it in as it goes, so a fault loses nothing that came before it.
#[derive(Default)]
pub struct Report {
    pub seen: Option<ObservedState>,
    pub applied: Option<Applied>,
    pub findings: Option<Findings>,
    /// Nothing of the task is left to track.
    pub withdrawn: bool,
    pub fault: Option<ForgeError>,
}

impl Core {
    /// A job asks this just before it writes, which a coordinator that has lost the lead cannot.
    pub(super) fn is_still_wanted(&self, job: &Job) -> bool {
        let Job { key, want, .. } = job;
        let result_stands = |request: &PullRecord| match want {
            Some(DesiredState::Publish(run)) => {
                self.state.tasks[key].listed && self.state.tasks[key].run.as_ref() == Some(run)
            }
            Some(DesiredState::Merge(_)) => self.may_merge(key, request),
            _ => true,
        };
        self.request_of(job).is_some_and(|it| it.want == *want && self.is_due(key, it) && result_stands(it))
    }

    /// Nothing if the task has gone to another repository or branch since the job began.
    fn request_of(&self, job: &Job) -> Option<&PullRecord> {
        self.publishing
            .requests
            .get(&job.key)
            .filter(|it| it.repo == job.request.repo && it.branch == job.request.branch)
    }

    pub(super) fn note_push(&mut self, job: &Job, pushed: Pushed) {
        if self.request_of(job).is_none() {
            return;
        }
        self.change_request(&job.key, |request| {
            if let Some(seen) = request.seen.as_mut().filter(|seen| seen.head != pushed.commit) {
                (seen.head, seen.checks, seen.mergeable) = (pushed.commit.clone(), Checks::None, Mergeable::Unknown);
            }
            request.pushed = Some(pushed);
        });
    }

    pub(super) fn finish_job(&mut self, job: &Job, report: Report) {
        let Job { key, want, .. } = job;
        let Some(flight) = self.publisher.flights.remove(key) else { return };
        let (now, Report { seen, applied, findings, withdrawn, fault }) = (self.now.wall, report);
        if flight.writes > 0 {
            self.publishing.paces.or_default(&flight.forge).charge(now, flight.writes);
        }
        if let Some(ForgeError::Limited(wait)) = fault {
            let pace = self.publishing.paces.or_default(&flight.forge);
            pace.blocked_until = pace.blocked_until.max(Some(now + wait));
            self.publisher.stale.extend((flight.awaited && want.is_none()).then(|| key.clone()));
        } else {
            self.publisher.looked_at.insert(key.clone(), now);
        }
        let Some(request) = self.request_of(job) else { return };
        let (is_new, is_current) = (request.applied.is_none(), want.is_some() && request.want == *want);
        let pauses = is_new && flight.pushes && matches!(fault, Some(ForgeError::Token(_)));
        if let Some(fault) = fault.as_ref().filter(|_| pauses) {
            self.pause_publishing(&key.0, "muster", format!("{fault}."), Until::Publish);
        }
        if withdrawn && is_current {
            return self.drop_request(key);
        }
        let most = if self.settings.mode == Mode::Local { MOST_ATTEMPTS_LOCAL } else { MOST_ATTEMPTS_SHARED };
        self.change_request(key, |request| {
            if let Some(mut seen) = seen {
                // Not every job asks about these once it is over, and the pause needs them.
                let is_silent = !seen.is_open() && (seen.checks, seen.review) == Default::default();
                if let Some(before) = request.seen.as_ref().filter(|_| is_silent) {
                    (seen.checks, seen.review) = (before.checks, before.review);
                }
                request.seen = Some(seen);
            }
            request.applied = applied.or(request.applied.take());
            request.setback = None;
            match fault {
                Some(ForgeError::Limited(_)) => {}
                fault if !is_current || pauses => request.setback = fault.map(|fault| fault.to_string()),
                Some(ForgeError::Transient(why)) if request.attempts + 1 < most => {
                    request.not_before = Some(now + Backoff::seconds(1, 300).wait(request.attempts));
                    (request.attempts, request.setback) = (request.attempts + 1, Some(why));
                }
                fault => {
                    request.want = None;
                    if let Some(fault) = fault {
                        request.merge_failed =
                            matches!(want, Some(DesiredState::Merge(_))) && request.problem.is_none();
                        request.problem.get_or_insert_with(|| shorten(&fault.to_string(), 2000));
                    }
                }
            }
        });
        if let Some(findings) = findings {
            self.keep_up(key, findings, want.is_some());
        }
    }
}
