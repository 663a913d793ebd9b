//! What each repository cost over all its runs, by when it ended.

use jiff::Timestamp;
use muster_proto::api::Task;
use serde::Serialize;

/// Beyond this, a dot stands for several tasks.
const MOST_DOTS: usize = 150;

#[derive(Serialize)]
pub struct Chart {
    /// Otherwise the values are tokens.
    in_usd: bool,
    top: f64,
    mean: f64,
    from: Timestamp,
    to: Timestamp,
    tasks_a_dot: usize,
    dots: Vec<Dot>,
}

/// Places are in hundredths of the plot, from its top left.
#[derive(Serialize)]
struct Dot {
    x: f64,
    y: f64,
    /// The place of the mean of the last few dots.
    trend: f64,
    value: f64,
    label: String,
}

/// Absent until a task that spent something has ended.
pub fn chart(tasks: &[Task]) -> Option<Chart> {
    // A task that a script solved counts, at no cost. One that was skipped before any work does not.
    let worked = tasks.iter().filter(|task| task.tokens_all_runs > 0 || task.files_changed > 0);
    let mut ended: Vec<(Timestamp, &Task)> = worked.filter_map(|task| Some((task.finished_at?, task))).collect();
    ended.sort_by_key(|(at, _)| *at);
    let (from, to) = (ended.first()?.0, ended.last()?.0);
    let in_usd = ended.iter().all(|it| it.1.cost_usd_all_runs.is_some())
        && ended.iter().any(|it| it.1.cost_usd_all_runs > Some(Default::default()));
    let costs: Vec<f64> = ended
        .iter()
        .map(|(_, task)| task.cost_usd_all_runs.filter(|_| in_usd).map_or(task.tokens_all_runs as f64, f64::from))
        .collect();
    let tasks_a_dot = ended.len().div_ceil(MOST_DOTS);
    let values: Vec<f64> = costs.chunks(tasks_a_dot).map(mean).collect();
    let top = values.iter().copied().reduce(f64::max).filter(|top| *top > 0.0)?;
    let height = |value: f64| 100.0 - 100.0 * value / top;
    let dot = |(place, tasks): (usize, &[(Timestamp, &Task)])| Dot {
        x: if from == to {
            50.0
        } else {
            100.0 * tasks[0].0.duration_since(from).div_duration_f64(to.duration_since(from))
        },
        y: height(values[place]),
        trend: height(mean(&values[place.saturating_sub(values.len() / 10 + 1)..=place])),
        value: values[place],
        label: tasks[0].1.source.to_string(),
    };
    let dots = ended.chunks(tasks_a_dot).enumerate().map(dot).collect();
    Some(Chart { in_usd, top, mean: mean(&costs), from, to, tasks_a_dot, dots })
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
