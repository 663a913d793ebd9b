//! GitLab, where a pull request is a merge request.

use async_trait::async_trait;
use muster_proto::{
    pull::{self, Checks, Reviewed},
    repo::Repo,
};
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Account, Forge, ForgeError, Project, PullBranches, PullText, RemotePull,
    access::{Scopes, lacking},
    api::Api,
    checks::{self, Check},
    client::Answer,
    comments::Thread,
    encoded,
    error::{Result, unless},
    people::absent,
    project::cannot_search,
    reviews::Opinion,
};

pub struct GitLab;

#[async_trait]
impl Api for GitLab {
    fn project_path(&self, project: &str) -> String {
        format!("/projects/{}", encoded(project))
    }

    fn pulls_path(&self, project: &str) -> String {
        format!("{}/merge_requests", self.project_path(project))
    }

    fn role_path(&self, project: &str, account: &Account) -> String {
        format!("{}/members/all/{}", self.project_path(project), account.id)
    }

    fn page_size(&self) -> &'static str {
        "per_page=100"
    }

    fn media_type(&self) -> Option<&'static str> {
        None
    }

    async fn scopes(&self, forge: &Forge, _: &Answer) -> Result<Scopes> {
        let own: Option<Value> = unless(&[400, 403, 404], forge.get("/personal_access_tokens/self").await)?;
        let scopes = own.as_ref().and_then(|own| own["scopes"].as_array());
        Ok(Scopes {
            missing: scopes.map(|has| lacking(&[("api", has.contains(&"api".into()))])),
            workflows: Some(true),
        })
    }

    async fn confirm_push(&self, _: &Forge, _: &str) -> Result<bool> {
        Ok(true)
    }

    async fn list_projects(&self, forge: &Forge, query: &Repo) -> Result<Vec<Project>> {
        const PROJECTS: &str = "projects?order_by=id&sort=asc&";
        let path = match (&query.org, &query.user) {
            (Some(group), _) => {
                format!("/groups/{}/{PROJECTS}include_subgroups=true&with_shared=false&", encoded(group))
            }
            (None, Some(user)) => format!("/users/{}/{PROJECTS}", encoded(user)),
            (None, None) => format!("/{PROJECTS}membership=true&"),
        };
        forge.pages(&path).await
    }

    async fn search_code(&self, forge: &Forge, query: &Repo, search: &str) -> Result<Vec<u64>> {
        let group = query.org.as_ref().ok_or_else(|| cannot_search("GitLab searches the code of groups only"))?;
        let path = format!("/groups/{}/search?scope=blobs&search={}&", encoded(group), encoded(search));
        Ok(forge.pages::<Value>(&path).await?.iter().filter_map(|found| found["project_id"].as_u64()).collect())
    }

    async fn language(&self, forge: &Forge, project: &Project) -> Result<Option<String>> {
        forge.largest_language(project).await
    }

    async fn create_fork(&self, forge: &Forge, project: &str, owner: Option<&str>) -> Result<Project> {
        let body = owner.map_or(json!({}), |owner| json!({"namespace_path": owner}));
        forge.post(&format!("{}/fork", self.project_path(project)), body).await
    }

    async fn find(&self, forge: &Forge, branches: &PullBranches) -> Result<Vec<RemotePull>> {
        let (pulls, branch) = (self.pulls_path(&branches.project), encoded(&branches.branch));
        let mut all: Vec<RemotePull> = forge.pages(&format!("{pulls}?state=all&source_branch={branch}&")).await?;
        if !all.is_empty() {
            let source = forge.project(branches.head()).await?.id;
            all.retain(|pull| pull.rest["source_project_id"] == source);
        }
        Ok(all)
    }

    async fn open(&self, forge: &Forge, branches: &PullBranches, text: &PullText) -> Result<RemotePull> {
        let mut body = worded(text);
        (body["source_branch"], body["target_branch"]) = (json!(branches.branch), json!(branches.base));
        if branches.fork.is_some() {
            // A refusal of this look-up says nothing about the branch, so it must not be read as one of the opening.
            let target = forge.project(&branches.project).await.map_err(|error| match error {
                ForgeError::Refused(_, said) => ForgeError::Permanent(said),
                other => other,
            });
            body["target_project_id"] = target?.id.into();
        }
        forge.post(&self.pulls_path(branches.head()), body).await
    }

    async fn reword(&self, forge: &Forge, project: &str, pull: &RemotePull, text: &PullText) -> Result<RemotePull> {
        edit(forge, project, pull.number, worded(text)).await
    }

    async fn close(&self, forge: &Forge, project: &str, number: u64) -> Result<RemotePull> {
        edit(forge, project, number, json!({"state_event": "close"})).await
    }

    async fn merge(&self, forge: &Forge, project: &str, number: u64, commit: &str, method: pull::Method) -> Result<()> {
        if method == pull::Method::Rebase {
            return Err(ForgeError::Permanent(
                "on GitLab the project's settings decide on a rebase: leave it out".into(),
            ));
        }
        let body = json!({"sha": commit, "squash": method == pull::Method::Squash});
        match forge.call(Method::PUT, &forge.merge_path(project, number), Some(&body)).await {
            // GitLab answers 401 to a role that may not merge.
            Err(ForgeError::Token(_)) => Err(ForgeError::Permanent("the token may not merge here".into())),
            merged => merged.map(drop),
        }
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
        let edited = edit(forge, project, pull.number, json!({"add_labels": names.join(",")})).await?;
        Ok(absent(names, &edited.rest["labels"]))
    }

    async fn add_reviewers(
        &self,
        forge: &Forge,
        project: &str,
        pull: &RemotePull,
        names: &[String],
    ) -> Result<Vec<String>> {
        add_accounts(forge, project, pull, "reviewer", names).await
    }

    async fn add_assignees(
        &self,
        forge: &Forge,
        project: &str,
        pull: &RemotePull,
        names: &[String],
    ) -> Result<Vec<String>> {
        add_accounts(forge, project, pull, "assignee", names).await
    }

    async fn checks(&self, forge: &Forge, _: &str, pull: &RemotePull) -> Result<Vec<Check>> {
        let commit = encoded(pull.rest["head_pipeline"]["sha"].as_str().unwrap_or_default());
        forge.pages(&format!("{}/repository/commits/{commit}/statuses", pipeline_project(pull))).await
    }

    async fn overall_checks(&self, forge: &Forge, project: &str, pull: &RemotePull) -> Result<Checks> {
        let pipeline = &pull.rest["head_pipeline"];
        let (Some(status), Some(commit)) = (pipeline["status"].as_str(), pipeline["sha"].as_str()) else {
            return Ok(Checks::None);
        };
        // The pipeline may have run on a merge of the newest commit, or still be the one before that commit's.
        let is_current = pull.rest["sha"] == commit || {
            let path = format!("{}/repository/commits/{}", self.project_path(project), encoded(commit));
            forge.get::<Value>(&path).await?["parent_ids"].get(1) == Some(&pull.rest["sha"])
        };
        Ok(if is_current { checks::verdict(status) } else { Checks::None })
    }

    async fn check_output(&self, forge: &Forge, _: &str, pull: &RemotePull, check: &Check) -> Result<Vec<String>> {
        let log = forge.call(Method::GET, &format!("{}/jobs/{}/trace", pipeline_project(pull), check.id), None).await;
        // An outside check has no log.
        Ok(Vec::from_iter(unless(&[302, 403, 404], log)?.map(|log| String::from_utf8_lossy(&log.body).into())))
    }

    async fn opinions(&self, forge: &Forge, project: &str, number: u64) -> Result<Vec<Opinion>> {
        let pull = forge.pull_path(project, number);
        let reviewers: Vec<Value> = forge.pages(&format!("{pull}/reviewers")).await?;
        let approvals: Value = forge.get(&format!("{pull}/approvals")).await?;
        let opinion = |entry: &Value, word| {
            Some(Opinion { user: Account::deserialize(&entry["user"]).ok()?, word, is_official: false })
        };
        let against = reviewers.iter().filter(|reviewer| reviewer["state"] == "requested_changes");
        let in_favour = approvals["approved_by"].as_array().into_iter().flatten();
        Ok((against.filter_map(|entry| opinion(entry, Reviewed::ChangesRequested)))
            .chain(in_favour.filter_map(|entry| opinion(entry, Reviewed::Approved)))
            .collect())
    }

    async fn thread(&self, forge: &Forge, project: &str, number: u64) -> Result<Thread> {
        let notes = forge.pages(&format!("{}/notes?sort=asc&", forge.pull_path(project, number))).await?;
        Ok(Thread { comments: notes.into_iter().map(|note| ("note", note)).collect(), ..Thread::default() })
    }
}

fn worded(text: &PullText) -> Value {
    json!({"title": text.marked_title("Draft"), "description": text.body})
}

/// The path of the project that ran the newest pipeline, which may be a fork.
fn pipeline_project(pull: &RemotePull) -> String {
    GitLab.project_path(&pull.rest["head_pipeline"]["project_id"].to_string())
}

async fn edit(forge: &Forge, project: &str, number: u64, change: Value) -> Result<RemotePull> {
    forge.call(Method::PUT, &forge.pull_path(project, number), Some(&change)).await?.json()
}

/// `role` is `reviewer` or `assignee`. GitLab takes the whole list, by id.
async fn add_accounts(
    forge: &Forge,
    project: &str,
    pull: &RemotePull,
    role: &str,
    names: &[String],
) -> Result<Vec<String>> {
    let list = format!("{role}s");
    let mut ids: Vec<i64> =
        pull.rest[&list].as_array().into_iter().flatten().filter_map(|it| it["id"].as_i64()).collect();
    for name in names {
        let accounts: Vec<Account> = forge.get(&format!("/users?username={}", encoded(name))).await?;
        ids.extend(accounts.first().map(|account| account.id).filter(|id| !ids.contains(id)));
    }
    Ok(absent(names, &edit(forge, project, pull.number, json!({format!("{role}_ids"): ids})).await?.rest[&list]))
}
