//! Thousands of seeded schedules of the real core, with workers and a provider of the test's own.
//! Messages are lost, repeated and reordered; workers die; the coordinator restarts from its journal.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use jiff::Timestamp;
use muster_proto::{
    ids::{CampaignName, RunId},
    message::*,
    price::{Price, Spend, Usage},
    units::Usd,
};
use serde_json::json;

use crate::{
    Mode, Settings,
    campaigns::Others,
    core::{Body, Core, Now},
    policy::admit,
    state::Stored,
};

/// A worker's slot. It sends a call at most once, and only with a permit.
struct Slot {
    id: usize,
    queued: Queued,
    delivery: u64,
    hold: Option<RunLease>,
    calls: u64,
    asking: Option<WantPermit>,
    settling: Option<Settle>,
}

struct World {
    rng: Rng,
    settings: Arc<Settings>,
    core: Core,
    journal: Vec<String>,
    now: Now,
    network: Vec<(Request, String)>,
    slots: Vec<Slot>,
    made: usize,
    /// The provider's own bill.
    bill: BTreeMap<RunId, Spend>,
}

fn name() -> CampaignName {
    "c".parse().unwrap()
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config = json!({
            "daily_usd": rng.f64() * 0.5,
            "models": {"m": {"model": "m", "max_output_tokens": 2000, "usd_per_mtok": {"input": 1, "cached_input": 0.1, "output": 4}}},
        });
        let settings = Arc::new(Settings { config: serde_json::from_value(config).unwrap(), mode: Mode::Shared });
        let spec = json!({
            "name": "c", "instruction": "i", "sandbox": {"image": "i"},
            "repos": (0..8).map(|n| format!("https://git.test/{n}")).collect::<Vec<_>>(),
            "budget": {"run_tokens": rng.u64(2000..30_000), "campaign_tokens": rng.u64(2000..200_000), "campaign_usd": rng.f64() * 0.5},
        });
        let now = Now { wall: Timestamp::UNIX_EPOCH, uptime: Duration::ZERO };
        let mut core = Core::new(settings.clone(), Stored::default(), now);
        core.submit(&name(), admit(&serde_json::from_value(spec).unwrap(), &settings).unwrap(), Others::Drop, "test")
            .unwrap();
        let mut world = Self {
            rng,
            settings,
            core,
            journal: vec![],
            now,
            network: vec![],
            slots: vec![],
            made: 0,
            bill: BTreeMap::new(),
        };
        world.commit();
        world
    }

    fn price(&self) -> &Price {
        self.settings.config.models["m"].usd_per_mtok.as_ref().unwrap()
    }

    fn act(&mut self) {
        match self.rng.u8(..100) {
            0 => self.restart(),
            1..=2 if !self.slots.is_empty() => {
                // The old worker may be dead, or only frozen and about to go on.
                (0..3).for_each(|_| self.advance(Duration::from_secs(2)));
                let Some(index) = self.rng.choice(0..self.slots.len()) else { return };
                self.deliver_task(self.slots[index].queued.clone(), self.slots[index].delivery + 1);
                if self.rng.bool() {
                    self.slots.remove(index);
                }
            }
            3..=9 => {
                let worker = Worker {
                    id: "w".into(),
                    version: String::new(),
                    slots: 6,
                    busy: 0,
                    draining: false,
                    fault: None,
                    activity: None,
                };
                let holds = self.slots.iter().filter_map(|slot| slot.hold.clone()).collect();
                self.network.push((Heartbeat { worker, holds, verifying: vec![], gone: false }.into(), String::new()));
            }
            10..=50 if !self.slots.is_empty() => self.speak(),
            _ if !self.network.is_empty() => {
                let index = self.rng.usize(..self.network.len());
                let (request, from) =
                    if self.rng.u8(..10) == 0 { self.network[index].clone() } else { self.network.remove(index) };
                if self.rng.u8(..20) > 0 {
                    self.core.handle(request, from);
                }
                self.advance(Duration::from_millis(20));
            }
            _ => {}
        }
    }

    fn advance(&mut self, time: Duration) {
        self.now = Now { wall: self.now.wall + time, uptime: self.now.uptime + time };
        self.core.set_time(self.now);
        self.core.step();
        if self.rng.u8(..200) == 0 { self.restart() } else { self.commit() }
    }

    fn restart(&mut self) {
        let mut stored = Stored::default();
        self.journal.iter().for_each(|entry| stored.replay(serde_json::from_str(entry).unwrap()));
        self.now.uptime = Duration::ZERO;
        self.core = Core::new(self.settings.clone(), stored, self.now);
    }

    fn commit(&mut self) {
        let batch = self.core.take_batch(self.journal.len() > 8);
        if batch.snapshot {
            self.journal.clear();
        }
        if !(batch.state.is_empty() && batch.ledger.is_empty()) {
            self.journal.push(serde_json::to_string(&batch).unwrap());
        }
        for queued in std::mem::take(&mut self.core.to_queue) {
            self.deliver_task(queued, 1);
        }
        for answer in std::mem::take(&mut self.core.answers) {
            if let Body::Small(body) = answer.body
                && self.rng.u8(..10) > 0
            {
                self.hear(&answer.to, body);
            }
        }
    }

    fn deliver_task(&mut self, queued: Queued, delivery: u64) {
        self.made += 1;
        self.slots.push(Slot { id: self.made, queued, delivery, hold: None, calls: 0, asking: None, settling: None });
    }

    fn speak(&mut self) {
        let index = self.rng.usize(..self.slots.len());
        let slot = &mut self.slots[index];
        let request: Request = match (&slot.hold, &slot.settling) {
            (None, _) => {
                Claim { queued: slot.queued.clone(), worker: slot.id.to_string(), delivery: slot.delivery }.into()
            }
            (_, Some(settle)) => settle.clone().into(),
            (Some(hold), _) if slot.calls >= 4 => Finish { hold: hold.clone(), outcome: Outcome::default() }.into(),
            (Some(hold), _) => {
                let (call, input_bound) = (CallId { epoch: hold.epoch, number: slot.calls + 1 }, self.rng.u64(1..4000));
                let ask =
                    WantPermit { run: hold.run.clone(), call, input_bound, input_estimate: 1, output_wanted: 2000 };
                slot.asking.get_or_insert(ask).clone().into()
            }
        };
        self.network.push((request, slot.inbox()));
    }

    fn hear(&mut self, inbox: &str, body: serde_json::Value) {
        let Some(index) = self.slots.iter().position(|slot| slot.inbox() == inbox) else { return };
        let price = self.price().clone();
        let slot = &mut self.slots[index];
        let Some(hold) = slot.hold.clone() else {
            return match serde_json::from_value(body).unwrap() {
                Claimed::Go(assignment) => slot.hold = Some(assignment.hold),
                _ => drop(self.slots.remove(index)),
            };
        };
        if slot.settling.take().is_some() {
            return slot.calls += 1;
        }
        let Some(ask) = slot.asking.clone() else { return drop(self.slots.remove(index)) };
        match serde_json::from_value(body).unwrap() {
            Decision::Wait => {}
            Decision::Granted(permit) => {
                // Often the very worst case, which is where an off-by-one would show.
                let mut up_to = |most| if self.rng.bool() { most } else { self.rng.u64(..=most) };
                let input = up_to(ask.input_bound);
                let cache_write = up_to(input);
                let usage = Usage {
                    input,
                    cache_write,
                    cached_input: up_to(input - cache_write),
                    output: up_to(permit.output_limit),
                };
                let charge = [Charge::Nothing, Charge::Unknown]
                    .get(self.rng.usize(..10))
                    .copied()
                    .unwrap_or(Charge::Used(usage));
                if charge != Charge::Nothing {
                    *self.bill.entry(hold.run.clone()).or_default() += Spend { usage, usd: price.cost(usage) };
                }
                slot.asking = None;
                slot.settling = Some(Settle {
                    run: hold.run,
                    settlement: Settlement { call: permit.call, charge },
                    signal: Signal::default(),
                });
            }
            Decision::RunCap { .. } => (slot.calls, slot.asking) = (4, None),
            Decision::Yield | Decision::Superseded => {
                self.slots.remove(index);
                self.network.push((Leave { hold, pause: None, block: None }.into(), String::new()));
            }
        }
    }
}

impl Slot {
    /// An answer counts only for the question that is open now.
    fn inbox(&self) -> String {
        format!("{}.{}.{}.{}", self.id, self.hold.is_some(), self.calls, self.settling.is_some())
    }
}

#[test]
fn no_schedule_passes_a_cap_or_leaves_a_reservation_open() {
    let (mut capped, mut billed_runs) = (0, 0);
    for seed in 0..2000 {
        let mut world = World::new(seed);
        (0..500).for_each(|_| world.act());
        world.slots.clear();
        (0..30).for_each(|_| world.advance(Duration::from_secs(2)));
        world.restart();

        let campaign = &world.core.state.campaigns[&name()];
        let (caps, account) = (world.core.caps(campaign), &world.core.ledger.campaigns[&name()]);
        let mut bill = Spend::default();
        for spend in world.bill.values() {
            assert!(spend.usage.total() <= caps.run_tokens, "seed {seed}");
            bill += *spend;
        }
        let (tokens, usd) = (account.spent.tokens(), account.spent.usd());
        assert!(bill.usage.total() <= tokens && Some(tokens) <= caps.campaign_tokens, "seed {seed}");
        assert!(bill.usd <= usd && Some(usd) <= caps.campaign_usd.min(caps.daily_usd), "seed {seed}");
        assert_eq!(account.reserved, Default::default(), "seed {seed}");
        assert!(world.core.ledger.days.values().all(|day| day.reserved == Usd(0) && day.spent == usd), "seed {seed}");
        capped += usize::from(campaign.pause.is_some());
        billed_runs += world.bill.len();
    }
    assert!(capped > 200 && billed_runs > 4000, "the schedules must reach the caps: {capped}, {billed_runs}");
}
