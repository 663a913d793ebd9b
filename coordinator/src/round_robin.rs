//! The order in which campaigns are served: whichever has gone longest without.

use std::collections::HashMap;

use muster_proto::ids::CampaignName;

#[derive(Default)]
pub struct RoundRobin {
    given: u64,
    last: HashMap<CampaignName, u64>,
}

impl RoundRobin {
    /// The lowest goes first.
    pub fn place(&self, name: &CampaignName) -> u64 {
        self.last.get(name).copied().unwrap_or(0)
    }

    pub fn give(&mut self, name: &CampaignName) {
        self.given += 1;
        self.last.insert(name.clone(), self.given);
    }

    pub fn forget(&mut self, name: &CampaignName) {
        self.last.remove(name);
    }
}
