//! Pull requests: what a campaign asks for, and what has become of each.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The `pull_request` key. Changing it redoes no work.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PullRequest {}

impl PullRequest {
    pub(crate) fn check(&self, _spec: &crate::spec::Spec) -> Result<(), crate::spec::Invalid> {
        Ok(())
    }
}

/// One task's request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pull {}

/// A campaign's requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pulls {}
