//! Grants a model call when both the ledger and the model's rate limiter have room, to each campaign in turn.

use std::time::Duration;

use muster_proto::{
    ids::{CampaignName, RunId},
    message::{Decision, Permit, RunLease, Settle, WantPermit},
    model::{Identity, Model},
    status::{Cause, Pause},
};

use crate::{
    core::{Answer, Core, encode},
    ledger::{Call, Short},
    metrics, policy,
    rate_limiter::RateLimiter,
};

/// A request is answered by then, if only with "wait", so that nothing is reserved for a worker that has died.
const ANSWER_WITHIN: Duration = Duration::from_secs(1);
const PLACE_KEPT: Duration = Duration::from_secs(10);

pub struct Waiter {
    ask: WantPermit,
    campaign: CampaignName,
    pub model: String,
    since: Duration,
    asked_at: Duration,
    /// Absent between a "wait" and the next request.
    reply_to: Option<String>,
}

impl Core {
    pub fn want_permit(&mut self, ask: WantPermit, from: String) {
        let (campaign, model) = match self.screen(&ask) {
            Ok(names) => names,
            Err(decision) => return self.decide(Some(from), decision),
        };
        let now = self.now.uptime;
        match self.waiters.iter_mut().find(|waiter| waiter.ask.run == ask.run && waiter.ask.call == ask.call) {
            Some(waiter) => (waiter.asked_at, waiter.reply_to) = (now, Some(from)),
            None => self.waiters.push(Waiter { ask, campaign, model, since: now, asked_at: now, reply_to: Some(from) }),
        }
    }

    /// The campaign and model of a call that may wait in line; otherwise, its answer.
    fn screen(&mut self, ask: &WantPermit) -> Result<(CampaignName, String), Decision> {
        if let Some(decision) = self.settled_question(ask) {
            return Err(decision);
        }
        let key = self.state.runs[&ask.run].task.clone();
        let name = &key.0;
        let caps = self.caps(&self.state.campaigns[name]);
        let problem = match self.model_of(&ask.run) {
            None => {
                "the coordinator's config no longer has this campaign's model. Restore it, or submit again".to_owned()
            }
            Some((model, config))
                if config.usd_per_mtok.is_none() && caps.campaign_usd.or(caps.daily_usd).is_some() =>
            {
                policy::no_price(model)
            }
            Some(_) if self.ledger.runs_ahead(name, &ask.run) >= self.ledger.runs_affordable(name, caps) => {
                return Err(Decision::Yield);
            }
            Some((model, _)) => return Ok((name.clone(), model.to_owned())),
        };
        self.pause(name, Pause::new(Cause::Setup, problem));
        Err(Decision::Yield)
    }

    /// The answer to a request that is out of date, granted before, or no longer wanted.
    fn settled_question(&self, ask: &WantPermit) -> Option<Decision> {
        let run = self.held(&RunLease { run: ask.run.clone(), epoch: ask.call.epoch });
        let Some((run, account)) = run.zip(self.ledger.runs.get(&ask.run)) else { return Some(Decision::Superseded) };
        match &account.open {
            Some(open) if account.last == ask.call => Some(self.permit(ask, open.output)),
            _ if account.last >= ask.call => Some(Decision::Superseded),
            _ => self.is_unwanted(run).then_some(Decision::Yield),
        }
    }

    fn permit(&self, ask: &WantPermit, output_limit: u64) -> Decision {
        let limiter = self.model_of(&ask.run).and_then(|(name, _)| self.limiters.get(name));
        Decision::Granted(Permit { call: ask.call, output_limit, served: limiter.map_or(0, |limiter| limiter.served) })
    }

    /// A recipe is written by the strongest model, since it is paid for once.
    pub fn identity_of(&self, run: &RunId) -> Option<&Identity> {
        let run = self.state.runs.get(run)?;
        let models = &self.state.campaigns.get(&run.task.0)?.models;
        if run.distils { models.last() } else { models.get(self.state.tasks.get(&run.task)?.rung) }
    }

    /// The run's model, if the config still means the same one by its name.
    fn model_of(&self, run: &RunId) -> Option<(&str, &Model)> {
        let identity = self.identity_of(run)?;
        let (name, model) = self.settings.config.models.get_key_value(&identity.name)?;
        (model.identity(name) == *identity).then_some((name, model))
    }

    pub fn grant(&mut self) {
        let mut waiters = std::mem::take(&mut self.waiters);
        // A campaign's later calls to a model do not overtake one that has to wait.
        let mut passed_over: Vec<(CampaignName, String)> = Vec::new();
        loop {
            let is_ready = |waiter: &Waiter| {
                waiter.reply_to.is_some()
                    && self.limiters[&waiter.model].is_open()
                    && !passed_over.iter().any(|(name, model)| *name == waiter.campaign && *model == waiter.model)
            };
            let ready = waiters.iter().enumerate().filter(|(_, waiter)| is_ready(waiter));
            let Some((index, waiter)) = ready.min_by_key(|(_, it)| self.permit_turns.place(&it.campaign)) else {
                break;
            };
            match self.try_grant(waiter) {
                Some(decision) => self.decide(waiters.remove(index).reply_to, decision),
                None => passed_over.push((waiter.campaign.clone(), waiter.model.clone())),
            }
        }
        let now = self.now.uptime;
        for waiter in waiters.iter_mut().filter(|waiter| now - waiter.asked_at >= ANSWER_WITHIN) {
            self.decide(waiter.reply_to.take(), Decision::Wait);
        }
        waiters.retain(|waiter| now - waiter.asked_at < PLACE_KEPT);
        self.waiters = waiters;
    }

    fn try_grant(&mut self, Waiter { ask, campaign, model, since, .. }: &Waiter) -> Option<Decision> {
        if let Some(decision) = self.settled_question(ask) {
            return Some(decision);
        }
        let settings = self.settings.clone();
        let config = &settings.config.models[model];
        let caps = self.caps(&self.state.campaigns[campaign]);
        let output = ask.output_wanted.min(config.max_output_tokens());
        let call =
            Call { run: &ask.run, id: ask.call, input: ask.input_bound, output, price: config.usd_per_mtok.as_ref() };
        let reserved = self.ledger.quote(&call, caps).and_then(|output| {
            let entered =
                self.limiters.get_mut(model).is_some_and(|limiter| limiter.enter(&ask.run, ask.input_estimate, output));
            if entered { self.ledger.reserve(&call, caps) } else { Err(Short::ForNow) }
        });
        let pause = match reserved {
            Ok(output) => {
                self.permit_turns.give(campaign);
                metrics::permit_granted(model, self.now.uptime - *since);
                return Some(self.permit(ask, output));
            }
            Err(Short::ForNow) => return None,
            Err(Short::Run) => {
                return Some(Decision::RunCap {
                    spent: self.ledger.runs[&ask.run].spent.tokens(),
                    cap: caps.run_tokens,
                });
            }
            Err(Short::Campaign) => Pause::new(
                Cause::CampaignCap,
                "The campaign's cap has no room for another call. \
                 Raise `budget.campaign_tokens` or `budget.campaign_usd` in the campaign's file, \
                 then `muster run FILE`: nothing is paid twice.",
            ),
            Err(Short::Day) => Pause::new(
                Cause::DailyCap,
                "The fleet's `daily_usd` has no room for another call. Raise it, or go on after midnight UTC.",
            ),
        };
        self.pause(campaign, pause);
        Some(Decision::Yield)
    }

    fn decide(&mut self, to: Option<String>, decision: Decision) {
        self.answers.extend(to.map(|to| Answer { to, body: encode::<WantPermit>(decision) }));
    }

    /// Gives the number of calls in a row that the model has rejected.
    pub fn settle(&mut self, Settle { run, settlement, signal }: Settle) -> Option<u32> {
        let settled = self.ledger.settle(&run, settlement.call, settlement.charge)?;
        let campaign = self.state.runs[&run].task.0.clone();
        let model = self.identity_of(&run)?.name.clone();
        if settled.overbilled {
            let message = format!(
                "The model {model:?} billed {} tokens for one call, more than its prompt and output limit allow, \
                 so the caps may not hold. Check the provider, then resume.",
                settled.tokens
            );
            self.pause(&campaign, Pause::new(Cause::Overbilled, message));
        }
        let limiter = self.limiter_of(&run)?;
        limiter.leave(&run, settlement.charge, &signal);
        let rejections = limiter.rejections_in_a_row;
        if limiter.outage_outlasted() {
            let message =
                format!("The model {model:?} has failed for longer than its `outage_wait`. Resume when it is back.");
            self.pause(&campaign, Pause::new(Cause::Outage, message));
        }
        Some(rejections)
    }

    fn limiter_of(&mut self, run: &RunId) -> Option<&mut RateLimiter> {
        let model = self.model_of(run)?.0.to_owned();
        self.limiters.get_mut(&model)
    }

    /// After a change of leader, calls that are still out count as in flight.
    pub fn recall_flights(&mut self) {
        let open = self.ledger.runs.iter().filter(|(_, account)| account.open.is_some()).map(|(run, _)| run.clone());
        for run in open.collect::<Vec<RunId>>() {
            if let Some(limiter) = self.limiter_of(&run) {
                limiter.recall(run);
            }
        }
    }
}
