//! `muster compare`: variants of a campaign on one random sample.

use std::num::NonZeroU64;

use anyhow::{Result, ensure};
use muster_proto::{
    api::Task,
    ids::Name,
    spec::Budget,
    statistics::{Interval, mean},
    units::Usd,
};
use serde::Serialize;

use crate::{
    Exit,
    args::{Compare, Global, Watch},
    input,
    output::{self, say},
    publishing,
    quote::{self, Sample, percent, seconds, shown, tokens},
    session,
};

/// Each interval is a 95% one.
#[derive(Serialize)]
struct Variant {
    variant: String,
    campaign: Name,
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
    let mut first = input::spec::load(&files[0], &[])?.0;
    if first.has_queries() {
        let config = input::config::plain(global)?;
        let found = async |api: &_| {
            let mut spec = first.clone();
            publishing::discover(api, &mut spec).await.map(|()| spec)
        };
        first = match global.server {
            Some(_) => found(&session::remote(global)?).await?,
            None => session::hosted(&config, None, found).await?,
        };
    }
    let drawn = quote::draw(&first.name, &first, sample);
    let mut specs = Vec::new();
    for (place, (file, model)) in pairs.iter().enumerate() {
        let (mut spec, source) = input::spec::load(file, &[])?;
        spec.name = format!("{:.52}-variant-{}", first.name, place + 1).parse().map_err(anyhow::Error::msg)?;
        spec.model = model.map_or(spec.model, |model| vec![model.clone()]);
        spec.repos = first.repos.clone();
        share_cap(&mut spec.budget, &first.budget, pairs.len() as u64);
        // All are checked before any is paid for.
        crate::run::local_config(global, &spec, &source, &spec.model).await?;
        specs.push((
            [file.display().to_string()].into_iter().chain(model.cloned()).collect::<Vec<_>>().join(" "),
            spec,
            source,
        ));
    }
    let (mut variants, mut baseline) = (Vec::new(), None::<Vec<Task>>);
    for (variant, mut spec, source) in specs {
        let watch = Watch { out: watch.out.as_ref().map(|out| out.join(spec.name.as_str())), ..watch.clone() };
        let Sample { tasks, .. } = quote::run_sample(global, &mut spec, &source, &drawn, &watch).await?;
        let each = |value: fn(&Task) -> f64| mean(&tasks.iter().map(value).collect::<Vec<_>>(), f64::INFINITY);
        let [tokens_a_task, seconds_a_task] =
            [tokens, seconds].map(|value| each(value).map(|it| it.map(|it| it.max(0.0))));
        let against_the_first = baseline.as_ref().map(|first| differences(first, &tasks));
        let success_rate = quote::success_rate(&tasks);
        variants.push(Variant {
            variant,
            campaign: spec.name,
            success_rate,
            tokens_a_task,
            seconds_a_task,
            against_the_first,
        });
        baseline.get_or_insert(tasks);
    }
    if global.json {
        output::json(&variants)?
    } else {
        print(&variants, drawn.len())
    }
    Ok(Exit::Good)
}

/// Together, the variants stay under the first file's cap.
fn share_cap(budget: &mut Budget, whole: &Budget, variants: u64) {
    let tokens = whole.campaign_tokens.or(whole.campaign_usd.is_none().then_some(Budget::DEFAULT_CAMPAIGN_TOKENS));
    budget.campaign_tokens = tokens.map(|tokens| NonZeroU64::new(tokens.get() / variants).unwrap_or(NonZeroU64::MIN));
    budget.campaign_usd = whole.campaign_usd.map(|usd| Usd(usd.0 / variants));
}

fn differences(first: &[Task], tasks: &[Task]) -> Differences {
    let paired = |value: fn(&Task) -> f64| {
        mean(&first.iter().zip(tasks).map(|(a, b)| value(b) - value(a)).collect::<Vec<_>>(), f64::INFINITY)
    };
    // Newcombe's interval. One from pairs would have no width where every pair ends alike.
    let (a, b) = (quote::success_rate(first), quote::success_rate(tasks));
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
