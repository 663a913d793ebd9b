//! Repositories: listing, searching and forking them.

use std::collections::{BTreeMap, HashSet};

use muster_proto::{forge::ForgeKind, pull::Method, repo::Repo};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Fault, Forge, encoded, unless};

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
    language: Option<String>,
    mirror: Option<bool>,
    #[serde(default)]
    permissions: Value,
    #[serde(alias = "allow_merge_commits")]
    allow_merge_commit: Option<bool>,
    allow_squash_merge: Option<bool>,
    squash_option: Option<String>,
}

impl Project {
    pub fn is_fork(&self) -> bool {
        self.fork == Some(true) || self.parent.is_some()
    }

    /// On Gitea.
    pub(super) fn takes_pushes(&self) -> bool {
        self.permissions["push"] == true && self.mirror != Some(true) && self.archived != Some(true)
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
    pub async fn project(&self, project: &str) -> Result<Project, Fault> {
        self.get(&self.at(project)).await
    }

    /// All of the query's owner; without one, all that the token's account is a member of.
    pub async fn list(&self, query: &Repo) -> Result<Vec<Project>, Fault> {
        // Oldest first, so that a repository made meanwhile moves no other to an earlier page.
        let (group, order) = match self.kind {
            ForgeKind::Github => ("orgs", "repos?sort=created&direction=asc&"),
            ForgeKind::Gitlab => ("groups", "projects?order_by=id&sort=asc&"),
            ForgeKind::Gitea => ("orgs", "repos?"),
        };
        let is_gitlab = self.kind == ForgeKind::Gitlab;
        let own = async || match self.kind {
            _ if self.config.app.is_some() => self.pages_at("/installation/repositories", "/repositories").await,
            ForgeKind::Gitlab => self.pages(&format!("/{order}membership=true&")).await,
            _ => self.pages::<Project>(&format!("/user/{order}")).await,
        };
        if let Some(org) = &query.org {
            let depth = if is_gitlab { "include_subgroups=true&with_shared=false&" } else { "" };
            return self.pages(&format!("/{group}/{}/{order}{depth}", encoded(org))).await;
        }
        let Some(user) = &query.user else { return own().await };
        let mut all = self.pages(&format!("/users/{}/{order}", encoded(user))).await?;
        if self.kind == ForgeKind::Github {
            // That list has only the public ones.
            let theirs = |it: &Project| it.full_name.split('/').next().is_some_and(|it| it.eq_ignore_ascii_case(user));
            all.extend(own().await?.into_iter().filter(theirs));
        }
        Ok(all)
    }

    /// The ids of the repositories whose code matches.
    pub async fn search(&self, query: &Repo, search: &str) -> Result<HashSet<u64>, Fault> {
        let refused = |why: &str| Err(Fault::Lasting(format!("{why}: select with `only_if` in place of `search`")));
        let (matches, id): (Vec<Value>, _) = match (self.kind, &query.org) {
            (ForgeKind::Github, org) => {
                let (key, owner) = org.as_ref().map_or(("user", query.user.as_ref()), |org| ("org", Some(org)));
                let terms = encoded(&format!("{search} {key}:{}", owner.map_or("", |owner| owner)));
                (self.pages_at(&format!("/search/code?q={terms}&"), "/items").await?, "/repository/id")
            }
            (ForgeKind::Gitlab, Some(group)) => {
                let path = format!("/groups/{}/search?scope=blobs&search={}&", encoded(group), encoded(search));
                (self.pages(&path).await?, "/project_id")
            }
            (ForgeKind::Gitlab, None) => return refused("GitLab searches the code of groups only"),
            (ForgeKind::Gitea, _) => return refused("Gitea's API has no code search"),
        };
        if matches.len() >= MOST_MATCHES {
            return refused("the search is incomplete, since it has 10,000 matches or more");
        }
        Ok(matches.iter().filter_map(|found| found.pointer(id)?.as_u64()).collect())
    }

    pub async fn is_empty(&self, project: &Project) -> Result<bool, Fault> {
        if project.empty.is_some() || project.size != Some(0) {
            return Ok(project.empty == Some(true));
        }
        // GitHub gives only the size, which is also 0 for a small or new repository.
        Ok(self.get::<Vec<Value>>(&format!("{}/branches?per_page=1", self.at(&project.full_name))).await?.is_empty())
    }

    pub async fn language(&self, project: &Project) -> Result<Option<String>, Fault> {
        if self.kind == ForgeKind::Github || project.language.as_ref().is_some_and(|name| !name.is_empty()) {
            return Ok(project.language.clone());
        }
        let shares: BTreeMap<String, f64> = self.get(&format!("{}/languages", self.at(&project.full_name))).await?;
        Ok(shares.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(name, _)| name))
    }

    /// The fork that `owner` or the token's account has, made if there is none. It may still be empty.
    pub async fn fork(&self, upstream: &Project, owner: Option<&str>) -> Result<String, Fault> {
        let holder = match owner {
            Some(owner) => owner,
            None => self.account().await?,
        };
        let usual = format!("{holder}/{}", upstream.full_name.rsplit('/').next().unwrap_or_default());
        let existing = unless(&[404], self.project(&usual).await)?;
        if let Some(fork) = existing.filter(|it| it.parent.as_ref().is_some_and(|parent| parent.id == upstream.id)) {
            return Ok(fork.full_name);
        }
        let (path, key) =
            if self.kind == ForgeKind::Gitlab { ("fork", "namespace_path") } else { ("forks", "organization") };
        let body = owner.map_or(json!({}), |owner| json!({key: owner}));
        match self.post::<Project>(&format!("{}/{path}", self.at(&upstream.full_name)), body).await {
            // Another task of the same repository may just have made it.
            Err(Fault::Refused(409, said)) => Err(Fault::Passing(said)),
            made => Ok(made?.full_name),
        }
    }
}
