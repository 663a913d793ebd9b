//! The calls that Gitea copied from GitHub.

use std::collections::BTreeMap;

use muster_proto::pull::Reviewed;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Account, Forge, Project, PullBranches, RemotePull,
    checks::Check,
    comments::{Comment, Thread},
    encoded,
    error::Result,
    people::absent,
    reviews::Opinion,
};

#[derive(Debug, Deserialize)]
struct Review {
    id: u64,
    user: Option<Account>,
    state: String,
    body: Option<String>,
    /// These three are Gitea's.
    #[serde(default)]
    dismissed: bool,
    #[serde(default)]
    official: bool,
    #[serde(default)]
    comments_count: u64,
}

pub fn project_path(project: &str) -> String {
    format!("/repos/{}", project.split('/').map(encoded).collect::<Vec<_>>().join("/"))
}

pub fn role_path(project: &str, account: &Account) -> String {
    format!("{}/collaborators/{}/permission", project_path(project), encoded(account.name()))
}

pub fn commit_path(project: &str, pull: &RemotePull) -> String {
    format!("{}/commits/{}", project_path(project), encoded(&pull.observed().head))
}

pub async fn create_fork(forge: &Forge, project: &str, owner: Option<&str>) -> Result<Project> {
    let body = owner.map_or(json!({}), |owner| json!({"organization": owner}));
    forge.post(&format!("{}/forks", project_path(project)), body).await
}

/// The branch as `owner:branch`.
pub fn owned_head(branches: &PullBranches) -> String {
    format!("{}:{}", branches.head().split('/').next().unwrap_or_default(), branches.branch)
}

pub async fn open(forge: &Forge, branches: &PullBranches, mut body: Value) -> Result<RemotePull> {
    let head = if branches.fork.is_some() { owned_head(branches) } else { branches.branch.clone() };
    (body["head"], body["base"]) = (json!(head), json!(branches.base));
    forge.post(&forge.api.pulls_path(&branches.project), body).await
}

pub async fn edit(forge: &Forge, project: &str, number: u64, change: Value) -> Result<RemotePull> {
    forge.call(Method::PATCH, &forge.pull_path(project, number), Some(&change)).await?.json()
}

pub async fn add_labels(forge: &Forge, project: &str, number: u64, names: &[String]) -> Result<Vec<String>> {
    let path = format!("{}/issues/{number}/labels", project_path(project));
    Ok(absent(names, &forge.post(&path, json!({"labels": names})).await?))
}

pub async fn add_reviewers(forge: &Forge, project: &str, number: u64, names: &[String]) -> Result<Vec<String>> {
    let teams: Vec<_> = names.iter().filter_map(|name| Some(name.split_once('/')?.1)).collect();
    let accounts: Vec<_> = names.iter().filter(|name| !name.contains('/')).collect();
    let path = format!("{}/requested_reviewers", forge.pull_path(project, number));
    forge.post::<Value>(&path, json!({"reviewers": accounts, "team_reviewers": teams})).await.map(|_| Vec::new())
}

/// The combined state is no use: GitHub's is `pending` when there is no status at all.
pub async fn statuses(forge: &Forge, project: &str, pull: &RemotePull) -> Result<Vec<Check>> {
    forge.pages_at(&format!("{}/status", commit_path(project, pull)), "/statuses").await
}

async fn reviews(forge: &Forge, project: &str, number: u64) -> Result<Vec<Review>> {
    forge.pages(&format!("{}/reviews", forge.pull_path(project, number))).await
}

pub async fn opinions(forge: &Forge, project: &str, number: u64) -> Result<Vec<Opinion>> {
    let (reviews, mut latest) = (reviews(forge, project, number).await?, BTreeMap::new());
    for review in &reviews {
        let word = match review.state.as_str() {
            "DISMISSED" => Reviewed::None,
            "APPROVED" | "CHANGES_REQUESTED" | "REQUEST_CHANGES" if review.dismissed => Reviewed::None,
            "APPROVED" => Reviewed::Approved,
            "CHANGES_REQUESTED" | "REQUEST_CHANGES" => Reviewed::ChangesRequested,
            _ => continue,
        };
        let Some(user) = review.user.clone() else { continue };
        let is_official = reviews.iter().any(|it| it.official && it.user.as_ref().is_some_and(|by| by.id == user.id));
        latest.insert(user.id, Opinion { user, word, is_official });
    }
    Ok(latest.into_values().collect())
}

/// `line_comments` is the path that lists the comments on lines, if the forge has one for the whole pull request.
pub async fn thread(forge: &Forge, project: &str, number: u64, line_comments: Option<String>) -> Result<Thread> {
    let mut thread = Thread::default();
    let mut lists = vec![("note", format!("{}/issues/{number}/comments", project_path(project)))];
    lists.extend(line_comments.map(|path| ("line", path)));
    for review in reviews(forge, project, number).await? {
        // Gitea tells a person's role only to an admin, but marks the reviews of those who may write.
        thread.may_write.extend(review.user.iter().filter(|_| review.official).map(|user| (user.id, true)));
        if review.dismissed || matches!(review.state.as_str(), "PENDING" | "DISMISSED") {
            continue;
        }
        if review.comments_count > 0 {
            lists.push(("line", format!("{}/reviews/{}/comments", forge.pull_path(project, number), review.id)));
        }
        let body = review.body.filter(|_| review.state != "APPROVED");
        thread.comments.push(("review", Comment { id: review.id, user: review.user, body, rest: Value::Null }));
    }
    for (kind, path) in lists {
        thread.comments.extend(forge.pages(&path).await?.into_iter().map(|comment| (kind, comment)));
    }
    Ok(thread)
}
