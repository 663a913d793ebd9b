//! A run's log, for a person to read.

use muster_proto::{
    api::Task,
    event::Record,
    text::shorten,
    timeline::{self, Entry},
};

use crate::output::{self, cost, grouped, say};

pub fn print(task: &Task, records: &[Record], full: bool) {
    let block = |text: &str| {
        let text = shorten(text.trim_end(), if full { usize::MAX } else { 800 });
        text.lines().map(|line| format!("\n             | {line}")).collect::<String>()
    };
    say(format!(
        "{}: {}, {} tokens, {}",
        task.source,
        output::status(task),
        grouped(task.tokens.total),
        cost(task.cost_usd)
    ));
    if let Some(run) = &task.reused_from {
        say(format!("the result of the equal run {run}"));
    }
    for run in &task.earlier_runs {
        say(format!("earlier run: {run}"));
    }
    for Entry { at, title, texts, .. } in timeline::entries(records, !task.is_unverified()) {
        say(format!("{} {title}{}", at.strftime("%H:%M:%S%.3f"), texts.iter().map(|it| block(it)).collect::<String>()));
    }
}
