//! What is published for a task: its branch, commit message, title and body.

use std::{collections::BTreeSet, sync::Arc};

use muster_forge::{ForgeError, People};
use muster_proto::{
    ids::{CampaignName, RunId, digest},
    phase::Phase,
    pull::{Preview, PullRequest, TICKET_FORMS, is_branch, ticket},
    repo::Repo,
    template,
    text::headline,
};

use super::{
    record::Applied,
    text::{cut, fenced, inert, literal, one_line, slug, without_html},
};
use crate::{code_span, core::Core, feedback::ChangeRequest, state::TaskKey};

const BEGIN: &str = "<!-- muster: evidence -->";
const END: &str = "<!-- muster: end -->";
/// Where forges look for a repository's own template.
pub const TEMPLATES: [&str; 5] = [
    ".github/pull_request_template.md",
    ".gitea/pull_request_template.md",
    ".gitlab/merge_request_templates/default.md",
    "pull_request_template.md",
    "docs/pull_request_template.md",
];

/// One run's result, with all that is said of it.
pub struct Proposal {
    pub settings: Arc<PullRequest>,
    pub scope: String,
    pub run: RunId,
    pub requested: Vec<ChangeRequest>,
    pub base_commit: String,
    pub models: BTreeSet<String>,
    pub branch_only: bool,
    pub goes_on_from_pushed: bool,
    campaign: CampaignName,
    repo: Repo,
    branch: String,
    is_update: bool,
    answers_feedback: bool,
    asked: String,
    has_agent: bool,
    checks: Vec<String>,
    image: String,
    by_recipe: bool,
    cost: String,
}

impl Core {
    /// Only for a task that has succeeded.
    pub(super) fn proposal(&self, key: &TaskKey) -> Option<Proposal> {
        let (task, campaign, layers) = (&self.state.tasks[key], &self.state.campaigns[&key.0], self.state.layers(key));
        let (run, end) = task.run.clone().zip(task.end.as_ref().filter(|end| end.outcome.failure.is_none()))?;
        let (request, settings) = (self.current_request(key), self.publishing.settings_of(&key.0));
        let pushed = request.and_then(|request| request.pushed.as_ref());
        let earlier = pushed.filter(|it| it.run == run || task.redo.as_ref().is_some_and(|redo| redo.from == it.run));
        let mut models = earlier.map(|pushed| pushed.models.clone()).unwrap_or_default();
        let made = end.outcome.made.as_ref();
        models.extend(made.and_then(|made| made.model.as_ref()).map(|model| model.model.clone()));
        let view = self.task_view(key);
        let dollars = view.cost_usd_all_runs.map(|usd| format!("{usd}, ")).unwrap_or_default();
        let image_id: String = end.outcome.image_id.chars().take(19).collect();
        Some(Proposal {
            branch_only: settings.branch_only || muster_forge::locate(&self.settings.config, &task.repo.url).is_none(),
            settings,
            scope: campaign.scope.clone(),
            run,
            requested: task.feedback.requests.clone(),
            base_commit: end.outcome.base_commit.clone().or(task.base_commit.clone())?,
            models,
            by_recipe: made.is_some_and(|made| !made.recipes.is_empty()),
            cost: format!("{dollars}{} tokens", view.tokens_all_runs),
            campaign: key.0.clone(),
            repo: task.repo.clone(),
            branch: request.map_or_else(|| self.branch_for(key), |request| request.branch.clone()),
            goes_on_from_pushed: earlier.is_some(),
            is_update: pushed.is_some(),
            answers_feedback: earlier.is_some() && task.redo.as_ref().is_some_and(|redo| redo.note.is_some()),
            asked: layers.summary(),
            has_agent: layers.has_agent(),
            checks: Phase::CHECKS
                .iter()
                .flat_map(|phase| &layers.commands(*phase).0)
                .map(|it| it.run.clone())
                .collect(),
            image: format!("{} {image_id}", layers.sandbox().image),
        })
    }
}

fn variable(name: &str, campaign: &CampaignName, repo: &Repo) -> Option<String> {
    repo.variable(name).map(Into::into).or_else(|| match name {
        "campaign" => Some(campaign.to_string()),
        "repo" => Some(repo.given().into()),
        "repo_name" => Some(repo.short_name().into()),
        "path" => Some(repo.folder()),
        _ => None,
    })
}

/// What tells a task from the others of its repository is added, unless the template has it already.
pub fn branch(pattern: &str, campaign: &CampaignName, repo: &Repo) -> String {
    let filled = template::fill(pattern, |name| variable(name, campaign, repo).map(|value| slug(&value)));
    let parts: Vec<&str> =
        filled.split('/').map(|part| part.trim_matches(['-', '.'])).filter(|it| !it.is_empty()).collect();
    let unnamed = |name: &str, value: String| Some(value).filter(|_| template::names(pattern).all(|it| it != name));
    let own = match &repo.row {
        Some(row) => [unnamed("id", row.id.clone()), None],
        None => [repo.git_ref.clone(), unnamed("path", repo.folder())],
    };
    let own = own.into_iter().flatten().filter(|value| !value.is_empty());
    own.fold(parts.join("/"), |branch, value| format!("{branch}-{}", slug(&value)))
}

impl Proposal {
    fn fill(&self, text: &str, make_safe: impl Fn(&str) -> String) -> String {
        template::fill(text, |name| variable(name, &self.campaign, &self.repo).map(|value| make_safe(&value)))
    }

    /// What only a row's values can have made wrong.
    pub fn check(&self) -> Result<(), ForgeError> {
        if !is_branch(&self.branch) {
            return Err(ForgeError::Permanent(format!(
                "`pull_request.branch` gives {:?}, which is no branch",
                self.branch
            )));
        }
        if let Some(text) = self.ticket().filter(|text| ticket(text).is_none()) {
            return Err(ForgeError::Permanent(format!("`pull_request.closes` gives {text:?}: {TICKET_FORMS}")));
        }
        let People { labels, reviewers, assignees } = self.people();
        match labels.iter().chain(&reviewers).chain(&assignees).find(|name| name.contains(',') || name.len() > 250) {
            Some(name) => Err(ForgeError::Permanent(format!("{name:?} is not one label or one account"))),
            None => Ok(()),
        }
    }

    fn ticket(&self) -> Option<String> {
        self.settings.closes.as_ref().map(|text| self.fill(text, one_line)).filter(|it| !matches!(it.trim(), "" | "#"))
    }

    pub fn people(&self) -> People {
        let filled = |names: &[String]| {
            let names = names.iter().map(|name| self.fill(name, one_line).trim().trim_start_matches('@').to_owned());
            names.filter(|name| !name.is_empty()).collect()
        };
        let PullRequest { labels, reviewers, assignees, .. } = &*self.settings;
        People { labels: filled(labels), reviewers: filled(reviewers), assignees: filled(assignees) }
    }

    pub fn title(&self) -> String {
        let title = match &self.settings.title {
            Some(title) => one_line(&self.fill(title, inert)),
            None if self.has_agent => inert(&headline(&self.asked, 72)),
            None => String::new(),
        };
        if title.is_empty() { self.campaign.to_string() } else { headline(&title, 240) }
    }

    pub fn message(&self) -> String {
        let own = self.settings.commit_message.as_ref().map(|text| self.fill(text, inert));
        own.filter(|text| !text.trim().is_empty()).unwrap_or_else(|| self.title())
    }

    /// For a commit that follows one of Muster's own.
    pub fn further_message(&self) -> String {
        if self.answers_feedback { "Address review comments and failed checks".into() } else { self.message() }
    }

    fn introduction(&self) -> String {
        let closes = self.ticket().and_then(|text| ticket(&text)).map(|ticket| format!("Closes {ticket}"));
        let body = cut(self.fill(&self.settings.body, literal).trim(), 24_000);
        [Some(body), closes].into_iter().flatten().filter(|part| !part.is_empty()).map(|part| part + "\n\n").collect()
    }

    fn evidence(&self) -> String {
        let recipe = self.by_recipe.then(|| "a learned recipe".to_owned());
        let makers: Vec<String> = self.models.iter().map(|model| code_span(model)).chain(recipe).collect();
        let value = |name: &str| {
            Some(match name {
                "campaign" => self.campaign.to_string(),
                "asked" => fenced(&self.asked, 12_000),
                "checks" if self.checks.is_empty() => "**Unverified:** no check has been run on this change.".into(),
                "checks" => format!("**Passed** on a clean checkout:\n\n{}", fenced(&self.checks.join("\n"), 8000)),
                "base_commit" => self.base_commit.clone(),
                "image" => code_span(&self.image),
                "model" if makers.is_empty() => "none".into(),
                "model" => makers.join(", "),
                "cost" => self.cost.clone(),
                _ => return None,
            })
        };
        format!("{BEGIN}\n\n{}\n{END}", template::fill(include_str!("evidence.md"), value))
    }

    /// Its parts are bounded so that the whole is within GitHub's 65,536 characters.
    pub fn body(&self, template: Option<&str>) -> String {
        let template = template.map(|text| format!("\n\n{}", cut(without_html(text).trim(), 16_000)));
        format!("{}{}{}", self.introduction(), self.evidence(), template.unwrap_or_default())
    }

    /// `body` as people have edited it, with the evidence of today.
    pub fn renew_evidence(&self, body: &str) -> String {
        match body.split_once(BEGIN).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1))) {
            Some((before, after)) => format!("{before}{}{after}", self.evidence()),
            None => format!("{}\n\n{body}", self.evidence()),
        }
    }

    pub fn applied(&self) -> Applied {
        Applied {
            run: self.run.clone(),
            wording: digest(&(self.title(), self.introduction(), self.settings.template)),
            people: digest(&self.people()),
            draft: self.settings.draft,
            branch_only: self.branch_only,
            has_old_evidence: false,
        }
    }

    pub fn preview(&self) -> Preview {
        let action = match self.check() {
            Err(fault) => format!("fail: {fault}"),
            Ok(()) if self.is_update => "update".into(),
            Ok(()) if self.branch_only => "push".into(),
            Ok(()) => "open".into(),
        };
        let (repo, branch) = (self.repo.to_string(), self.branch.clone());
        Preview { repo, action, branch, title: self.title(), commit_message: self.message(), body: self.body(None) }
    }
}
