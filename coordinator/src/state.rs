//! The records that the journal stores.

use std::{ops::RangeInclusive, sync::Arc};

use jiff::Timestamp;
use muster_proto::{
    api::Act,
    ids::{CampaignName, RunId, TaskId},
    learn::{Learn, Made},
    message::{Block, Earlier, Outcome, Redo, Resumptions, Verdict},
    model::Identity,
    repo::Repo,
    spec::Budget,
    status::{Failure, Pause},
    task_spec::{Layers, TaskSpec},
    units::Blob,
    waves::Waves,
};
use serde::{Deserialize, Serialize};

use crate::{
    feedback::Feedback,
    fingerprint::Inputs,
    learn::{Learning, LearningRows},
    ledger::{Bill, Ledger, LedgerRows},
    publish::{Publishing, PublishingRows},
    review::{ReviewRows, Reviews},
    table::tables,
};

tables! {
    State, StateRows {
        /// The stored format that the tables are in. Format 1 has no such row.
        format: () => u32,
        campaigns: CampaignName => Campaign,
        /// Apart from the campaign, since it is large and rarely changes.
        works: CampaignName => Arc<TaskSpec>,
        tasks: TaskKey => Task,
        /// Runs that have not ended.
        runs: RunId => Run,
        /// Verified runs, by their fingerprint.
        verified: String => Earlier,
        outbox: String => Delivery,
        /// Scopes of deleted campaigns whose logs are still to be erased.
        trash: String => Timestamp,
        /// By the id of a session on the pages: when it would have ended by itself.
        signed_out: String => Timestamp,
        /// By the key that the order came with.
        receipts: String => Receipt,
    }
}

/// A campaign, and the task's place in its order.
pub type TaskKey = (CampaignName, u32);

/// Every key that a campaign's tasks can have.
pub fn keys_of(name: &CampaignName) -> RangeInclusive<TaskKey> {
    (name.clone(), 0)..=(name.clone(), u32::MAX)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Campaign {
    /// Differs between two campaigns that have had the same name.
    pub scope: String,
    /// Names this version of the work and the models, for workers and for equal runs.
    pub fingerprint: String,
    /// Whether some task has no checks.
    pub unverified: bool,
    pub models: Vec<Identity>,
    pub budget: Budget,
    pub pause: Option<Pause>,
    /// The last submission chose only some of its repositories.
    pub partial: bool,
    /// A person resumed it after it paused for its baselines.
    pub baselines_accepted: bool,
    pub learn: Option<Learn>,
    pub hints: Vec<String>,
    pub waves: Option<Waves>,
    pub rollout: Rollout,
    pub created_at: Timestamp,
    pub active_at: Timestamp,
    pub history: Vec<Act>,
}

/// How far a campaign has come under its present spec.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rollout {
    /// Results from before this were kept from an earlier spec, and are in no wave.
    pub began_at: Timestamp,
    /// Failures before this have been seen by a person, or belong to an earlier wave.
    pub judged_from: Timestamp,
    /// From 0.
    pub wave: usize,
    /// The next wave waits for approval.
    pub waits: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub repo: Repo,
    /// False once the campaign no longer names it. Its result is kept for the day that it does again.
    pub listed: bool,
    pub after: Vec<u32>,
    /// What it runs, or has run, under.
    #[serde(default)]
    pub inputs: Option<Inputs>,
    /// In place of `inputs`, for a task that format 1 set aside under an earlier spec.
    #[serde(rename = "fingerprint", default, skip_serializing_if = "Option::is_none")]
    pub format_1_fingerprint: Option<String>,
    pub base_commit: Option<String>,
    /// Known once the base commit is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<usize>,
    /// Its place on the ladder of models.
    pub rung: usize,
    pub retries: u8,
    /// When its next retry may start.
    pub not_before: Option<Timestamp>,
    /// A person asked for a retry, so no earlier result is reused.
    pub retried: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_patch: Option<Blob>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub redo: Option<Redo>,
    /// How the patch that `redo` goes on from was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made_before: Option<Made>,
    /// The success that it had before an edit of what checks it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prior: Option<Prior>,
    #[serde(default, skip_serializing_if = "Feedback::is_empty")]
    pub feedback: Feedback,
    /// By all of its closed runs for this change.
    pub spent: Bill,
    pub seconds: f64,
    pub run: Option<RunId>,
    pub earlier_runs: Vec<RunId>,
    pub started_at: Option<Timestamp>,
    pub end: Option<End>,
    /// Grows with each change, for those who follow the campaign.
    pub revision: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prior {
    pub run: RunId,
    pub patch_digest: String,
    pub base_commit: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct End {
    pub at: Timestamp,
    pub outcome: Outcome,
    pub spent: Bill,
    /// Set if the run was paid for and can go on from its log. Its account stays open until the task starts again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub suspended: Option<Box<Suspended>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Suspended {
    pub run: Run,
    /// The caps that it ran under.
    pub budget: Budget,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Run {
    pub task: TaskKey,
    pub ticket: u64,
    pub epoch: u64,
    pub place: Place,
    /// While it is set, the run stays parked.
    pub block: Option<Block>,
    pub verdict: Option<Verdict>,
    /// It writes a recipe, in a sandbox of the task's repository, and is not the task's own run.
    pub distils: bool,
    #[serde(default)]
    pub resumptions: Resumptions,
    /// How far it had come when the infrastructure last failed it.
    #[serde(default)]
    pub steps_at_fault: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// Waits for the scheduler.
    Parked,
    Queued,
    Held {
        worker: String,
        delivery: u64,
    },
}

/// A webhook that its receiver has not yet accepted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Delivery {
    pub receiver: String,
    pub body: String,
    pub attempts: u32,
    pub due: Timestamp,
}

/// The answer to an order that was carried out, as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Receipt {
    pub at: Timestamp,
    pub answer: String,
}

/// One entry of the journal. An empty one renews the leader's lease.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Batch {
    /// It holds every row, and replaces all that came before.
    pub snapshot: bool,
    /// The leader has stopped; another may start at once.
    pub resigned: bool,
    pub state: StateRows,
    pub ledger: LedgerRows,
    pub publishing: PublishingRows,
    pub reviews: ReviewRows,
    pub learning: LearningRows,
}

#[derive(Debug, Default)]
pub struct Stored {
    pub state: State,
    pub ledger: Ledger,
    pub publishing: Publishing,
    pub reviews: Reviews,
    pub learning: Learning,
}

impl Stored {
    pub fn replay(&mut self, batch: Batch) {
        if batch.snapshot {
            *self = Self::default();
        }
        self.state.replay(batch.state);
        self.ledger.replay(batch.ledger);
        self.publishing.replay(batch.publishing);
        self.reviews.replay(batch.reviews);
        self.learning.replay(batch.learning);
    }
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.state.is_empty()
            && self.ledger.is_empty()
            && self.publishing.is_empty()
            && self.reviews.is_empty()
            && self.learning.is_empty()
    }
}

impl Rollout {
    pub fn new(now: Timestamp) -> Self {
        Self { began_at: now, judged_from: now, wave: 0, waits: false }
    }
}

impl Run {
    pub fn new(task: TaskKey) -> Self {
        Self {
            task,
            ticket: 0,
            epoch: 0,
            place: Place::Parked,
            block: None,
            verdict: None,
            distils: false,
            resumptions: Resumptions::default(),
            steps_at_fault: 0,
        }
    }
}

impl Task {
    /// It is not listed yet.
    pub fn new(id: TaskId, repo: Repo) -> Self {
        Self {
            id,
            repo,
            listed: false,
            after: Vec::new(),
            inputs: None,
            format_1_fingerprint: None,
            base_commit: None,
            profile: None,
            rung: 0,
            retries: 0,
            not_before: None,
            retried: false,
            start_patch: None,
            redo: None,
            made_before: None,
            prior: None,
            feedback: Feedback::default(),
            spent: Bill::default(),
            seconds: 0.0,
            run: None,
            earlier_runs: Vec::new(),
            started_at: None,
            end: None,
            revision: 0,
        }
    }

    /// Returns true if its runs go on from a person's patch or an earlier run's.
    pub fn has_earlier_patch(&self) -> bool {
        self.redo.is_some() || self.start_patch.is_some()
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.end.as_ref()?.outcome.failure.as_ref()
    }

    /// How its patch was made, if it ended in success.
    pub fn success_made(&self) -> Option<&Made> {
        self.end.as_ref().filter(|end| end.outcome.failure.is_none())?.outcome.made.as_ref()
    }

    /// Makes way for a new run.
    pub fn forget_run(&mut self) {
        self.earlier_runs.extend(self.run.take());
        (self.started_at, self.end) = (None, None);
    }
}

impl State {
    pub fn layers(&self, key: &TaskKey) -> Layers<'_> {
        let task = &self.tasks[key];
        self.works[&key.0].layers(task.profile, &task.repo)
    }

    /// A campaign's listed tasks, in order.
    pub fn tasks_of(&self, name: &CampaignName) -> impl DoubleEndedIterator<Item = (&TaskKey, &Task)> {
        self.all_tasks_of(name).filter(|(_, task)| task.listed)
    }

    pub fn all_tasks_of(&self, name: &CampaignName) -> impl DoubleEndedIterator<Item = (&TaskKey, &Task)> {
        self.tasks.range(keys_of(name))
    }

    pub fn runs_of<'a>(&'a self, name: &'a CampaignName) -> impl Iterator<Item = (&'a RunId, &'a Run)> {
        self.runs.iter().filter(move |(_, run)| run.task.0 == *name)
    }

    /// The tasks that `task` still waits for.
    pub fn blockers<'a>(&'a self, name: &'a CampaignName, task: &'a Task) -> impl Iterator<Item = &'a Task> {
        let others = task.after.iter().filter_map(|place| self.tasks.get(&(name.clone(), *place)));
        others.filter(|other| !other.end.as_ref().is_some_and(|end| end.outcome.status().is_good()))
    }
}
