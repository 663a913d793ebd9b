//! One entry of `profiles`: the keys for the repositories that have a certain file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    phase::{Commands, Phase},
    repo::Entry,
    sandbox::Sandbox,
    spec::{File, Invalid, one_or_more},
    task_spec::Agent,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// A path from the task's folder, or several of which one must exist.
    #[serde(deserialize_with = "one_or_more")]
    #[schemars(extend("type" = ["string", "array"]))]
    pub if_file: Vec<String>,
    /// Each of its keys overrides the campaign's.
    #[serde(default)]
    pub sandbox: Sandbox,
    pub instruction: Option<String>,
    pub only_if: Option<Commands>,
    pub setup: Option<Commands>,
    pub baseline: Option<Commands>,
    pub must_fail_before: Option<Commands>,
    pub script: Option<Commands>,
    pub verify: Option<Commands>,
    pub agent: Option<Agent>,
    /// Besides the campaign's. One of the same name takes the other's place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<Entry<File>>,
}

impl Profile {
    pub fn commands(&self, phase: Phase) -> Option<&Commands> {
        match phase {
            Phase::OnlyIf => &self.only_if,
            Phase::Setup => &self.setup,
            Phase::Baseline => &self.baseline,
            Phase::MustFailBefore => &self.must_fail_before,
            Phase::Script => &self.script,
            Phase::Verify => &self.verify,
            Phase::Recipe => &None,
        }
        .as_ref()
    }

    pub fn name(&self) -> String {
        self.if_file.join(" or ")
    }

    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let plain = |path: &String| {
            let odd_part = path.split('/').any(|part| matches!(part, "" | "." | ".."));
            !odd_part && path.len() <= 1024 && !path.contains(|c: char| c.is_control() || "*?".contains(c))
        };
        let usable = (1..=16).contains(&self.if_file.len()) && self.if_file.iter().all(plain);
        Invalid::unless(usable, "if_file", "must be a plain path such as `package.json`, or up to 16; not a pattern")
    }
}
