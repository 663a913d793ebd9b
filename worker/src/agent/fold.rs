//! How each event changes a run's state.

use muster_proto::{
    event::{Change, End, Event, Handling, Need, Origin, Record, Reply, ToolResult},
    ids::digest,
    message::Verdict,
    phase::Phase,
    status::{Failure, Reason},
    text::shorten,
};

use super::{Agent, NO_VERDICT, Stage, context, memory, merge, prompt};
use crate::model::{Kind, Turn};

impl Agent {
    pub fn apply(&mut self, Record { elapsed_ms, event, .. }: Record) {
        self.elapsed_ms = elapsed_ms;
        if matches!(
            event,
            Event::Prepared { .. }
                | Event::Scripted { .. }
                | Event::Applied { .. }
                | Event::Tried { .. }
                | Event::Replied { .. }
                | Event::Stepped { .. }
        ) {
            (self.workers_lost, self.sandboxes_lost) = (0, 0);
        }
        let usage = event.usage();
        self.stage = match (event, std::mem::take(&mut self.stage)) {
            (Event::Claimed { epoch, .. }, stage) => {
                self.workers_lost += u32::from(self.held);
                (self.epoch, self.held) = (epoch, true);
                stage
            }
            (Event::Released { .. }, stage) => {
                self.held = false;
                stage
            }
            (Event::Resumed { resumptions }, stage) => self.resumed(resumptions, stage),
            (Event::Renewed { changes }, stage) => {
                self.renewed = changes;
                stage
            }
            (Event::Profiled { base_commit, profile, .. }, stage) => {
                (self.base_commit, self.profile) = (Some(base_commit), Some(profile));
                stage
            }
            (Event::Fetched { base_commit, fingerprint, image_id, equal }, _) => {
                (self.base_commit, self.fingerprint, self.image_id) = (Some(base_commit), fingerprint, image_id);
                Stage::Fetched(equal)
            }
            (Event::Ran { phase: Phase::MustFailBefore, command, output, .. }, stage @ Stage::Fetched(_)) => {
                self.failing.insert(command, output);
                stage
            }
            (Event::Ran { .. } | Event::Connected { .. }, stage) => stage,
            (Event::CallFailed { kind, .. }, stage) => {
                self.rejections += u32::from(kind == Kind::Rejected.label());
                self.missing_verdicts += u32::from(kind == NO_VERDICT);
                stage
            }
            (Event::Prepared { altered, generated }, _) => {
                (self.altered, self.generated) = (Some(altered.into_iter().collect()), generated.into_iter().collect());
                self.generated.retain(|path| !self.changes.contains_key(path));
                self.after_preparing.take().unwrap_or(Stage::Prepared)
            }
            (Event::Scripted { changes, failure, note, origin }, _) => {
                // A patch keeps its files, even those that `setup` now makes too.
                if let Some(Origin::Patch { .. }) = origin {
                    for change in &changes {
                        self.generated.remove(&change.path);
                    }
                }
                self.checkpoint(changes);
                match origin {
                    Some(Origin::Script { digest }) => self.script_digest = Some(digest),
                    Some(Origin::Patch { is_cleared }) => self.waived = is_cleared,
                    None => {}
                }
                failure.map(Stage::Failed).or(note.map(Stage::Sent)).unwrap_or(Stage::Done)
            }
            (Event::Applied { recipe, changes }, stage) => {
                let changed = !changes.is_empty();
                self.recipes.insert(recipe, changed);
                self.checkpoint(changes);
                if changed { Stage::Done } else { stage }
            }
            (Event::Passed, _) => Stage::Passed,
            (Event::Judged { objection, .. }, stage @ (Stage::Passed | Stage::Rejected(_))) => {
                self.audited = objection.is_none();
                if self.audited && matches!(stage, Stage::Rejected(_)) { stage } else { Stage::Audited(objection) }
            }
            (Event::Tried { trial }, stage) => {
                self.trials.push(trial);
                stage
            }
            (Event::Told { text }, stage) => {
                if let Stage::Replied(reply) = stage {
                    self.turns.push(Turn::Model(reply, Vec::new()));
                }
                self.say(text);
                Stage::Thinking
            }
            (Event::Compacted { dropped, digested, note, limit_tokens, .. }, stage) => {
                context::compact(&mut self.turns, dropped, digested);
                self.gauge.compacted(limit_tokens);
                if !note.is_empty() {
                    self.say(note);
                    self.reminded_at = self.steps;
                }
                stage
            }
            (Event::Replied { reply, request_bytes, .. }, _) => {
                self.steps += 1;
                self.gauge.measure(usage, request_bytes);
                self.replied(reply)
            }
            (Event::Attempting, stage) => {
                self.attempted = true;
                stage
            }
            (Event::Stepped { results, changes, rolled_back_to }, Stage::Replied(reply)) => {
                self.stepped(reply, results, changes, rolled_back_to)
            }
            (Event::Stepped { .. }, stage) => stage,
            (Event::SandboxLost { error }, stage) => {
                (self.sandboxes_lost, self.last_loss) = (self.sandboxes_lost + 1, error);
                stage
            }
            (Event::Judged { objection: None, .. }, stage) => {
                self.judged = true;
                stage
            }
            (Event::Judged { objection: Some(why), .. }, _) => {
                self.rejected(Failure::new(Reason::GuardRefused, format!("the judge objects: {why}")))
            }
            (Event::Rejected { failure }, _) => self.rejected(failure),
            (Event::Blocked { need, why, .. }, before) => {
                self.blocks += 1;
                Stage::Blocked { need, why, before: Box::new(before) }
            }
            (Event::Decided { verdict }, Stage::Blocked { need, why, before }) => {
                self.decided(verdict, need, why, *before)
            }
            (Event::Decided { .. }, stage) => stage,
            (Event::Finished { outcome, .. }, stage) => {
                self.before_end = stage;
                Stage::Finished(outcome.into())
            }
        };
    }

    pub(super) fn say(&mut self, text: String) {
        if text.starts_with(prompt::REMINDER) {
            self.reminded_at = self.steps;
        }
        match self.turns.last_mut() {
            Some(Turn::User(earlier)) => earlier.extend(["\n", &text]),
            _ => self.turns.push(Turn::User(text)),
        }
    }

    fn checkpoint(&mut self, changes: Vec<Change>) {
        if !changes.is_empty() {
            merge(&mut self.changes, changes.clone(), &self.generated);
            self.checkpoints.push(changes);
            self.renewed.clear();
            (self.judged, self.waived) = (false, false);
        }
    }

    fn replied(&mut self, reply: Reply) -> Stage {
        let is_unclear = reply.end == End::Unclear && reply.calls.is_empty();
        self.unclear_replies = if is_unclear { self.unclear_replies + 1 } else { 0 };
        match reply.end {
            End::Refused => {
                Stage::Failed(Failure::new(Reason::ModelRefused, format!("the model refused: {}", reply.text)))
            }
            End::Complete if reply.calls.is_empty() => {
                self.turns.push(Turn::Model(reply, Vec::new()));
                Stage::Done
            }
            _ => Stage::Replied(reply),
        }
    }

    fn stepped(
        &mut self,
        reply: Reply,
        results: Vec<ToolResult>,
        changes: Vec<Change>,
        rolled_back_to: Option<usize>,
    ) -> Stage {
        (self.verdict, self.attempted) = (None, false);
        let repeats = self.count_repeats(&results, &changes);
        if let Some(checkpoint) = rolled_back_to {
            self.changes.clear();
            self.renewed.clear();
            for changes in std::mem::take(&mut self.checkpoints).into_iter().take(checkpoint) {
                self.checkpoint(changes);
            }
            (self.judged, self.waived) = (false, false);
        }
        self.checkpoint(changes);
        let mut stage = match repeats {
            5.. => Stage::Failed(Failure::new(
                Reason::Loop,
                format!("the agent kept repeating {}", memory::summary(&results[0])),
            )),
            2 => Stage::Speaking(include_str!("../../prompts/loop.md").into()),
            _ => Stage::Thinking,
        };
        for result in &results {
            memory::remember(&mut self.memory, result);
            self.findings.extend(result.finding.clone());
            let uses = self.uses.entry(result.tool.clone()).or_default();
            uses.runs += u32::from(matches!(result.decision, Handling::Ran | Handling::Approved));
            uses.breaks_in_a_row = if result.decision == Handling::Broken { uses.breaks_in_a_row + 1 } else { 0 };
            if uses.breaks_in_a_row == 3 {
                uses.breaks_in_a_row = 0;
                stage =
                    Stage::ToolBroken(format!("the tool {} broke three times in a row: {}", result.tool, result.text));
            }
        }
        if let Some(result) = results.iter().find(|result| result.tool == "give_up" && !result.failed) {
            stage =
                Stage::Failed(Failure::new(Reason::GaveUp, result.validated["reason"].as_str().unwrap_or_default()));
        }
        if let Some(result) = results.iter().rfind(|result| result.tool == "submit_recipe" && !result.failed) {
            (self.written, stage) = (result.validated["script"].as_str().map(Into::into), Stage::Done);
        }
        self.turns.push(Turn::Model(reply, results));
        stage
    }

    /// How many steps in a row, up to this new one, each equal the step before, or each the step before that.
    fn count_repeats(&mut self, results: &[ToolResult], changes: &[Change]) -> usize {
        let outputs: Vec<_> = results.iter().map(|result| (&result.tool, &result.asked, &result.text)).collect();
        self.signatures.insert(0, digest(&(outputs, changes)));
        self.signatures.truncate(8);
        let repeats = |period| self.signatures.windows(period + 1).take_while(|it| it[0] == it[period]).count();
        repeats(1).max(repeats(2))
    }

    fn rejected(&mut self, failure: Failure) -> Stage {
        self.rounds += u64::from(self.steps > 0);
        self.lesson = self.lesson.take().or((self.steps > 0).then(|| shorten(&failure.detail, 400)));
        memory::note(&mut self.memory.failed, &format!("the patch was rejected: {}", failure.detail));
        Stage::Rejected(failure)
    }

    fn decided(&mut self, verdict: Verdict, need: Need, why: String, before: Stage) -> Stage {
        let words = verdict.answer.clone().filter(|_| self.steps > 0);
        if let Some(words) = &words {
            memory::note(&mut self.memory.decisions, &format!("a person said: {words}"));
        }
        match (need, verdict.approved, words) {
            (Need::Calls, ..) => {
                self.verdict = Some(verdict);
                before
            }
            (Need::Guard, true, _) => {
                self.waived = true;
                Stage::Done
            }
            (Need::Guard, false, Some(words)) => Stage::Speaking(format!("A person refused the patch: {words}")),
            (Need::Guard, false, None) => Stage::Failed(Failure::new(Reason::GuardRefused, why)),
            (Need::BrokenTool, true, words) => Stage::Speaking(format!(
                "A person looked at the broken tool, and says to go on. {}",
                words.unwrap_or_default()
            )),
            (Need::BrokenTool, false, _) => Stage::Failed(Failure::new(Reason::ToolBroken, why)),
        }
    }
}
