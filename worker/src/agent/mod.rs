//! A run's state, folded from its log, and what it does next. There is no I/O here.

pub mod context;
mod fold;
mod memory;
pub mod prompt;
mod resume;

use std::collections::{BTreeMap, BTreeSet};

use muster_proto::{
    event::{Change, Changes, End, Finding, Memory, Need, Reply},
    learn::{Fit, Learned, Made, Recipe, Trial},
    message::{Assignment, Block, Earlier, Outcome, Resumptions, Verdict},
    status::{Failure, Reason},
    task_spec::TaskSpec,
    units::Blob,
};

use self::context::Gauge;
use crate::model::Turn;

/// How often in a row a run may lose its worker, or its sandbox, without getting any further.
const MOST_LOSSES: u32 = 3;
/// The kind of a failed call in which the judge of a recipe said neither yes nor no.
pub const NO_VERDICT: &str = "no_verdict";
const MOST_MISSING_VERDICTS: u32 = 3;
/// Replies in a row that are empty, or that stop for an unknown reason.
const MOST_UNCLEAR_REPLIES: u32 = 3;
const REMIND_EVERY: u64 = 20;
const MOST_DISTILLING_STEPS: u64 = 12;

#[derive(Debug, PartialEq)]
pub enum Next {
    Do(Action),
    Fail(Failure),
    Wait(Block),
    Report(Box<Outcome>),
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Profile,
    Fetch,
    /// Takes an equal run's result if it has one; otherwise `only_if`, `setup` and `baseline`.
    Prepare(Option<Earlier>),
    Script,
    Recipe(Recipe),
    /// `only_if` alone, and then the same as `Defer`.
    Scan,
    /// Ends the run without a result, so that the task waits for a recipe.
    Defer,
    /// The first prompt of a distilling run.
    Brief,
    /// Tries the new recipe on the held-out repository at this place.
    Try(usize),
    /// The judge reads what recipes made.
    Audit,
    /// Ends a run whose evidence is all in the log.
    Conclude(Option<Learned>),
    /// The first prompt, with this after it.
    Introduce(String),
    Tell(String),
    Call,
    Tools(Reply),
    Judge,
    Verify,
    Block(Need, String),
    Decide(Verdict),
}

#[derive(Default)]
enum Stage {
    #[default]
    New,
    Fetched(Option<Earlier>),
    Prepared,
    /// The agent is to start, with this to go by.
    Sent(String),
    Thinking,
    /// Muster has something to say before the next call.
    Speaking(String),
    Replied(Reply),
    ToolBroken(String),
    Done,
    /// Verified, and still to be read by the judge.
    Passed,
    /// With the judge's objection, if it has one.
    Audited(Option<String>),
    Rejected(Failure),
    Blocked {
        need: Need,
        why: String,
        before: Box<Stage>,
    },
    Failed(Failure),
    Finished(Box<Outcome>),
}

#[derive(Default)]
pub struct Uses {
    pub runs: u32,
    breaks_in_a_row: u32,
}

#[derive(Default)]
pub struct Agent {
    stage: Stage,
    /// The stage at which the run failed, in case it is told to go on.
    before_end: Stage,
    /// Where it goes on once an edited spec's `only_if`, `setup` and `baseline` have passed.
    after_preparing: Option<Stage>,
    pub resumptions: Resumptions,
    pub epoch: u64,
    pub elapsed_ms: u64,
    pub base_commit: Option<String>,
    pub fingerprint: String,
    pub image_id: String,
    pub profile: Option<usize>,
    /// What the checks that must fail said on the base commit, by command.
    pub failing: BTreeMap<String, String>,
    /// Tracked files that `setup` or `baseline` changed. Absent until those have passed.
    pub altered: Option<BTreeSet<Blob>>,
    /// New files that they made. These stay out of the patch, whoever touches them later.
    pub generated: BTreeSet<Blob>,
    pub changes: Changes,
    /// What verification renewed for these changes.
    renewed: Vec<Change>,
    /// What each checkpoint added. Checkpoint 0 is the base commit.
    pub checkpoints: Vec<Vec<Change>>,
    pub turns: Vec<Turn>,
    pub memory: Memory,
    pub gauge: Gauge,
    pub findings: Vec<Finding>,
    pub steps: u64,
    /// By tool.
    pub uses: BTreeMap<String, Uses>,
    /// How often the provider has rejected this run's request, with any worker.
    pub rejections: u32,
    /// A person's word on the calls of the last reply.
    pub verdict: Option<Verdict>,
    /// The last reply's calls with outside effects may have been made.
    pub attempted: bool,
    /// A person approved the patch as it is now.
    pub waived: bool,
    pub blocks: u32,
    /// Each recipe that was run, and whether it changed anything.
    pub recipes: BTreeMap<u32, bool>,
    /// Why the agent's patch was first rejected.
    pub lesson: Option<String>,
    /// The script that a distilling run has had accepted, and how it did elsewhere.
    pub written: Option<String>,
    trials: Vec<Trial>,
    script_digest: Option<String>,
    judged: bool,
    audited: bool,
    missing_verdicts: u32,
    unclear_replies: u32,
    rounds: u64,
    reminded_at: u64,
    /// Of the last few steps' calls, results and changes, the newest first.
    signatures: Vec<String>,
    held: bool,
    workers_lost: u32,
    sandboxes_lost: u32,
    last_loss: String,
}

impl Agent {
    pub fn next(&self, work: &TaskSpec, task: &Assignment) -> Next {
        match self.learning_step(work, task).unwrap_or_else(|| self.usual_step(work, task)) {
            Next::Do(Action::Introduce(_)) if task.guidance.without_agent => Next::Do(Action::Defer),
            Next::Do(Action::Introduce(_)) if self.awaits_audit(task) => self.audit(),
            next => next,
        }
    }

    /// Where learning has a run go another way.
    fn learning_step(&self, work: &TaskSpec, task: &Assignment) -> Option<Next> {
        if self.workers_lost.max(self.sandboxes_lost) >= MOST_LOSSES {
            return None;
        }
        let guidance = &task.guidance;
        let untried =
            guidance.recipes.iter().find(|recipe| self.turns.is_empty() && !self.recipes.contains_key(&recipe.number));
        let scans_only = guidance.without_agent && guidance.recipes.is_empty() && work.script.is_empty();
        Some(Next::Do(match (&self.stage, &guidance.distil, &self.written) {
            (Stage::Fetched(_), Some(_), _) => Action::Brief,
            (Stage::Done, Some(_), None) => {
                return Some(Next::Fail(Failure::new(Reason::GaveUp, "no recipe was submitted")));
            }
            (Stage::Done, Some(distil), Some(script)) => match self.trials.len() {
                place if place < distil.held_out.len() && self.trials.iter().all(|it| it.result != Fit::Wrong) => {
                    Action::Try(place)
                }
                _ => Action::Conclude(Some(Learned::Recipe { script: script.clone(), trials: self.trials.clone() })),
            },
            (_, Some(_), _) => return None,
            (Stage::Fetched(None), ..) if scans_only => Action::Scan,
            (Stage::Prepared, ..) if work.script.is_empty() => Action::Recipe(untried?.clone()),
            (Stage::Rejected(_), ..) => Action::Recipe(untried?.clone()),
            (Stage::Done, ..) if !self.recipes.is_empty() => Action::Recipe(untried?.clone()),
            _ => return None,
        }))
    }

    fn usual_step(&self, work: &TaskSpec, task: &Assignment) -> Next {
        let most_steps = if task.guidance.distil.is_some() { MOST_DISTILLING_STEPS } else { u64::MAX };
        let out_of_steps = self.steps >= task.budget.run_steps.get().min(most_steps);
        let is_rejected = task.redo.as_ref().is_some_and(|redo| redo.is_rejected);
        let no_more_rounds =
            work.instruction.is_none() || is_rejected || out_of_steps || self.rounds > task.budget.verify_rounds.into();
        let tell = |template: &str, failure: &Failure| template.replace("{failure}", &failure.detail);
        let fail = |reason, detail: String| Next::Fail(Failure::new(reason, detail));
        Next::Do(match &self.stage {
            Stage::Finished(outcome) => return Next::Report(outcome.clone()),
            Stage::Failed(failure) => return Next::Fail(failure.clone()),
            _ if self.workers_lost >= MOST_LOSSES => {
                return fail(Reason::WorkerLost, format!("{MOST_LOSSES} workers in a row died at the same point"));
            }
            _ if self.sandboxes_lost >= MOST_LOSSES => return fail(Reason::SandboxFailed, self.last_loss.clone()),
            Stage::Blocked { why, .. } => match task.verdict.as_ref().filter(|verdict| verdict.block == self.blocks) {
                Some(verdict) => Action::Decide(verdict.clone()),
                None => return Next::Wait(Block { number: self.blocks, why: why.clone() }),
            },
            Stage::New if !work.profiles.is_empty() => Action::Profile,
            Stage::New => Action::Fetch,
            Stage::Fetched(equal) => Action::Prepare(equal.clone()),
            Stage::Prepared if !work.script.is_empty() || task.start_patch.is_some() || task.redo.is_some() => {
                Action::Script
            }
            Stage::Prepared => Action::Introduce(prompt::failing(&self.failing)),
            Stage::Sent(note) => Action::Introduce(note.clone()),
            Stage::Thinking if out_of_steps => {
                return fail(Reason::RunSteps, format!("the agent was not done after {} steps", self.steps));
            }
            Stage::Thinking if self.steps < self.reminded_at + REMIND_EVERY => Action::Call,
            Stage::Thinking => match prompt::constraints(&work.harness.constraints) {
                rules if rules.is_empty() => Action::Call,
                rules => Action::Tell(format!("{}{rules}", prompt::REMINDER)),
            },
            Stage::Speaking(text) => Action::Tell(text.clone()),
            Stage::Replied(reply) if !reply.calls.is_empty() => Action::Tools(reply.clone()),
            Stage::Replied(reply) if reply.end == End::Cut => Action::Tell(include_str!("../../prompts/cut.md").into()),
            Stage::Replied(_) if self.unclear_replies >= MOST_UNCLEAR_REPLIES => {
                let detail =
                    format!("{MOST_UNCLEAR_REPLIES} replies in a row were empty, or stopped for an unknown reason");
                return fail(Reason::NoAnswer, detail);
            }
            Stage::Replied(reply) if reply.end == End::Unclear => {
                Action::Tell(include_str!("../../prompts/unclear.md").into())
            }
            Stage::Replied(_) => Action::Tell(include_str!("../../prompts/unparsed.md").into()),
            Stage::ToolBroken(why) => Action::Block(Need::BrokenTool, why.clone()),
            Stage::Done if work.harness.judge && !self.judged && !self.waived && !self.changes.is_empty() => {
                Action::Judge
            }
            Stage::Done => Action::Verify,
            Stage::Passed => return self.audit(),
            Stage::Audited(objection) => Action::Conclude(objection.clone().map(|why| Learned::Faulted { why })),
            Stage::Rejected(failure) if no_more_rounds && failure.reason == Reason::GuardRefused => {
                Action::Block(Need::Guard, failure.detail.clone())
            }
            Stage::Rejected(failure) if no_more_rounds => return Next::Fail(failure.clone()),
            Stage::Rejected(failure) if self.steps == 0 => {
                Action::Introduce(tell(include_str!("../../prompts/scripted.md"), failure))
            }
            Stage::Rejected(failure) => Action::Tell(tell(include_str!("../../prompts/rejected.md"), failure)),
        })
    }

    /// Whether a recipe that was drawn for the judge has changed something here.
    pub fn awaits_audit(&self, task: &Assignment) -> bool {
        let is_drawn = |recipe: &Recipe| recipe.audit && self.recipes.get(&recipe.number) == Some(&true);
        !self.audited && self.steps == 0 && task.guidance.recipes.iter().any(is_drawn)
    }

    fn audit(&self) -> Next {
        match self.missing_verdicts {
            ..MOST_MISSING_VERDICTS => Next::Do(Action::Audit),
            count => Next::Fail(Failure::new(Reason::ModelFailed, format!("the judge gave no verdict, {count} times"))),
        }
    }

    pub fn made(&self, task: &Assignment) -> Made {
        let recipes = self.recipes.iter().filter(|(_, changed)| **changed).map(|(number, _)| *number).collect();
        Made {
            by_agent: self.steps > 0,
            recipes,
            audited: self.audited,
            by_person: task.start_patch.is_some(),
            model: task.model.clone().filter(|_| self.steps > 0),
            script: self.script_digest.clone(),
        }
    }

    pub fn is_preparing(&self) -> bool {
        matches!(self.stage, Stage::New | Stage::Fetched(_))
    }

    /// All that the patch holds.
    pub fn patched(&self) -> Changes {
        let mut all = self.changes.clone();
        merge(&mut all, self.renewed.clone(), &BTreeSet::new());
        all
    }

    /// Whether even giving up has killed a worker, as making a huge patch might.
    pub fn is_beyond_saving(&self) -> bool {
        self.workers_lost > MOST_LOSSES
    }

    /// The explicit state.
    pub fn state(&self, work: &TaskSpec) -> Memory {
        Memory {
            goal: work.instruction.clone().unwrap_or_default(),
            constraints: work.harness.constraints.clone(),
            ..self.memory.clone()
        }
    }
}

pub fn merge(all: &mut Changes, changes: Vec<Change>, generated: &BTreeSet<Blob>) {
    for Change { path, now } in changes.into_iter().filter(|change| !generated.contains(&change.path)) {
        let now = now.after(all.get(&path));
        all.insert(path, now);
    }
}
