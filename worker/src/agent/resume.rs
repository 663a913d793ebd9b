//! How a run goes on after a failure, or under an edited spec, with all that it has done so far.

use muster_proto::{event::Need, message::Resumptions};

use super::{
    Agent, Stage,
    context::{Gauge, forget_thinking},
    memory,
};
use crate::model::Turn;

impl Agent {
    pub(super) fn resumed(&mut self, now: Resumptions, stage: Stage) -> Stage {
        let before = std::mem::replace(&mut self.resumptions, now);
        (self.workers_lost, self.sandboxes_lost, self.missing_verdicts) = (0, 0, 0);
        let mut stage = match stage {
            Stage::Finished(_) => std::mem::take(&mut self.before_end),
            stage => stage,
        };
        if now.edits == before.edits {
            return stage;
        }
        stage = self.reconsider(stage);
        if now.models > before.models {
            stage = self.hand_over(stage);
        }
        self.after_preparing = Some(stage).filter(|stage| !matches!(stage, Stage::New | Stage::Fetched(_)));
        Stage::New
    }

    /// Forgets what the earlier spec decided, and what depended on its prompt.
    fn reconsider(&mut self, stage: Stage) -> Stage {
        (self.profile, self.altered, self.gauge) = (None, None, Gauge::default());
        (self.rounds, self.judged, self.waived) = (0, false, false);
        self.renewed.clear();
        self.failing.clear();
        let mut stage = match self.after_preparing.take().unwrap_or(stage) {
            Stage::Blocked { need: Need::Guard, .. } | Stage::Rejected(_) | Stage::Passed | Stage::Audited(None) => {
                Stage::Done
            }
            Stage::Blocked { before, .. } => *before,
            stage => stage,
        };
        for turn in &mut self.turns {
            if let Turn::Model(reply, _) = turn {
                forget_thinking(reply);
            }
        }
        if let Stage::Replied(reply) = &mut stage {
            forget_thinking(reply);
        }
        stage
    }

    /// One provider does not take another's turns, so the next model gets the state in their place.
    fn hand_over(&mut self, stage: Stage) -> Stage {
        if self.turns.len() > 1 {
            self.turns.truncate(1);
            self.say(memory::render(&self.memory, &self.changes));
        }
        (self.rejections, self.unclear_replies, self.verdict) = (0, 0, None);
        if matches!(stage, Stage::Replied(_)) { Stage::Thinking } else { stage }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_an_edited_spec_no_earlier_verdict_on_the_patch_counts() {
        let blocked = Stage::Blocked { need: Need::Guard, why: String::new(), before: Box::new(Stage::Thinking) };
        for stage in [Stage::Passed, Stage::Audited(None), blocked] {
            let mut agent = Agent { waived: true, judged: true, ..Agent::default() };
            let next = agent.resumed(Resumptions { edits: 1, ..Resumptions::default() }, stage);
            assert!(matches!(
                (next, agent.after_preparing, agent.waived, agent.judged),
                (Stage::New, Some(Stage::Done), false, false)
            ));
        }
    }
}
