//! Tokens, and what they cost.

use std::ops;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::Usd;

/// The tokens of one or more model calls. `input` includes those read from and written to the cache.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub input: u64,
    pub cached_input: u64,
    pub cache_write: u64,
    pub output: u64,
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.input.saturating_add(self.output)
    }
}

/// Tokens and their cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Spend {
    pub usage: Usage,
    pub usd: Usd,
}

impl ops::AddAssign for Spend {
    fn add_assign(&mut self, other: Self) {
        let (sum, more) = (&mut self.usage, other.usage);
        sum.input = sum.input.saturating_add(more.input);
        sum.cached_input = sum.cached_input.saturating_add(more.cached_input);
        sum.cache_write = sum.cache_write.saturating_add(more.cache_write);
        sum.output = sum.output.saturating_add(more.output);
        self.usd = self.usd + other.usd;
    }
}

/// Dollars for a million tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: Usd,
    pub output: Usd,
    /// The same as `input` unless set.
    pub cached_input: Option<Usd>,
    /// 1.25 times `input` unless set: what Anthropic and OpenAI charge.
    pub cache_write: Option<Usd>,
    /// Prices for long prompts.
    #[serde(default)]
    pub tiers: Vec<Tier>,
}

/// The price of a whole call whose prompt has more than `above` tokens.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tier {
    pub above: u64,
    pub price: Price,
}

impl Price {
    pub fn cost(&self, usage: Usage) -> Usd {
        let tier = self.tiers.iter().filter(|tier| usage.input > tier.above).max_by_key(|tier| tier.above);
        let price = tier.map_or(self, |tier| &tier.price);
        let fresh = usage.input.saturating_sub(usage.cached_input).saturating_sub(usage.cache_write);
        sum(&[
            (fresh, price.input),
            (usage.cached_input, price.read_rate()),
            (usage.cache_write, price.write_rate()),
            (usage.output, price.output),
        ])
    }

    /// The most that a call within these bounds can cost, whatever the cache does.
    pub fn worst(&self, input: u64, output: u64) -> Usd {
        let reachable = self.tiers.iter().filter(|tier| input > tier.above).map(|tier| &tier.price);
        let cost = |price: &Price| {
            let dearest = price.input.max(price.read_rate()).max(price.write_rate());
            sum(&[(input, dearest), (output, price.output)])
        };
        reachable.map(cost).fold(cost(self), Usd::max)
    }

    fn read_rate(&self) -> Usd {
        self.cached_input.unwrap_or(self.input)
    }

    fn write_rate(&self) -> Usd {
        self.cache_write.unwrap_or(self.input + Usd(self.input.0.div_ceil(4)))
    }
}

fn sum(parts: &[(u64, Usd)]) -> Usd {
    let amounts = parts.iter().map(|(tokens, rate)| u128::from(*tokens) * u128::from(rate.0));
    let total = amounts.fold(0, u128::saturating_add).div_ceil(1_000_000);
    Usd(total.try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_token_and_each_tier_has_its_price() {
        let price: Price = serde_json::from_value(json!({
            "input": 2, "cached_input": 0.2, "output": 10,
            "tiers": [{"above": 2000, "price": {"input": 4, "output": 15}}],
        }))
        .unwrap();
        let usage = Usage { input: 1000, cached_input: 500, cache_write: 400, output: 10 };
        assert_eq!(price.cost(usage), Usd(200_000 + 100_000 + 1_000_000 + 100_000));
        assert_eq!(price.cost(Usage { input: 3000, output: 10, ..Usage::default() }), Usd(12_150_000));
        assert_eq!(price.worst(1000, 10), Usd(2_600_000));
        assert_eq!(price.worst(3000, 10), Usd(15_150_000));
    }
}
