//! What holds a campaign back before it has done harm or spent much: its waves, its baselines and its failures.

use std::collections::BTreeMap;

use muster_proto::{
    ids::CampaignName,
    statistics::share,
    status::{Cause, Failure, Pause, Reason, Status},
    text::headline,
};

use crate::{core::Core, state::Rollout};

/// 99%, since it is asked again after each failure.
const SURENESS: f64 = 2.58;

#[derive(Default)]
struct Tally {
    skipped: usize,
    under_way: usize,
    blocked: usize,
    unstarted: usize,
    /// Those of the unstarted that are known to apply.
    scanned: usize,
    ended: usize,
    /// Since the campaign was last let go on.
    passed: usize,
    /// For each reason: how many, and the first one's detail.
    failed: BTreeMap<Reason, (usize, String)>,
}

impl Tally {
    /// How many tasks will not be skipped, by how many have not been so far.
    fn applicable(&self) -> usize {
        let known = self.ended + self.blocked + self.scanned;
        let share = (known + 1) as f64 / (known + self.skipped + 1) as f64;
        known + self.under_way + ((self.unstarted - self.scanned) as f64 * share).ceil() as usize
    }

    fn failures(&self) -> usize {
        self.failed.values().map(|(count, _)| count).sum()
    }

    fn complaint(&self) -> String {
        let commonest = self.failed.iter().max_by_key(|(_, (count, _))| *count);
        let named = commonest.map(|(reason, (count, detail))| format!(", {count} of them as {reason} ({detail})"));
        format!("{} of {} tasks failed{}.", self.failures(), self.failures() + self.passed, named.unwrap_or_default())
    }
}

/// The change was never tried in such a repository, which so says nothing of it. Baselines have a pause of their own.
fn is_untried(failure: &Failure) -> bool {
    matches!(failure.reason, Reason::BaselineFailed | Reason::NoProfile)
}

impl Core {
    fn tally(&self, name: &CampaignName) -> Tally {
        let (mut tally, rollout) = (Tally::default(), self.state.campaigns[name].rollout);
        for (key, task) in self.state.tasks_of(name) {
            match (self.status(name, task), &task.end) {
                (Status::Cancelled, _) => continue,
                (_, Some(end)) if end.at <= rollout.began_at => continue,
                (status, _) if status == Status::Skipped || task.failure().is_some_and(is_untried) => {
                    tally.skipped += 1;
                    continue;
                }
                (Status::Blocked, _) => tally.blocked += usize::from(task.run.is_some()),
                (_, None) if task.run.is_some() => tally.under_way += 1,
                (_, None) => {
                    tally.unstarted += 1;
                    tally.scanned += usize::from(self.is_scanned(key));
                }
                (_, Some(_)) => tally.ended += 1,
            }
            let Some(end) = task.end.as_ref().filter(|end| end.at > rollout.judged_from) else { continue };
            match &end.outcome.failure {
                Some(it) => tally.failed.entry(it.reason).or_insert_with(|| (0, headline(&it.detail, 120))).0 += 1,
                None => tally.passed += 1,
            }
        }
        tally
    }

    pub fn judge_failures(&mut self, name: &CampaignName) {
        let (tally, most) = (self.tally(name), self.state.campaigns[name].budget.failure_share);
        // A failure ends its run soonest, so runs under way, and tasks that wait for a recipe, count as passing.
        let failing =
            share(tally.failures(), tally.failures() + tally.passed + tally.under_way + tally.scanned, SURENESS);
        if tally.unstarted > 0 && tally.failures() >= 5 && failing.low > most {
            let message = format!("{} Mend the campaign, or run it again as it is to go on.", tally.complaint());
            self.pause(name, Pause::new(Cause::Failures, message));
        }
    }

    pub fn judge_baselines(&mut self, name: &CampaignName) {
        if self.state.campaigns[name].baselines_accepted {
            return;
        }
        let tasks = || self.state.tasks_of(name).map(|(_, task)| task);
        let failed =
            tasks().filter(|task| task.failure().is_some_and(|it| it.reason == Reason::BaselineFailed)).count();
        // A failing baseline ends its run soonest, so the runs under way count as passing.
        let passed = tasks().filter(|task| task.end.as_ref().is_some_and(|end| end.outcome.baseline_passed)).count();
        let waiting = self.state.tasks_of(name).filter(|(key, task)| task.run.is_none() && self.is_scanned(key));
        let under_way = self.state.runs_of(name).count() + waiting.count();
        if failed >= 3 && failed > passed + under_way {
            let message = format!(
                "`baseline` failed in {failed} of {} repositories, which points at the image or at `setup`. \
                 Mend the campaign, or run it again as it is to go on.",
                failed + passed
            );
            self.pause(name, Pause::new(Cause::Baselines, message));
        }
    }

    /// How many more tasks may start in this wave. When it is over, the next begins or the campaign pauses.
    pub fn room_in_wave(&mut self, name: &CampaignName) -> usize {
        let campaign = &self.state.campaigns[name];
        // The last wave has no limit, and holds most of the tasks, so it is spared the count.
        let waves = campaign.waves.as_ref().filter(|waves| campaign.rollout.wave < waves.percent.len());
        let Some(waves) = waves else { return usize::MAX };
        let tally = self.tally(name);
        let Some(limit) = waves.limit(campaign.rollout.wave, tally.applicable()) else { return usize::MAX };
        let room = limit.saturating_sub(tally.ended + tally.blocked + tally.under_way);
        if room > 0 || tally.under_way > 0 || tally.unstarted == 0 {
            return room;
        }
        let judged = tally.failures() + tally.passed;
        let went_badly = tally.failures() as f64 > campaign.budget.failure_share * judged as f64;
        if waves.approve || went_badly || tally.blocked > 0 || campaign.rollout.waits {
            let message = format!(
                "Wave {} is done. {} `muster approve {name}` starts the next.",
                campaign.rollout.wave + 1,
                tally.complaint()
            );
            self.change_campaign(name, |campaign| campaign.rollout.waits = true);
            self.pause(name, Pause::new(Cause::Wave, message));
            return 0;
        }
        self.next_wave(name, "muster");
        self.room_in_wave(name)
    }

    /// Gives the number of tasks that have not started.
    pub fn next_wave(&mut self, name: &CampaignName, by: &str) -> usize {
        let old = self.state.campaigns[name].rollout;
        let next = Rollout { wave: old.wave + 1, waits: false, judged_from: self.now.wall, ..old };
        self.change_campaign(name, |campaign| campaign.rollout = next);
        self.record(name, by, format!("started wave {}", next.wave + 1));
        self.tally(name).unstarted
    }
}
