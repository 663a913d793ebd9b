//! `muster plan --sample`: runs a random sample, and forecasts the rest.

use std::{collections::HashSet, num::NonZeroUsize};

use anyhow::Result;
use muster_proto::{
    ids::TaskId,
    spec::Spec,
    statistics::{Interval, Z95, mean, share},
    status::Status,
    text::counted,
    units::Usd,
};
use serde::Serialize;

use crate::{
    args::{Global, Watch},
    input::Source,
    output::{self, grouped, say},
    sample::{self, Sample, percent, seconds, shown, success_rate, tokens},
};

/// For the whole campaign. Each interval is a 95% one.
#[derive(Serialize)]
struct Quote {
    tasks: usize,
    sampled: usize,
    /// Of the tasks that are not skipped.
    success_rate: Interval,
    skipped_rate: Interval,
    tokens: Option<Interval>,
    usd: Option<Interval>,
    /// For the tasks that are left, on `slots`.
    seconds: Option<Interval>,
    slots: usize,
}

pub async fn quote(global: &Global, mut spec: Spec, source: Source, count: NonZeroUsize, watch: Watch) -> Result<()> {
    let all = spec.repos.iter().map(|it| TaskId::of(&spec.name, &it.0)).collect::<HashSet<_>>().len();
    let (learns, drawn) = (spec.learn.is_some(), sample::draw(&spec, count));
    let Sample { campaign, tasks, slots } = sample::run(global, &mut spec, &source, &drawn, &watch).await?;
    let left = (all - tasks.len()) as f64;
    let rest = |values: &[f64]| mean(values, left).map(|each| each.map(|value| value.max(0.0) * left));
    let whole = |values: Vec<f64>| rest(&values).map(|rest| rest.map(|value| value + values.iter().sum::<f64>()));
    let quote = Quote {
        tasks: all,
        sampled: tasks.len(),
        success_rate: success_rate(&tasks),
        skipped_rate: share(tasks.iter().filter(|task| task.status == Status::Skipped).count(), tasks.len(), Z95),
        tokens: whole(tasks.iter().map(tokens).collect()),
        usd: tasks.iter().map(|task| task.cost_usd_all_runs.map(f64::from)).collect::<Option<_>>().and_then(whole),
        seconds: rest(&tasks.iter().map(seconds).collect::<Vec<_>>())
            .map(|it| it.map(|sum| sum / (slots as f64).min(left).max(1.0))),
        slots,
    };
    if global.json {
        return output::json(&quote);
    }
    say(format!("\nFrom a random {} of {}, with 95% intervals:", tasks.len(), counted(all, "task")));
    let dollars = |value: f64| Usd::try_from(value).unwrap_or_default().to_string();
    let rows = [
        ("success, where not skipped", shown(Some(quote.success_rate), percent)),
        ("skipped", shown(Some(quote.skipped_rate), percent)),
        ("tokens in all", shown(quote.tokens, |value| grouped(value as u64))),
        ("cost in all", shown(quote.usd, dollars)),
        (&format!("time for the rest, on {slots} slots"), shown(quote.seconds, duration)),
    ];
    output::table(["forecast", ""], rows.map(|(name, value)| [name.to_owned(), value]));
    let passes =
        |forecast: Option<Interval>, cap: Option<f64>| forecast.zip(cap).is_some_and(|(it, cap)| it.high > cap);
    let budget = &campaign.budget;
    if passes(quote.tokens, budget.campaign_tokens.map(|cap| cap.get() as f64))
        || passes(quote.usd, budget.campaign_usd.map(Into::into))
    {
        say(format!("The cap of {} may not be enough. The campaign would pause at it.", output::caps(&campaign)));
    }
    if learns {
        say("This is the agent alone. With `learn`, recipes may make it much less.");
    }
    say("`muster run` keeps these results.");
    Ok(())
}

fn duration(seconds: f64) -> String {
    format!("{:#}", indicatif::HumanDuration(std::time::Duration::from_secs_f64(seconds)))
}
