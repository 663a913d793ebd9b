//! One model's rate limits and health, across all workers.

use std::{collections::HashMap, num::NonZeroU32, time::Duration};

use governor::{
    Quota,
    clock::FakeRelativeClock,
    middleware::NoOpMiddleware,
    nanos::Nanos,
    state::{InMemoryState, NotKeyed},
};
use muster_proto::{
    backoff::Backoff,
    ids::RunId,
    message::{Allowance, Charge, Health, Signal},
    model::{Api, Model},
};

/// The share of a limit that is used. The rest covers the burst, and calls that arrive closer than they left.
const PACE: f64 = 0.98;
const BURST: Duration = Duration::from_millis(500);
const LONGEST_HOLD: Duration = Duration::from_secs(600);
/// Fewer failures in a row than this are one request's trouble, and slow nobody else.
const OUTAGE_AFTER: u32 = 3;

pub struct RateLimiter {
    model: Model,
    /// Moved by the caller, which keeps this free of I/O.
    clock: FakeRelativeClock,
    now: Duration,
    requests: Option<Pace>,
    tokens: Option<Pace>,
    /// Tokens that were granted and that governor has not yet let through. A call of any size is
    /// granted when this is paid off; below zero, it is what earlier estimates overcharged.
    debt: i64,
    in_flight: HashMap<RunId, Flight>,
    /// The most calls in flight since the provider last pushed back.
    window: f64,
    hold_until: Duration,
    /// How often the fleet has slowed down. Only a call granted since then can slow it again.
    era: u64,
    slowdowns_in_a_row: u32,
    failures_in_a_row: u32,
    failing_since: Option<Duration>,
    usual_output: Option<u64>,
    pub served: u64,
    pub rejections_in_a_row: u32,
}

struct Flight {
    era: u64,
    tokens: u64,
}

struct Pace {
    per_minute: u32,
    burst: NonZeroU32,
    bucket: governor::RateLimiter<NotKeyed, InMemoryState, FakeRelativeClock, NoOpMiddleware<Nanos>>,
}

impl Pace {
    fn new(per_minute: u32, clock: &FakeRelativeClock) -> Option<Self> {
        let period = Duration::try_from_secs_f64(60.0 / (f64::from(per_minute) * PACE)).ok()?;
        let burst = NonZeroU32::new(BURST.div_duration_f64(period).ceil() as u32)?;
        let bucket =
            governor::RateLimiter::direct_with_clock(Quota::with_period(period)?.allow_burst(burst), clock.clone());
        Some(Self { per_minute, burst, bucket })
    }
}

impl RateLimiter {
    pub fn new(model: Model) -> Self {
        let clock = FakeRelativeClock::default();
        let pace = |limit: Option<NonZeroU32>| Pace::new(limit?.get(), &clock);
        Self {
            requests: pace(model.requests_per_minute),
            tokens: pace(model.tokens_per_minute),
            model,
            clock,
            now: Duration::ZERO,
            debt: 0,
            in_flight: HashMap::new(),
            window: f64::INFINITY,
            hold_until: Duration::ZERO,
            era: 0,
            slowdowns_in_a_row: 0,
            failures_in_a_row: 0,
            failing_since: None,
            usual_output: None,
            served: 0,
            rejections_in_a_row: 0,
        }
    }

    pub fn advance(&mut self, now: Duration) {
        self.clock.advance(now.saturating_sub(self.now));
        self.now = now;
        self.pay();
    }

    fn pay(&mut self) {
        let Some(pace) = &self.tokens else { return self.debt = 0 };
        let instalment = i64::from(pace.burst.get() / 16).max(1);
        while let Some(tokens) = NonZeroU32::new(self.debt.clamp(0, instalment) as u32)
            && matches!(pace.bucket.check_n(tokens), Ok(Ok(())))
        {
            self.debt -= i64::from(tokens.get());
        }
    }

    pub fn owes(&self) -> bool {
        self.debt > 0
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    pub fn is_open(&self) -> bool {
        let most = self.model.max_in_flight.map_or(self.window, |most| self.window.min(most.get().into()));
        self.now >= self.hold_until && !self.owes() && (self.in_flight.len() + 1) as f64 <= most
    }

    /// Takes rate capacity for a call, if there is some now.
    pub fn enter(&mut self, run: &RunId, input: u64, output_limit: u64) -> bool {
        if !self.is_open() || self.requests.as_ref().is_some_and(|pace| pace.bucket.check().is_err()) {
            return false;
        }
        let tokens = match self.model.served_by_openai() {
            true => input.max(output_limit),
            false => input.saturating_add(self.usual_output.unwrap_or(500).min(output_limit)),
        };
        self.debt += tokens.min(u32::MAX.into()) as i64;
        self.pay();
        self.in_flight.insert(run.clone(), Flight { era: self.era, tokens });
        true
    }

    /// Counts a call that an earlier leader granted.
    pub fn recall(&mut self, run: RunId) {
        self.in_flight.insert(run, Flight { era: self.era, tokens: 0 });
    }

    pub fn leave(&mut self, run: &RunId, charge: Charge, signal: &Signal) {
        let flight = self.in_flight.remove(run);
        if let (Some(flight), Charge::Used(usage)) = (&flight, charge) {
            self.usual_output =
                Some(self.usual_output.map_or(usage.output, |usual| usual - usual / 8 + usage.output / 8));
            let counted = match self.model.api {
                _ if self.model.served_by_openai() => usage.input.max(flight.tokens),
                Some(Api::Anthropic) => usage.total().saturating_sub(usage.cached_input),
                _ => usage.total(),
            };
            // Credit is bounded, or it would come out as a burst after a lull.
            let most_credit = self.tokens.as_ref().map_or(0, |pace| i64::from(pace.per_minute) / 20);
            self.debt = (self.debt + counted.min(u32::MAX.into()) as i64 - flight.tokens as i64).max(-most_credit);
        }
        self.follow_headers(signal, flight.as_ref().map_or(0, |flight| flight.tokens));
        match signal.health {
            Health::Answered => {
                self.served += 1;
                self.rejections_in_a_row = 0;
                self.window += 1.0 / self.window.sqrt();
                (self.slowdowns_in_a_row, self.failures_in_a_row, self.failing_since) = (0, 0, None);
            }
            Health::Throttled | Health::Down => {
                self.push_back(signal, flight.is_some_and(|flight| flight.era == self.era))
            }
            Health::Rejected => self.rejections_in_a_row += 1,
            Health::Unknown => {}
        }
    }

    fn push_back(&mut self, signal: &Signal, is_news: bool) {
        self.failures_in_a_row += 1;
        self.failing_since.get_or_insert(self.now);
        let asked = signal.retry_after_ms.map(Duration::from_millis);
        self.hold(asked.unwrap_or_default());
        if is_news && (signal.health == Health::Throttled || self.failures_in_a_row >= OUTAGE_AFTER) {
            self.era += 1;
            self.window = (self.window.min((self.in_flight.len() + 1) as f64) / 2.0).max(1.0);
            if asked.is_none() {
                self.hold(Backoff::seconds(1, 64).wait(self.slowdowns_in_a_row).mul_f64(0.5 + fastrand::f64() / 2.0));
            }
            self.slowdowns_in_a_row += 1;
        }
    }

    fn follow_headers(&mut self, signal: &Signal, next_call_tokens: u64) {
        let follow = |pace: &mut Option<Pace>, configured: Option<NonZeroU32>, told: Allowance, needed: u64| {
            if let Some(limit) = told.limit.and_then(|limit| u32::try_from(limit).ok()).filter(|limit| *limit > 0) {
                let limit = configured.map_or(limit, |configured| limit.min(configured.get()));
                if pace.as_ref().is_none_or(|pace| pace.per_minute != limit) {
                    *pace = Pace::new(limit, &self.clock);
                }
            }
            // `reset` is when the whole allowance is back. One call's worth comes sooner.
            let lacking = needed.saturating_sub(told.remaining?);
            let refill = told.limit.and_then(|limit| lacking.saturating_mul(60_000).checked_div(limit));
            (lacking > 0).then_some(Duration::from_millis(told.reset_ms.into_iter().chain(refill).min()?))
        };
        let requests = follow(&mut self.requests, self.model.requests_per_minute, signal.requests, 1);
        let tokens = follow(&mut self.tokens, self.model.tokens_per_minute, signal.tokens, next_call_tokens);
        self.hold(requests.max(tokens).unwrap_or_default());
    }

    fn hold(&mut self, time: Duration) {
        self.hold_until = self.hold_until.max(self.now + time.min(LONGEST_HOLD));
    }

    /// Whether the provider has failed for longer than the operator wants to wait.
    pub fn outage_outlasted(&self) -> bool {
        let patience = self.model.outage_wait.map_or(Duration::from_secs(6 * 3600), |span| span.0);
        self.failures_in_a_row >= OUTAGE_AFTER && self.failing_since.is_some_and(|since| self.now - since > patience)
    }

    /// A person resumed a campaign, and so gives the provider the same time again.
    pub fn renew_patience(&mut self) {
        self.failing_since = None;
    }
}

#[cfg(test)]
mod tests {
    use muster_proto::price::Usage;

    use super::*;

    fn limiter(requests: u32, tokens: u32) -> RateLimiter {
        let (requests_per_minute, tokens_per_minute) = (NonZeroU32::new(requests), NonZeroU32::new(tokens));
        RateLimiter::new(Model { requests_per_minute, tokens_per_minute, ..Model::default() })
    }

    /// The milliseconds at which calls of `tokens` get through in a minute, when they are estimated at `guess`.
    fn minute(mut limiter: RateLimiter, guess: u64, tokens: u64, signal: Signal) -> Vec<u64> {
        let (run, mut times) = (RunId::generate(), Vec::new());
        for ms in (0..60_000).step_by(10) {
            limiter.advance(Duration::from_millis(ms));
            while limiter.enter(&run, guess, 0) {
                limiter.leave(&run, Charge::Used(Usage { input: tokens, ..Usage::default() }), &signal);
                times.push(ms);
            }
        }
        times
    }

    #[test]
    fn requests_are_paced_evenly_from_the_start() {
        let times = minute(limiter(600, 0), 1, 1, Signal::default());
        assert_eq!((times.len(), times.iter().filter(|ms| **ms < 1000).count()), (592, 14));
    }

    #[test]
    fn tokens_are_paced_on_what_was_used_however_wrong_the_estimate() {
        for guess in [100, 1000, 3000] {
            let calls = minute(limiter(0, 600_000), guess, 1000, Signal::default()).len();
            assert!((585..=600).contains(&calls), "{calls} calls at a guess of {guess}");
        }
    }

    #[test]
    fn a_call_larger_than_the_burst_gets_through() {
        assert_eq!(minute(limiter(0, 60_000), 25_000, 25_000, Signal::default()).len(), 3);
    }

    #[test]
    fn a_lower_limit_in_the_headers_is_followed() {
        let signal = Signal { requests: Allowance { limit: Some(60), ..Allowance::default() }, ..Signal::default() };
        assert_eq!(minute(limiter(6000, 0), 1, 1, signal).len(), 60);
    }

    #[test]
    fn a_wave_of_429s_slows_the_fleet_once() {
        let mut limiter = limiter(0, 0);
        let runs: Vec<RunId> = (0..16).map(|_| RunId::generate()).collect();
        assert!(runs.iter().all(|run| limiter.enter(run, 1, 1)));
        let throttled = Signal { health: Health::Throttled, retry_after_ms: Some(2000), ..Signal::default() };
        runs.iter().for_each(|run| limiter.leave(run, Charge::Nothing, &throttled));
        limiter.advance(Duration::from_millis(1999));
        assert!(!limiter.is_open());
        limiter.advance(Duration::from_millis(2000));
        assert_eq!(runs.iter().filter(|run| limiter.enter(run, 1, 1)).count(), 8);
    }
}
