//! One run's page, from its log.

use std::collections::BTreeMap;

use minijinja::{Value, context};
use muster_bus::{Bus, Log};
use muster_proto::{
    api::{Campaign, Task},
    event::{Content, Event, Record},
    harness::Mode,
    ids::RunId,
    phase::Phase,
    review::Sign,
    status::Failure,
    text::visible,
    timeline::{self, Entry},
};

use super::{campaign::row, question};
use crate::{
    core::{Core, Refusal},
    review::diff,
};

/// Files are shown until they have this many lines between them. The patch can be downloaded whole.
const MOST_LINES: usize = 5000;
const PROMPT_ORDER: [&str; 6] = ["system", "tools", "task", "repository", "history", "results"];

pub struct RunPage {
    run: RunId,
    scope: String,
    campaign: Campaign,
    task: Task,
    has_checks: bool,
    question: Option<String>,
}

impl RunPage {
    pub fn of(core: &Core, run: RunId) -> Result<Self, Refusal> {
        let mut tasks = core.state.tasks.iter();
        let found = tasks.find(|(_, task)| task.run.as_ref() == Some(&run) || task.earlier_runs.contains(&run));
        let (key, _) = found.ok_or_else(|| Refusal::NotFound(format!("run `{run}`")))?;
        Ok(Self {
            run,
            scope: core.campaign(&key.0)?.scope.clone(),
            campaign: core.campaign_view(&key.0)?,
            task: core.task_view(key),
            has_checks: core.state.layers(key).has_checks(),
            question: question(core, key),
        })
    }

    pub fn log(&self, bus: &Bus) -> Log {
        bus.run_log(&self.scope, &self.run)
    }

    pub fn values(&self, records: &[Record]) -> Value {
        let events = || records.iter().map(|record| &record.event);
        let latest = || events().rev().take_while(|it| !matches!(it, Event::Resumed { .. }));
        let patch = latest().take_while(|it| !matches!(it, Event::Decided { .. })).find_map(Event::patch);
        let files = diff::parse(patch.map_or(&[], |patch| &patch.0));
        let outcome = latest().find_map(|event| match event {
            Event::Finished { outcome, .. } if outcome.learned.is_none() => Some(outcome),
            _ => None,
        });
        let entry = |entry: Entry| {
            let event = &records[entry.place].event;
            let Event::Replied { prompt, reply, .. } = event else { return context! { entry, prompt => () } };
            let mut prompt: Vec<_> = prompt.iter().collect();
            prompt.sort_by_key(|(part, _)| PROMPT_ORDER.iter().position(|it| it == part));
            context! { entry, prompt, words => reply.text, usage => event.usage() }
        };
        context! {
            campaign => self.campaign,
            run => self.run,
            is_latest => self.task.run_id.as_ref() == Some(&self.run),
            ending => outcome.map(|it| context! { status => it.status(), reason => it.failure.as_ref().map(|it| it.reason) }),
            has_checks => self.has_checks,
            question => self.question,
            steps => events().filter(|event| matches!(event, Event::Replied { .. })).count(),
            tokens => events().filter_map(Event::usage).map(|usage| usage.total()).sum::<u64>(),
            worker => events().rev().find_map(|it| if let Event::Claimed { worker, .. } = it { Some(worker) } else { None }),
            last_failure => events().rev().find_map(failure),
            files => if files.is_empty() && outcome.is_none() { at_checkpoint(records) } else { in_patch(&files) },
            checks => last_checks(records),
            timeline => timeline::entries(records, self.has_checks || self.task.mode == Mode::Report).into_iter().map(entry).collect::<Value>(),
            ..row(&self.task)
        }
    }
}

fn failure(event: &Event) -> Option<Value> {
    let typed = |Failure { reason, detail }: &Failure| context! { reason, detail, advice => reason.advice(detail) };
    match event {
        Event::Finished { outcome, .. } => outcome.failure.as_ref().map(typed),
        Event::Scripted { failure, .. } => failure.as_ref().map(typed),
        Event::Rejected { failure } => Some(typed(failure)),
        Event::CallFailed { error, .. } => Some(context! { reason => "a model call failed", detail => error }),
        Event::SandboxLost { error } => Some(context! { reason => "the sandbox was lost", detail => error }),
        _ => None,
    }
}

fn in_patch(files: &[diff::File]) -> Vec<Value> {
    let mut room = MOST_LINES;
    let file = |file: &diff::File| {
        let count = |sign| file.lines.iter().filter(|line| line.sign == sign).count();
        let excerpt = room.checked_sub(file.lines.len() + 1).map(|left| {
            room = left;
            file.excerpt(0..file.lines.len())
        });
        context! { path => file.path, notes => file.notes, added => count(Sign::Added), removed => count(Sign::Removed), excerpt }
    };
    files.iter().map(file).collect()
}

/// Before there is a patch, the log has only the files that were written.
fn at_checkpoint(records: &[Record]) -> Vec<Value> {
    let mut deleted = BTreeMap::new();
    for record in records {
        if let Event::Scripted { changes, .. } | Event::Stepped { changes, .. } = &record.event {
            deleted.extend(changes.iter().map(|change| (&change.path, change.now == Content::Deleted)));
        }
    }
    let note = |deleted| if deleted { "deleted" } else { "written" };
    deleted.into_iter().map(|(path, deleted)| context! { path => visible(&path.0), notes => [note(deleted)] }).collect()
}

/// The commands of the last verification.
fn last_checks(records: &[Record]) -> Vec<&Event> {
    let is_check = |event: &&Event| matches!(event, Event::Ran { phase, .. } if Phase::CHECKS.contains(phase));
    let from_last = records.iter().rev().map(|record| &record.event).skip_while(|event| !is_check(event));
    let mut checks: Vec<&Event> =
        from_last.filter(|event| !matches!(event, Event::Connected { .. })).take_while(is_check).collect();
    checks.reverse();
    checks
}
