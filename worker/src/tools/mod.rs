//! One step: a reply's calls are checked, ruled on and run in order, and what they changed is the checkpoint.

pub mod builtin;
mod execute;
pub mod mcp;
mod shell;
mod toolbox;

use std::{collections::BTreeMap, time::Instant};

use muster_proto::{
    event::{Change, Content, End, Event, Handling, Need, Reply, ToolCall, ToolResult},
    text::shorten,
    units::Blob,
};

pub use self::toolbox::Toolbox;
use self::{
    builtin::Builtin,
    toolbox::{Checked, Ruling},
};
use crate::{
    agent::{Agent, context::BYTES_A_TOKEN},
    metrics,
    run::Stop,
    sandbox::OUTPUT_BYTES,
    workspace::Workspace,
};

const MOST_CALLS: usize = 32;

/// A call and the ruling on it, or why it is not valid.
type Ruled<'a> = Result<(Ruling, Checked<'a>), String>;

struct Step<'s, 'a> {
    agent: &'s Agent,
    workspace: &'s mut Workspace<'a>,
    /// The bytes that one result may take.
    room: usize,
    seen: BTreeMap<String, String>,
    changes: Vec<Change>,
    new_files: Vec<String>,
    /// Whether a tool may have changed files since the last scan.
    dirty: bool,
    rolled_back_to: Option<usize>,
    /// Otherwise, a call with an outside effect may have been made by an earlier worker.
    is_first_attempt: bool,
}

/// Gives the checkpoint, or what must be logged before any call runs.
pub async fn step(reply: &Reply, agent: &Agent, workspace: &mut Workspace<'_>) -> Result<Event, Stop> {
    let context = workspace.context;
    let calls = rule(reply, agent, &workspace.toolbox);
    let questions: Vec<&str> = calls
        .iter()
        .flatten()
        .filter_map(|(ruling, _)| if let Ruling::Ask(why) = ruling { Some(&**why) } else { None })
        .collect();
    if !questions.is_empty() && agent.verdict.is_none() {
        return Ok(Event::Blocked {
            need: Need::Calls,
            why: shorten(&questions.join("\n"), 16_000),
            patch: Blob::default(),
        });
    }
    let is_first_attempt = std::mem::replace(&mut workspace.attempting, false);
    if !agent.attempted && calls.iter().flatten().any(|(_, call)| call.reaches_outside()) {
        workspace.attempting = true;
        return Ok(Event::Attempting);
    }

    let share = context.window() as f64 * context.work.harness.context.results * BYTES_A_TOKEN;
    let room = (share as usize / calls.len()).clamp(600, OUTPUT_BYTES);
    let seen = agent.memory.seen.clone();
    let mut step = Step {
        agent,
        workspace,
        room,
        seen,
        changes: Vec::new(),
        new_files: Vec::new(),
        dirty: false,
        rolled_back_to: None,
        is_first_attempt,
    };
    let mut results = Vec::new();
    for (call, ruled) in reply.calls.iter().zip(calls) {
        results.push(step.answer(call, ruled).await?);
    }
    step.scan().await?;
    if let Some(last) = results.last_mut() {
        let notes = [Some(std::mem::take(&mut last.note)), step.describe_changes(), step.workspace.note.take()];
        last.note = notes.into_iter().flatten().filter(|note| !note.is_empty()).collect::<Vec<_>>().join("\n");
    }
    Ok(Event::Stepped { results, changes: step.changes, rolled_back_to: step.rolled_back_to })
}

fn rule<'a>(reply: &Reply, agent: &Agent, toolbox: &Toolbox<'a>) -> Vec<Ruled<'a>> {
    let calls = reply.calls.iter().enumerate().map(|(index, call)| {
        if reply.end == End::Cut && index + 1 == reply.calls.len() {
            return Err("the call was cut off by the output limit. Send it again, in smaller pieces".into());
        }
        if index >= MOST_CALLS {
            return Err(format!("only {MOST_CALLS} calls of one reply are run"));
        }
        let checked = toolbox.check(call)?;
        if matches!(checked, Checked::Builtin(Builtin::RollBack(_))) && reply.calls.len() > 1 {
            return Err("roll_back must be a reply's only call".into());
        }
        let earlier = reply.calls[..index].iter().filter(|other| other.name == call.name).count();
        Ok((toolbox.rule(&checked, agent, earlier as u32), checked))
    });
    calls.collect()
}

fn not_run(decision: Handling, why: &str) -> ToolResult {
    ToolResult { decision, ..outcome(Err(format!("not run: {why}"))) }
}

/// The one shape of every tool's results and errors.
fn outcome(result: Result<String, String>) -> ToolResult {
    let failed = result.is_err();
    let text = result.map(|text| if text.is_empty() { "The result is empty.".into() } else { text });
    ToolResult { failed, text: text.unwrap_or_else(|problem| format!("Error: {problem}")), ..ToolResult::default() }
}

/// Every result passes through here. A command's is cut already, and has room for its highlights.
fn truncate(result: &mut ToolResult, room: usize) {
    if result.text.len() > room + room / 4 + 1500 {
        result.text = shorten(&result.text, room);
        result.note += "To see more, ask for one file or a narrower range.";
    }
}

impl Step<'_, '_> {
    async fn answer(&mut self, call: &ToolCall, ruled: Ruled<'_>) -> Result<ToolResult, Stop> {
        let started = Instant::now();
        let validated = ruled.as_ref().map(|(_, checked)| checked.arguments()).unwrap_or_default();
        let refusal = self.agent.verdict.as_ref().filter(|verdict| !verdict.approved);
        let mut result = match ruled {
            Err(problem) => not_run(Handling::Invalid, &problem),
            Ok((Ruling::Deny(why), _)) => not_run(Handling::Denied, &why),
            Ok((Ruling::Ask(_), _)) if let Some(verdict) = refusal => not_run(
                Handling::Refused,
                format!("a person refused. {}", verdict.answer.as_deref().unwrap_or_default()).trim_end(),
            ),
            Ok((_, checked)) if checked.reaches_outside() && !self.is_first_attempt => not_run(
                Handling::Broken,
                "the run was interrupted here, so this call may have been made already. Look before you repeat it",
            ),
            Ok((ruling, checked)) => {
                let mut result = self.execute(checked).await?;
                metrics::TOOL_SECONDS.with_label_values(&[&call.name]).observe(started.elapsed().as_secs_f64());
                if matches!(ruling, Ruling::Ask(_)) && result.decision == Handling::Ran {
                    result.decision = Handling::Approved;
                }
                result
            }
        };
        self.seen.extend(result.seen.clone());
        truncate(&mut result, self.room);
        let (tool, asked) = (call.name.clone(), call.arguments.clone());
        Ok(ToolResult { tool, asked, validated, ms: started.elapsed().as_millis() as u64, ..result })
    }

    async fn scan(&mut self) -> Result<(), Stop> {
        if !std::mem::take(&mut self.dirty) {
            return Ok(());
        }
        for (change, tracked) in self.workspace.changes(self.agent).await? {
            let known = self.agent.changes.get(&change.path).is_some_and(|before| *before != Content::Deleted);
            if !tracked && !known && change.now != Content::Deleted {
                self.new_files.push(change.path.to_string());
            }
            self.changes.push(change);
        }
        Ok(())
    }

    fn describe_changes(&self) -> Option<String> {
        let changed: Vec<String> = self.changes.iter().map(|change| change.path.to_string()).collect();
        let new = match self.new_files.join(", ") {
            files if files.is_empty() => files,
            files => format!(" New, and now part of the patch: {}.", shorten(&files, 600)),
        };
        (!changed.is_empty()).then(|| {
            format!(
                "Checkpoint {}. Changed: {}.{new}",
                self.agent.checkpoints.len() + 1,
                shorten(&changed.join(", "), 400)
            )
        })
    }
}
