//! Decides whether a published patch needs another run.

use muster_forge::{Mergeable, Remark};
use muster_proto::{
    message::Redo,
    status::Status,
    text::{counted, shorten},
};

use super::record::{PullRecord, foreign_commits};
use crate::{campaigns::Base, core::Core, state::TaskKey};

const LONGEST_NOTE: usize = 20_000;

/// What a job found on the forge.
pub struct Findings {
    pub base_tip: Option<String>,
    pub branch_tip: Option<String>,
    /// Those that the agent has not had.
    pub remarks: Vec<Remark>,
}

impl Core {
    /// Starts a run from the published patch, if the base has moved or there is something to tell the agent.
    /// Only if a person has `asked` is a base tried again.
    pub(super) fn keep_up(
        &mut self,
        key: &TaskKey,
        Findings { base_tip, branch_tip, mut remarks }: Findings,
        asked: bool,
    ) {
        let (request, task) = (self.publishing.requests[key].clone(), &self.state.tasks[key]);
        let (Some(pushed), Some(end)) = (&request.pushed, &task.end) else { return };
        // After any run but upkeep's own failure, the published patch has been replaced, withdrawn or sent back.
        let failed_to_follow =
            task.run.is_some() && task.run == request.upkept && end.outcome.status() != Status::Success;
        let superseded = task.run.as_ref() != Some(&pushed.run) && !failed_to_follow;
        if superseded || !task.listed || request.want.is_some() {
            return;
        }
        // A patch made again has no verdicts, so upkeep would undo the rejection.
        if self.is_rejected(key) {
            return;
        }
        let complain = |core: &mut Self, why: String| {
            core.change_request(key, |it| (it.problem, it.merge_failed) = (Some(why), false))
        };
        match branch_tip {
            Some(tip) if tip == pushed.commit => {}
            Some(_) => return complain(self, foreign_commits(&request.branch)),
            None => return complain(self, format!("the branch {} is gone", request.branch)),
        }
        if !remarks.is_empty() && request.rounds >= self.publishing.settings_of(&key.0).rounds {
            remarks.clear();
            let rounds = counted(request.rounds, "round");
            complain(
                self,
                format!("there is more feedback after {rounds} with the agent: raise `pull_request.rounds`"),
            );
        }
        let base_tip =
            base_tip.filter(|tip| *tip != pushed.base_commit && (asked || Some(tip) != request.tried_base.as_ref()));
        // Reviewers follow an added commit more easily than a rebase, so that waits if it can.
        let latest = base_tip.is_some() && (remarks.is_empty() || conflicts(&request));
        if !latest && remarks.is_empty() {
            return;
        }
        // What a failed run left undone is asked for again.
        let has_rounds = request.rounds < self.publishing.settings_of(&key.0).rounds;
        let unmet = self.state.tasks[key].feedback.requests.iter().filter(|it| has_rounds && it.met_by.is_none());
        let told: Vec<&str> = unmet.map(|it| &*it.text).chain(remarks.iter().map(|remark| &*remark.text)).collect();
        let note = (!told.is_empty()).then(|| shorten(&told.join("\n\n"), LONGEST_NOTE));
        let redo = Redo::new(pushed.run.clone(), note);
        if let Err(refusal) = self.redo(key, redo.clone(), if latest { Base::Latest } else { Base::Pinned }) {
            return complain(self, refusal.to_string());
        }
        for remark in remarks.iter().filter(|remark| remark.is_by_person) {
            self.change_task(key, |task| task.feedback.ask_for(remark.text.clone(), &pushed.run));
        }
        if !latest {
            // A rebase that failed has left the task on a later base.
            self.change_task(key, |task| task.base_commit = Some(pushed.base_commit.clone()));
        }
        self.change_request(key, |request| {
            request.rounds += u8::from(redo.note.is_some());
            request.heard.extend(remarks.into_iter().map(|remark| remark.id));
            request.tried_base = base_tip.filter(|_| latest).or(request.tried_base.take());
            request.redo = Some(redo);
        });
    }
}

fn conflicts(request: &PullRecord) -> bool {
    request.seen.as_ref().is_some_and(|seen| seen.mergeable == Mergeable::Conflict)
}
