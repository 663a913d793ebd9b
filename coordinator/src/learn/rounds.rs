//! What comes next once a round's runs have ended.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_proto::{
    ids::CampaignName,
    learn::{Case, Distil, RecipeState},
    status::Status,
    text::counted,
};

use super::{Attempt, Track, TrackKey, similarity::Crowd};
use crate::{
    core::Core,
    endings::retry_wait,
    ledger::Bill,
    state::{Run, TaskKey},
};

const MOST_ATTEMPTS: usize = 16;
const MOST_MISSES: usize = 3;
/// In a row.
const MOST_INTERRUPTIONS: usize = 3;
/// Each is run again for each script that the model submits.
const MOST_EXAMPLES: usize = 6;
/// Tasks that wait, on which a recipe is tried besides the example that is held out.
const UNSOLVED_TRIALS: usize = 2;

/// One track's tasks.
#[derive(Default)]
struct Round {
    is_busy: bool,
    waiting: Vec<TaskKey>,
    /// The agent's successes that no recipe has been written from, and the others.
    fresh: Vec<TaskKey>,
    used: Vec<TaskKey>,
    agent_tokens: u64,
}

impl Track {
    fn interruptions_in_a_row(&self) -> usize {
        self.attempts.iter().rev().take_while(|attempt| attempt.is_interrupted).count()
    }

    /// No recipe is being written, and the wait after an interruption is over.
    fn is_ready(&self, now: Timestamp) -> bool {
        match (self.attempts.last().and_then(|attempt| attempt.finished_at), self.interruptions_in_a_row()) {
            (Some(ended), count @ 1..MOST_INTERRUPTIONS) => now >= ended + retry_wait(count - 1),
            _ => self.distil.is_none(),
        }
    }
}

impl Core {
    pub fn advance_learning(&mut self, name: &CampaignName) {
        let mut rounds: BTreeMap<Option<usize>, Round> = BTreeMap::new();
        let mut is_scanning = false;
        for (key, task) in self.state.tasks_of(name).filter(|(key, _)| self.may_learn(key)) {
            let round = rounds.entry(task.profile).or_default();
            match (self.status(name, task), &task.end) {
                (Status::Success, Some(end)) if end.outcome.made.as_ref().is_some_and(|made| made.by_agent) => {
                    let is_used = self.learning.notes.get(key).is_some_and(|note| note.used_for.is_some());
                    if is_used { &mut round.used } else { &mut round.fresh }.push(key.clone());
                    // A patch that was verified again was paid for by an earlier run.
                    round.agent_tokens += if end.outcome.steps > 0 { end.spent } else { task.spent }.tokens();
                }
                (Status::Blocked, _) | (_, Some(_)) => {}
                _ if self.waits_to_learn(key, task) => round.waiting.push(key.clone()),
                _ if task.profile.is_none() && !self.state.works[name].profiles.is_empty() => is_scanning = true,
                _ => round.is_busy = true,
            }
        }
        for (profile, round) in rounds.into_iter().filter(|(_, round)| !is_scanning && !round.is_busy) {
            let Some(key) = round.waiting.first().and_then(|task| self.track_key(task)) else { continue };
            if self.learning.tracks.get(&key).is_none_or(|track| track.is_ready(self.now.wall)) {
                self.learning.tracks.or_default(&key).profile = profile;
                self.next_round(&key, round);
            }
        }
    }

    fn next_round(&mut self, key: &TrackKey, round: Round) {
        let first = self.state.campaigns[&key.0].learn.as_ref().map_or(0, |learn| learn.examples);
        let wanted = match self.learning.tracks[key].whole().next_back().map(|attempt| attempt.state) {
            None => first,
            Some(RecipeState::Admitted) => first.min(3),
            Some(_) => 2,
        };
        let missing = wanted.saturating_sub(round.fresh.len());
        let stopped = self.reason_to_stop(key, &round, wanted, missing);
        let crowd = Crowd::new(self.sketches(&round.waiting).into_iter());
        let for_agent = match &stopped {
            Some(_) => round.waiting,
            None if missing == 0 => return self.start_distilling(key, round, &crowd),
            None => {
                let solved = [&round.fresh[..], &round.used].concat();
                let solved = self.sketches(&solved[..solved.len().min(32)]);
                let chosen = crowd.choose(&self.sketches(&round.waiting), &solved, missing);
                chosen.into_iter().map(|place| round.waiting[place].clone()).collect()
            }
        };
        let track = self.learning.tracks.or_default(key);
        track.seeded = if stopped.is_some() { 0 } else { track.seeded + for_agent.len() };
        track.stopped = stopped;
        for task in for_agent {
            self.learning.notes.or_default(&task).with_agent = true;
            self.change_task(&task, |_| {});
        }
    }

    /// Another recipe pays if the agent's runs that it should save cost more than writing it.
    fn reason_to_stop(&self, key: &TrackKey, round: &Round, wanted: usize, missing: usize) -> Option<String> {
        let track = &self.learning.tracks[key];
        let (attempts, seeded) = (track.whole().count(), track.seeded);
        let misses = track.whole().rev().take_while(|attempt| attempt.state != RecipeState::Admitted).count();
        let last_admitted = track.admitted().last();
        let hit_rate = last_admitted.map_or(0.5, |attempt| {
            (self.solved_by(&key.0, attempt.number) as f64 / attempt.offered_to.max(1) as f64).min(0.5)
        });
        let a_run = round.agent_tokens as f64 / (round.fresh.len() + round.used.len()).max(1) as f64;
        let written: u64 = track.whole().map(|attempt| attempt.spent.tokens()).sum();
        let runs_to_write = if written > 0 && a_run > 0.0 { written as f64 / attempts as f64 / a_run } else { 2.0 };
        let left = round.waiting.len().saturating_sub(missing);
        if track.interruptions_in_a_row() >= MOST_INTERRUPTIONS {
            Some(format!("writing a recipe was interrupted {MOST_INTERRUPTIONS} times in a row"))
        } else if misses >= MOST_MISSES || track.attempts.len() >= MOST_ATTEMPTS {
            Some(format!("{attempts} recipes were written, and the last {misses} did not hold"))
        } else if missing > 0 && seeded >= wanted * 3 {
            Some(format!("the agent solved only {} of {seeded} examples", round.fresh.len()))
        } else if left as f64 * hit_rate * 0.75_f64.powi(misses as i32) <= runs_to_write {
            let why =
                if attempts == 0 { "there are too few tasks to learn from" } else { "another recipe would not pay" };
            Some(format!("with {} left, {why}", counted(round.waiting.len(), "task")))
        } else {
            None
        }
    }

    fn start_distilling(&mut self, key: &TrackKey, Round { waiting, fresh, used, .. }: Round, crowd: &Crowd) {
        let pick = |keys: &[TaskKey], count| -> Vec<TaskKey> {
            crowd.choose(&self.sketches(keys), &[], count).into_iter().map(|place| keys[place].clone()).collect()
        };
        // The most typical is held out, since a recipe that abstains there shows nothing.
        let mut examples = pick(&fresh, MOST_EXAMPLES + 1);
        let held_out: Vec<TaskKey> = examples.drain(..1).collect();
        let track = &self.learning.tracks[key];
        let turned_down = track.whole().next_back().filter(|attempt| attempt.state != RecipeState::Admitted);
        let mut earlier = pick(&used, MOST_EXAMPLES);
        if turned_down.is_some() {
            examples.extend(earlier.drain(..earlier.len().min(MOST_EXAMPLES - examples.len())));
        }
        let mut unsolved: Vec<_> =
            waiting.iter().zip(self.sketches(&waiting)).map(|(key, it)| (crowd.typicality(it), key)).collect();
        unsolved.sort_by(|a, b| b.0.total_cmp(&a.0));
        let case = |key: &TaskKey| {
            let task = &self.state.tasks[key];
            Case { repo: task.repo.clone(), base_commit: task.base_commit.clone(), run: task.run.clone() }
        };
        let distil = Distil {
            profile: track.profile,
            examples: examples.iter().map(case).collect(),
            earlier: earlier.iter().map(case).collect(),
            held_out: held_out
                .iter()
                .chain(unsolved.iter().take(UNSOLVED_TRIALS).map(|(_, key)| *key))
                .map(case)
                .collect(),
            turned_down: turned_down
                .filter(|attempt| !attempt.script.is_empty())
                .map(|attempt| (attempt.script.clone(), attempt.why.clone())),
        };
        let attempt = Attempt {
            number: self.tracks_of(&key.0).map(|(_, track)| track.attempts.len() as u32).sum::<u32>() + 1,
            run: self.open_run(Run { distils: true, ..Run::new(examples[0].clone()) }),
            script: String::new(),
            state: RecipeState::Trial,
            why: String::new(),
            is_confirmed: false,
            is_interrupted: false,
            offered_to: waiting.len(),
            finished_at: None,
            spent: Bill::default(),
        };
        fresh.iter().for_each(|task| self.learning.notes.or_default(task).used_for = Some(attempt.number));
        let track = self.learning.tracks.or_default(key);
        (track.distil, track.seeded, track.stopped) = (Some(distil), 0, None);
        track.attempts.push(attempt);
    }

    fn sketches(&self, keys: &[TaskKey]) -> Vec<&[u32]> {
        keys.iter().map(|key| self.learning.notes.get(key).map_or(&[][..], |note| &note.sketch)).collect()
    }
}
