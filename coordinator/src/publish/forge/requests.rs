//! Finding, opening, editing, merging and closing a request.

use muster_proto::{
    forge::ForgeKind::{Gitea, Github, Gitlab},
    pull::{self, PullState},
};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Fault, Forge, encoded, unless};
use crate::publish::request::{Mergeable, Place, Seen};

const DRAFT_MARKS: [&str; 5] = ["draft:", "[draft]", "(draft)", "wip:", "[wip]"];

pub struct Text {
    pub title: String,
    pub body: String,
    pub draft: bool,
}

/// A request as any of the three gives it.
#[derive(Debug, Deserialize)]
pub struct Found {
    #[serde(alias = "iid")]
    pub number: u64,
    #[serde(alias = "web_url")]
    html_url: String,
    state: String,
    title: String,
    #[serde(alias = "description")]
    body: Option<String>,
    #[serde(flatten)]
    pub(super) rest: Value,
}

impl Found {
    pub fn state(&self) -> PullState {
        match self.state.as_str() {
            "merged" => PullState::Merged,
            "closed" if self.rest["merged_at"].is_string() => PullState::Merged,
            "closed" => PullState::Closed,
            _ if self.rest["draft"] == true => PullState::Draft,
            _ => PullState::Open,
        }
    }

    pub fn text(&self) -> Text {
        let draft = self.state() == PullState::Draft;
        let is_mark =
            |mark: &&&str| self.title.get(..mark.len()).is_some_and(|it| draft && it.eq_ignore_ascii_case(mark));
        let title = self.title[DRAFT_MARKS.iter().find(is_mark).map_or(0, |mark| mark.len())..].trim();
        Text { title: title.to_owned(), body: self.body.clone().unwrap_or_default(), draft }
    }

    /// Without its checks and reviews.
    pub fn seen(&self) -> Seen {
        let either =
            |pointers: [&str; 2]| pointers.iter().find_map(|it| self.rest.pointer(it)?.as_str()).unwrap_or_default();
        let mergeable = match either(["/mergeable_state", "/detailed_merge_status"]) {
            _ if self.rest["has_conflicts"] == true => Mergeable::Conflict,
            "dirty" | "conflict" => Mergeable::Conflict,
            "behind" | "need_rebase" => Mergeable::Behind,
            "blocked" | "not_approved" | "discussions_not_resolved" => Mergeable::Blocked,
            "unknown" | "unchecked" | "checking" | "preparing" | "approvals_syncing" => Mergeable::Unknown,
            // Gitea says no for a draft, for a conflict, and while it works that out.
            "" if self.rest["mergeable"] == false && self.state() == PullState::Open => Mergeable::Unknown,
            _ => Mergeable::Yes,
        };
        Seen {
            number: self.number,
            url: Some(self.html_url.clone()).filter(|url| url.starts_with("https://") || url.starts_with("http://")),
            state: self.state(),
            head: either(["/head/sha", "/sha"]).to_owned(),
            base: either(["/base/ref", "/target_branch"]).to_owned(),
            mergeable,
            checks: Default::default(),
            review: Default::default(),
            merged: (self.state() == PullState::Merged).then(|| pull::Merged {
                commit: Some(either(["/merge_commit_sha", "/squash_commit_sha"]).to_owned())
                    .filter(|it| !it.is_empty()),
                at: self.rest["merged_at"].as_str().and_then(|time| time.parse().ok()),
            }),
        }
    }
}

impl Forge {
    pub async fn request(&self, project: &str, number: u64) -> Result<Found, Fault> {
        self.get(&self.at_request(project, number)).await
    }

    /// The branch's request in any state, since forges refuse only a second open one.
    pub async fn find(&self, place: &Place) -> Result<Option<Found>, Fault> {
        let (list, base) = (format!("{}/{}", self.at(&place.project), self.requests()), encoded(&place.base));
        let mut all: Vec<Found> = match self.kind {
            Gitea => {
                let fork = place.fork.as_ref().map(|fork| format!("{fork}:")).unwrap_or_default();
                return unless(&[404], self.get(&format!("{list}/{base}/{fork}{}", place.branch)).await);
            }
            Github => self.pages(&format!("{list}?state=all&head={}&", encoded(&owned_head(place)))).await?,
            Gitlab => {
                let path = format!("{list}?state=all&source_branch={}&", encoded(&place.branch));
                let mut all: Vec<Found> = self.pages(&path).await?;
                if !all.is_empty() {
                    let source = self.project(place.head()).await?.id;
                    all.retain(|found| found.rest["source_project_id"] == source);
                }
                all
            }
        };
        all.sort_by_key(|found| (found.seen().is_open(), found.number));
        Ok(all.pop())
    }

    pub async fn open(&self, place: &Place, text: &Text) -> Result<Found, Fault> {
        let mut body = self.worded(text);
        let opened = if self.kind == Gitlab {
            (body["source_branch"], body["target_branch"]) = (json!(place.branch), json!(place.base));
            if place.fork.is_some() {
                body["target_project_id"] = self.project(&place.project).await?.id.into();
            }
            self.post(&format!("{}/merge_requests", self.at(place.head())), body).await
        } else {
            let head = if place.fork.is_some() { owned_head(place) } else { place.branch.clone() };
            (body["head"], body["base"]) = (json!(head), json!(place.base));
            if self.kind == Github {
                body["draft"] = text.draft.into();
                if let Some(fork) = &place.fork {
                    body["head_repo"] = json!(fork);
                    // A fork in an organisation cannot grant this, and asking for it is refused.
                    body["maintainer_can_modify"] = false.into();
                }
            }
            self.post(&format!("{}/pulls", self.at(&place.project)), body).await
        };
        match opened {
            Err(refusal @ Fault::Refused(409 | 422, _)) => self.find(place).await?.ok_or(refusal),
            // The forge has not yet taken note of the push.
            Err(Fault::Refused(400 | 404, said)) => Err(Fault::Passing(said)),
            other => other,
        }
    }

    pub async fn reword(&self, project: &str, found: &Found, text: &Text) -> Result<Found, Fault> {
        if self.kind == Github && found.state() == PullState::Draft && !text.draft {
            let query = "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId } }";
            let body = json!({"query": query, "variables": {"id": found.rest["node_id"]}});
            let url = format!("{}/graphql", self.config.api().trim_end_matches("/v3"));
            if let Some(errors) = self.call_url(Method::POST, &url, Some(&body)).await?.json::<Value>()?.get("errors") {
                return Err(Fault::Lasting(format!("it was not marked as ready: {}", errors[0]["message"])));
            }
        }
        self.edit(project, found.number, self.worded(text)).await
    }

    pub async fn close(&self, project: &str, number: u64) -> Result<Found, Fault> {
        let change = if self.kind == Gitlab { json!({"state_event": "close"}) } else { json!({"state": "closed"}) };
        self.edit(project, number, change).await
    }

    /// The forge refuses if the request is no longer at `commit`.
    pub async fn merge(&self, project: &str, number: u64, commit: &str, how: pull::Method) -> Result<(), Fault> {
        let (method, body) = match self.kind {
            Github => (Method::PUT, json!({"sha": commit, "merge_method": how})),
            Gitea => (Method::POST, json!({"head_commit_id": commit, "Do": how})),
            Gitlab if how == pull::Method::Rebase => {
                return Err(Fault::Lasting("on GitLab the project's settings decide on a rebase: leave it out".into()));
            }
            Gitlab => (Method::PUT, json!({"sha": commit, "squash": how == pull::Method::Squash})),
        };
        match self.call(method, &format!("{}/merge", self.at_request(project, number)), Some(&body)).await {
            // Another merge has just moved the base, or a push the head.
            Err(Fault::Refused(status, said)) if status == 409 || said.contains("try ") => Err(Fault::Passing(said)),
            // GitLab's answer to a role that may not merge.
            Err(Fault::Token(_)) if self.kind == Gitlab => Err(Fault::Lasting("the token may not merge here".into())),
            merged => merged.map(drop),
        }
    }

    pub(super) async fn edit(&self, project: &str, number: u64, change: Value) -> Result<Found, Fault> {
        let method = if self.kind == Gitlab { Method::PUT } else { Method::PATCH };
        self.call(method, &self.at_request(project, number), Some(&change)).await?.json()
    }

    fn worded(&self, Text { title, body, draft }: &Text) -> Value {
        let marked = |mark| if *draft { format!("{mark}: {title}") } else { title.clone() };
        match self.kind {
            Github => json!({"title": title, "body": body}),
            Gitlab => json!({"title": marked("Draft"), "description": body}),
            Gitea => json!({"title": marked("WIP"), "body": body}),
        }
    }
}

fn owned_head(place: &Place) -> String {
    format!("{}:{}", place.head().split('/').next().unwrap_or_default(), place.branch)
}
