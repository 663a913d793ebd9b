//! What people do to a campaign that exists: pause, resume, cancel, retry, approve and delete.

use std::collections::HashSet;

use muster_proto::{
    api::{self, Act, Approval, Selection},
    ids::CampaignName,
    learn::Made,
    message::{Outcome, Verdict},
    spec::Invalid,
    status::{Cause, Failure, Pause, Reason, Status},
    text::shorten,
};

use crate::{
    campaigns::Base,
    core::{Core, Mode, Refusal, day_of},
    feedback::Feedback,
    state::{Place, Task, TaskKey},
};

const LONGEST_HISTORY: usize = 1000;

impl Core {
    pub fn pause_by(&mut self, name: &CampaignName, by: &str) -> Result<(), Refusal> {
        if self.campaign(name)?.pause.as_ref().is_none_or(|pause| pause.cause == Cause::DailyCap) {
            self.pause(name, Pause::new(Cause::Requested, "It was stopped. Run it again, or resume it, to go on."));
            self.record(name, by, "paused".into());
        }
        Ok(())
    }

    /// The first cause stands until the campaign is resumed, unless it is one that would lift by itself.
    pub fn pause(&mut self, name: &CampaignName, pause: Pause) {
        let gives_way = |old: &Pause| old.cause == Cause::DailyCap && pause.cause != Cause::DailyCap;
        let Some(campaign) =
            self.state.campaigns.get_mut(name).filter(|campaign| campaign.pause.as_ref().is_none_or(gives_way))
        else {
            return;
        };
        tracing::info!(campaign = %name, cause = %pause.cause, "paused: {}", pause.message);
        campaign.pause = Some(pause);
        campaign.active_at = self.now.wall;
        self.park_runs(|run| run.task.0 == *name && run.place == Place::Queued);
        self.announce_campaign("campaign.paused", name);
    }

    pub fn resume(&mut self, name: &CampaignName, by: &str) -> Result<(), Refusal> {
        let Some(cause) = self.campaign(name)?.pause.as_ref().map(|pause| pause.cause) else { return Ok(()) };
        if let Some(campaign) = self.state.campaigns.get_mut(name) {
            campaign.pause = None;
            campaign.baselines_accepted |= cause == Cause::Baselines;
            if cause == Cause::Failures {
                campaign.rollout.judged_from = self.now.wall;
            }
        }
        self.limiters.values_mut().for_each(|limiter| limiter.renew_patience());
        self.record(name, by, "resumed".into());
        self.reschedule = true;
        Ok(())
    }

    /// Lifts a pause unless that would also start tasks that nobody has asked for now, or trust a price that proved wrong.
    pub fn resume_for_redoing(&mut self, name: &CampaignName, by: &str) -> Result<(), Refusal> {
        let holds_others = |(_, task): (_, &Task)| task.redo.is_none() && self.status(name, task) == Status::Pending;
        let overbilled = self.campaign(name)?.pause.as_ref().is_some_and(|pause| pause.cause == Cause::Overbilled);
        if overbilled || self.state.tasks_of(name).any(holds_others) { Ok(()) } else { self.resume(name, by) }
    }

    /// A private coordinator starts no work that it was not asked for, and no worker outlived the last one.
    pub fn pause_interrupted(&mut self) {
        self.park_runs(|run| run.place != Place::Parked);
        let running = self.state.campaigns.iter().filter(|(name, it)| it.pause.is_none() && !self.is_over(name));
        for name in running.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.pause(&name, Pause::new(Cause::Requested, "It was interrupted. Run it again to go on."));
        }
    }

    pub fn cancel(&mut self, name: &CampaignName, which: &Selection, by: &str) -> Result<usize, Refusal> {
        let keys = self.select(name, which, |status| !status.is_end())?;
        for key in &keys {
            let failure = Some(Failure::new(Reason::Cancelled, format!("cancelled by {by}")));
            let spent = self.retire_run(key);
            self.end_task(key, Outcome { failure, ..Outcome::default() }, spent, None);
        }
        if !keys.is_empty() {
            self.record(name, by, format!("cancelled {}", self.describe(&keys)));
            self.review_distilling(name);
            self.conclude(name);
        }
        Ok(keys.len())
    }

    /// With an empty selection, retries what failed or timed out.
    pub fn retry(&mut self, name: &CampaignName, which: &Selection, by: &str) -> Result<usize, Refusal> {
        let chosen = !(which.tasks.is_empty() && which.statuses.is_empty() && which.reasons.is_empty());
        let keys = self.select(name, which, |status| {
            matches!(status, Status::Failed | Status::Timeout)
                || (chosen && status.is_end())
                || (which.patch.is_some() && status == Status::Blocked)
        })?;
        if let Some(patch) = &which.patch {
            Invalid::unless(
                keys.len() == 1 && !which.tasks.is_empty(),
                "patch",
                "goes with one task, which has ended or is blocked",
            )?;
            Invalid::unless((1..=1 << 20).contains(&patch.0.len()), "patch", "is empty, or over 1 MiB")?;
        }
        if which.forget && !keys.is_empty() {
            self.change_campaign(name, |campaign| campaign.hints.clear());
        }
        if let Some(hint) = which.hint.as_ref().filter(|_| !keys.is_empty()) {
            self.add_hint(name, hint.trim())?;
        }
        keys.iter().for_each(|key| self.retry_one(key, which));
        if !keys.is_empty() {
            self.record(name, by, format!("retried {}", self.describe(&keys)));
            self.review_distilling(name);
            self.resume(name, by)?;
        }
        Ok(keys.len())
    }

    /// What was paid for is kept, unless a person asks for a good result to be made again.
    fn retry_one(&mut self, key: &TaskKey, Selection { latest, patch, hint, forget, .. }: &Selection) {
        let (task, base) = (&self.state.tasks[key], if *latest { Base::Latest } else { Base::Pinned });
        let is_afresh = *forget || patch.is_some() || self.status(&key.0, task).is_good();
        let has_paid_start = task.made_before.as_ref().is_some_and(Made::is_paid_for)
            && task.redo.as_ref().is_some_and(|redo| !redo.is_rejected);
        if !is_afresh && !latest && hint.is_none() && self.reopen(key) {
            return;
        }
        if has_paid_start && !is_afresh {
            self.retry_task(key, base)
        } else {
            self.restart(key, base)
        }
        self.change_task(key, |task| {
            (task.retried, task.start_patch) = (true, patch.clone());
            if *forget {
                task.feedback = Feedback::default();
            }
        });
    }

    fn add_hint(&mut self, name: &CampaignName, hint: &str) -> Result<(), Invalid> {
        let Some(campaign) = self.state.campaigns.get_mut(name) else { return Ok(()) };
        Invalid::unless(
            !campaign.models.is_empty(),
            "hint",
            "is for the agent, and this campaign has no `instruction`",
        )?;
        Invalid::unless((1..=4000).contains(&hint.len()), "hint", "is empty, or over 4,000 bytes")?;
        campaign.hints.retain(|old| old != hint);
        Invalid::unless(campaign.hints.len() < 20, "hint", "a campaign takes 20: put them in its `instruction`")?;
        campaign.hints.push(hint.to_owned());
        Ok(())
    }

    /// Lets tasks that wait for a person go on, or if there are none, the next wave.
    pub fn approve(
        &mut self,
        name: &CampaignName,
        Approval { tasks, refuse, answer }: Approval,
        by: &str,
    ) -> Result<usize, Refusal> {
        Invalid::unless(answer.as_ref().is_none_or(|text| text.len() <= 20_000), "answer", "is over 20,000 bytes")?;
        let is_for_all = tasks.is_empty() && !refuse;
        let mut keys =
            self.select(name, &Selection { tasks, ..Selection::default() }, |status| status == Status::Blocked)?;
        keys.retain(|key| self.block(&self.state.tasks[key]).is_some());
        if is_for_all && keys.is_empty() && self.state.campaigns[name].rollout.waits {
            let waiting = self.next_wave(name, by);
            return self.resume(name, by).map(|()| waiting);
        }
        for key in &keys {
            let Some(run) = self.state.tasks[key].run.as_ref().and_then(|run| self.state.runs.get_mut(run)) else {
                continue;
            };
            let answered = run.block.as_ref().zip(answer.as_ref()).map(|(block, answer)| {
                format!(
                    "{}\n  A person {}: {answer}",
                    shorten(&block.why, 1000),
                    if refuse { "refused" } else { "answered" }
                )
            });
            run.verdict = run.block.take().map(|block| Verdict {
                block: block.number,
                approved: !refuse,
                answer: answer.clone(),
                by: by.into(),
            });
            self.change_task(key, |task| task.feedback.answers.extend(answered));
        }
        if !keys.is_empty() {
            self.record(name, by, format!("{} {}", if refuse { "refused" } else { "approved" }, self.describe(&keys)));
            if self.state.campaigns[name].pause.as_ref().is_some_and(|pause| pause.cause == Cause::Wave) {
                self.resume(name, by)?;
            }
        }
        Ok(keys.len())
    }

    pub fn select(
        &self,
        name: &CampaignName,
        which: &Selection,
        eligible: impl Fn(Status) -> bool,
    ) -> Result<Vec<TaskKey>, Refusal> {
        self.campaign(name)?;
        let named = Self::places_named(name, self.state.tasks_of(name), &which.tasks)?;
        let wanted = |(key, task): &(&TaskKey, &Task)| {
            let status = self.status(name, task);
            eligible(status)
                && (named.is_empty() || named.contains(&key.1))
                && (which.statuses.is_empty() || which.statuses.contains(&status))
                && (which.reasons.is_empty()
                    || task.failure().is_some_and(|failure| which.reasons.contains(&failure.reason)))
        };
        Ok(self.state.tasks_of(name).filter(wanted).map(|(key, _)| key.clone()).collect())
    }

    /// Each of `names` must be the id or the repository of one of `tasks`.
    pub fn places_named<'a>(
        campaign: &CampaignName,
        tasks: impl Iterator<Item = (&'a TaskKey, &'a Task)>,
        names: &[String],
    ) -> Result<HashSet<u32>, Refusal> {
        let mut places = HashSet::new();
        if names.is_empty() {
            return Ok(places);
        }
        let asked: HashSet<&str> = names.iter().map(|text| text.trim_end_matches('/')).collect();
        let mut unmatched = asked.clone();
        for (key, task) in tasks {
            let aliases = task.repo.aliases().into_iter().chain([task.id.to_string()]);
            for alias in aliases.filter(|alias| asked.contains(&**alias)) {
                places.insert(key.1);
                unmatched.remove(&*alias);
            }
        }
        match unmatched.iter().min() {
            Some(text) => Err(Refusal::NotFound(format!("task {text:?} in `{campaign}`"))),
            None => Ok(places),
        }
    }

    pub fn describe(&self, keys: &[TaskKey]) -> String {
        match keys {
            [key] => self.state.tasks[key].repo.to_string(),
            _ => format!("{} tasks", keys.len()),
        }
    }

    /// Deletes a campaign that is not running, with its results and its account.
    pub fn delete(&mut self, name: &CampaignName) -> Result<(), Refusal> {
        if matches!(self.campaign_view(name)?.state, api::State::Running | api::State::Pausing) {
            return Err(Refusal::Conflict(format!("`{name}` is running: pause or cancel it first")));
        }
        self.forget_pulls(name);
        self.forget_reviews(name);
        self.forget_learning(name);
        for key in self.state.all_tasks_of(name).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.retire_run(&key);
            self.state.tasks.remove(&key).and_then(|task| self.keys.remove(&task.id));
        }
        if let Some(campaign) = self.state.campaigns.remove(name) {
            let reusable = self.state.verified.iter().filter(|(_, earlier)| earlier.scope == campaign.scope);
            for fingerprint in reusable.map(|(fingerprint, _)| fingerprint.clone()).collect::<Vec<_>>() {
                self.state.verified.remove(&fingerprint);
            }
            self.state.trash.insert(campaign.scope, self.now.wall);
        }
        // An answer that is kept for a resend may quote a task. The order stays known, so it is still not done twice.
        let quoted = format!("\"{name}\"");
        let receipts = self.state.receipts.iter().filter(|(_, receipt)| receipt.answer.contains(&quoted));
        for key in receipts.map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.state.receipts.get_mut(&key).into_iter().for_each(|receipt| receipt.answer.clear());
        }
        self.state.works.remove(name);
        self.fingerprints.remove(name);
        self.ledger.campaigns.remove(name);
        self.permit_turns.forget(name);
        self.slot_turns.forget(name);
        self.finished.remove(name);
        Ok(())
    }

    /// Expires idle campaigns, and resumes those that waited for a new day.
    pub fn sweep_campaigns(&mut self) {
        let today = self.today();
        let (mut expired, mut rested) = (Vec::new(), Vec::new());
        for (name, campaign) in self.state.campaigns.iter() {
            let idle: std::time::Duration =
                self.now.wall.duration_since(campaign.active_at).try_into().unwrap_or_default();
            let capped = campaign.pause.as_ref().is_some_and(|pause| pause.cause == Cause::DailyCap);
            if capped && self.settings.mode == Mode::Shared {
                rested.extend((day_of(campaign.active_at) < today).then(|| name.clone()));
            } else if self.settings.config.expire_after.is_some_and(|keep| keep.0 < idle)
                && !self.waits_for_people(name)
            {
                expired.push(name.clone());
            }
        }
        for name in expired {
            // One that is still running refuses.
            if self.delete(&name).is_ok() {
                tracing::info!(campaign = %name, "expired");
            }
        }
        for name in rested {
            let _ = self.resume(&name, "muster");
        }
    }

    /// Returns true if a task is blocked on a question, or a pull request is open or on its way.
    fn waits_for_people(&self, name: &CampaignName) -> bool {
        self.state.runs_of(name).any(|(_, run)| run.block.is_some()) || self.has_live_requests(name)
    }

    pub fn record(&mut self, name: &CampaignName, by: &str, what: String) {
        tracing::info!(campaign = %name, by, "{what}");
        let Some(campaign) = self.state.campaigns.get_mut(name) else { return };
        if campaign.history.len() >= LONGEST_HISTORY {
            // The first entry says who started it.
            campaign.history.remove(1);
        }
        campaign.history.push(Act { at: self.now.wall, by: by.to_owned(), what });
        campaign.active_at = self.now.wall;
    }
}
