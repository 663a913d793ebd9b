//! How much may be written to one forge now. It is stored, so a restart does not begin with a new allowance.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use jiff::Timestamp;
use muster_proto::forge::{ForgeConfig, ForgeKind};
use serde::{Deserialize, Serialize};

/// A forge's limits. The defaults are those that GitHub documents for making content.
#[derive(Clone, Copy)]
pub struct Limits {
    per_minute: Option<u32>,
    per_hour: Option<u32>,
    pub between_looks: Duration,
    pub poll: Duration,
}

impl Limits {
    /// A plain git remote has no forge.
    pub fn of(forge: Option<&ForgeConfig>) -> Self {
        let limit = |given: fn(&ForgeConfig) -> Option<NonZeroU32>, on_github: u32| {
            let usual = match forge?.kind {
                ForgeKind::Github => Some(on_github),
                ForgeKind::Gitea | ForgeKind::Gitlab => None,
            };
            given(forge?).map(u32::from).or(usual)
        };
        Self {
            per_minute: limit(|it| it.writes_per_minute, 80),
            per_hour: limit(|it| it.writes_per_hour, 500),
            // A look is four calls or more, and a token has 5,000 an hour for everything.
            between_looks: limit(|it| it.looks_per_hour, 500)
                .map_or(Duration::ZERO, |it| Duration::from_secs(3600) / it),
            poll: forge.and_then(|it| it.poll).map_or(Duration::from_secs(30), |poll| poll.0),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Pace {
    minute: Window<1>,
    hour: Window<60>,
    /// The forge said to wait.
    pub blocked_until: Option<Timestamp>,
}

impl Pace {
    /// A job with more writes than a whole allowance goes when nothing else has.
    pub fn has_room(&self, limits: Limits, now: Timestamp, in_flight: u32, writes: u32) -> bool {
        let fits = |used: u32, limit: Option<u32>| limit.is_none_or(|most| used == 0 || used + writes <= most);
        fits(self.minute.used(now) + in_flight, limits.per_minute)
            && fits(self.hour.used(now) + in_flight, limits.per_hour)
    }

    /// When the job has ended, and so never earlier than the forge counted them.
    pub fn charge(&mut self, now: Timestamp, writes: u32) {
        self.minute.add(now, writes);
        self.hour.add(now, writes);
    }
}

/// Counts for the last 60 whole steps of `STEP` seconds, and the present one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Window<const STEP: i64>(BTreeMap<i64, u32>);

impl<const STEP: i64> Window<STEP> {
    fn used(&self, now: Timestamp) -> u32 {
        self.0.range(now.as_second() / STEP - 60..).map(|(_, count)| count).sum()
    }

    fn add(&mut self, now: Timestamp, count: u32) {
        let step = now.as_second() / STEP;
        self.0.retain(|earlier, _| *earlier >= step - 60);
        *self.0.entry(step).or_default() += count;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ten_thousand_requests_keep_to_githubs_limits_across_restarts() {
        let github = serde_json::from_str(r#"{"kind": "github", "url": "https://git.test"}"#).unwrap();
        let (limits, mut pace, mut times, mut second) = (Limits::of(Some(&github)), Pace::default(), Vec::new(), 0);
        while times.len() < 10_000 {
            let now = Timestamp::from_second(second).unwrap();
            if pace.has_room(limits, now, 0, 1) {
                pace.charge(now, 1);
                times.push(second);
                pace = serde_json::from_str(&serde_json::to_string(&pace).unwrap()).unwrap();
            } else {
                second += 1;
            }
        }
        let shortest = |count: usize| times.windows(count).map(|run| run[count - 1] - run[0]).min().unwrap();
        assert!(shortest(81) > 60 && shortest(501) > 3600, "{} s and {} s", shortest(81), shortest(501));
        assert_eq!(second / 3600, 19);
    }
}
