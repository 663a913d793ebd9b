//! Grouped review. A verdict is stored for each shape of each patch, and counts only while the task has that patch.

pub mod diff;
mod edit;
pub mod failures;
mod groups;
mod patch_loader;
mod shape;
#[cfg(test)]
mod tests;
mod tokens;

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use muster_proto::{
    api::{Selection, State},
    ids::{CampaignName, RunId, TaskId, digest},
    message::Redo,
    review::{Ruling, Verdict, held},
    spec::Invalid,
};
use serde::{Deserialize, Serialize};

pub use self::{
    groups::{Groups, count_groups},
    patch_loader::PatchLoader,
};
use crate::{
    campaigns::Base,
    core::{Core, Mode, Refusal},
    state::{Task, TaskKey},
    table::tables,
};

tables! {
    Reviews, ReviewRows {
        verdicts: TaskId => Verdicts,
        /// By a digest of the repository and the patch, so that a rejection holds in any campaign that makes that patch.
        rejections: String => Rejection,
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verdicts {
    /// The digest of the patch that they are about.
    patch: String,
    /// Whether each shape was approved or rejected.
    shapes: BTreeMap<String, bool>,
    /// Whether every shape of the patch was approved.
    whole: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rejection {
    /// Where it was given.
    campaign: CampaignName,
    verdicts: Verdicts,
}

/// A successful task's patch, without its text.
#[derive(Clone)]
pub struct Patch {
    task: TaskId,
    run: RunId,
    repo: String,
    ended: Timestamp,
    has_agent: bool,
    verified: bool,
    verdicts: Verdicts,
}

/// What a ruling covers of one patch.
pub struct Covered {
    task: TaskId,
    patch: String,
    shapes: Vec<String>,
    all_shapes: HashSet<String>,
    /// The files that hold the covered hunks.
    paths: Vec<String>,
}

/// What a verdict on the task's patch is bound to.
fn binding(task: &Task) -> Option<&str> {
    let outcome = &task.end.as_ref()?.outcome;
    let has_patch = outcome.failure.is_none() && outcome.files_changed > 0;
    has_patch.then_some(&outcome.patch_digest)
}

fn rejection_key(task: &Task, patch_digest: &str) -> String {
    digest(&(task.repo.identity().0, patch_digest))
}

impl Core {
    /// Whether a person has approved the task's patch as it is now.
    pub fn is_approved(&self, key: &TaskKey) -> bool {
        self.verdicts(&self.state.tasks[key]).is_some_and(|verdicts| verdicts.whole)
    }

    pub fn is_rejected(&self, key: &TaskKey) -> bool {
        self.verdicts(&self.state.tasks[key]).is_some_and(Verdicts::has_rejection)
    }

    /// Returns true if a person has rejected this patch for the task's repository, in any campaign.
    pub fn was_rejected(&self, key: &TaskKey, patch_digest: &str) -> bool {
        self.rejection(&self.state.tasks[key], patch_digest).is_some()
    }

    fn rejection(&self, task: &Task, patch_digest: &str) -> Option<&Verdicts> {
        let rejections = Some(&self.reviews.rejections).filter(|all| !all.is_empty())?;
        rejections.get(&rejection_key(task, patch_digest)).map(|rejection| &rejection.verdicts)
    }

    /// Lets a rejection follow the task's patch, and ends its reuse; or takes that back.
    pub fn follow_verdicts(&mut self, key: &TaskKey) {
        let task = &self.state.tasks[key];
        let Some(verdicts) = self.reviews.verdicts.get(&task.id).cloned() else { return };
        let of_patch = rejection_key(task, &verdicts.patch);
        if !verdicts.has_rejection() {
            self.reviews.rejections.remove(&of_patch);
            return;
        }
        if let Some(end) = task.end.as_ref().filter(|end| end.outcome.patch_digest == verdicts.patch) {
            self.state.verified.remove(&end.outcome.fingerprint);
        }
        self.reviews.rejections.insert(of_patch, Rejection { campaign: key.0.clone(), verdicts });
    }

    /// The campaign is about to be deleted.
    pub fn forget_reviews(&mut self, name: &CampaignName) {
        for (_, task) in self.state.all_tasks_of(name) {
            self.reviews.verdicts.remove(&task.id);
        }
        self.reviews.rejections.retain(|rejection| rejection.campaign != *name);
    }

    fn verdicts(&self, task: &Task) -> Option<&Verdicts> {
        let patch = binding(task)?;
        self.rejection(task, patch).or(self.reviews.verdicts.get(&task.id).filter(|verdicts| verdicts.patch == patch))
    }

    fn verdicts_or_none_yet(&self, task: &Task) -> Option<Verdicts> {
        let none_yet = || Some(Verdicts { patch: binding(task)?.into(), ..Verdicts::default() });
        self.verdicts(task).cloned().or_else(none_yet)
    }

    /// The campaign's scope, and its patches.
    pub fn patches(&self, name: &CampaignName) -> Result<(String, Vec<Patch>), Refusal> {
        let patch = |(key, task): (&TaskKey, &Task)| {
            Some(Patch {
                verdicts: self.verdicts_or_none_yet(task)?,
                task: task.id.clone(),
                run: task.run.clone()?,
                repo: task.repo.to_string(),
                ended: task.end.as_ref()?.at,
                has_agent: self.state.layers(key).has_agent(),
                verified: self.state.layers(key).has_checks(),
            })
        };
        Ok((self.campaign(name)?.scope.clone(), self.state.tasks_of(name).filter_map(patch).collect()))
    }

    /// Does all of it or none, and gives the number of patches that it made a difference to.
    pub fn rule(
        &mut self,
        name: &CampaignName,
        ruling: Ruling,
        covered: Vec<Covered>,
        by: &str,
    ) -> Result<usize, Refusal> {
        let summary = ruling.summary();
        let Ruling { verdict, tasks, note, .. } = ruling;
        if let Some(note) = &note {
            Invalid::unless(verdict == Verdict::Reject, "note", "goes with `reject` only")?;
            Invalid::unless(!note.trim().is_empty() && note.len() <= 20_000, "note", "is empty, or over 20,000 bytes")?;
        }
        let named: HashSet<TaskKey> =
            self.select(name, &Selection { tasks, ..Selection::default() }, |_| true)?.into_iter().collect();
        let mut chosen = Vec::new();
        for covered in covered {
            let Some(key) = self.keys.get(&covered.task).filter(|key| named.contains(key)) else { continue };
            let task = &self.state.tasks[key];
            let verdicts = self.verdicts_or_none_yet(task).filter(|verdicts| verdicts.patch == covered.patch);
            if note.is_some() && !self.state.layers(key).has_agent() {
                let problem = "has no `instruction`, so there is no agent to go back to; reject it without a note";
                return Err(Refusal::Conflict(format!("{} {problem}", task.repo)));
            }
            chosen.push((key.clone(), verdicts.ok_or_else(groups::stale)?, covered));
        }
        Invalid::unless(!chosen.is_empty(), "tasks", "none of them has a hunk in these groups")?;

        let mut changed = Vec::new();
        for (key, mut verdicts, covered) in chosen {
            if verdicts.apply(verdict, &covered) || note.is_some() {
                self.reviews.verdicts.insert(covered.task, verdicts);
                self.follow_verdicts(&key);
                self.change_task(&key, |_| {});
                changed.push((key, covered.paths));
            }
        }
        if changed.is_empty() {
            return Ok(0);
        }
        let keys: Vec<TaskKey> = changed.iter().map(|(key, _)| key.clone()).collect();
        self.record(name, by, format!("{summary} in {}", self.describe(&keys)));
        if let Some(note) = note {
            self.give_work(name, |core| core.send_back(name, changed, &note, by))?;
        }
        Ok(keys.len())
    }

    fn send_back(
        &mut self,
        name: &CampaignName,
        tasks: Vec<(TaskKey, Vec<String>)>,
        note: &str,
        by: &str,
    ) -> Result<(), Refusal> {
        for (key, paths) in tasks {
            let Some(from) = self.state.tasks[&key].run.clone() else { continue };
            let note = format!("{}\n\nIn: {}", note.trim(), paths.join(", "));
            self.redo(&key, Redo::new(from.clone(), Some(note.clone())), Base::Pinned)?;
            self.change_task(&key, |task| task.feedback.ask_for(note, &from));
        }
        self.resume_for_redoing(name, by)
    }

    /// For what a reviewer does that may cost money. A local campaign goes on only if a command is running it
    /// already: the worker that is there may have been started for another.
    pub fn give_work<T>(
        &mut self,
        name: &CampaignName,
        act: impl FnOnce(&mut Self) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let may_spend = self.settings.mode == Mode::Shared || self.campaign_view(name)?.state == State::Running;
        let done = act(self);
        if !may_spend && !self.is_over(name) {
            self.pause(name, held(name));
        }
        done
    }
}

impl Verdicts {
    fn has_rejection(&self) -> bool {
        self.shapes.values().any(|approved| !approved)
    }

    /// Gives whether anything changed.
    fn apply(&mut self, verdict: Verdict, covered: &Covered) -> bool {
        let before = self.shapes.clone();
        for shape in covered.shapes.iter().cloned() {
            match verdict {
                Verdict::Approve => drop(self.shapes.entry(shape).or_insert(true)),
                Verdict::Reject => drop(self.shapes.insert(shape, false)),
                Verdict::Reopen => drop(self.shapes.remove(&shape)),
            }
        }
        self.whole = covered.all_shapes.iter().all(|shape| self.shapes.get(shape) == Some(&true));
        self.shapes != before
    }
}
