//! Reserves each call's worst case before it is sent, and settles it after.
//!
//! The invariant, for each cap: what is spent plus what is reserved is never above it.

use muster_proto::{
    ids::{Name, RunId},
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
        campaigns: Name => Account,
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    pub spent: Spend,
    pub reserved: Amount,
    /// A model without a price was called, so `spent.usd` is not the whole cost.
    pub unpriced: bool,
    /// The latest reservation, and the runs that came to an end. Forecasts are made from these.
    last_call: Amount,
    ended_runs: u64,
    ended: Spend,
    ranks_given: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Day {
    pub spent: Usd,
    pub reserved: Usd,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunAccount {
    campaign: Name,
    pub spent: Spend,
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
    pub spend: Spend,
    /// The provider billed more than was reserved.
    pub overbilled: bool,
}

impl Reservation {
    fn amount(&self) -> Amount {
        worst(self.price.as_ref(), self.input, self.output)
    }
}

fn worst(price: Option<&Price>, input: u64, output: u64) -> Amount {
    Amount { tokens: input.saturating_add(output), usd: price.map_or(Usd(0), |price| price.worst(input, output)) }
}

impl From<Spend> for Amount {
    fn from(spend: Spend) -> Self {
        Self { tokens: spend.usage.total(), usd: spend.usd }
    }
}

impl Ledger {
    pub fn open_run(&mut self, campaign: &Name, run: RunId) {
        self.campaigns.or_default(campaign);
        let (spent, last) = Default::default();
        self.runs.insert(run, RunAccount { campaign: campaign.clone(), spent, open: None, last, rank: None });
    }

    /// The greatest output limit with which the call fits under every cap.
    pub fn quote(&self, call: &Call, caps: Caps) -> Result<u64, Short> {
        let run = self.runs.get(call.run).ok_or(Short::Run)?;
        let account = self.campaigns.get(&run.campaign).ok_or(Short::Campaign)?;
        let day = self.days.get(&caps.today).cloned().unwrap_or_default();
        let least = call.output.min(LEAST_USEFUL_OUTPUT);
        let output =
            call.output.min(caps.run_tokens.saturating_sub(run.spent.usage.total()).saturating_sub(call.input));
        if output < least.max(1) {
            return Err(Short::Run);
        }
        let fits = |output| {
            let more = worst(call.price, call.input, output);
            let tokens =
                account.spent.usage.total().saturating_add(account.reserved.tokens).saturating_add(more.tokens);
            if caps.campaign_tokens.is_some_and(|cap| tokens > cap)
                || caps.campaign_usd.is_some_and(|cap| account.spent.usd + account.reserved.usd + more.usd > cap)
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
                    *(if fits(middle).is_ok() { &mut low } else { &mut high }) = middle;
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
        account.unpriced |= call.price.is_none();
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
        let reserved = reservation.amount();
        let spend = match charge {
            Charge::Used(usage) => Spend { usage, usd: reservation.price.map_or(Usd(0), |price| price.cost(usage)) },
            Charge::Unknown => Spend {
                usage: Usage { input: reservation.input, output: reservation.output, ..Usage::default() },
                usd: reserved.usd,
            },
            Charge::Nothing => Spend::default(),
        };
        run.spent += spend;
        let account = self.campaigns.or_default(&run.campaign);
        account.spent += spend;
        account.reserved.tokens -= reserved.tokens;
        account.reserved.usd.0 = account.reserved.usd.0.saturating_sub(reserved.usd.0);
        let day = self.days.or_default(&reservation.day);
        day.spent = day.spent + spend.usd;
        day.reserved.0 = day.reserved.0.saturating_sub(reserved.usd.0);
        Some(Settled { spend, overbilled: spend.usage.total() > reserved.tokens || spend.usd > reserved.usd })
    }

    /// Charges in full a reservation whose owner is gone.
    pub fn charge_open(&mut self, run: &RunId) {
        if let Some(call) = self.runs.get(run).filter(|run| run.open.is_some()).map(|run| run.last) {
            self.settle(run, call, Charge::Unknown);
        }
    }

    /// Gives what the run spent. One that `completed` tells what the next ones will cost.
    pub fn close_run(&mut self, run: &RunId, completed: bool) -> Spend {
        self.charge_open(run);
        let Some(run) = self.runs.remove(run) else { return Spend::default() };
        if completed && run.spent.usage.total() > 0 {
            let account = self.campaigns.or_default(&run.campaign);
            account.ended_runs += 1;
            account.ended += run.spent;
        }
        run.spent
    }

    pub fn forget_forecast(&mut self, campaign: &Name) {
        let account = self.campaigns.or_default(campaign);
        (account.ended_runs, account.ended) = Default::default();
    }

    /// How many runs are served before `run`.
    pub fn runs_ahead(&self, campaign: &Name, run: &RunId) -> usize {
        let rank = self.runs.get(run).and_then(|run| run.rank).unwrap_or(u64::MAX);
        self.ranked(campaign).filter(|other| other.rank < Some(rank)).count()
    }

    /// How many runs the money is expected to finish: those under way, by rank, and then new ones. Never 0.
    ///
    /// Until one has ended, a run is expected to need eight calls' worst case, or as much again as it has spent.
    pub fn runs_affordable(&self, campaign: &Name, caps: Caps) -> usize {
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
        let dollars = left(caps.campaign_usd, account.spent.usd).into_iter().chain(left(caps.daily_usd, today)).min();
        let tokens = caps.campaign_tokens.map(|cap| cap.saturating_sub(account.spent.usage.total()));
        count(tokens, |amount| amount.tokens, caps.run_tokens)
            .min(count(dollars, |amount| amount.usd.0, u64::MAX))
            .max(1)
    }

    fn ranked<'a>(&'a self, campaign: &'a Name) -> impl Iterator<Item = &'a RunAccount> {
        self.runs.values().filter(move |run| run.campaign == *campaign && run.rank.is_some())
    }
}
