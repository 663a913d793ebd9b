//! What the pages' buttons do.

use axum::{extract::State, http::HeaderMap, response::Redirect};
use muster_proto::{
    api::{Approval, Selection},
    ids::{CampaignName, TaskId},
    review::{Ruling, Verdict},
    spec::Invalid,
};
use serde::Deserialize;
use url::{Position, Url};

use super::{
    App, Failure, auth,
    browser::back_to,
    extract::{Form, Path, Sender},
    reviewing::tasks_with_a_reason,
};
use crate::{
    core::{Core, Refusal},
    pages::question,
    review::failures,
};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Pause,
    Resume,
    Cancel,
    Retry,
    Allow,
    Refuse,
    Approve,
    Reject,
    Reopen,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Fields {
    task: Option<TaskId>,
    /// The id of a group of failures.
    failure: Option<String>,
    /// Which question is answered.
    question: Option<String>,
    ticket: Option<String>,
    note: String,
}

impl Fields {
    fn tasks(&self) -> Vec<String> {
        self.task.iter().map(TaskId::to_string).collect()
    }

    fn note(&self) -> Option<String> {
        Some(self.note.trim().replace("\r\n", "\n")).filter(|note| !note.is_empty())
    }
}

pub async fn act(
    State(app): State<App>,
    sender: Sender,
    Path((name, action)): Path<(CampaignName, Action)>,
    headers: HeaderMap,
    Form(fields): Form<Fields>,
) -> Result<Redirect, Failure> {
    let (by, selection) = (sender.name.clone(), Selection { tasks: fields.tasks(), ..Selection::default() });
    let ruling = |verdict| {
        let note = fields.note().filter(|_| verdict == Verdict::Reject);
        Ruling { verdict, tickets: fields.ticket.iter().cloned().collect(), tasks: fields.tasks(), note }
    };
    match action {
        Action::Approve => drop(app.rule(name, ruling(Verdict::Approve), sender).await?),
        Action::Reject => drop(app.rule(name, ruling(Verdict::Reject), sender).await?),
        Action::Reopen => drop(app.rule(name, ruling(Verdict::Reopen), sender).await?),
        Action::Pause => app.ask(move |core| core.pause_by(&name, &by)).await?,
        Action::Cancel => drop(app.ask(move |core| core.cancel(&name, &selection, &by)).await?),
        Action::Resume => app.ask(move |core| core.give_work(&name, |core| core.resume(&name, &by))).await?,
        Action::Retry => app.ask(move |core| retry(core, &name, selection, fields.failure, &by)).await?,
        Action::Allow | Action::Refuse => app.ask(move |core| answer(core, &name, action, fields, &by)).await?,
    }
    let from = auth::value(&headers, "referer").and_then(|url| Url::parse(url).ok());
    Ok(back_to(from.as_ref().map_or("/", |url| &url[Position::BeforePath..])))
}

fn retry(
    core: &mut Core,
    name: &CampaignName,
    mut which: Selection,
    failure: Option<String>,
    by: &str,
) -> Result<(), Refusal> {
    if let Some(id) = failure {
        let group = failures::group(&tasks_with_a_reason(core, name)).into_iter().find(|group| group.id == id);
        let group = group.ok_or_else(|| Refusal::NotFound("task that fails in that way any more".into()))?;
        which.tasks = group.tasks.iter().map(TaskId::to_string).collect();
    }
    core.give_work(name, |core| core.retry(name, &which, by).map(drop))
}

fn answer(core: &mut Core, name: &CampaignName, action: Action, fields: Fields, by: &str) -> Result<(), Refusal> {
    let id = fields.task.as_ref().ok_or_else(|| Invalid::new("task", "is missing"))?;
    if question(core, core.task_key(id)?).is_none_or(|asked| Some(asked) != fields.question) {
        return Err(Refusal::Conflict("that has been answered already, and the task has gone on".into()));
    }
    let approval = Approval { tasks: fields.tasks(), refuse: action == Action::Refuse, answer: fields.note() };
    core.give_work(name, |core| core.approve(name, approval, by).map(drop))
}
