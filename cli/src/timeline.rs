//! A run's log, for a person to read.

use muster_proto::{
    api::Task,
    event::{Change, End, Event, Record},
    text::{counted, headline, shorten},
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
    let mut step = 0;
    for Record { at, event, .. } in records {
        let text = match event {
            Event::Claimed { epoch, worker } => format!("claimed by {worker} (epoch {epoch})"),
            Event::Released { why } => format!("handed back: {why}"),
            Event::Fetched { base_commit, .. } => format!("base commit {base_commit}"),
            Event::Ran { phase, command, exit, output, ms } => {
                let ending = exit.map_or("timed out".into(), |code| format!("exit {code}"));
                format!("{phase}: {} ({ending}, {ms} ms){}", headline(command, 100), block(output))
            }
            Event::Prepared { .. } | Event::Attempting => continue,
            Event::Compacted { dropped, digested, .. } => {
                format!("compacted: {dropped} turns dropped, {digested} shortened")
            }
            Event::Blocked { why, .. } => format!("blocked:{}", why.lines().map(block).collect::<String>()),
            Event::Decided { verdict } => {
                format!(
                    "{} {}{}",
                    verdict.by,
                    if verdict.approved { "approved" } else { "refused" },
                    block(verdict.answer.as_deref().unwrap_or_default())
                )
            }
            Event::Judged { objection, .. } => format!("the judge: {}", objection.as_deref().unwrap_or("in scope")),
            Event::Scripted { changes, .. } => format!("the script {}", changed(changes)),
            Event::Told { text } => format!("to the model:{}", block(text)),
            Event::Replied { reply, ms, .. } => {
                step += 1;
                let tokens = event
                    .usage()
                    .map_or("usage unknown".into(), |usage| format!("{} in, {} out", usage.input, usage.output));
                let end = match reply.end {
                    End::Complete => "",
                    End::Cut => ", cut off",
                    End::Refused => ", refused",
                    End::Recovered => ", calls recovered from text",
                    End::ParseFailure => ", a call in its text could not be read",
                };
                let calls = reply.calls.iter().map(|call| block(&format!("{} {}", call.name, call.arguments)));
                format!("step {step} ({tokens}, {ms} ms{end}){}{}", block(&reply.text), calls.collect::<String>())
            }
            Event::CallFailed { error, .. } => format!("a model call failed: {error}"),
            Event::Stepped { results, changes, .. } => {
                format!(
                    "the tools {}{}",
                    changed(changes),
                    results.iter().map(|result| block(&result.text) + &block(&result.note)).collect::<String>()
                )
            }
            Event::SandboxLost { error } => error.clone(),
            Event::Rejected { failure } => format!("rejected ({}): {}", failure.reason, headline(&failure.detail, 200)),
            Event::Finished { outcome, .. } => match &outcome.failure {
                Some(failure) => format!("{} ({}){}", outcome.status(), failure.reason, block(&failure.detail)),
                None => format!(
                    "success{}, {}",
                    if task.verified { "" } else { " (unverified)" },
                    counted(outcome.files_changed, "file")
                ),
            },
        };
        say(format!("{} {text}", at.strftime("%H:%M:%S%.3f")));
    }
}

fn changed(changes: &[Change]) -> String {
    match changes.iter().map(|change| change.path.to_string()).collect::<Vec<_>>().join(", ").as_str() {
        "" => "changed nothing".into(),
        paths => format!("changed {}", headline(paths, 200)),
    }
}
