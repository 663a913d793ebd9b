//! The `waves` key: a canary first, and then more.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::spec::Invalid;

/// Changing it redoes no work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Waves {
    /// How much of the campaign is done at the end of each wave. The last wave is the rest.
    pub percent: Vec<f64>,
    /// Whether each further wave waits for `muster approve`.
    #[serde(default)]
    pub approve: bool,
}

impl Waves {
    pub(crate) fn check(&self) -> Result<(), Invalid> {
        let in_range = self.percent.iter().all(|percent| *percent > 0.0 && *percent <= 100.0);
        let usable = in_range && (1..=20).contains(&self.percent.len()) && self.percent.is_sorted_by(|a, b| a < b);
        Invalid::unless(usable, "waves.percent", "must be 1 to 20 rising numbers up to 100, such as [5, 25]")
    }

    /// How many of `tasks` may be done by the end of a wave. The first is 0.
    pub fn limit(&self, wave: usize, tasks: usize) -> Option<usize> {
        self.percent.get(wave).map(|percent| (tasks as f64 * percent / 100.0).ceil() as usize)
    }
}
