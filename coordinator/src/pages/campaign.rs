//! One campaign: its live page, and its report.

use std::{cmp::Reverse, collections::HashSet};

use minijinja::{Error, Value, context};
use muster_proto::{
    api::{Campaign, Task},
    ids::CampaignName,
    review::{Failures, Group, Totals},
    status::Status,
};
use serde::{Deserialize, Serialize};

use super::{Pager, STYLE, chart::chart, question, render, report_policy};
use crate::{
    core::{Core, Refusal},
    review::failures,
};

const ROWS_A_PAGE: usize = 100;
const QUESTIONS_SHOWN: usize = 10;

/// Taken in one go, so that all the figures on a page agree.
pub struct Snapshot {
    campaign: Campaign,
    instruction: Option<String>,
    tasks: Vec<Task>,
    /// Unlisted tasks, shown only for what their requests wait for.
    set_aside: Vec<Task>,
    /// Places in `tasks`.
    questions: Vec<(usize, String)>,
    has_worker: bool,
}

/// What the task table shows. An empty field means all.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    status: Option<Status>,
    failure: String,
    waits_for: String,
    sort: Option<Sort>,
    #[serde(skip_serializing)]
    page: Option<u32>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Sort {
    Files,
    Tokens,
    Cost,
}

impl Snapshot {
    pub fn of(core: &Core, name: &CampaignName) -> Result<Self, Refusal> {
        let keys = || core.state.tasks_of(name).map(|(key, _)| key);
        let set_aside = core.state.all_tasks_of(name).filter(|(key, _)| core.is_set_aside_with_request(key));
        Ok(Self {
            set_aside: set_aside.map(|(key, _)| core.task_view(key)).collect(),
            campaign: core.campaign_view(name)?,
            instruction: core.state.works[name].instruction.clone(),
            tasks: keys().map(|key| core.task_view(key)).collect(),
            questions: keys().enumerate().filter_map(|(place, key)| Some((place, question(core, key)?))).collect(),
            has_worker: core.slots() > 0,
        })
    }

    fn overview(&self, failures: &[Failures]) -> Value {
        let patches = || self.tasks.iter().filter(|task| task.status == Status::Success && task.files_changed > 0);
        context! {
            campaign => self.campaign,
            instruction => self.instruction.as_ref().or(self.tasks.first().map(|task| &task.task)),
            ended => self.campaign.count(Status::is_end),
            patches => patches().count(),
            approved => patches().filter(|task| task.approved).count(),
            chart => chart(&self.tasks),
            failures,
        }
    }

    pub fn page(&self, filter: &Filter) -> Value {
        let failures = failures::group(&self.tasks);
        let failed: HashSet<_> =
            failures.iter().filter(|it| it.id == filter.failure).flat_map(|it| &it.tasks).collect();
        let sought = filter.q.trim().to_lowercase();
        let waits_for = |task: &Task| Some(task.pull_request.as_ref()?.waits_for?.to_string());
        let wanted = |task: &&Task| {
            filter.status.is_none_or(|status| task.status == status)
                && (filter.failure.is_empty() || failed.contains(&task.task_id))
                && (filter.waits_for.is_empty() || waits_for(task).as_ref() == Some(&filter.waits_for))
                && (sought.is_empty() || task.source.to_string().to_lowercase().contains(&sought))
        };
        let set_aside = self.set_aside.iter().filter(|_| !filter.waits_for.is_empty());
        let mut tasks: Vec<&Task> = self.tasks.iter().chain(set_aside).filter(wanted).collect();
        match filter.sort {
            None => tasks.sort_by_key(|task| urgency(task)),
            Some(Sort::Files) => tasks.sort_by_key(|task| Reverse(task.files_changed)),
            Some(Sort::Tokens) => tasks.sort_by_key(|task| Reverse(task.tokens.total)),
            Some(Sort::Cost) => tasks.sort_by_key(|task| Reverse(task.cost_usd)),
        }
        let pager = Pager::new(filter.page, tasks.len(), ROWS_A_PAGE);
        let asked = |(place, id): &(usize, String)| context! { id, ..row(&self.tasks[*place]) };
        context! {
            rows => tasks[pager.skip..pager.end].iter().copied().map(row).collect::<Value>(),
            questions => self.questions.iter().take(QUESTIONS_SHOWN).map(asked).collect::<Value>(),
            asking => self.questions.len(),
            has_worker => self.has_worker,
            filter,
            pager,
            ..self.overview(&failures)
        }
    }

    pub fn report(&self, totals: Totals, groups: &[Group]) -> Result<String, Error> {
        let mut tasks: Vec<&Task> = self.tasks.iter().collect();
        tasks.sort_by_key(|task| urgency(task));
        let values = context! {
            rows => tasks.into_iter().map(row).collect::<Value>(),
            style => Value::from_safe_string(STYLE.into()),
            policy => report_policy(),
            offline => true,
            totals,
            groups,
            ..self.overview(&failures::group(&self.tasks))
        };
        render("report.html", values)
    }
}

/// What needs a person comes first, then what is moving.
fn urgency(task: &Task) -> u8 {
    match task.status {
        Status::Blocked => 0,
        Status::Running | Status::Verifying => 1,
        Status::Failed | Status::Timeout => 2,
        Status::Success => 3,
        Status::Pending | Status::Skipped | Status::Cancelled => 4,
    }
}

pub fn row(task: &Task) -> Value {
    context! { task, label => task.source.to_string() }
}
