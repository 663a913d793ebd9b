//! A campaign's progress while it runs, and the table at its end.

use std::{
    collections::BTreeMap,
    io::IsTerminal,
    path::Path,
    time::{Duration, Instant},
};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use muster_proto::{
    api::{Campaign, Events, State, Task},
    diagnosis::summary,
    harness::Mode,
    status::{Cause, Reason, Status},
    text::{headline, printable},
};

use crate::output::{self, cost, grouped, say};

pub struct Progress {
    /// Absent when stderr is not a terminal.
    bar: Option<ProgressBar>,
    began: Instant,
    done_before: Option<usize>,
    /// Whether the tasks that had ended before this command have all been passed over.
    caught_up: bool,
    last_line: Instant,
    last_news: String,
}

impl Progress {
    pub fn new() -> Self {
        let style =
            ProgressStyle::with_template("{bar:20} {wide_msg}").ok().filter(|_| std::io::stderr().is_terminal());
        let (bar, now) = (style.map(|style| ProgressBar::no_length().with_style(style)), Instant::now());
        Self { bar, began: now, done_before: None, caught_up: false, last_line: now, last_news: String::new() }
    }

    pub fn note(&self, text: String) {
        match &self.bar {
            Some(bar) => bar.suspend(|| output::note(text)),
            None => output::note(text),
        }
    }

    pub fn show(&mut self, Events { campaign, tasks, workers, more, .. }: &Events) {
        let done = campaign.count(Status::is_end);
        for task in tasks.iter().filter(|task| self.caught_up && task.status.is_end()) {
            if self.bar.is_none() || !task.status.is_good() {
                self.note(format!("{}: {}", task.source, output::status(task)));
            }
        }
        self.caught_up |= !more;
        let done_here = done.saturating_sub(*self.done_before.get_or_insert(done));
        let left = match self.began.elapsed().checked_div(done_here as u32) {
            Some(pace) => format!(", {} left", HumanDuration(pace * (campaign.tasks - done) as u32)),
            None => String::new(),
        };
        let line = format!(
            "{done}/{} done, {} running, {} failed, {} tokens, {}{left}",
            campaign.tasks,
            campaign.count(|status| matches!(status, Status::Running | Status::Verifying)),
            campaign.count(|status| status.is_end() && !status.is_good()),
            grouped(campaign.tokens.total),
            cost(campaign.cost_usd),
        );
        let idle = workers.iter().all(|worker| worker.fault.is_some()) && self.began.elapsed() > Duration::from_secs(3);
        let activity = workers.iter().find_map(|worker| worker.activity.clone());
        let fault = workers.iter().find_map(|worker| worker.fault.as_ref()).map(|fault| format!(": {fault}"));
        let waiting = idle.then(|| format!("waiting for a worker{}", fault.unwrap_or_default()));
        let news = waiting.or(activity).unwrap_or_default();
        let quiet = self.last_line.elapsed();
        if let Some(bar) = &self.bar {
            bar.set_length(campaign.tasks as u64);
            bar.set_position(done as u64);
            bar.set_message(if news.is_empty() { line } else { printable(&news) });
        } else if !news.is_empty()
            && news != self.last_news
            && (self.last_news.is_empty() || quiet > Duration::from_secs(2))
        {
            output::note(&news);
            (self.last_line, self.last_news) = (Instant::now(), news);
        } else if quiet > Duration::from_secs(15) {
            output::note(line);
            self.last_line = Instant::now();
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

pub fn closing_table(campaign: &Campaign, tasks: &[Task], results: Option<&Path>) {
    let name = &campaign.name;
    say(format!(
        "\n{name}: {}. {} tokens, {}.",
        output::counts(campaign),
        grouped(campaign.tokens.total),
        cost(campaign.cost_usd)
    ));
    list_reasons(tasks);
    say("");
    campaign.learning.iter().for_each(crate::recipes::list);
    if let Some(pause) = &campaign.pause
        && (campaign.state != State::Finished || pause.cause != Cause::Requested)
    {
        say(format!("Paused ({}): {}", pause.cause, pause.message));
    }
    if campaign.set_aside > 0 {
        say(format!(
            "Unfinished tasks left out by --repo or --limit: {}. Run without those to go on with them.",
            campaign.set_aside
        ));
    }
    if let Some(folder) = results {
        say(format!("Results: {}", folder.display()));
    }
    if let Some(task) = tasks.iter().find(|task| task.status.is_end() && !task.status.is_good()) {
        say(format!("Look into a failure: muster show {name} {}", task.task_id));
    }
    if campaign.mode == Mode::Report {
        say(format!(
            "Findings: {}. The results folder has them as Markdown, CSV and SARIF.",
            tasks.iter().map(|task| task.findings).sum::<u64>()
        ));
    } else if campaign.counts.contains_key(&Status::Success) {
        say(format!(
            "Read the patches: muster review {name}, or muster diff {name}\nApply them to local checkouts: muster apply {name}"
        ));
    }
}

/// The tasks that are blocked or did not succeed, by reason, with a few of each.
fn list_reasons(tasks: &[Task]) {
    let mut groups: BTreeMap<(Status, Option<Reason>, &str), Vec<&Task>> = BTreeMap::new();
    for task in tasks.iter().filter(|task| task.reason.is_some() || task.status == Status::Blocked) {
        let advice = match task.reason {
            Some(reason) => reason.advice(task.detail.as_deref().unwrap_or_default()),
            None => "Say yes or no with `muster approve`, or retry the task that they wait for.",
        };
        groups.entry((task.status, task.reason, advice)).or_default().push(task);
    }
    for ((_, reason, advice), group) in &groups {
        say(format!("\n{:>5} {}: {advice}", group.len(), output::status(group[0])));
        for task in group.iter().take(5) {
            let detail = task.detail.as_deref().unwrap_or_default();
            let detail = match reason {
                Some(Reason::NotApplicable | Reason::NoChange) => String::new(),
                Some(_) => summary(detail, 180),
                None => headline(detail, 300),
            };
            say(format!("      {}  {detail}", task.source).trim_end());
        }
        if group.len() > 5 {
            say(format!("      and {} more", group.len() - 5));
        }
    }
}
