//! Learning, in rounds. Every task that waits is tried with the recipes so far. Of those that are left, the agent
//! solves a few that differ most. A distilling run makes the next recipe of their patches, while that pays.

mod results;
mod rounds;
mod similarity;
mod views;

use jiff::Timestamp;
use muster_proto::{
    ids::{CampaignName, RunId, digest},
    learn::{Distil, Guidance, Recipe, RecipeState},
};
use serde::{Deserialize, Serialize};

use self::results::Ending;
use crate::{
    core::Core,
    ledger::Bill,
    state::{Task, TaskKey},
    table::tables,
};

tables! {
    Learning, LearningRows {
        tracks: TrackKey => Track,
        notes: TaskKey => Note,
    }
}

/// A campaign, and a digest of one profile's change. Recipes outlive edits of what checks them.
type TrackKey = (CampaignName, String);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Track {
    profile: Option<usize>,
    attempts: Vec<Attempt>,
    /// What the last attempt's run was asked, while it runs.
    distil: Option<Distil>,
    /// Tasks given to the agent since the last attempt.
    seeded: usize,
    lessons: Vec<String>,
    stopped: Option<String>,
}

/// One distilling run, and its recipe.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Attempt {
    number: u32,
    run: RunId,
    script: String,
    state: RecipeState,
    why: String,
    /// It has agreed with the agent, or passed the judge, on a repository that it was not written from.
    is_confirmed: bool,
    /// Its run was cut short by the infrastructure or by a change of tasks, which says nothing of what can be learned.
    is_interrupted: bool,
    /// How many tasks waited for it.
    offered_to: usize,
    finished_at: Option<Timestamp>,
    spent: Bill,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Note {
    sketch: Vec<u32>,
    /// The last recipe that was not enough.
    tried: u32,
    with_agent: bool,
    /// The recipe that was written from its patch.
    used_for: Option<u32>,
}

impl Track {
    /// The attempts that were not interrupted.
    fn whole(&self) -> impl DoubleEndedIterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| !attempt.is_interrupted)
    }

    /// The run that is writing a recipe now.
    fn distilling(&self) -> Option<&RunId> {
        self.attempts.last().filter(|_| self.distil.is_some()).map(|attempt| &attempt.run)
    }

    fn admitted(&self) -> impl Iterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| attempt.state == RecipeState::Admitted)
    }
}

impl Core {
    /// Absent until the task's profile is known, and for a task that is like no other.
    fn track_key(&self, key: &TaskKey) -> Option<TrackKey> {
        let track = self.fingerprints[&key.0].track(self.state.tasks[key].profile).filter(|_| self.may_learn(key))?;
        Some((key.0.clone(), track.clone()))
    }

    fn may_learn(&self, key: &TaskKey) -> bool {
        let (task, campaign) = (&self.state.tasks[key], &self.state.campaigns[&key.0]);
        let is_own = task.repo.row.as_ref().is_some_and(|row| row.instruction.is_some());
        campaign.learn.is_some() && !campaign.models.is_empty() && !is_own
    }

    fn track(&self, key: &TaskKey) -> Option<&Track> {
        self.learning.tracks.get(&self.track_key(key)?)
    }

    /// Whether the task's next run may call the agent. What a person asked for does not wait.
    fn has_agent(&self, key: &TaskKey, task: &Task) -> bool {
        task.retried
            || !task.feedback.requests.is_empty()
            || !self.may_learn(key)
            || self.learning.notes.get(key).is_some_and(|note| note.with_agent)
    }

    /// Whether it is known to apply, and has come through all that was tried on it.
    pub fn is_scanned(&self, key: &TaskKey) -> bool {
        self.learning.notes.contains_key(key)
    }

    /// Whether every recipe has been tried on it, so that it waits for another or for the agent.
    pub fn waits_to_learn(&self, key: &TaskKey, task: &Task) -> bool {
        let latest = || self.track(key).and_then(|track| track.admitted().last()).map_or(0, |attempt| attempt.number);
        let is_idle = task.run.is_none() && task.end.is_none();
        is_idle && self.learning.notes.get(key).is_some_and(|note| !self.has_agent(key, task) && note.tried >= latest())
    }

    pub fn guidance(&self, run: &RunId) -> Guidance {
        let (key, distils) = (&self.state.runs[run].task, self.state.runs[run].distils);
        let (task, campaign) = (&self.state.tasks[key], &self.state.campaigns[&key.0]);
        let without_agent = !distils && !self.has_agent(key, task);
        let mut plain = Guidance {
            hints: campaign.hints.clone(),
            requests: task.feedback.requests.iter().map(|request| request.text.clone()).collect(),
            answers: task.feedback.answers.clone(),
            accepted_patch: task.prior.as_ref().map(|prior| prior.patch_digest.clone()),
            is_learning: self.may_learn(key),
            without_agent,
            ..Guidance::default()
        };
        if distils {
            (plain.requests, plain.answers) = Default::default();
        }
        let Some((track, learn)) = self.track(key).zip(campaign.learn.as_ref()) else { return plain };
        let draw = u32::from_str_radix(&digest(run)[..8], 16).unwrap_or(0);
        let is_drawn = f64::from(draw) < learn.audit * 2_f64.powi(32);
        let recipe =
            |it: &Attempt| Recipe { number: it.number, script: it.script.clone(), audit: is_drawn || !it.is_confirmed };
        let starts_afresh = distils || (!task.has_earlier_patch() && task.feedback.requests.is_empty());
        Guidance {
            recipes: track.admitted().filter(|_| starts_afresh).map(recipe).collect(),
            example: (starts_afresh && !without_agent).then(|| self.nearest_example(key, track)).flatten(),
            lessons: track.lessons.clone(),
            distil: track.distil.clone().filter(|_| distils),
            ..plain
        }
    }

    /// Keeps a campaign's recipes under another digest.
    pub fn move_track(&mut self, name: &CampaignName, from: &str, to: Option<&String>) {
        if let Some((to, track)) =
            to.and_then(|to| Some((to, self.learning.tracks.remove(&(name.clone(), from.into()))?)))
        {
            self.learning.tracks.insert((name.clone(), to.clone()), track);
        }
    }

    /// The campaign is about to be deleted.
    pub fn forget_learning(&mut self, name: &CampaignName) {
        for track in self.tracks_of(name).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.end_distilling(&track, Ending::Interrupted("the campaign was deleted".into()));
            self.learning.tracks.remove(&track);
        }
        self.state.all_tasks_of(name).for_each(|(key, _)| drop(self.learning.notes.remove(key)));
    }

    fn tracks_of<'a>(&'a self, name: &'a CampaignName) -> impl Iterator<Item = (&'a TrackKey, &'a Track)> {
        self.learning.tracks.range((name.clone(), String::new())..).take_while(move |(key, _)| key.0 == *name)
    }
}
