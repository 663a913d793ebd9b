//! The coordinator's whole state, and the entry points for requests and time.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use muster_proto::{
    config::Config,
    ids::{CampaignName, RunId, TaskId},
    message::{Ask, Claim, Finish, GetWork, Heartbeat, Leave, Pin, Queued, Request, Settle, Worker},
    spec::Invalid,
    task_spec::TaskSpec,
};

use crate::{
    fingerprint::Fingerprints,
    learn::Learning,
    ledger::{Caps, Ledger},
    permits::Waiter,
    publish::{self, Publishing},
    rate_limiter::RateLimiter,
    review::Reviews,
    round_robin::RoundRobin,
    state::{Batch, Campaign, State, Stored, Task, TaskKey},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// One person's, and alone on its store.
    Local,
    Shared,
}

#[derive(Debug)]
pub struct Settings {
    pub config: Config,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub wall: Timestamp,
    /// Since this coordinator took the lead. It never jumps.
    pub uptime: Duration,
}

/// Why the API does not do what was asked.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("there is no {0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
}

/// An answer to a worker, held back until the journal has what led to it.
pub struct Answer {
    pub to: String,
    pub body: Body,
}

pub enum Body {
    Small(serde_json::Value),
    /// It may be large, so the driver packs it once.
    Work {
        scope: String,
        fingerprint: String,
        work: Arc<TaskSpec>,
    },
}

/// What is known of a run that is queued or held. It is not stored: workers say it again each second.
pub struct Liveness {
    pub at: Duration,
    /// When this coordinator first knew of the run in its present place.
    pub since: Duration,
    pub verifying: bool,
}

impl Liveness {
    pub fn new(now: Duration) -> Self {
        Self { at: now, since: now, verifying: false }
    }
}

pub struct Core {
    pub settings: Arc<Settings>,
    pub now: Now,
    pub state: State,
    pub ledger: Ledger,
    pub publishing: Publishing,
    pub publisher: publish::Live,
    pub reviews: Reviews,
    pub learning: Learning,
    pub keys: HashMap<TaskId, TaskKey>,
    pub fingerprints: HashMap<CampaignName, Arc<Fingerprints>>,
    pub workers: BTreeMap<String, (Worker, Duration)>,
    pub sightings: HashMap<RunId, Liveness>,
    pub limiters: HashMap<String, RateLimiter>,
    pub waiters: Vec<Waiter>,
    pub permit_turns: RoundRobin,
    pub slot_turns: RoundRobin,
    pub revision: u64,
    /// Something happened that may let a task start.
    pub reschedule: bool,
    /// Campaigns that the scheduler need not look at until one of their tasks changes.
    pub finished: HashSet<CampaignName>,
    pub swept_at: Duration,
    pub listening_since: Duration,
    pub answers: Vec<Answer>,
    pub to_queue: Vec<Queued>,
}

impl Core {
    pub fn new(
        settings: Arc<Settings>,
        Stored { state, ledger, publishing, reviews, learning }: Stored,
        now: Now,
    ) -> Self {
        let limiters =
            settings.config.models.iter().map(|(name, model)| (name.clone(), RateLimiter::new(model.clone())));
        let fingerprints = state.campaigns.iter().map(|(name, campaign)| {
            (name.clone(), Arc::new(Fingerprints::new(state.works[name].clone(), &campaign.models)))
        });
        let mut core = Self {
            fingerprints: fingerprints.collect(),
            keys: state.tasks.iter().map(|(key, task)| (task.id.clone(), key.clone())).collect(),
            revision: state.tasks.values().map(|task| task.revision).max().unwrap_or(0),
            limiters: limiters.collect(),
            settings,
            now,
            state,
            ledger,
            publishing,
            publisher: publish::Live::default(),
            reviews,
            learning,
            workers: BTreeMap::new(),
            sightings: HashMap::new(),
            waiters: Vec::new(),
            permit_turns: RoundRobin::default(),
            slot_turns: RoundRobin::default(),
            reschedule: true,
            finished: HashSet::new(),
            swept_at: now.uptime,
            listening_since: now.uptime,
            answers: Vec::new(),
            to_queue: Vec::new(),
        };
        core.migrate();
        match core.settings.mode {
            Mode::Local => core.pause_interrupted(),
            Mode::Shared => core.recall_flights(),
        }
        core
    }

    pub fn set_time(&mut self, now: Now) {
        // While the coordinator itself was stalled or cut off, nobody could be heard.
        if now.uptime > self.now.uptime + Duration::from_secs(3) {
            self.listening_since = now.uptime;
        }
        self.now = now;
        self.limiters.values_mut().for_each(|limiter| limiter.advance(now.uptime));
    }

    pub fn handle(&mut self, request: Request, from: String) {
        let body = match request {
            Request::WantPermit(ask) => return self.want_permit(ask, from),
            Request::Claim(claim) => encode::<Claim>(self.claim(claim)),
            Request::Pin(pin) => encode::<Pin>(self.pin(pin)),
            Request::Settle(settle) => encode::<Settle>(self.settle(settle).unwrap_or(0)),
            Request::Leave(leave) => encode::<Leave>(self.leave(leave)),
            Request::Finish(finish) => encode::<Finish>(self.finish(finish)),
            Request::Heartbeat(beat) => encode::<Heartbeat>(self.heartbeat(beat)),
            Request::GetWork(GetWork { campaign: name, fingerprint }) => {
                match self.state.campaigns.get(&name).filter(|campaign| campaign.fingerprint == fingerprint) {
                    Some(campaign) => {
                        Body::Work { scope: campaign.scope.clone(), fingerprint, work: self.state.works[&name].clone() }
                    }
                    None => encode::<GetWork>(None),
                }
            }
        };
        self.answers.push(Answer { to: from, body });
    }

    /// Does what the last requests, and the time that passed, made possible.
    pub fn step(&mut self) {
        if self.now.uptime >= self.swept_at + Duration::from_secs(1) {
            self.swept_at = self.now.uptime;
            self.sweep_runs();
            self.sweep_campaigns();
            self.sweep_outbox();
            self.sweep_receipts();
            self.sweep_sessions();
        }
        self.grant();
        if std::mem::take(&mut self.reschedule) {
            self.dispatch();
        }
    }

    /// How long nothing will happen by itself.
    pub fn quiet_for(&self) -> Duration {
        let pacing = !self.waiters.is_empty() || self.limiters.values().any(RateLimiter::owes);
        Duration::from_millis(if pacing { 10 } else { 250 })
    }

    pub fn take_batch(&mut self, snapshot: bool) -> Batch {
        Batch {
            snapshot,
            resigned: false,
            state: self.state.take(snapshot),
            ledger: self.ledger.take(snapshot),
            publishing: self.publishing.take(snapshot),
            reviews: self.reviews.take(snapshot),
            learning: self.learning.take(snapshot),
        }
    }

    pub fn campaign(&self, name: &CampaignName) -> Result<&Campaign, Refusal> {
        self.state.campaigns.get(name).ok_or_else(|| Refusal::NotFound(format!("campaign `{name}`")))
    }

    pub fn change_campaign(&mut self, name: &CampaignName, change: impl FnOnce(&mut Campaign)) {
        if let Some(campaign) = self.state.campaigns.get_mut(name) {
            change(campaign);
        }
    }

    /// The only way to change a task, so that those who follow it hear of each change.
    pub fn change_task(&mut self, key: &TaskKey, change: impl FnOnce(&mut Task)) {
        // Starting from the clock keeps revisions growing when the newest tasks have been deleted.
        self.revision = (self.revision + 1).max(self.now.wall.as_microsecond().unsigned_abs());
        if let Some(task) = self.state.tasks.get_mut(key) {
            change(task);
            task.revision = self.revision;
        }
        self.finished.remove(&key.0);
        self.reschedule = true;
    }

    pub fn today(&self) -> i64 {
        day_of(self.now.wall)
    }

    pub fn caps(&self, campaign: &Campaign) -> Caps {
        Caps {
            run_tokens: campaign.budget.run_tokens.get(),
            campaign_tokens: campaign.budget.campaign_tokens.map(Into::into),
            campaign_usd: campaign.budget.campaign_usd,
            daily_usd: self.settings.config.daily_usd,
            today: self.today(),
        }
    }
}

/// Days since 1970, UTC.
pub fn day_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(86_400)
}

pub fn encode<A: Ask>(answer: A::Answer) -> Body {
    Body::Small(serde_json::to_value(answer).expect("answers are valid JSON"))
}
