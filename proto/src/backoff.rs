//! How long to wait before trying again.

use std::time::Duration;

/// A wait that doubles from `first` up to `longest`.
#[derive(Clone, Copy)]
pub struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    pub const fn seconds(first: u64, longest: u64) -> Self {
        Self { first: Duration::from_secs(first), longest: Duration::from_secs(longest) }
    }

    pub fn wait(self, doublings: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(doublings)).min(self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_the_longest_and_stays_there() {
        let waits = [0, 1, 2, 3, 40, u32::MAX].map(|doublings| Backoff::seconds(5, 30).wait(doublings).as_secs());
        assert_eq!(waits, [5, 10, 20, 30, 30, 30]);
    }
}
