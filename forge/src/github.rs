//! GitHub, and GitHub Enterprise.

use async_trait::async_trait;
use muster_proto::{
    pull::{self, Checks, PullState},
    repo::Repo,
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    Account, Forge, ForgeError, Project, PullBranches, PullText, RemotePull,
    access::{Scopes, lacking},
    api::Api,
    checks::{self, Check},
    client::Answer,
    comments::Thread,
    encoded,
    error::Result,
    github_like::{self, project_path},
    people::absent,
    reviews::Opinion,
};

pub struct GitHub;

#[async_trait]
impl Api for GitHub {
    fn project_path(&self, project: &str) -> String {
        project_path(project)
    }

    fn pulls_path(&self, project: &str) -> String {
        format!("{}/pulls", project_path(project))
    }

    fn role_path(&self, project: &str, account: &Account) -> String {
        github_like::role_path(project, account)
    }

    fn page_size(&self) -> &'static str {
        "per_page=100"
    }

    fn media_type(&self) -> Option<&'static str> {
        Some("application/vnd.github+json")
    }

    /// Only a classic token's scopes are told.
    async fn scopes(&self, _: &Forge, user: &Answer) -> Result<Scopes> {
        let scopes: Option<Vec<_>> = user.header("x-oauth-scopes").map(|it| it.split([',', ' ']).collect());
        let needs = |has: &Vec<_>| lacking(&[("repo", has.contains(&"repo") || has.contains(&"public_repo"))]);
        Ok(Scopes { missing: scopes.as_ref().map(needs), workflows: scopes.map(|has| has.contains(&"workflow")) })
    }

    async fn confirm_push(&self, _: &Forge, _: &str) -> Result<bool> {
        Ok(true)
    }

    async fn list_projects(&self, forge: &Forge, query: &Repo) -> Result<Vec<Project>> {
        const REPOS: &str = "repos?sort=created&direction=asc&";
        if let Some(org) = &query.org {
            return forge.pages(&format!("/orgs/{}/{REPOS}", encoded(org))).await;
        }
        let own = async || match forge.config.app {
            Some(_) => forge.pages_at("/installation/repositories", "/repositories").await,
            None => forge.pages::<Project>(&format!("/user/{REPOS}")).await,
        };
        let Some(user) = &query.user else { return own().await };
        // This list has only the public ones.
        let mut all = forge.pages(&format!("/users/{}/{REPOS}", encoded(user))).await?;
        let theirs = |it: &Project| it.full_name.split('/').next().is_some_and(|it| it.eq_ignore_ascii_case(user));
        all.extend(own().await?.into_iter().filter(theirs));
        Ok(all)
    }

    async fn search_code(&self, forge: &Forge, query: &Repo, search: &str) -> Result<Vec<u64>> {
        let (key, owner) = query.org.as_ref().map_or(("user", query.user.as_ref()), |org| ("org", Some(org)));
        let terms = encoded(&format!("{search} {key}:{}", owner.map_or("", |owner| owner)));
        let matches: Vec<Value> = forge.pages_at(&format!("/search/code?q={terms}&"), "/items").await?;
        Ok(matches.iter().filter_map(|found| found["repository"]["id"].as_u64()).collect())
    }

    async fn language(&self, _: &Forge, project: &Project) -> Result<Option<String>> {
        Ok(project.language.clone())
    }

    async fn create_fork(&self, forge: &Forge, project: &str, owner: Option<&str>) -> Result<Project> {
        github_like::create_fork(forge, project, owner).await
    }

    async fn find(&self, forge: &Forge, branches: &PullBranches) -> Result<Vec<RemotePull>> {
        let head = encoded(&github_like::owned_head(branches));
        forge.pages(&format!("{}?state=all&head={head}&", self.pulls_path(&branches.project))).await
    }

    async fn open(&self, forge: &Forge, branches: &PullBranches, text: &PullText) -> Result<RemotePull> {
        let mut body = json!({"title": text.title, "body": text.body, "draft": text.draft});
        if let Some(fork) = &branches.fork {
            body["head_repo"] = json!(fork);
            // A fork in an organisation cannot grant this, and asking for it is refused.
            body["maintainer_can_modify"] = false.into();
        }
        github_like::open(forge, branches, body).await
    }

    async fn reword(&self, forge: &Forge, project: &str, pull: &RemotePull, text: &PullText) -> Result<RemotePull> {
        if pull.state() == PullState::Draft && !text.draft {
            mark_ready(forge, pull).await?;
        }
        github_like::edit(forge, project, pull.number, json!({"title": text.title, "body": text.body})).await
    }

    async fn close(&self, forge: &Forge, project: &str, number: u64) -> Result<RemotePull> {
        github_like::edit(forge, project, number, json!({"state": "closed"})).await
    }

    async fn merge(&self, forge: &Forge, project: &str, number: u64, commit: &str, method: pull::Method) -> Result<()> {
        let (path, body) = (forge.merge_path(project, number), json!({"sha": commit, "merge_method": method}));
        forge.call(Method::PUT, &path, Some(&body)).await.map(drop)
    }

    fn has_unstated_conflict(&self, _: &RemotePull) -> bool {
        false
    }

    async fn add_labels(
        &self,
        forge: &Forge,
        project: &str,
        pull: &RemotePull,
        names: &[String],
    ) -> Result<Vec<String>> {
        github_like::add_labels(forge, project, pull.number, names).await
    }

    async fn add_reviewers(
        &self,
        forge: &Forge,
        project: &str,
        pull: &RemotePull,
        names: &[String],
    ) -> Result<Vec<String>> {
        github_like::add_reviewers(forge, project, pull.number, names).await
    }

    async fn add_assignees(
        &self,
        forge: &Forge,
        project: &str,
        pull: &RemotePull,
        names: &[String],
    ) -> Result<Vec<String>> {
        let path = format!("{}/issues/{}/assignees", project_path(project), pull.number);
        Ok(absent(names, &forge.post::<Value>(&path, json!({"assignees": names})).await?["assignees"]))
    }

    async fn checks(&self, forge: &Forge, project: &str, pull: &RemotePull) -> Result<Vec<Check>> {
        let mut all = github_like::statuses(forge, project, pull).await?;
        let runs = format!("{}/check-runs", github_like::commit_path(project, pull));
        all.extend(forge.pages_at(&runs, "/check_runs").await?);
        Ok(all)
    }

    async fn overall_checks(&self, forge: &Forge, project: &str, pull: &RemotePull) -> Result<Checks> {
        Ok(checks::worst(&self.checks(forge, project, pull).await?))
    }

    async fn check_output(&self, forge: &Forge, project: &str, _: &RemotePull, check: &Check) -> Result<Vec<String>> {
        let output = ["title", "summary", "text"].iter().filter_map(|key| check.output[key].as_str());
        let mut lines: Vec<String> = output.map(Into::into).collect();
        if check.output["annotations_count"].as_u64() > Some(0) {
            let path = format!("{}/check-runs/{}/annotations", project_path(project), check.id);
            for note in forge.get::<Vec<Value>>(&path).await? {
                let text = |key: &str| note[key].as_str().unwrap_or_default();
                lines.push(format!("{}:{}: {}", text("path"), note["start_line"], text("message")));
            }
        }
        Ok(lines)
    }

    async fn opinions(&self, forge: &Forge, project: &str, number: u64) -> Result<Vec<Opinion>> {
        github_like::opinions(forge, project, number).await
    }

    async fn thread(&self, forge: &Forge, project: &str, number: u64) -> Result<Thread> {
        let line_comments = format!("{}/comments", forge.pull_path(project, number));
        github_like::thread(forge, project, number, Some(line_comments)).await
    }
}

/// Only GraphQL can take a pull request out of draft.
async fn mark_ready(forge: &Forge, pull: &RemotePull) -> Result<()> {
    let query =
        "mutation($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { clientMutationId } }";
    let body = json!({"query": query, "variables": {"id": pull.rest["node_id"]}});
    let url = format!("{}/graphql", forge.config.api().trim_end_matches("/v3"));
    match forge.call_url(Method::POST, &url, Some(&body)).await?.json::<Value>()?.get("errors") {
        Some(errors) => Err(ForgeError::Permanent(format!("it was not marked as ready: {}", errors[0]["message"]))),
        None => Ok(()),
    }
}
