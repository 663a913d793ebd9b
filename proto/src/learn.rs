//! Learning: the `learn` key, what a run is given of it, and what a run gives back.

use std::fmt;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::{ids::RunId, model::Identity, repo::Repo, spec::Invalid, units::Usd};

/// Changing it redoes no work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Learn {
    /// How many repositories the agent solves before the first recipe. One of them is held out.
    pub examples: usize,
    /// The share of recipes' results that the judge reads.
    pub audit: f64,
}

impl Default for Learn {
    fn default() -> Self {
        Self { examples: 3, audit: 0.1 }
    }
}

impl Learn {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        Invalid::unless((2..=8).contains(&self.examples), "learn.examples", "must be from 2 to 8")?;
        Invalid::unless((0.0..=1.0).contains(&self.audit), "learn.audit", "is a share, from 0 to 1")
    }
}

pub(crate) fn switch<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Learn>, D::Error> {
    struct Forms;
    impl<'de> de::Visitor<'de> for Forms {
        type Value = Option<Learn>;
        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("true, false, or { examples, audit }")
        }
        fn visit_bool<E>(self, on: bool) -> Result<Self::Value, E> {
            Ok(on.then(Learn::default))
        }
        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }
        fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
            Learn::deserialize(de::value::MapAccessDeserializer::new(map)).map(Some)
        }
    }
    deserializer.deserialize_any(Forms)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    pub number: u32,
    pub script: String,
    /// Whether the judge reads this run's result, if the recipe has a part in it.
    pub audit: bool,
}

/// What the campaign has learned, for one run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Guidance {
    pub is_learning: bool,
    /// Tried in this order.
    pub recipes: Vec<Recipe>,
    /// If the recipes are not enough, the task waits for the next one.
    pub without_agent: bool,
    /// The run of the solved task that is most like this one.
    pub example: Option<RunId>,
    pub lessons: Vec<String>,
    pub hints: Vec<String>,
    /// The changes that reviewers have asked for in this task. The agent starts for them, whatever a script has done.
    pub requests: Vec<String>,
    /// What people have answered in its earlier runs.
    pub answers: Vec<String>,
    /// The digest of the patch that the task had before an edit. The judge does not read the same one again.
    pub accepted_patch: Option<String>,
    /// Set for a run that writes a recipe, and is no task's own.
    pub distil: Option<Distil>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Distil {
    pub profile: Option<usize>,
    /// What the recipe is written from. The run's sandbox holds the first.
    pub examples: Vec<Case>,
    /// What earlier recipes were written from. It must do these no harm.
    pub earlier: Vec<Case>,
    /// What the model never sees.
    pub held_out: Vec<Case>,
    /// The last recipe if it was turned down, and why.
    pub turned_down: Option<(String, String)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub repo: Repo,
    pub base_commit: Option<String>,
    /// The agent's verified run, if there is one.
    pub run: Option<RunId>,
}

/// How a recipe did on a repository.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    pub repo: String,
    pub result: Fit,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fit {
    /// It made the agent's own change.
    Agrees,
    /// It was verified, where there is no patch to compare with.
    Passes,
    Abstains,
    /// It was not enough, and no harm was seen.
    FallsShort,
    /// It made a change that the agent did not, or would pass with less than the agent's, or went on changing.
    Wrong,
}

/// The end of a run that is not its task's result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Learned {
    /// The task applies, and the recipes up to `tried` do not solve it. `sketch` stands for its matching lines.
    Waits {
        sketch: Vec<u32>,
        tried: u32,
    },
    /// The judge objects to what recipes made.
    Faulted {
        why: String,
    },
    Recipe {
        script: String,
        trials: Vec<Trial>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Made {
    pub by_agent: bool,
    /// Those that changed something.
    pub recipes: Vec<u32>,
    /// Whether the judge read it, and had no objection.
    pub audited: bool,
    /// It began with a person's own patch.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_person: bool,
    /// The agent's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<Identity>,
    /// The digest of what `script` changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MadeBy {
    Script,
    Recipe,
    Agent,
    RecipeAndAgent,
}

impl Made {
    /// Returns true if making the patch again would cost money or a person's time.
    pub fn is_paid_for(&self) -> bool {
        self.by_agent || self.by_person
    }

    pub fn by(&self) -> MadeBy {
        match (self.recipes.is_empty(), self.by_agent) {
            (true, false) => MadeBy::Script,
            (false, false) => MadeBy::Recipe,
            (true, true) => MadeBy::Agent,
            (false, true) => MadeBy::RecipeAndAgent,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Learning {
    /// The `if_file` of each of the campaign's profiles.
    pub profiles: Vec<Vec<String>>,
    pub recipes: Vec<RecipeView>,
    /// The runs that write recipes. They are not tasks, but their tokens count against the campaign.
    pub distillings: Vec<Distilling>,
    /// Why the agent was given the tasks that were left.
    pub stopped: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RecipeView {
    pub number: u32,
    pub state: RecipeState,
    /// The evidence for that state.
    pub why: String,
    /// The `if_file` of the profile that it is for.
    pub profile: Option<String>,
    #[schemars(with = "Option<String>")]
    pub admitted_at: Option<Timestamp>,
    /// Tasks that it had a part in, and that needed no agent.
    pub solved: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum RecipeState {
    /// It is being written, or tried.
    Trial,
    Admitted,
    Rejected,
    Withdrawn,
}

crate::status::shown_as_stored!(RecipeState);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Distilling {
    pub recipe: u32,
    pub run_id: RunId,
    #[schemars(with = "Option<String>")]
    pub finished_at: Option<Timestamp>,
    pub tokens: u64,
    pub cost_usd: Option<Usd>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Written {
    /// Empty if the run wrote none.
    pub script: String,
    pub events: Vec<serde_json::Value>,
}
