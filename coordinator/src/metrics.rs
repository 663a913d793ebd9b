//! The coordinator's Prometheus metrics. Those that the journal can tell are read from it at each
//! scrape, so a restart resets none of them.

use std::{collections::BTreeMap, sync::LazyLock, time::Duration};

use muster_proto::{
    api,
    status::{Reason, Status},
};
use prometheus::{
    CounterVec, GaugeVec, HistogramVec, IntCounterVec, Opts, Registry, proto::MetricFamily, register_histogram_vec,
    register_int_counter_vec,
};

use crate::core::Core;

static RUNS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Runs that ended, retried ones too";
    let runs = register_int_counter_vec!("muster_runs_total", help, &["status", "reason"]).expect("a valid metric");
    // `rate()` misses the first event of a series that did not exist before it.
    runs.with_label_values(&[Status::Success.to_string(), label(None)]);
    let reasons = schemars::schema_for!(Reason).to_value();
    for reason in
        reasons["enum"].as_array().into_iter().flatten().filter_map(|name| name.as_str()?.parse::<Reason>().ok())
    {
        runs.with_label_values(&[reason.status().to_string(), label(Some(reason))]);
    }
    runs
});
static PERMIT_WAIT: LazyLock<HistogramVec> = LazyLock::new(|| {
    let (help, buckets) =
        ("Time from asking for a permit to its grant", vec![0.01, 0.1, 0.5, 1., 2., 5., 15., 60., 300.]);
    register_histogram_vec!("muster_permit_wait_seconds", help, &["model"], buckets).expect("a valid metric")
});

pub fn run_ended(status: Status, reason: Option<Reason>) {
    RUNS.with_label_values(&[status.to_string(), label(reason)]).inc();
}

pub fn permit_granted(model: &str, waited: Duration) {
    PERMIT_WAIT.with_label_values(&[model]).observe(waited.as_secs_f64());
}

fn label(reason: Option<Reason>) -> String {
    reason.map_or("none".into(), |reason| reason.to_string())
}

pub fn gather(core: &Core) -> prometheus::Result<Vec<MetricFamily>> {
    LazyLock::force(&RUNS);
    let registry = Registry::new();
    let gauge = |name: &str, help: &str, labels: &[&str]| {
        let gauge = GaugeVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(gauge.clone()))?;
        prometheus::Result::Ok(move |values: &[&str], value: f64| gauge.with_label_values(values).set(value))
    };
    let counter = |name: &str, help: &str, labels: &[&str]| {
        let counter = CounterVec::new(Opts::new(name, help), labels)?;
        registry.register(Box::new(counter.clone()))?;
        prometheus::Result::Ok(move |values: &[&str], value: f64| counter.with_label_values(values).inc_by(value))
    };
    let tasks = gauge("muster_tasks", "Tasks now", &["campaign", "status", "reason"])?;
    let paused = gauge("muster_campaign_paused", "1 while a campaign is paused", &["campaign", "cause"])?;
    let tokens = counter("muster_tokens_total", "Tokens billed; the kinds do not overlap", &["campaign", "kind"])?;
    let dollars = counter("muster_cost_usd_total", "Dollars billed", &["campaign"])?;
    let cap = gauge("muster_budget_cap", "A campaign's cap", &["campaign", "unit"])?;
    let left = gauge("muster_budget_left", "What is left under a campaign's cap", &["campaign", "unit"])?;
    let cache = gauge("muster_cache_hit_ratio", "Share of input tokens read from the provider's cache", &["campaign"])?;
    let requests = gauge("muster_pull_requests", "Pull requests now", &["campaign", "state"])?;
    let waits =
        gauge("muster_pull_requests_waiting", "Pull requests by what they wait for", &["campaign", "waits_for"])?;
    let halted = gauge("muster_publishing_paused", "1 while a campaign opens no pull requests", &["campaign"])?;

    let (mut depth, mut age) = (0, 0.0_f64);
    for name in core.state.campaigns.keys() {
        let Ok(view) = core.campaign_view(name) else { continue };
        let id = name.as_str();
        let mut counts: BTreeMap<_, usize> = Status::ALL.iter().map(|status| ((*status, None), 0)).collect();
        for (_, task) in core.state.tasks_of(name) {
            let status = core.status(name, task);
            *counts.entry((status, task.failure().map(|failure| failure.reason))).or_default() += 1;
            if status == Status::Pending && view.state == api::State::Running {
                depth += 1;
                // A revision is the time of the task's last change, in microseconds.
                age = age.max((core.now.wall.as_microsecond() as f64 - task.revision as f64) / 1e6);
            }
        }
        for ((status, reason), count) in counts {
            tasks(&[id, &status.to_string(), &label(reason)], count as f64);
        }
        let pulls = view.pull_requests.unwrap_or_default();
        // A series that exists from the start lets a dashboard show 0.
        requests(&[id, "open"], 0.0);
        waits(&[id, "merge"], 0.0);
        pulls.states.iter().for_each(|(state, count)| requests(&[id, &state.to_string()], *count as f64));
        pulls.waits_for.iter().for_each(|(wait, count)| waits(&[id, &wait.to_string()], *count as f64));
        halted(&[id], f64::from(u8::from(pulls.paused.is_some())));
        if let Some(pause) = view.pause.filter(|_| view.state != api::State::Finished) {
            paused(&[id, &pause.cause.to_string()], 1.0);
        }
        let spent = core.ledger.spent_by(name);
        let usage = spent.usage();
        let fresh = usage.input.saturating_sub(usage.cached_input).saturating_sub(usage.cache_write);
        for (kind, count) in [
            ("input", fresh),
            ("cached_input", usage.cached_input),
            ("cache_write", usage.cache_write),
            ("output", usage.output),
        ] {
            tokens(&[id, kind], count as f64);
        }
        dollars(&[id], spent.usd().into());
        cache(&[id], usage.cached_input as f64 / usage.input.max(1) as f64);
        let token_cap = view.budget.campaign_tokens.map(|most| ("tokens", most.get() as f64, usage.total() as f64));
        for (unit, most, used) in
            token_cap.into_iter().chain(view.budget.campaign_usd.map(|most| ("usd", most.into(), spent.usd().into())))
        {
            cap(&[id, unit], most);
            left(&[id, unit], most - used);
        }
    }
    let workers = core.worker_views();
    let taking = workers.iter().filter(|worker| worker.fault.is_none() && !worker.draining).count();
    let today = core.ledger.days.get(&core.today()).map_or(0.0, |day| day.spent.into());
    for (name, help, value) in [
        ("muster_queue_depth", "Tasks of running campaigns that wait to start", f64::from(depth)),
        ("muster_queue_age_seconds", "How long the oldest of those has waited", age),
        ("muster_workers", "Workers that take tasks", taking as f64),
        ("muster_slots", "Runs that the fleet can hold at once", core.slots() as f64),
        ("muster_slots_busy", "Runs that it holds", workers.iter().map(|worker| worker.busy as f64).sum()),
        ("muster_webhooks_pending", "Webhooks that were not yet accepted", core.state.outbox.len() as f64),
        ("muster_daily_spent_usd", "Dollars billed since midnight UTC", today),
    ] {
        gauge(name, help, &[])?(&[], value);
    }
    if let Some(most) = core.settings.config.daily_usd {
        gauge("muster_daily_cap_usd", "The fleet's cap for a day", &[])?(&[], most.into());
    }
    let waiting = gauge("muster_permits_waiting", "Calls that wait for rate or budget", &["model"])?;
    let in_flight = gauge("muster_calls_in_flight", "Calls that hold a permit", &["model"])?;
    for (model, limiter) in &core.limiters {
        waiting(&[model], core.waiters.iter().filter(|waiter| waiter.model == *model).count() as f64);
        in_flight(&[model], limiter.in_flight() as f64);
    }
    Ok(registry.gather())
}
