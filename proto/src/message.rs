//! What workers and the coordinator say to each other. Any message may arrive twice.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    ids::{CampaignName, RunId},
    learn::{Guidance, Learned, Made},
    model::Identity,
    price::Usage,
    repo::Repo,
    spec::Budget,
    status::{Failure, Pause, Status},
    task_spec::TaskSpec,
    units::Blob,
};

/// The message on the task queue. A run that was handed back is queued again with the next `ticket`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Queued {
    pub run: RunId,
    pub ticket: u64,
}

/// A request to the coordinator, and the type of its answer.
pub trait Ask: Clone + Into<Request> {
    type Answer: Serialize + DeserializeOwned;
}

macro_rules! requests {
    ($($name:ident -> $answer:ty),* $(,)?) => {
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum Request {
            $($name($name)),*
        }
        $(
            impl From<$name> for Request {
                fn from(request: $name) -> Self {
                    Self::$name(request)
                }
            }
            impl Ask for $name {
                type Answer = $answer;
            }
        )*
    };
}

requests! {
    Claim -> Claimed,
    GetWork -> Option<Arc<TaskSpec>>,
    WantPermit -> Decision,
    Pin -> Pinned,
    Settle -> u32,
    Leave -> bool,
    Finish -> bool,
    Heartbeat -> Orders,
}

/// A worker's lease on a run. Only the latest epoch can spend or report.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RunLease {
    pub run: RunId,
    pub epoch: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub queued: Queued,
    pub worker: String,
    /// How often NATS has delivered the message. A later delivery wins.
    pub delivery: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Claimed {
    Go(Box<Assignment>),
    /// The message is out of date: take it off the queue.
    Stale,
    /// Another worker has the same message: leave it alone.
    Superseded,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Assignment {
    pub hold: RunLease,
    pub campaign: CampaignName,
    /// The campaign's part of the store.
    pub scope: String,
    /// The campaign's.
    pub fingerprint: String,
    pub repo: Repo,
    pub base_commit: Option<String>,
    pub model: Option<Identity>,
    pub budget: Budget,
    pub verdict: Option<Verdict>,
    /// A person's correction, which takes the place of `script`.
    pub start_patch: Option<Blob>,
    pub redo: Option<Redo>,
    pub guidance: Guidance,
    pub resumptions: Resumptions,
}

/// How often a run has been told to go on from its log, for each cause. A worker acts on what the log has not seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resumptions {
    /// After it had ended in a failure.
    pub retries: u32,
    /// Under an edited spec that asks for the same change.
    pub edits: u32,
    /// Those edits that gave it another model.
    pub models: u32,
}

/// A run that goes on from an earlier run's patch. The agent starts if there is a `note`, or if the patch no longer
/// applies or passes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redo {
    pub from: RunId,
    /// What was wrong with that patch, for the agent.
    pub note: Option<String>,
    /// The patch has passed these very guards and this judge, or a person has let it through.
    #[serde(default)]
    pub is_cleared: bool,
    /// A person rejected the patch, so the agent does not build on it.
    #[serde(default)]
    pub is_rejected: bool,
    /// Set if `script` runs again first, since its environment has changed.
    #[serde(default)]
    pub rerun: Option<Rerun>,
}

/// When the earlier patch stands after `script` has run again. If it does not, the run goes on from the script's changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rerun {
    /// If the script's changes still have this digest.
    IfSame(String),
    /// If it holds all of the script's changes. For a paid patch whose script's digest is not known.
    IfContained,
    Never,
}

impl Redo {
    pub fn new(from: RunId, note: Option<String>) -> Self {
        Self { from, note, is_cleared: false, is_rejected: false, rerun: None }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GetWork {
    pub campaign: CampaignName,
    pub fingerprint: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pin {
    pub hold: RunLease,
    pub base_commit: String,
    pub profile: Option<usize>,
    pub fingerprint: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Pinned {
    /// `equal` is a verified run that had the same fingerprint.
    Yes {
        equal: Option<Earlier>,
    },
    Superseded,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Earlier {
    pub scope: String,
    pub run: RunId,
}

/// A run's wait for a person. `number` counts its waits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub number: u32,
    pub why: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub block: u32,
    pub approved: bool,
    pub answer: Option<String>,
    pub by: String,
}

/// One model call of a run. Later calls have greater ids.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CallId {
    pub epoch: u64,
    pub number: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WantPermit {
    pub run: RunId,
    pub call: CallId,
    /// The prompt has no more tokens than this. Money is reserved on it.
    pub input_bound: u64,
    /// The prompt has about this many. Rates are paced on it.
    pub input_estimate: u64,
    /// The most output that is of use.
    pub output_wanted: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Granted(Permit),
    /// Ask again; the place in line is kept.
    Wait,
    /// Hand the run back: its campaign is paused, or the money is kept for runs that are further on.
    Yield,
    /// The run's own cap has no room for the call.
    RunCap {
        spent: u64,
        cap: u64,
    },
    Superseded,
}

/// Leave for one model call, with its worst case reserved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Permit {
    pub call: CallId,
    pub output_limit: u64,
    /// How many calls the model has answered, fleet-wide. It tells an outage from a bad request.
    pub served: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settlement {
    pub call: CallId,
    pub charge: Charge,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Charge {
    Used(Usage),
    /// The provider may have billed anything up to the reservation.
    Unknown,
    /// The call was never sent, or the provider refused it.
    Nothing,
}

/// The answer is how many calls in a row the model has rejected, fleet-wide.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settle {
    pub run: RunId,
    pub settlement: Settlement,
    pub signal: Signal,
}

/// What a call showed of the provider's state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signal {
    pub health: Health,
    pub retry_after_ms: Option<u64>,
    pub requests: Allowance,
    pub tokens: Allowance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Health {
    #[default]
    Unknown,
    Answered,
    Rejected,
    Throttled,
    Down,
}

/// One limit, as the provider's headers gave it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub limit: Option<u64>,
    pub remaining: Option<u64>,
    pub reset_ms: Option<u64>,
}

/// Hands a run back unfinished. The answer says whether the hold was still good.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Leave {
    pub hold: RunLease,
    /// Set when no task of the campaign could pass.
    pub pause: Option<Pause>,
    pub block: Option<Block>,
}

/// Reports a run's end. The answer says whether the hold was still good.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finish {
    pub hold: RunLease,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    /// Absent for a success.
    pub failure: Option<Failure>,
    pub base_commit: Option<String>,
    pub steps: u64,
    pub files_changed: u64,
    /// It ended before `only_if`, `setup` and `baseline` had passed, so neither a model nor a patch is to blame.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub was_preparing: bool,
    /// Whether the campaign's `baseline` ran and passed.
    pub baseline_passed: bool,
    pub fingerprint: String,
    /// Whether a run with the same fingerprint may take this result: it was verified, and owes nothing to a person.
    pub reusable: bool,
    pub reused_from: Option<RunId>,
    pub findings: u64,
    /// Of the patch's text.
    pub patch_digest: String,
    /// The id of the image that it ran in.
    pub image_id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made: Option<Made>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub learned: Option<Learned>,
    /// Why the agent's patch was first rejected, if it was.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lesson: Option<String>,
}

impl Outcome {
    pub fn status(&self) -> Status {
        self.failure.as_ref().map_or(Status::Success, |failure| failure.reason.status())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heartbeat {
    pub worker: Worker,
    pub holds: Vec<RunLease>,
    pub verifying: Vec<RunId>,
    /// The worker's last word.
    pub gone: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Worker {
    pub id: String,
    pub version: String,
    pub slots: usize,
    pub busy: usize,
    pub draining: bool,
    /// Why it takes no tasks.
    pub fault: Option<String>,
    /// Slow work that holds runs up, such as pulling an image.
    pub activity: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Orders {
    /// Cancelled or superseded.
    pub abandon: Vec<RunLease>,
    /// To be stopped now, and resumed later.
    pub hand_back: Vec<RunLease>,
}
