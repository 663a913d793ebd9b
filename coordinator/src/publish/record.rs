//! The record of one task's pull request, and what follows from it.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use muster_forge::{Mergeable, ObservedState, PullBranches};
use muster_proto::{
    ids::RunId,
    message::Redo,
    pull::{Checks, Method, PullState, Reviewed, Wait},
};
use serde::{Deserialize, Serialize};

/// A check that never ends keeps its place under the cap for this many time-outs.
const STUCK_AFTER: u32 = 6;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PullRecord {
    /// Empty for a plain git remote.
    pub forge: String,
    /// A digest of the repository, which a row of `tasks` can change.
    pub repo: String,
    pub branch: String,
    /// It was published with `--approved`, so its updates wait for approval too.
    pub approved_only: bool,
    pub want: Option<DesiredState>,
    pub attempts: u32,
    pub not_before: Option<Timestamp>,
    /// Why the last want was given up.
    pub problem: Option<String>,
    /// The problem is that of a merge, which may simply be tried again.
    pub merge_failed: bool,
    /// Why the last job will be tried again, or the last look failed.
    pub setback: Option<String>,
    pub pushed: Option<Pushed>,
    /// What it was last published with.
    pub applied: Option<Applied>,
    pub seen: Option<ObservedState>,
    /// The run that upkeep started, whose result is published without a further order.
    pub redo: Option<Redo>,
    /// The last such run that has ended.
    pub upkept: Option<RunId>,
    pub rounds: u8,
    /// The remarks that the agent has had.
    pub heard: BTreeSet<String>,
    /// The last base that upkeep tried, so that a failure is not paid for again and again.
    pub tried_base: Option<String>,
    /// The run whose patch may be pushed though it undoes what a reviewer asked for.
    pub may_take_back: Option<RunId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DesiredState {
    /// This run's result, and no later one.
    Publish(RunId),
    Merge(Merging),
    Close {
        delete_branch: bool,
    },
    Upkeep,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Merging {
    pub method: Option<Method>,
    pub without_checks: bool,
    pub delete_branch: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pushed {
    pub place: PullBranches,
    pub run: RunId,
    pub base_commit: String,
    pub commit: String,
    /// The commit before it, which the forge may still show for a while.
    pub replaced: Option<String>,
    pub at: Timestamp,
    /// Those that worked on the patch, in any of its runs.
    pub models: BTreeSet<String>,
}

/// Digests, but for `draft`. Only a part that has changed is sent again, so people's edits of the rest stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Applied {
    pub run: RunId,
    pub wording: String,
    pub people: String,
    pub draft: bool,
    pub branch_only: bool,
    /// The same patch has since passed other checks than its body names.
    #[serde(default)]
    pub has_old_evidence: bool,
}

/// The time, and the campaign's `checks_timeout`.
#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Timestamp,
    pub timeout: Duration,
}

impl PullRecord {
    pub fn state(&self) -> PullState {
        match (&self.seen, &self.pushed, &self.want) {
            (Some(seen), ..) => seen.state,
            (_, Some(_), _) => PullState::Pushed,
            (_, _, Some(_)) => PullState::Queued,
            _ => PullState::Failed,
        }
    }

    pub fn is_over(&self) -> bool {
        matches!(self.state(), PullState::Merged | PullState::Closed)
    }

    pub fn wants_publishing(&self) -> bool {
        matches!(self.want, Some(DesiredState::Publish(_)))
    }

    /// Whether what is wanted is its first publication, which is all that a pause stops.
    pub fn wants_opening(&self) -> bool {
        self.wants_publishing() && self.applied.is_none()
    }

    /// Whether it has been published, and is neither merged nor closed.
    pub fn needs_keeping_up(&self) -> bool {
        self.applied.is_some() && !self.is_over()
    }

    /// Whether the forge may have opened it, and the answer been lost.
    pub fn may_be_open_unseen(&self) -> bool {
        self.pushed.is_some() && self.seen.is_none() && (self.applied.is_none() || self.wants_publishing())
    }

    /// Why a person must look before it is merged, if publishing or upkeep has left something undone.
    pub fn unfinished(&self) -> Option<&str> {
        let is_unasked = self.applied.as_ref().is_none_or(|applied| applied.people.is_empty());
        let unasked = (is_unasked && self.open().is_some())
            .then_some("its reviewers, assignees or labels are not all set: publish it again");
        self.problem.as_deref().filter(|_| !self.merge_failed).or(unasked)
    }

    /// If it is open, and Muster's own.
    pub fn open(&self) -> Option<(&Pushed, &ObservedState)> {
        self.pushed.as_ref().zip(self.seen.as_ref().filter(|seen| seen.is_open()))
    }

    /// Whether it takes a place under `max_awaiting_checks`.
    pub fn awaits_checks(&self, Clock { now, timeout }: Clock) -> bool {
        self.open().is_some_and(|(pushed, seen)| match seen.checks {
            _ if pushed.replaced.as_ref() == Some(&seen.head) => now < pushed.at + timeout,
            Checks::None => now < pushed.at + timeout,
            Checks::Pending => now < pushed.at + timeout * STUCK_AFTER,
            Checks::Passed | Checks::Failed => false,
        })
    }

    /// What a person did that makes it no longer the change that was verified.
    pub fn taken_over(&self, clock: Clock) -> Option<String> {
        let (pushed, seen) = self.open()?;
        let lags = pushed.replaced.as_ref() == Some(&seen.head) && self.awaits_checks(clock);
        if seen.head != pushed.commit && !lags {
            return Some(foreign_commits(&self.branch));
        }
        (seen.base != pushed.place.base).then(|| format!("someone else moved its base to {}", seen.base))
    }

    /// What an open request waits for on the forge.
    pub fn obstacle(&self, clock: Clock) -> Option<Wait> {
        let (_, seen) = self.open()?;
        let obstacles = [
            (self.taken_over(clock).is_some(), Wait::Attention),
            (matches!(seen.mergeable, Mergeable::Conflict | Mergeable::Behind), Wait::Rebase),
            (seen.checks == Checks::Failed, Wait::Fix),
            (seen.review == Reviewed::ChangesRequested, Wait::Changes),
            (seen.checks == Checks::Pending || self.awaits_checks(clock), Wait::Checks),
            (seen.state == PullState::Draft, Wait::Ready),
            (seen.mergeable == Mergeable::Blocked, Wait::Review),
        ];
        Some(obstacles.into_iter().find(|(stands, _)| *stands).map_or(Wait::Merge, |(_, wait)| wait))
    }

    pub fn is_green(&self, clock: Clock, without_checks: bool) -> bool {
        let passed = self.open().is_some_and(|(_, seen)| seen.checks == Checks::Passed);
        self.obstacle(clock) == Some(Wait::Merge) && (passed || without_checks)
    }
}

pub fn foreign_commits(branch: &str) -> String {
    let advice = "Finish it by hand, or close any request and name another `pull_request.branch`";
    format!("someone else has pushed to {branch}, so it is left as it is. {advice}")
}
