//! Where a pull request is, and what was last seen of it. The coordinator stores these types.

use muster_proto::pull::{Checks, Merged, PullState, Reviewed};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PullBranches {
    /// `owner/name`. Empty for a plain git remote.
    pub project: String,
    pub fork: Option<String>,
    pub branch: String,
    /// The branch to merge into. Empty if the task's `ref` is no branch.
    pub base: String,
}

impl PullBranches {
    /// The repository that has the branch.
    pub fn head(&self) -> &str {
        self.fork.as_ref().unwrap_or(&self.project)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObservedState {
    pub number: u64,
    pub url: Option<String>,
    pub state: PullState,
    pub head: String,
    pub base: String,
    pub mergeable: Mergeable,
    pub checks: Checks,
    pub review: Reviewed,
    #[serde(default)]
    pub merged: Option<Merged>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mergeable {
    Yes,
    Unknown,
    Conflict,
    /// The forge wants it up to date with its base.
    Behind,
    /// By the forge's rules for the base.
    Blocked,
}

impl ObservedState {
    pub fn is_open(&self) -> bool {
        matches!(self.state, PullState::Open | PullState::Draft)
    }
}
