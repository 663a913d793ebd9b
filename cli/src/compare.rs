//! `muster compare`: variants of a campaign on one random sample.

use std::num::NonZeroU64;

use anyhow::{Result, ensure};
use muster_proto::{
    api::Task,
    ids::CampaignName,
    spec::Budget,
    statistics::{Interval, mean},
    units::Usd,
};
use serde::Serialize;

use crate::{
    Exit,
    api::Api,
    args::{Compare, Global, Watch},
    input,
    output::{self, say},
    publishing, run,
    sample::{self, Sample, percent, seconds, shown, tokens},
    session::Session,
};

/// Each interval is a 95% one.
#[derive(Serialize)]
struct Variant {
    variant: String,
    campaign: CampaignName,
    success_rate: Interval,
    tokens_a_task: Option<Interval>,
    seconds_a_task: Option<Interval>,
    against_the_first: Option<Differences>,
}

#[derive(Serialize)]
struct Differences {
    success_rate: Interval,
    /// Task by task, which takes out how much repositories differ.
    tokens_a_task: Option<Interval>,
    seconds_a_task: Option<Interval>,
}

pub async fn compare(global: &Global, Compare { files, model, sample, watch }: Compare) -> Result<Exit> {
    let models: Vec<Option<&String>> = if model.is_empty() { vec![None] } else { model.iter().map(Some).collect() };
    let pairs: Vec<_> = files.iter().flat_map(|file| models.iter().map(move |model| (file, *model))).collect();
    ensure!((2..=16).contains(&pairs.len()), "give 2 to 16 variants: several files, or `--model` several times");
    let (mut first, source) = input::spec::load(global, &files[0], &[])?;
    if first.has_queries() {
        let found = async |api: &Api| {
            let mut spec = first.clone();
            publishing::discover(api, &mut spec).await.map(|()| spec)
        };
        first = Session::plain(global)?.run(None, found).await.map_err(|error| source.locate(error))?;
    }
    let drawn = sample::draw(&first, sample);
    let mut specs = Vec::new();
    for (place, (file, model)) in pairs.iter().enumerate() {
        let (mut spec, source) = input::spec::load(global, file, model.cloned().as_slice())?;
        spec.name = format!("{:.52}-variant-{}", first.name, place + 1).parse().map_err(anyhow::Error::msg)?;
        spec.repos = first.repos.clone();
        share_cap(&mut spec.budget, &first.budget, pairs.len() as u64);
        // All are checked before any is paid for.
        run::session_for_spec(global, &spec, &source).await?;
        let variant = match model {
            Some(model) => format!("{} {model}", file.display()),
            None => file.display().to_string(),
        };
        specs.push((variant, spec, source));
    }
    let (mut variants, mut baseline) = (Vec::new(), None::<Vec<Task>>);
    for (variant, mut spec, source) in specs {
        let watch = Watch { out: watch.out.as_ref().map(|out| out.join(spec.name.as_str())), ..watch.clone() };
        let Sample { tasks, .. } = sample::run(global, &mut spec, &source, &drawn, &watch).await?;
        variants.push(Variant {
            variant,
            campaign: spec.name,
            success_rate: sample::success_rate(&tasks),
            tokens_a_task: a_task(&tasks, tokens),
            seconds_a_task: a_task(&tasks, seconds),
            against_the_first: baseline.as_ref().map(|first| differences(first, &tasks)),
        });
        baseline.get_or_insert(tasks);
    }
    output::report(global, &variants, || print(&variants, drawn.len()))?;
    Ok(Exit::Good)
}

/// Together, the variants stay under the first file's cap.
fn share_cap(budget: &mut Budget, whole: &Budget, variants: u64) {
    let tokens = whole.campaign_tokens.or(whole.campaign_usd.is_none().then_some(Budget::DEFAULT_CAMPAIGN_TOKENS));
    budget.campaign_tokens = tokens.map(|tokens| NonZeroU64::new(tokens.get() / variants).unwrap_or(NonZeroU64::MIN));
    budget.campaign_usd = whole.campaign_usd.map(|usd| Usd(usd.0 / variants));
}

/// The mean of a cost, whose interval cannot reach below nothing.
fn a_task(tasks: &[Task], cost: fn(&Task) -> f64) -> Option<Interval> {
    let costs: Vec<f64> = tasks.iter().map(cost).collect();
    Some(mean(&costs, f64::INFINITY)?.map(|bound| bound.max(0.0)))
}

fn differences(first: &[Task], tasks: &[Task]) -> Differences {
    let paired = |value: fn(&Task) -> f64| {
        mean(&first.iter().zip(tasks).map(|(a, b)| value(b) - value(a)).collect::<Vec<_>>(), f64::INFINITY)
    };
    // Newcombe's interval. One from pairs would have no width where every pair ends alike.
    let (a, b) = (sample::success_rate(first), sample::success_rate(tasks));
    let estimate = b.estimate - a.estimate;
    let (low, high) =
        ((b.estimate - b.low).hypot(a.high - a.estimate), (b.high - b.estimate).hypot(a.estimate - a.low));
    Differences {
        success_rate: Interval { estimate, low: estimate - low, high: estimate + high },
        tokens_a_task: paired(tokens),
        seconds_a_task: paired(seconds),
    }
}

fn print(variants: &[Variant], tasks: usize) {
    say(format!("\nOn the same {tasks} tasks, with 95% intervals. A difference whose interval holds 0 may be chance."));
    let rows = |it: &Variant| {
        let own = [
            it.variant.clone(),
            shown(Some(it.success_rate), percent),
            shown(it.tokens_a_task, |value| format!("{value:.0}")),
            shown(it.seconds_a_task, |value| format!("{value:.1}")),
        ];
        let against = it.against_the_first.as_ref().map(|it| {
            [
                "  against the first".into(),
                shown(Some(it.success_rate), |value| format!("{:+.0}%", value * 100.0)),
                shown(it.tokens_a_task, |value| format!("{value:+.0}")),
                shown(it.seconds_a_task, |value| format!("{value:+.1}")),
            ]
        });
        [own].into_iter().chain(against)
    };
    output::table(["variant", "success", "tokens a task", "seconds a task"], variants.iter().flat_map(rows));
}
