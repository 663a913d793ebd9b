//! All that differs from one kind of forge to another. No method has a default, so a new kind must answer each.

use async_trait::async_trait;
use muster_proto::{
    forge::ForgeKind,
    pull::{Checks, Method},
    repo::Repo,
};

use crate::{
    Account, Forge, Project, PullBranches, PullText, RemotePull, access::Scopes, checks::Check, client::Answer,
    comments::Thread, error::Result, gitea::Gitea, github::GitHub, gitlab::GitLab, reviews::Opinion,
};

pub(crate) fn of(kind: ForgeKind) -> &'static dyn Api {
    match kind {
        ForgeKind::Gitea => &Gitea,
        ForgeKind::Github => &GitHub,
        ForgeKind::Gitlab => &GitLab,
    }
}

/// `project` is a repository's `owner/name`. Paths start at the API's root.
#[async_trait]
pub(crate) trait Api: Sync {
    fn project_path(&self, project: &str) -> String;
    /// The path of the repository's list of pull requests.
    fn pulls_path(&self, project: &str) -> String;
    /// The path that tells an account's role in the repository.
    fn role_path(&self, project: &str, account: &Account) -> String;
    /// The query that asks for the largest page.
    fn page_size(&self) -> &'static str;
    /// The `Accept` header, if the forge wants one.
    fn media_type(&self) -> Option<&'static str>;

    /// `user` is the forge's answer to `GET /user`.
    async fn scopes(&self, forge: &Forge, user: &Answer) -> Result<Scopes>;
    /// Whether a push would succeed, given that the forge allowed its first step.
    async fn confirm_push(&self, forge: &Forge, project: &str) -> Result<bool>;

    /// Lists the oldest first where it can, so that a repository made meanwhile moves no other to an earlier page.
    async fn list_projects(&self, forge: &Forge, query: &Repo) -> Result<Vec<Project>>;
    /// The id of the repository of each match.
    async fn search_code(&self, forge: &Forge, query: &Repo, search: &str) -> Result<Vec<u64>>;
    async fn language(&self, forge: &Forge, project: &Project) -> Result<Option<String>>;
    async fn create_fork(&self, forge: &Forge, project: &str, owner: Option<&str>) -> Result<Project>;

    /// The pull requests of a branch, in any state.
    async fn find(&self, forge: &Forge, branches: &PullBranches) -> Result<Vec<RemotePull>>;
    async fn open(&self, forge: &Forge, branches: &PullBranches, text: &PullText) -> Result<RemotePull>;
    async fn reword(&self, forge: &Forge, project: &str, pull: &RemotePull, text: &PullText) -> Result<RemotePull>;
    async fn close(&self, forge: &Forge, project: &str, number: u64) -> Result<RemotePull>;
    async fn merge(&self, forge: &Forge, project: &str, number: u64, commit: &str, method: Method) -> Result<()>;
    /// Whether a pull request has a conflict, given that the forge still does not say if it can be merged.
    fn has_unstated_conflict(&self, pull: &RemotePull) -> bool;

    /// Returns the names that the forge ignored, as do the next two.
    async fn add_labels(
        &self,
        forge: &Forge,
        project: &str,
        pull: &RemotePull,
        names: &[String],
    ) -> Result<Vec<String>>;
    async fn add_reviewers(
        &self,
        forge: &Forge,
        project: &str,
        pull: &RemotePull,
        names: &[String],
    ) -> Result<Vec<String>>;
    async fn add_assignees(
        &self,
        forge: &Forge,
        project: &str,
        pull: &RemotePull,
        names: &[String],
    ) -> Result<Vec<String>>;

    async fn checks(&self, forge: &Forge, project: &str, pull: &RemotePull) -> Result<Vec<Check>>;
    /// The one verdict of all the checks of the pull request's newest commit.
    async fn overall_checks(&self, forge: &Forge, project: &str, pull: &RemotePull) -> Result<Checks>;
    /// What a failed check printed, beyond its description.
    async fn check_output(&self, forge: &Forge, project: &str, pull: &RemotePull, check: &Check)
    -> Result<Vec<String>>;
    async fn opinions(&self, forge: &Forge, project: &str, number: u64) -> Result<Vec<Opinion>>;
    async fn thread(&self, forge: &Forge, project: &str, number: u64) -> Result<Thread>;
}
