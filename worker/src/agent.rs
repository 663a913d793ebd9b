//! A run's state, folded from its log, and what it does next. There is no I/O here.

use std::collections::BTreeSet;

use muster_proto::{
    event::{Change, Changes, End, Event, Record, Reply},
    message::{Assignment, Outcome},
    price::Usage,
    spec::Work,
    status::{Failure, Reason},
    units::Blob,
};

use crate::model::{Kind, Turn};

pub const SYSTEM: &str = include_str!("../prompts/system.md");
/// How often in a row a run may lose its worker, or its sandbox, without getting any further.
const MOST_LOSSES: u32 = 3;
/// For what a chat template adds around new messages.
const FRAMING_TOKENS: u64 = 256;

#[derive(Debug, PartialEq)]
pub enum Next {
    Do(Action),
    Fail(Failure),
    Report(Outcome),
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Fetch,
    /// `only_if`, `setup` and `baseline`.
    Prepare,
    Script,
    Tell(String),
    Call,
    Tools(Reply),
    Verify,
}

#[derive(Default)]
enum Stage {
    #[default]
    New,
    Fetched,
    Prepared,
    Thinking,
    Replied(Reply),
    Done,
    Rejected(Failure),
    Failed(Failure),
    Finished(Outcome),
}

#[derive(Default)]
pub struct Agent {
    stage: Stage,
    pub epoch: u64,
    pub elapsed_ms: u64,
    pub base_commit: Option<String>,
    /// Tracked files that `setup` or `baseline` changed. Absent until those have passed.
    pub altered: Option<BTreeSet<Blob>>,
    /// New files that they made. These stay out of the patch, whoever touches them later.
    pub generated: BTreeSet<Blob>,
    pub changes: Changes,
    /// How often the provider has rejected this run's request, with any worker.
    pub rejections: u32,
    pub turns: Vec<Turn>,
    pub steps: u64,
    rounds: u64,
    /// The last usage that was reported, and the size of its request.
    measured: Option<(Usage, u64)>,
    held: bool,
    workers_lost: u32,
    sandboxes_lost: u32,
}

impl Agent {
    pub fn apply(&mut self, Record { elapsed_ms, event, .. }: Record) {
        self.elapsed_ms = elapsed_ms;
        if matches!(
            event,
            Event::Prepared { .. } | Event::Scripted { .. } | Event::Replied { .. } | Event::Stepped { .. }
        ) {
            (self.workers_lost, self.sandboxes_lost) = (0, 0);
        }
        let usage = event.usage();
        match event {
            Event::Claimed { epoch, .. } => {
                self.workers_lost += u32::from(self.held);
                (self.epoch, self.held) = (epoch, true);
            }
            Event::Released { .. } => self.held = false,
            Event::Fetched { base_commit } => (self.base_commit, self.stage) = (Some(base_commit), Stage::Fetched),
            Event::Ran { .. } => {}
            Event::CallFailed { kind, .. } => self.rejections += u32::from(kind == Kind::Rejected.label()),
            Event::Prepared { altered, generated } => {
                self.generated = generated.into_iter().collect();
                (self.altered, self.stage) = (Some(altered.into_iter().collect()), Stage::Prepared)
            }
            Event::Scripted { changes, failure } => {
                merge(&mut self.changes, changes, &self.generated);
                self.stage = failure.map_or(Stage::Done, Stage::Failed);
            }
            Event::Told { text } => {
                if let Stage::Replied(reply) = std::mem::replace(&mut self.stage, Stage::Thinking) {
                    self.turns.push(Turn::Model(reply, Vec::new()));
                }
                match self.turns.last_mut() {
                    Some(Turn::User(earlier)) => earlier.extend(["\n", &text]),
                    _ => self.turns.push(Turn::User(text)),
                }
            }
            Event::Replied { reply, request_bytes, .. } => {
                self.steps += 1;
                self.measured = usage.map(|usage| (usage, request_bytes)).or(self.measured);
                self.stage = match reply.end {
                    End::Refused => {
                        Stage::Failed(Failure::new(Reason::ModelRefused, format!("the model refused: {}", reply.text)))
                    }
                    End::Complete if reply.calls.is_empty() => {
                        self.turns.push(Turn::Model(reply, Vec::new()));
                        Stage::Done
                    }
                    _ => Stage::Replied(reply),
                };
            }
            Event::Stepped { results, changes } => {
                merge(&mut self.changes, changes, &self.generated);
                if let Stage::Replied(reply) = std::mem::replace(&mut self.stage, Stage::Thinking) {
                    self.turns.push(Turn::Model(reply, results));
                }
            }
            Event::SandboxLost { error } => {
                self.sandboxes_lost += 1;
                if self.sandboxes_lost >= MOST_LOSSES {
                    self.stage = Stage::Failed(Failure::new(Reason::SandboxFailed, error));
                }
            }
            Event::Rejected { failure } => {
                self.rounds += u64::from(self.steps > 0);
                self.stage = Stage::Rejected(failure);
            }
            Event::Finished { outcome, .. } => self.stage = Stage::Finished(outcome),
        }
    }

    pub fn next(&self, work: &Work, task: &Assignment) -> Next {
        let budget = &task.budget;
        let out_of_steps = self.steps >= budget.run_steps.get();
        let tell = |template: &str, failure: &Failure| template.replace("{failure}", &failure.detail);
        Next::Do(match &self.stage {
            Stage::Finished(outcome) => return Next::Report(outcome.clone()),
            Stage::Failed(failure) => return Next::Fail(failure.clone()),
            _ if self.workers_lost >= MOST_LOSSES => {
                return Next::Fail(Failure::new(
                    Reason::WorkerLost,
                    format!("{MOST_LOSSES} workers in a row died at the same point"),
                ));
            }
            Stage::New => Action::Fetch,
            Stage::Fetched => Action::Prepare,
            Stage::Prepared if !work.script.is_empty() => Action::Script,
            Stage::Prepared => Action::Tell(introduce(task)),
            Stage::Thinking if out_of_steps => {
                return Next::Fail(Failure::new(
                    Reason::RunSteps,
                    format!("the agent was not done after {} steps", self.steps),
                ));
            }
            Stage::Thinking => Action::Call,
            Stage::Replied(reply) if !reply.calls.is_empty() => Action::Tools(reply.clone()),
            Stage::Replied(reply) if reply.end == End::Cut => Action::Tell(include_str!("../prompts/cut.md").into()),
            Stage::Replied(_) => Action::Tell(include_str!("../prompts/unparsed.md").into()),
            Stage::Done => Action::Verify,
            Stage::Rejected(failure)
                if work.instruction.is_none() || out_of_steps || self.rounds > budget.verify_rounds.into() =>
            {
                return Next::Fail(failure.clone());
            }
            Stage::Rejected(failure) if self.steps == 0 => {
                Action::Tell(format!("{}\n{}", introduce(task), tell(include_str!("../prompts/scripted.md"), failure)))
            }
            Stage::Rejected(failure) => Action::Tell(tell(include_str!("../prompts/rejected.md"), failure)),
        })
    }

    /// Whether even giving up has killed a worker, as making a huge patch might.
    pub fn is_beyond_saving(&self) -> bool {
        self.workers_lost > MOST_LOSSES
    }

    /// A true upper bound on the tokens of a request of this size, and an estimate. A token is at least a byte.
    pub fn prompt_tokens(&self, request_bytes: u64) -> (u64, u64) {
        let (usage, measured_bytes) = self.measured.unwrap_or_default();
        let added = request_bytes.saturating_sub(measured_bytes);
        (usage.total().saturating_add(added + FRAMING_TOKENS), usage.input.saturating_add(added / 4))
    }
}

pub fn merge(all: &mut Changes, changes: Vec<Change>, generated: &BTreeSet<Blob>) {
    all.extend(
        changes.into_iter().filter(|change| !generated.contains(&change.path)).map(|change| (change.path, change.now)),
    );
}

/// The same for every repository, and ahead of what differs, so that providers can cache it.
pub fn briefing(work: &Work) -> String {
    let mut text = format!("# Task\n{}\n", work.instruction.as_deref().unwrap_or_default());
    if !work.verify.is_empty() {
        text += "\n# Checks\nEach must exit 0:\n";
        text.extend(work.verify.0.iter().map(|command| format!("$ {}\n", command.run)));
    }
    if !work.files.is_empty() {
        text += "\n# Files that come with the task\n";
        text.extend(work.files.keys().take(50).map(|name| format!("{}/{name}\n", muster_executor::protocol::FILES)));
    }
    text
}

fn introduce(task: &Assignment) -> String {
    match task.repo.folder().as_str() {
        "" => format!("# Repository\n{}\n", task.repo.short_name()),
        folder => format!(
            "# Repository\n{}\nYour working folder is its {folder}/. Leave the rest alone.\n",
            task.repo.short_name()
        ),
    }
}
