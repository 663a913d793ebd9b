//! What a run's end means for learning: a task waits, or a recipe is admitted, rejected or withdrawn.

use muster_proto::{
    ids::{CampaignName, RunId},
    learn::{Fit, Learned, RecipeState, Trial},
    message::Outcome,
    pull::PullState,
    status::{Failure, Status},
    text::{headline, shorten},
};

use super::{Attempt, Note, Track, TrackKey, similarity::likeness};
use crate::{
    campaigns::Base,
    core::Core,
    state::{Task, TaskKey, keys_of},
};

const MOST_LESSONS: usize = 5;
/// Pull requests in one entry of the history, which is stored again with each change of the campaign.
const MOST_NAMED: usize = 50;

/// How a distilling run ended.
pub(super) enum Ending {
    Wrote { script: String, trials: Vec<Trial> },
    Failed(String),
    Interrupted(String),
}

impl Ending {
    fn of(outcome: &Outcome) -> Self {
        if let Some(Learned::Recipe { script, trials }) = &outcome.learned {
            return Self::Wrote { script: script.clone(), trials: trials.clone() };
        }
        let Some(Failure { reason, detail }) = &outcome.failure else { return Self::Failed(String::new()) };
        let why = shorten(&format!("{reason}: {detail}"), 1000);
        if reason.is_infrastructure() { Self::Interrupted(why) } else { Self::Failed(why) }
    }
}

impl Core {
    /// Whether that was all: the run's end is not its task's result.
    pub fn learn_from(&mut self, run: &RunId, outcome: &Outcome) -> bool {
        let key = self.state.runs[run].task.clone();
        if self.state.runs[run].distils {
            let track = self.tracks_of(&key.0).find(|(_, track)| track.distilling() == Some(run));
            if let Some(track) = track.map(|(key, _)| key.clone()) {
                self.end_distilling(&track, Ending::of(outcome));
            }
            return true;
        }
        let recipes = outcome.made.as_ref().map_or(&[][..], |made| &made.recipes);
        let is_withdrawn = |it: &Attempt| it.state == RecipeState::Withdrawn && recipes.contains(&it.number);
        match &outcome.learned {
            Some(Learned::Waits { sketch, tried }) => {
                self.retire_run(&key);
                self.change_task(&key, Task::forget_run);
                self.learning.notes.insert(key, Note { sketch: sketch.clone(), tried: *tried, ..Note::default() });
            }
            Some(Learned::Faulted { why }) => {
                self.withdraw(&key, recipes, why);
                self.restart(&key, Base::Pinned);
                // The agent's patch here is the example that the next recipe most needs.
                self.learning.notes.or_default(&key).with_agent = true;
            }
            _ if self.attempts_of(&key.0).any(is_withdrawn) => self.restart(&key, Base::Pinned),
            _ => {
                self.note_result(&key, outcome);
                return false;
            }
        }
        true
    }

    fn note_result(&mut self, key: &TaskKey, outcome: &Outcome) {
        let audited = outcome.made.as_ref().filter(|made| made.audited);
        let Some(track) = self.track_key(key).filter(|_| audited.is_some() || outcome.lesson.is_some()) else { return };
        let Track { attempts, lessons, .. } = self.learning.tracks.or_default(&track);
        for attempt in attempts {
            attempt.is_confirmed |= audited.is_some_and(|made| made.recipes.contains(&attempt.number));
        }
        if let Some(lesson) = outcome.lesson.as_ref().filter(|it| lessons.len() < MOST_LESSONS && !lessons.contains(it))
        {
            lessons.push(lesson.clone());
        }
    }

    pub(super) fn end_distilling(&mut self, key: &TrackKey, ending: Ending) {
        let Some(run) = self.learning.tracks.get(key).and_then(Track::distilling).cloned() else { return };
        let spent = self.close_run(&run);
        let track = self.learning.tracks.or_default(key);
        track.distil = None;
        let Some(attempt) = track.attempts.last_mut() else { return };
        (attempt.spent, attempt.finished_at) = (spent, Some(self.now.wall));
        attempt.is_interrupted = matches!(ending, Ending::Interrupted(_));
        (attempt.state, attempt.why) = match ending {
            Ending::Wrote { script, trials } => {
                attempt.script = script;
                attempt.is_confirmed = trials.iter().any(|trial| trial.result == Fit::Agrees);
                judge(&trials)
            }
            Ending::Failed(why) | Ending::Interrupted(why) => (RecipeState::Rejected, why),
        };
        let what = format!("{} recipe {}: {}", attempt.state, attempt.number, headline(&attempt.why, 200));
        if attempt.is_interrupted {
            // Its examples serve the next attempt.
            let notes = self.learning.notes.range(keys_of(&key.0));
            let examples = notes.filter(|(_, note)| note.used_for == Some(attempt.number));
            for task in examples.map(|(task, _)| task.clone()).collect::<Vec<_>>() {
                self.learning.notes.or_default(&task).used_for = None;
            }
        }
        self.record(&key.0, "muster", what);
        self.reschedule = true;
    }

    /// A distilling run's prompt is made from the spec, so it does not outlive an edit.
    pub fn interrupt_distilling(&mut self, name: &CampaignName) {
        for key in self.tracks_of(name).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.end_distilling(&key, Ending::Interrupted("the spec changed while it was being written".into()));
        }
    }

    /// Stops a distilling run whose campaign no longer has a use for it.
    pub fn review_distilling(&mut self, name: &CampaignName) {
        let is_idle = |(key, track): &(&TrackKey, &Track)| {
            track.distilling().and_then(|run| self.state.runs.get(run)).is_some_and(|run| {
                let is_open = |(_, task): (_, &Task)| task.end.is_none() && task.profile == track.profile;
                let stands = self.state.tasks[&run.task].listed && self.state.tasks[&run.task].end.is_some();
                !stands || self.track_key(&run.task).as_ref() != Some(key) || !self.state.tasks_of(name).any(is_open)
            })
        };
        for key in self.tracks_of(name).filter(is_idle).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.end_distilling(&key, Ending::Interrupted("its tasks changed while it was being written".into()));
        }
    }

    fn withdraw(&mut self, key: &TaskKey, recipes: &[u32], why: &str) {
        let (name, why) =
            (&key.0, format!("the judge objects in {}: {}", self.state.tasks[key].repo, shorten(why, 1000)));
        for track in self.tracks_of(name).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            let attempts = self.learning.tracks.or_default(&track).attempts.iter_mut();
            let faulted =
                attempts.filter(|attempt| attempt.state == RecipeState::Admitted && recipes.contains(&attempt.number));
            faulted.for_each(|attempt| (attempt.state, attempt.why) = (RecipeState::Withdrawn, why.clone()));
        }
        let is_tainted = |task: &Task| {
            let made = task.end.as_ref().map_or(task.made_before.as_ref(), |end| end.outcome.made.as_ref());
            let is_cancelled = self.status(name, task) == Status::Cancelled;
            !is_cancelled && made.is_some_and(|made| made.recipes.iter().any(|number| recipes.contains(number)))
        };
        let tainted: Vec<TaskKey> =
            self.state.all_tasks_of(name).filter(|it| is_tainted(it.1)).map(|it| it.0.clone()).collect();
        tainted.iter().for_each(|key| self.restart(key, Base::Pinned));
        self.record(
            name,
            "muster",
            format!("withdrew recipe {recipes:?}, and redoes {}: {}", self.describe(&tainted), headline(&why, 200)),
        );
        self.name_pull_requests(name, &tainted);
        self.review_distilling(name);
    }

    /// What a withdrawn recipe did may be on a forge already, where only a person can judge it.
    fn name_pull_requests(&mut self, name: &CampaignName, tasks: &[TaskKey]) {
        let pulls = tasks.iter().filter_map(|key| self.pull_view(key)).filter(|pull| pull.state != PullState::Closed);
        let named: Vec<String> = pulls.filter_map(|pull| Some(format!("{} ({})", pull.url?, pull.state))).collect();
        if !named.is_empty() {
            let (shown, rest) = named.split_at(named.len().min(MOST_NAMED));
            let more = if rest.is_empty() { String::new() } else { format!(", and {} more", rest.len()) };
            let list = shown.join(", ") + &more;
            self.record(
                name,
                "muster",
                format!("found pull requests that may hold the withdrawn recipe's changes: {list}"),
            );
        }
    }

    pub(super) fn nearest_example(&self, key: &TaskKey, track: &Track) -> Option<RunId> {
        let sketch = |key| self.learning.notes.get(key).map_or(&[][..], |note| &note.sketch);
        let is_example =
            |task: &Task| task.profile == track.profile && task.success_made().is_some_and(|made| made.by_agent);
        let notes = self.learning.notes.range(keys_of(&key.0));
        let examples = notes.filter(|(other, note)| note.with_agent && is_example(&self.state.tasks[*other])).take(200);
        let nearest =
            examples.max_by(|a, b| likeness(&a.1.sketch, sketch(key)).total_cmp(&likeness(&b.1.sketch, sketch(key))));
        self.state.tasks[nearest?.0].run.clone()
    }
}

/// A recipe that falls short is caught by verification each time, so it need only pass as often as not.
fn judge(trials: &[Trial]) -> (RecipeState, String) {
    let count = |fit| trials.iter().filter(|trial| trial.result == fit).count();
    let (passed, short) = (count(Fit::Agrees) + count(Fit::Passes), count(Fit::FallsShort));
    let about =
        |trial: &Trial| format!("in {}, which it was not written from, {}", trial.repo, shorten(&trial.detail, 1500));
    let first = |fit| trials.iter().find(|trial| trial.result == fit).map(about);
    match first(Fit::Wrong).or(first(Fit::FallsShort).filter(|_| short > passed)) {
        Some(why) => (RecipeState::Rejected, why),
        None if passed == 0 => {
            (RecipeState::Rejected, "it changed nothing in the repositories that it was not written from".into())
        }
        None => (
            RecipeState::Admitted,
            format!("it passed in {passed} of {} repositories that it was not written from", trials.len()),
        ),
    }
}
