//! Campaigns and tasks as the API shows them.

use std::collections::BTreeMap;

use muster_proto::{
    api::{self, Events, Page, Paging, TaskQuery},
    ids::{CampaignName, TaskId},
    learn::Made,
    message::{Block, Worker},
    spec::Invalid,
    status::Status,
    text::shorten,
};

use crate::{
    core::{Core, Refusal},
    ledger::Bill,
    state::{Place, Task, TaskKey},
};

const LARGEST_PAGE: usize = 1000;

impl Core {
    pub fn status(&self, name: &CampaignName, task: &Task) -> Status {
        if let Some(end) = &task.end {
            return end.outcome.status();
        }
        match &task.run {
            Some(run) if self.state.runs.get(run).is_some_and(|run| matches!(run.place, Place::Held { .. })) => {
                if self.sightings.get(run).is_some_and(|seen| seen.verifying) {
                    Status::Verifying
                } else {
                    Status::Running
                }
            }
            Some(_) if self.block(task).is_some() => Status::Blocked,
            None if self.state.blockers(name, task).next().is_some() => Status::Blocked,
            _ => Status::Pending,
        }
    }

    pub fn block(&self, task: &Task) -> Option<&Block> {
        self.state.runs.get(task.run.as_ref()?)?.block.as_ref()
    }

    /// Whether every task has ended, or waits for a person or for one that failed.
    pub fn is_over(&self, name: &CampaignName) -> bool {
        // Tasks start in order, so one that is open is found soonest from the end.
        self.state
            .tasks_of(name)
            .rev()
            .all(|(_, task)| task.end.is_some() || self.status(name, task) == Status::Blocked)
    }

    pub fn campaign_view(&self, name: &CampaignName) -> Result<api::Campaign, Refusal> {
        let campaign = self.campaign(name)?;
        let mut counts = BTreeMap::new();
        for (_, task) in self.state.tasks_of(name) {
            *counts.entry(self.status(name, task)).or_default() += 1;
        }
        let state = match &campaign.pause {
            _ if counts.keys().all(|status| status.is_end() || *status == Status::Blocked) => api::State::Finished,
            None => api::State::Running,
            Some(_) if self.state.runs_of(name).any(|(_, run)| run.place != Place::Parked) => api::State::Pausing,
            Some(_) => api::State::Paused,
        };
        let spent = self.ledger.spent_by(name);
        Ok(api::Campaign {
            name: name.clone(),
            state,
            pause: campaign.pause.clone(),
            verified: !campaign.unverified,
            pull_requests: self.pulls_view(name),
            learning: self.learning_view(name),
            mode: self.state.works[name].harness.mode,
            replay: self.state.works[name].harness.recordings.is_some(),
            fingerprint: campaign.fingerprint.clone(),
            models: campaign.models.iter().map(|model| model.name.clone()).collect(),
            budget: campaign.budget.clone(),
            tasks: counts.values().sum(),
            counts,
            set_aside: self
                .state
                .all_tasks_of(name)
                .filter(|(_, task)| campaign.partial && !task.listed && task.end.is_none())
                .count(),
            tokens: spent.usage().into(),
            cost_usd: spent.cost(),
            created_at: campaign.created_at,
            history: campaign.history.clone(),
        })
    }

    /// By the task's closed runs, and by the one whose account is open.
    pub fn spent_in_all(&self, task: &Task) -> Bill {
        let mut all = task.spent;
        all += task.run.as_ref().and_then(|run| self.ledger.runs.get(run)).map(|it| it.spent).unwrap_or_default();
        all
    }

    pub fn task_view(&self, key: &TaskKey) -> api::Task {
        let (name, task) = (&key.0, &self.state.tasks[key]);
        let work = self.state.layers(key);
        let status = self.status(name, task);
        let under_way = task.run.as_ref().and_then(|run| self.ledger.runs.get(run)).map(|account| account.spent);
        let spent = task.end.as_ref().map(|end| end.spent).or(under_way).unwrap_or_default();
        let in_all = self.spent_in_all(task);
        let blocker = self.state.blockers(name, task).next().filter(|_| status == Status::Blocked);
        let waits_for = blocker.map(|other| format!("waits for {} ({})", other.repo, self.status(name, other)));
        let waits_for = waits_for.or(self.waits_to_learn(key, task).then(|| "waits for a recipe".into()));
        let outcome = task.end.as_ref().map(|end| &end.outcome);
        let made = task.success_made();
        api::Task {
            task_id: task.id.clone(),
            run_id: task.run.clone(),
            campaign: name.clone(),
            repo: task.repo.given().to_owned(),
            source: task.repo.clone(),
            base_commit: task.base_commit.clone(),
            task: shorten(&work.summary(), 2000),
            profile: work.profile.map(|profile| profile.name()),
            patch_digest: outcome.map(|outcome| outcome.patch_digest.clone()).filter(|it| !it.is_empty()),
            approved: self.is_approved(key),
            rejected: self.is_rejected(key),
            mode: self.state.works[name].harness.mode,
            made_by: made.map(Made::by),
            recipes: made.map(|made| made.recipes.clone()).unwrap_or_default(),
            seconds_all_runs: task.seconds,
            tokens_all_runs: in_all.tokens(),
            cost_usd_all_runs: in_all.cost(),
            pull_request: self.pull_view(key),
            model: outcome
                .and_then(|it| it.made.as_ref()?.model.as_ref())
                .or(self.state.campaigns[name].models.get(task.rung))
                .map(|model| model.name.clone()),
            status,
            reason: task.failure().map(|failure| failure.reason),
            detail: task
                .failure()
                .map(|failure| failure.detail.clone())
                .or(self.block(task).map(|block| block.why.clone()))
                .or(waits_for),
            class: task.failure().and_then(|failure| failure.reason.class()),
            run_fingerprint: outcome.map(|outcome| outcome.fingerprint.clone()).filter(|it| !it.is_empty()),
            reused_from: outcome.and_then(|outcome| outcome.reused_from.clone()),
            findings: outcome.map_or(0, |outcome| outcome.findings),
            verified: status == Status::Success && work.has_checks(),
            started_at: task.started_at,
            finished_at: task.end.as_ref().map(|end| end.at),
            steps: outcome.map_or(0, |outcome| outcome.steps),
            files_changed: outcome.map_or(0, |outcome| outcome.files_changed),
            tokens: spent.usage().into(),
            cost_usd: spent.cost(),
            fingerprint: task
                .inputs
                .map(|it| it.fingerprint())
                .or(task.format_1_fingerprint.clone())
                .unwrap_or_default(),
            artifacts: task.run.iter().flat_map(|_| [api::PATCH.to_owned(), api::EVENTS.to_owned()]).collect(),
            earlier_runs: task.earlier_runs.clone(),
        }
    }

    pub fn task_key(&self, id: &TaskId) -> Result<&TaskKey, Refusal> {
        let key = self.keys.get(id).filter(|key| self.state.tasks[*key].listed);
        key.ok_or_else(|| Refusal::NotFound(format!("task `{id}`")))
    }

    pub fn campaign_page(&self, paging: &Paging) -> Result<Page<api::Campaign>, Refusal> {
        let names = self.state.campaigns.keys().filter(|name| Some(name.as_str()) > paging.after.as_deref());
        let Page { items, next } = page(names, paging.limit, |name| name.to_string())?;
        Ok(Page { items: items.into_iter().map(|name| self.campaign_view(name)).collect::<Result<_, _>>()?, next })
    }

    pub fn task_page(&self, query: &TaskQuery) -> Result<Page<api::Task>, Refusal> {
        query.campaign.as_ref().map(|name| self.campaign(name)).transpose()?;
        let cursor = |text: &String| text.parse().ok().and_then(|id: TaskId| self.keys.get(&id));
        let after = query.after.as_ref().map(|text| cursor(text).ok_or_else(|| Refusal::NotFound("such page".into())));
        let after = after.transpose()?;
        let tasks = self.state.tasks.iter().filter(|(key, task)| {
            (if query.set_aside { self.is_set_aside_with_request(key) } else { task.listed })
                && query.campaign.as_ref().is_none_or(|name| key.0 == *name)
                && Some(*key) > after
                && query.status.is_none_or(|status| self.status(&key.0, task) == status)
        });
        let Page { items, next } = page(tasks, query.limit, |(_, task)| task.id.to_string())?;
        Ok(Page { items: items.into_iter().map(|(key, _)| self.task_view(key)).collect(), next })
    }

    pub fn events(&self, name: &CampaignName, after: u64) -> Result<Events, Refusal> {
        let campaign = self.campaign_view(name)?;
        let mut changed: Vec<_> = self.state.tasks_of(name).filter(|(_, task)| task.revision > after).collect();
        changed.sort_by_key(|(_, task)| task.revision);
        let more = changed.len() > LARGEST_PAGE;
        changed.truncate(LARGEST_PAGE);
        let next = changed.last().map_or(after, |(_, task)| task.revision);
        let tasks = changed.into_iter().map(|(key, _)| self.task_view(key)).collect();
        Ok(Events { campaign, tasks, next, more, workers: self.worker_views() })
    }

    pub fn worker_views(&self) -> Vec<Worker> {
        self.workers.values().map(|(worker, _)| worker.clone()).collect()
    }
}

fn page<T>(
    mut all: impl Iterator<Item = T>,
    limit: Option<u32>,
    cursor: impl Fn(&T) -> String,
) -> Result<Page<T>, Invalid> {
    let limit = limit.map_or(100, |limit| limit as usize);
    Invalid::unless((1..=LARGEST_PAGE).contains(&limit), "limit", "must be from 1 to 1,000")?;
    let items: Vec<T> = all.by_ref().take(limit).collect();
    Ok(Page { next: all.next().and(items.last()).map(cursor), items })
}
