//! A run's log in words, for the terminal and the pages.

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    event::{Change, Connection, End, Event, Passage, Record},
    learn::Learned,
    message::Outcome,
    text::{counted, headline},
};

#[derive(Debug, Serialize)]
pub struct Entry {
    pub at: Timestamp,
    /// The event's place in the log.
    pub place: usize,
    pub title: String,
    /// Output, the model's words, and the like. None is empty.
    pub texts: Vec<String>,
}

/// `verified` is whether the task has checks.
pub fn entries(records: &[Record], verified: bool) -> Vec<Entry> {
    let mut step = 0;
    let entry = |(place, Record { at, event, .. }): (usize, &Record)| {
        step += usize::from(matches!(event, Event::Replied { .. }));
        let (title, mut texts) = describe(event, step, verified)?;
        texts.retain(|text| !text.trim().is_empty());
        Some(Entry { at: *at, place, title, texts })
    };
    records.iter().enumerate().filter_map(entry).collect()
}

fn describe(event: &Event, step: usize, verified: bool) -> Option<(String, Vec<String>)> {
    let alone = |title: String| (title, Vec::new());
    Some(match event {
        Event::Prepared { .. } | Event::Attempting => return None,
        Event::Claimed { epoch, worker } => alone(format!("claimed by {worker} (epoch {epoch})")),
        Event::Released { why } => alone(format!("handed back: {why}")),
        Event::Resumed { .. } => alone("it goes on from here".into()),
        Event::Renewed { changes } => alone(format!("verification {}", changed(changes))),
        Event::Profiled { file: Some(file), .. } => alone(format!("the profile for {file}")),
        Event::Profiled { .. } => alone("no profile fits, so the campaign's own keys apply".into()),
        Event::Fetched { base_commit, .. } => alone(format!("base commit {base_commit}")),
        Event::Ran { phase, command, exit, output, ms } => {
            let ending = exit.map_or("timed out".into(), |code| format!("exit {code}"));
            (format!("{phase}: {} ({ending}, {ms} ms)", headline(command, 100)), vec![output.clone()])
        }
        Event::Connected { connections } => connected(connections),
        Event::Compacted { dropped, digested, .. } => {
            alone(format!("compacted: {dropped} turns dropped, {digested} shortened"))
        }
        Event::Blocked { why, .. } => ("blocked:".into(), why.lines().map(Into::into).collect()),
        Event::Decided { verdict } => {
            let word = if verdict.approved { "approved" } else { "refused" };
            (format!("{} {word}", verdict.by), verdict.answer.iter().cloned().collect())
        }
        Event::Judged { objection, .. } => alone(format!("the judge: {}", objection.as_deref().unwrap_or("in scope"))),
        Event::Scripted { changes, .. } => alone(format!("the script {}", changed(changes))),
        Event::Applied { recipe, changes } => alone(format!("recipe {recipe} {}", changed(changes))),
        Event::Passed => alone("verified; the judge reads it too".into()),
        Event::Tried { trial } => (format!("tried on {}: {:?}", trial.repo, trial.result), vec![trial.detail.clone()]),
        Event::Told { text } => ("to the model:".into(), vec![text.clone()]),
        Event::Replied { reply, ms, .. } => {
            let tokens =
                event.usage().map_or("usage unknown".into(), |it| format!("{} in, {} out", it.input, it.output));
            let end = match reply.end {
                End::Complete => "",
                End::Unclear => ", empty or with an unknown end",
                End::Cut => ", cut off",
                End::Refused => ", refused",
                End::Recovered => ", calls recovered from text",
                End::ParseFailure => ", a call in its text could not be read",
            };
            let calls = reply.calls.iter().map(|call| format!("{} {}", call.name, call.arguments));
            (format!("step {step} ({tokens}, {ms} ms{end})"), [reply.text.clone()].into_iter().chain(calls).collect())
        }
        Event::CallFailed { error, .. } => alone(format!("a model call failed: {error}")),
        Event::Stepped { results, changes, .. } => {
            let texts = results.iter().flat_map(|result| [result.text.clone(), result.note.clone()]);
            (format!("the tools {}", changed(changes)), texts.collect())
        }
        Event::SandboxLost { error } => alone(error.clone()),
        Event::Rejected { failure } => {
            alone(format!("rejected ({}): {}", failure.reason, headline(&failure.detail, 200)))
        }
        Event::Finished { outcome: Outcome { learned: Some(learned), .. }, .. } => match learned {
            Learned::Waits { .. } => alone("it waits for a recipe, or for the agent".into()),
            Learned::Faulted { why } => ("the recipe is withdrawn".into(), vec![why.clone()]),
            Learned::Recipe { script, .. } => ("the recipe:".into(), vec![script.clone()]),
        },
        Event::Finished { outcome, .. } => match &outcome.failure {
            Some(failure) => (format!("{} ({})", outcome.status(), failure.reason), vec![failure.detail.clone()]),
            None => {
                let caveat = if verified { "" } else { " (unverified)" };
                alone(format!("success{caveat}, {}", counted(outcome.files_changed, "file")))
            }
        },
    })
}

fn connected(connections: &[Connection]) -> (String, Vec<String>) {
    let count = |result| connections.iter().filter(|connection| connection.result == result).count();
    let (all, cached, refused) = (connections.len(), count(Passage::Cached), count(Passage::Refused));
    let lines = connections.iter().map(|it| format!("{}: {:?} {} {}\n", it.by, it.result, it.to, it.detail));
    (format!("{}: {cached} from the cache, {refused} refused", counted(all, "connection")), vec![lines.collect()])
}

fn changed(changes: &[Change]) -> String {
    match changes.iter().map(|change| change.path.to_string()).collect::<Vec<_>>().join(", ").as_str() {
        "" => "changed nothing".into(),
        paths => format!("changed {}", headline(paths, 200)),
    }
}
