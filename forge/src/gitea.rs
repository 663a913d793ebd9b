//! Gitea.

use async_trait::async_trait;
use muster_proto::{
    pull::{self, Checks},
    repo::Repo,
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    Account, Forge, Project, PullBranches, PullText, RemotePull,
    access::{Scopes, lacking},
    api::Api,
    checks::{self, Check},
    client::Answer,
    comments::Thread,
    encoded,
    error::{Result, unless},
    github_like::{self, project_path},
    people::{absent, names_in},
    project::cannot_search,
    reviews::Opinion,
};

pub struct Gitea;

#[async_trait]
impl Api for Gitea {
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
        "limit=50"
    }

    fn media_type(&self) -> Option<&'static str> {
        None
    }

    async fn scopes(&self, forge: &Forge, _: &Answer) -> Result<Scopes> {
        let issues: Option<Value> = unless(&[403], forge.get("/repos/issues/search?limit=1&type=pulls").await)?;
        Ok(Scopes { missing: Some(lacking(&[("write:issue", issues.is_some())])), workflows: Some(true) })
    }

    /// Gitea lets any reader take the first step.
    async fn confirm_push(&self, forge: &Forge, project: &str) -> Result<bool> {
        let project = forge.project(project).await?;
        Ok(project.permissions["push"] == true && project.mirror != Some(true) && project.archived != Some(true))
    }

    async fn list_projects(&self, forge: &Forge, query: &Repo) -> Result<Vec<Project>> {
        let owner = match (&query.org, &query.user) {
            (Some(org), _) => format!("/orgs/{}", encoded(org)),
            (None, Some(user)) => format!("/users/{}", encoded(user)),
            (None, None) => "/user".to_owned(),
        };
        forge.pages(&format!("{owner}/repos")).await
    }

    async fn search_code(&self, _: &Forge, _: &Repo, _: &str) -> Result<Vec<u64>> {
        Err(cannot_search("Gitea's API has no code search"))
    }

    async fn language(&self, forge: &Forge, project: &Project) -> Result<Option<String>> {
        forge.largest_language(project).await
    }

    async fn create_fork(&self, forge: &Forge, project: &str, owner: Option<&str>) -> Result<Project> {
        github_like::create_fork(forge, project, owner).await
    }

    async fn find(&self, forge: &Forge, branches: &PullBranches) -> Result<Vec<RemotePull>> {
        let (pulls, base) = (self.pulls_path(&branches.project), encoded(&branches.base));
        let fork = branches.fork.as_ref().map(|fork| format!("{fork}:")).unwrap_or_default();
        Ok(Vec::from_iter(unless(&[404], forge.get(&format!("{pulls}/{base}/{fork}{}", branches.branch)).await)?))
    }

    async fn open(&self, forge: &Forge, branches: &PullBranches, text: &PullText) -> Result<RemotePull> {
        github_like::open(forge, branches, worded(text)).await
    }

    async fn reword(&self, forge: &Forge, project: &str, pull: &RemotePull, text: &PullText) -> Result<RemotePull> {
        github_like::edit(forge, project, pull.number, worded(text)).await
    }

    async fn close(&self, forge: &Forge, project: &str, number: u64) -> Result<RemotePull> {
        github_like::edit(forge, project, number, json!({"state": "closed"})).await
    }

    async fn merge(&self, forge: &Forge, project: &str, number: u64, commit: &str, method: pull::Method) -> Result<()> {
        let (path, body) = (forge.merge_path(project, number), json!({"head_commit_id": commit, "Do": method}));
        forge.call(Method::POST, &path, Some(&body)).await.map(drop)
    }

    /// Gitea never names a conflict. There can be one only if the base has moved.
    fn has_unstated_conflict(&self, pull: &RemotePull) -> bool {
        pull.rest["merge_base"] != pull.rest["base"]["sha"]
    }

    /// Gitea ignores a label that the repository lacks, so such a label is made first.
    async fn add_labels(
        &self,
        forge: &Forge,
        project: &str,
        pull: &RemotePull,
        names: &[String],
    ) -> Result<Vec<String>> {
        let unknown = github_like::add_labels(forge, project, pull.number, names).await?;
        if unknown.is_empty() {
            return Ok(unknown);
        }
        let labels = format!("{}/labels", project_path(project));
        for name in unknown {
            forge.post::<Value>(&labels, json!({"name": name, "color": "#ededed"})).await?;
        }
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
        let all: Vec<&str> = names_in(&pull.rest["assignees"]).chain(names.iter().map(String::as_str)).collect();
        let edited = github_like::edit(forge, project, pull.number, json!({"assignees": all})).await?;
        Ok(absent(names, &edited.rest["assignees"]))
    }

    async fn checks(&self, forge: &Forge, project: &str, pull: &RemotePull) -> Result<Vec<Check>> {
        github_like::statuses(forge, project, pull).await
    }

    async fn overall_checks(&self, forge: &Forge, project: &str, pull: &RemotePull) -> Result<Checks> {
        Ok(checks::worst(&self.checks(forge, project, pull).await?))
    }

    async fn check_output(&self, _: &Forge, _: &str, _: &RemotePull, _: &Check) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn opinions(&self, forge: &Forge, project: &str, number: u64) -> Result<Vec<Opinion>> {
        github_like::opinions(forge, project, number).await
    }

    async fn thread(&self, forge: &Forge, project: &str, number: u64) -> Result<Thread> {
        github_like::thread(forge, project, number, None).await
    }
}

fn worded(text: &PullText) -> Value {
    json!({"title": text.marked_title("WIP"), "body": text.body})
}
