//! Reserves each call's worst case before it is sent, and settles it after.
//!
//! The invariant, for each cap: what is spent plus what is reserved is never above it.

use std::ops::AddAssign;

use muster_proto::{
    ids::{CampaignName, RunId},
    message::{CallId, Charge},
    price::{Price, Spend, Usage},
    units::Usd,
};
use serde::{Deserialize, Serialize};

use crate::table::tables;

#[cfg(test)]
mod simulation;

/// With less room than this, a reply would be cut off before it is of use.
const LEAST_USEFUL_OUTPUT: u64 = 1024;

tables! {
    Ledger, LedgerRows {
        campaigns: CampaignName => Account,
        runs: RunId => RunAccount,
        /// By days since 1970, UTC. A call counts on the day of its permit.
        days: i64 => Day,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Amount {
    pub tokens: u64,
    pub usd: Usd,
}

/// What some calls came to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bill {
    spend: Spend,
    /// A model without a price has a part in it.
    unpriced: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    pub spent: Bill,
    pub reserved: Amount,
    /// The latest reservation, and the runs that came to an end. Forecasts are made from these.
    last_call: Amount,
    ended_runs: u64,
    ended: Bill,
    ranks_given: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Day {
    pub spent: Usd,
    pub reserved: Usd,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunAccount {
    campaign: CampaignName,
    pub spent: Bill,
    pub open: Option<Reservation>,
    /// The last call that was granted or given up. Nothing up to it is granted again.
    pub last: CallId,
    /// When money is short, the lowest rank is served first.
    pub rank: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reservation {
    pub input: u64,
    pub output: u64,
    price: Option<Price>,
    day: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Caps {
    pub run_tokens: u64,
    pub campaign_tokens: Option<u64>,
    pub campaign_usd: Option<Usd>,
    pub daily_usd: Option<Usd>,
    pub today: i64,
}

pub struct Call<'a> {
    pub run: &'a RunId,
    pub id: CallId,
    pub input: u64,
    pub output: u64,
    pub price: Option<&'a Price>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Short {
    /// Open reservations may yet leave room.
    ForNow,
    Run,
    Campaign,
    Day,
}

#[derive(Debug, PartialEq)]
pub struct Settled {
    pub tokens: u64,
    /// The provider billed more than was reserved.
    pub overbilled: bool,
}

impl Bill {
    pub fn usage(&self) -> Usage {
        self.spend.usage
    }

    pub fn tokens(&self) -> u64 {
        self.spend.usage.total()
    }

    /// For the calls that had a price.
    pub fn usd(&self) -> Usd {
        self.spend.usd
    }

    /// The whole cost, if it is known.
    pub fn cost(&self) -> Option<Usd> {
        (!self.unpriced).then_some(self.spend.usd)
    }
}

impl AddAssign for Bill {
    fn add_assign(&mut self, other: Self) {
        self.spend += other.spend;
        self.unpriced |= other.unpriced;
    }
}

impl Reservation {
    fn amount(&self) -> Amount {
        worst(self.price.as_ref(), self.input, self.output)
    }
}

fn worst(price: Option<&Price>, input: u64, output: u64) -> Amount {
    Amount { tokens: input.saturating_add(output), usd: price.map_or(Usd(0), |price| price.worst(input, output)) }
}

impl From<Bill> for Amount {
    fn from(bill: Bill) -> Self {
        Self { tokens: bill.tokens(), usd: bill.usd() }
    }
}

impl Ledger {
    pub fn open_run(&mut self, campaign: &CampaignName, run: RunId) {
        self.campaigns.or_default(campaign);
        let (spent, last) = Default::default();
        self.runs.insert(run, RunAccount { campaign: campaign.clone(), spent, open: None, last, rank: None });
    }

    pub fn spent_by(&self, campaign: &CampaignName) -> Bill {
        self.campaigns.get(campaign).map(|account| account.spent).unwrap_or_default()
    }

    /// The greatest output limit with which the call fits under every cap.
    pub fn quote(&self, call: &Call, caps: Caps) -> Result<u64, Short> {
        let run = self.runs.get(call.run).ok_or(Short::Run)?;
        let account = self.campaigns.get(&run.campaign).ok_or(Short::Campaign)?;
        let day = self.days.get(&caps.today).cloned().unwrap_or_default();
        let least = call.output.min(LEAST_USEFUL_OUTPUT);
        let output = call.output.min(caps.run_tokens.saturating_sub(run.spent.tokens()).saturating_sub(call.input));
        if output < least.max(1) {
            return Err(Short::Run);
        }
        let fits = |output| {
            let more = worst(call.price, call.input, output);
            let tokens = account.spent.tokens().saturating_add(account.reserved.tokens).saturating_add(more.tokens);
            if caps.campaign_tokens.is_some_and(|cap| tokens > cap)
                || caps.campaign_usd.is_some_and(|cap| account.spent.usd() + account.reserved.usd + more.usd > cap)
            {
                return Err(if account.reserved.tokens > 0 { Short::ForNow } else { Short::Campaign });
            }
            if caps.daily_usd.is_some_and(|cap| day.spent + day.reserved + more.usd > cap) {
                return Err(if day.reserved > Usd(0) { Short::ForNow } else { Short::Day });
            }
            Ok(output)
        };
        match fits(output) {
            Err(Short::Campaign | Short::Day) => {
                let (mut low, mut high) = (fits(least)?, output);
                while high - low > 1 {
                    let middle = low + (high - low) / 2;
                    if fits(middle).is_ok() { low = middle } else { high = middle }
                }
                Ok(low)
            }
            whole => whole,
        }
    }

    /// Reserves what [`Self::quote`] allows. The run's earlier call, if it is still open, has lost its owner.
    pub fn reserve(&mut self, call: &Call, caps: Caps) -> Result<u64, Short> {
        self.charge_open(call.run);
        let output = self.quote(call, caps)?;
        let run = self.runs.get_mut(call.run).ok_or(Short::Run)?;
        let reservation = Reservation { input: call.input, output, price: call.price.cloned(), day: caps.today };
        let amount = reservation.amount();
        let account = self.campaigns.or_default(&run.campaign);
        account.reserved =
            Amount { tokens: account.reserved.tokens + amount.tokens, usd: account.reserved.usd + amount.usd };
        account.last_call = amount;
        account.ranks_given += 1;
        let day = self.days.or_default(&caps.today);
        day.reserved = day.reserved + amount.usd;
        run.rank.get_or_insert(account.ranks_given);
        run.open = Some(reservation);
        run.last = call.id;
        Ok(output)
    }

    /// Does nothing for a call that is settled already.
    pub fn settle(&mut self, run: &RunId, call: CallId, charge: Charge) -> Option<Settled> {
        let last = self.runs.get(run)?.last;
        if call > last {
            // Given up before its permit came, which a late copy of the request must not now get.
            self.charge_open(run);
            self.runs.get_mut(run)?.last = call;
        }
        if call != last {
            return None;
        }
        let run = self.runs.get_mut(run)?;
        let reservation = run.open.take()?;
        let (reserved, price) = (reservation.amount(), reservation.price.as_ref());
        let spend = match charge {
            Charge::Used(usage) => Spend { usage, usd: price.map_or(Usd(0), |price| price.cost(usage)) },
            Charge::Unknown => Spend {
                usage: Usage { input: reservation.input, output: reservation.output, ..Usage::default() },
                usd: reserved.usd,
            },
            Charge::Nothing => Spend::default(),
        };
        let bill = Bill { spend, unpriced: price.is_none() && spend.usage.total() > 0 };
        run.spent += bill;
        let account = self.campaigns.or_default(&run.campaign);
        account.spent += bill;
        account.reserved.tokens -= reserved.tokens;
        account.reserved.usd.0 = account.reserved.usd.0.saturating_sub(reserved.usd.0);
        let day = self.days.or_default(&reservation.day);
        day.spent = day.spent + spend.usd;
        day.reserved.0 = day.reserved.0.saturating_sub(reserved.usd.0);
        Some(Settled { tokens: bill.tokens(), overbilled: bill.tokens() > reserved.tokens || spend.usd > reserved.usd })
    }

    /// Charges in full a reservation whose owner is gone.
    pub fn charge_open(&mut self, run: &RunId) {
        if let Some(call) = self.runs.get(run).filter(|run| run.open.is_some()).map(|run| run.last) {
            self.settle(run, call, Charge::Unknown);
        }
    }

    /// Gives what the run spent.
    pub fn close_run(&mut self, run: &RunId) -> Bill {
        self.charge_open(run);
        self.runs.remove(run).map(|run| run.spent).unwrap_or_default()
    }

    /// A run that came to its own end tells what the next ones will cost.
    pub fn add_to_forecast(&mut self, campaign: &CampaignName, spent: Bill) {
        if spent.tokens() > 0 {
            let account = self.campaigns.or_default(campaign);
            account.ended_runs += 1;
            account.ended += spent;
        }
    }

    /// No money is kept for the run until it calls again.
    pub fn unrank(&mut self, run: &RunId) {
        if let Some(account) = self.runs.get_mut(run) {
            account.rank = None;
        }
    }

    pub fn forget_forecast(&mut self, campaign: &CampaignName) {
        let account = self.campaigns.or_default(campaign);
        (account.ended_runs, account.ended) = Default::default();
    }

    /// How many runs are served before `run`.
    pub fn runs_ahead(&self, campaign: &CampaignName, run: &RunId) -> usize {
        let rank = self.runs.get(run).and_then(|run| run.rank).unwrap_or(u64::MAX);
        self.ranked(campaign).filter(|other| other.rank < Some(rank)).count()
    }

    /// How many runs the money is expected to finish: those under way, by rank, and then new ones. Never 0.
    ///
    /// Until one has ended, a run is expected to need eight calls' worst case, or as much again as it has spent.
    pub fn runs_affordable(&self, campaign: &CampaignName, caps: Caps) -> usize {
        let Some(account) = self.campaigns.get(campaign) else { return usize::MAX };
        let mut under_way: Vec<&RunAccount> = self.ranked(campaign).collect();
        under_way.sort_by_key(|run| run.rank);
        let count = |left: Option<u64>, unit: fn(Amount) -> u64, most: u64| {
            let call = unit(account.last_call);
            let Some(mut left) = left.filter(|_| call > 0) else { return usize::MAX };
            let needs = |spent: u64| {
                let rest = match unit(account.ended.into()).checked_div(account.ended_runs) {
                    Some(mean) => mean.saturating_sub(spent).max(spent / 4).max(call),
                    None => call.saturating_mul(8).saturating_sub(spent).max(spent),
                };
                rest.min(most.saturating_sub(spent)).max(1)
            };
            for (ahead, run) in under_way.iter().enumerate() {
                match left.checked_sub(needs(unit(run.spent.into()))) {
                    Some(rest) => left = rest,
                    None => return ahead,
                }
            }
            under_way.len().saturating_add((left / needs(0)) as usize)
        };
        let left = |cap: Option<Usd>, spent: Usd| cap.map(|cap| cap.0.saturating_sub(spent.0));
        let today = self.days.get(&caps.today).map_or(Usd(0), |day| day.spent);
        let dollars = left(caps.campaign_usd, account.spent.usd()).into_iter().chain(left(caps.daily_usd, today)).min();
        let tokens = caps.campaign_tokens.map(|cap| cap.saturating_sub(account.spent.tokens()));
        count(tokens, |amount| amount.tokens, caps.run_tokens)
            .min(count(dollars, |amount| amount.usd.0, u64::MAX))
            .max(1)
    }

    fn ranked<'a>(&'a self, campaign: &'a CampaignName) -> impl Iterator<Item = &'a RunAccount> {
        self.runs.values().filter(move |run| run.campaign == *campaign && run.rank.is_some())
    }
}
