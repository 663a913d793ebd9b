//! Pull requests: what a campaign asks for, what has become of each, and the API's orders about them.

mod settings;

use std::{collections::BTreeMap, num::NonZeroU32};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::settings::{PullRequest, TICKET_FORMS, is_branch, ticket};
use crate::ids::TaskId;

/// One task's request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pull {
    pub state: PullState,
    /// An http or https address.
    pub url: Option<String>,
    pub number: Option<u64>,
    pub branch: String,
    /// The last commit that Muster pushed.
    pub commit: Option<String>,
    /// Whether the task's present result was pushed, and has its request if it is to have one.
    pub published: bool,
    pub checks: Checks,
    pub review: Reviewed,
    pub conflict: bool,
    /// Absent once nothing is left to do.
    pub waits_for: Option<Wait>,
    /// Why the last thing that was asked for was not done.
    pub detail: Option<String>,
    /// How often it has gone back to the agent.
    pub rounds: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged: Option<Merged>,
}

/// A merge, as the forge recorded it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Merged {
    /// The commit on the base branch.
    pub commit: Option<String>,
    #[schemars(with = "Option<String>")]
    pub at: Option<jiff::Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PullState {
    Queued,
    /// It could not be published. `detail` says why.
    Failed,
    /// The branch is there, without a request.
    Pushed,
    Draft,
    Open,
    Merged,
    Closed,
}

/// The forge's checks of the request's newest commit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Checks {
    #[default]
    None,
    Pending,
    Passed,
    Failed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reviewed {
    #[default]
    None,
    Approved,
    ChangesRequested,
}

/// The first thing that stands between a request and its merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    /// Its turn in the queue.
    Queue,
    /// A person's approval of the patch, in Muster.
    Approval,
    /// A run that brings it up to date.
    Upkeep,
    /// A person. `detail` says why.
    Attention,
    /// It conflicts with its base, or the forge wants it up to date.
    Rebase,
    /// Its checks failed.
    Fix,
    /// The changes that a reviewer asked for.
    Changes,
    Checks,
    /// To be marked as ready.
    Ready,
    /// The reviews that the forge requires.
    Review,
    /// Nothing but `muster merge`.
    Merge,
}

/// A campaign's requests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pulls {
    /// Whether the campaign publishes each success by itself.
    pub auto: bool,
    pub states: BTreeMap<PullState, usize>,
    pub waits_for: BTreeMap<Wait, usize>,
    pub busy: Busy,
    /// What the queue waits for, if that is a limit.
    pub held: Option<String>,
    /// Why no request is opened, and what to do.
    pub paused: Option<String>,
}

/// For how many requests the coordinator has something to do, and will do it without a person.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Busy {
    /// Pushes that `publish` asked for.
    pub ordered: usize,
    /// Pushes that follow a run, by `auto` or by upkeep.
    pub automatic: usize,
    /// Looks, merges and closings.
    pub other: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Publish {
    /// Task ids or repositories. All that succeeded, unless set.
    pub tasks: Vec<String>,
    /// The most new requests.
    pub limit: Option<NonZeroU32>,
    pub dry_run: bool,
    /// Also those that no `verify` has checked.
    pub unverified: bool,
    /// Only patches that a person has approved.
    pub approved: bool,
    /// Go on after a pause.
    pub resume: bool,
    /// Also push a patch that undoes a change which a reviewer asked for.
    pub take_back: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Merge {
    /// Task ids or repositories. All that are open, unless set.
    pub tasks: Vec<String>,
    /// The first that the repository allows, unless set.
    pub method: Option<Method>,
    /// Also those that had no check within `checks_timeout`.
    pub without_checks: bool,
    pub delete_branch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Merge,
    Squash,
    Rebase,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Close {
    /// Task ids or repositories. All that are open or queued, unless set.
    pub tasks: Vec<String>,
    pub delete_branch: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Chosen {
    /// Task ids or repositories. All that are open, unless set.
    pub tasks: Vec<String>,
}

/// The tasks that an order was queued for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ordered {
    pub tasks: Vec<TaskId>,
    /// How many were not, for each reason.
    pub left_out: BTreeMap<String, usize>,
    /// For a dry run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub previews: Vec<Preview>,
}

/// What publishing one task would do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Preview {
    pub repo: String,
    /// `open`, `push`, `update`, or `fail:` and why.
    pub action: String,
    pub branch: String,
    pub title: String,
    pub commit_message: String,
    /// Without the repository's own template.
    pub body: String,
}

crate::status::shown_as_stored!(PullState, Checks, Reviewed, Wait, Method);
