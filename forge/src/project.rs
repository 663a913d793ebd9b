//! Repositories: listing, searching and forking them.

use std::collections::{BTreeMap, HashSet};

use muster_proto::{pull::Method, repo::Repo};
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Forge, ForgeError,
    error::{Result, unless},
};

/// GitLab's search gives no more, and does not say that it stopped.
const MOST_MATCHES: usize = 10_000;

#[derive(Debug, Deserialize)]
pub struct Project {
    pub id: u64,
    #[serde(alias = "path_with_namespace")]
    pub full_name: String,
    pub archived: Option<bool>,
    pub topics: Option<Vec<String>>,
    fork: Option<bool>,
    #[serde(alias = "forked_from_project")]
    parent: Option<Box<Project>>,
    #[serde(alias = "empty_repo")]
    empty: Option<bool>,
    size: Option<u64>,
    pub(crate) language: Option<String>,
    pub(crate) mirror: Option<bool>,
    #[serde(default)]
    pub(crate) permissions: Value,
    #[serde(alias = "allow_merge_commits")]
    allow_merge_commit: Option<bool>,
    allow_squash_merge: Option<bool>,
    squash_option: Option<String>,
}

impl Project {
    pub fn is_fork(&self) -> bool {
        self.fork == Some(true) || self.parent.is_some()
    }

    pub fn first_method(&self) -> Method {
        match (self.allow_merge_commit, self.allow_squash_merge) {
            _ if self.squash_option.as_deref() == Some("always") => Method::Squash,
            (Some(false), Some(false)) => Method::Rebase,
            (Some(false), _) => Method::Squash,
            _ => Method::Merge,
        }
    }
}

impl Forge {
    /// Under its name of today, if it was renamed.
    pub async fn project(&self, project: &str) -> Result<Project> {
        self.get(&self.api.project_path(project)).await
    }

    /// All of the query's owner; without one, all that the token's account is a member of.
    pub async fn list(&self, query: &Repo) -> Result<Vec<Project>> {
        self.api.list_projects(self, query).await
    }

    /// The ids of the repositories whose code matches.
    pub async fn search(&self, query: &Repo, search: &str) -> Result<HashSet<u64>> {
        let matches = self.api.search_code(self, query, search).await?;
        if matches.len() >= MOST_MATCHES {
            return Err(cannot_search("the search is incomplete, since it has 10,000 matches or more"));
        }
        Ok(matches.into_iter().collect())
    }

    pub async fn is_empty(&self, project: &Project) -> Result<bool> {
        if project.empty.is_some() || project.size != Some(0) {
            return Ok(project.empty == Some(true));
        }
        // GitHub gives only the size, which is also 0 for a small or new repository.
        Ok(self
            .get::<Vec<Value>>(&format!("{}/branches?per_page=1", self.api.project_path(&project.full_name)))
            .await?
            .is_empty())
    }

    pub async fn language(&self, project: &Project) -> Result<Option<String>> {
        self.api.language(self, project).await
    }

    /// Asks for the languages' shares, unless the repository's own record names one.
    pub(crate) async fn largest_language(&self, project: &Project) -> Result<Option<String>> {
        if project.language.as_ref().is_some_and(|name| !name.is_empty()) {
            return Ok(project.language.clone());
        }
        let shares: BTreeMap<String, f64> =
            self.get(&format!("{}/languages", self.api.project_path(&project.full_name))).await?;
        Ok(shares.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(name, _)| name))
    }

    /// The fork that `owner` or the token's account has, made if there is none. It may still be empty.
    pub async fn fork(&self, upstream: &Project, owner: Option<&str>) -> Result<String> {
        let holder = match owner {
            Some(owner) => owner,
            None => self.account().await?,
        };
        let usual = format!("{holder}/{}", upstream.full_name.rsplit('/').next().unwrap_or_default());
        let existing = unless(&[404], self.project(&usual).await)?;
        if let Some(fork) = existing.filter(|it| it.parent.as_ref().is_some_and(|parent| parent.id == upstream.id)) {
            return Ok(fork.full_name);
        }
        match self.api.create_fork(self, &upstream.full_name, owner).await {
            // Another task of the same repository may just have made it.
            Err(ForgeError::Refused(409, said)) => Err(ForgeError::Transient(said)),
            made => Ok(made?.full_name),
        }
    }
}

pub fn cannot_search(why: &str) -> ForgeError {
    ForgeError::Permanent(format!("{why}: select with `only_if` in place of `search`"))
}
