//! The order in which campaigns are served: whichever has gone longest without.

use std::collections::HashMap;

use muster_proto::ids::Name;

#[derive(Default)]
pub struct Turns {
    given: u64,
    last: HashMap<Name, u64>,
}

impl Turns {
    /// The lowest goes first.
    pub fn place(&self, name: &Name) -> u64 {
        self.last.get(name).copied().unwrap_or(0)
    }

    pub fn give(&mut self, name: &Name) {
        self.given += 1;
        self.last.insert(name.clone(), self.given);
    }

    pub fn forget(&mut self, name: &Name) {
        self.last.remove(name);
    }
}
