//! The bodies of the HTTP API.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    harness::Mode,
    ids::{CampaignName, RunId, TaskId},
    learn::{Learning, MadeBy},
    message::Worker,
    price::Usage,
    pull::{Pull, Pulls},
    repo::{Entry, Repo},
    spec::{Budget, Spec},
    status::{Class, Pause, Reason, Status},
    units::{Blob, Usd},
};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Campaign {
    pub name: CampaignName,
    pub state: State,
    pub pause: Option<Pause>,
    /// False if some of its tasks have no `verify`: their successes were checked by nothing.
    pub verified: bool,
    pub mode: Mode,
    /// Whether recorded replies stand in for the model.
    pub replay: bool,
    pub fingerprint: String,
    pub models: Vec<String>,
    pub budget: Budget,
    pub tasks: usize,
    pub counts: BTreeMap<Status, usize>,
    /// Unfinished tasks that the last run left out by `--repo` or `--limit`. A run without those takes them up.
    pub set_aside: usize,
    /// Everything spent under this name, by earlier runs and specs too.
    pub tokens: Tokens,
    /// Absent if a model has no price.
    pub cost_usd: Option<Usd>,
    #[schemars(with = "String")]
    pub created_at: Timestamp,
    /// Who did what, oldest first.
    pub history: Vec<Act>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_requests: Option<Pulls>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub learning: Option<Learning>,
}

impl Campaign {
    /// A report has no patch to verify.
    pub fn is_unverified(&self) -> bool {
        !self.verified && self.mode == Mode::Change
    }

    pub fn count(&self, wanted: impl Fn(Status) -> bool) -> usize {
        self.counts.iter().filter(|(status, _)| wanted(**status)).map(|(_, count)| count).sum()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    /// Paused, with runs still on their way to a checkpoint.
    Pausing,
    Paused,
    /// Every task has ended or is blocked.
    Finished,
}

crate::status::shown_as_stored!(State);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Act {
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// The name of the token.
    pub by: String,
    pub what: String,
}

/// `input` includes `cached_input`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Tokens {
    pub input: u64,
    pub cached_input: u64,
    pub output: u64,
    pub total: u64,
}

impl From<Usage> for Tokens {
    fn from(usage: Usage) -> Self {
        Self { input: usage.input, cached_input: usage.cached_input, output: usage.output, total: usage.total() }
    }
}

/// A task and its latest run. This is also `metadata.json`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Task {
    pub task_id: TaskId,
    pub run_id: Option<RunId>,
    pub campaign: CampaignName,
    /// The repository as it was given.
    pub repo: String,
    pub source: Repo,
    pub base_commit: Option<String>,
    /// The instruction or the script, up to 2,000 bytes of it.
    pub task: String,
    pub model: Option<String>,
    pub status: Status,
    pub reason: Option<Reason>,
    pub class: Option<Class>,
    pub detail: Option<String>,
    /// Whether the patch passed `verify` on a clean checkout.
    pub verified: bool,
    #[schemars(with = "Option<String>")]
    pub started_at: Option<Timestamp>,
    #[schemars(with = "Option<String>")]
    pub finished_at: Option<Timestamp>,
    pub steps: u64,
    pub files_changed: u64,
    pub tokens: Tokens,
    /// Absent if the model has no price.
    pub cost_usd: Option<Usd>,
    pub fingerprint: String,
    /// Also covers the base commit, the image, the prompts and the tools.
    pub run_fingerprint: Option<String>,
    /// The verified run whose result this is.
    pub reused_from: Option<RunId>,
    pub findings: u64,
    pub artifacts: Vec<String>,
    pub earlier_runs: Vec<RunId>,
    /// The `if_file` of its profile.
    pub profile: Option<String>,
    /// Of the patch's text.
    pub patch_digest: Option<String>,
    pub made_by: Option<MadeBy>,
    /// The numbers of those that changed something.
    pub recipes: Vec<u32>,
    /// With the runs that were retried, withdrawn, or on a weaker model.
    pub tokens_all_runs: u64,
    pub cost_usd_all_runs: Option<Usd>,
    pub seconds_all_runs: f64,
    /// Whether a person has approved this very patch.
    pub approved: bool,
    /// Whether a person has rejected a part of this very patch.
    #[serde(default)]
    pub rejected: bool,
    #[serde(default)]
    pub mode: Mode,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<Pull>,
}

impl Task {
    /// A report has no patch to verify.
    pub fn is_unverified(&self) -> bool {
        !self.verified && self.mode == Mode::Change
    }
}

/// The header that is the same in each attempt at one order.
pub const IDEMPOTENCY_KEY: &str = "idempotency-key";

pub const PATCH: &str = "change.patch";
pub const EVENTS: &str = "events.jsonl";

/// What submitting a spec did.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Submitted {
    pub campaign: Campaign,
    pub added: usize,
    /// Tasks that had begun under another spec, and start again.
    pub restarted: usize,
    /// Tasks whose patch is kept, and verified again.
    #[serde(default)]
    pub verified_again: usize,
    /// Tasks whose result stands.
    pub kept: usize,
    /// Tasks of the earlier spec that this one leaves out.
    #[serde(default)]
    pub set_aside: usize,
    /// How many of those have an open pull request.
    #[serde(default)]
    pub set_aside_open: usize,
}

/// What submitting a spec would do to the tasks that have begun.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Edit {
    /// Results that stand.
    pub kept: usize,
    /// Patches that are verified again, or made again by a script or a recipe, for no tokens.
    pub verified_again: usize,
    /// Unfinished runs that go on from where they are.
    pub resumed: usize,
    /// Tasks that start again.
    pub restarted: usize,
    /// How many of those have a success that is discarded.
    pub discarded: usize,
    /// What the tasks that start again have cost so far.
    pub tokens: u64,
    /// Absent if a model has no price.
    pub cost_usd: Option<Usd>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Submitting {
    /// The spec lists only some of the campaign's repositories: keep showing the others' results.
    pub partial: bool,
    /// For a sample: no task takes the result of an equal run, or keeps that of another model.
    pub fresh: bool,
}

/// One repository for the campaign `spec.name`, which is made if there is none. `spec.repos` stays empty.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTask {
    pub repo: Entry<Repo>,
    pub spec: Spec,
}

/// Some of a campaign's tasks: those that match every list that is not empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    /// Task ids or repositories.
    pub tasks: Vec<String>,
    pub statuses: Vec<Status>,
    pub reasons: Vec<Reason>,
    /// For a retry: fetch the ref again, in place of the pinned base commit.
    pub latest: bool,
    /// For a retry of one task: a patch against its base commit to go on from, of at most 1 MiB.
    pub patch: Option<Blob>,
    /// For a retry: words for the agent, in these tasks and in all that start later.
    pub hint: Option<String>,
    /// For a retry: start from nothing, without the tasks' earlier patches, notes and answers, or the campaign's hints.
    pub forget: bool,
}

/// A person's word on tasks that wait for one.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Approval {
    /// Task ids or repositories. All that wait, unless set.
    pub tasks: Vec<String>,
    pub refuse: bool,
    /// For the agent: an answer, or the reason for a refusal.
    pub answer: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Affected {
    pub tasks: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Paging {
    /// The `next` of the page before.
    pub after: Option<String>,
    /// 100 unless set; at most 1,000.
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskQuery {
    pub campaign: Option<CampaignName>,
    pub status: Option<Status>,
    /// In place of the listed tasks, those that the campaign no longer lists and that have a pull request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub set_aside: bool,
    /// The `next` of the page before.
    pub after: Option<String>,
    /// 100 unless set; at most 1,000.
    pub limit: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Following {
    /// The `next` of the answer before. From 0, every task is sent.
    pub after: u64,
    /// How long to wait for a change, at most 30,000.
    pub wait_ms: u32,
}

/// A campaign now, and up to 1,000 of its tasks that changed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Events {
    pub campaign: Campaign,
    pub tasks: Vec<Task>,
    pub next: u64,
    /// Whether further changes are waiting.
    pub more: bool,
    pub workers: Vec<Worker>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WhichRun {
    /// One of the task's `earlier_runs`. The latest run unless set.
    pub run: Option<RunId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub error: String,
    /// The key of the spec that is at fault.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}
