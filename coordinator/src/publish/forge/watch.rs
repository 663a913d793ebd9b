//! A request's checks, reviews and conflicts.

use std::{collections::BTreeMap, time::Duration};

use muster_proto::{
    forge::ForgeKind,
    pull::{Checks, Reviewed},
};
use serde::Deserialize;
use serde_json::Value;

use super::{Account, Fault, Forge, Found, encoded};
use crate::publish::request::{Mergeable, Seen};

/// A commit status, a check run, or a GitLab job.
#[derive(Debug, Deserialize)]
pub(super) struct Check {
    pub id: u64,
    #[serde(alias = "context")]
    pub name: String,
    #[serde(alias = "state")]
    status: String,
    conclusion: Option<String>,
    pub description: Option<String>,
    #[serde(default)]
    pub output: Value,
    #[serde(default)]
    pub allow_failure: bool,
}

impl Check {
    pub fn verdict(&self) -> Checks {
        verdict(self.conclusion.as_deref().unwrap_or(&self.status))
    }
}

/// A word that is not known here is never taken for a pass.
fn verdict(word: &str) -> Checks {
    match word {
        "success" => Checks::Passed,
        "skipped" | "neutral" => Checks::None,
        "failure" | "failed" | "error" | "warning" | "timed_out" | "cancelled" | "canceled" | "startup_failure" => {
            Checks::Failed
        }
        _ => Checks::Pending,
    }
}

#[derive(Debug, Deserialize)]
pub(super) struct Review {
    pub id: u64,
    pub user: Option<Account>,
    pub state: String,
    pub body: Option<String>,
    /// These three are Gitea's.
    #[serde(default)]
    pub dismissed: bool,
    #[serde(default)]
    pub official: bool,
    #[serde(default)]
    pub comments_count: u64,
}

impl Forge {
    pub async fn watch(&self, project: &str, number: u64) -> Result<(Found, Seen), Fault> {
        let mut found = self.request(project, number).await?;
        // Being asked is what makes a forge work out whether there is a conflict.
        for pause in [250, 750, 2000] {
            if found.seen().is_open() && found.seen().mergeable == Mergeable::Unknown {
                tokio::time::sleep(Duration::from_millis(pause)).await;
                found = self.request(project, number).await?;
            }
        }
        let mut seen = found.seen();
        if !seen.is_open() {
            return Ok((found, seen));
        }
        let base_moved = found.rest["merge_base"] != found.rest["base"]["sha"];
        if self.kind == ForgeKind::Gitea && seen.mergeable == Mergeable::Unknown && base_moved {
            seen.mergeable = Mergeable::Conflict;
        }
        (seen.checks, seen.review) = tokio::try_join!(self.overall(project, &found), self.reviewed(project, &found))?;
        Ok((found, seen))
    }

    async fn overall(&self, project: &str, found: &Found) -> Result<Checks, Fault> {
        if self.kind != ForgeKind::Gitlab {
            let all: Vec<Checks> = self.checks(project, found).await?.iter().map(Check::verdict).collect();
            let worst = [Checks::Failed, Checks::Pending, Checks::Passed].into_iter().find(|it| all.contains(it));
            return Ok(worst.unwrap_or_default());
        }
        let pipeline = &found.rest["head_pipeline"];
        let (Some(status), Some(commit)) = (pipeline["status"].as_str(), pipeline["sha"].as_str()) else {
            return Ok(Checks::None);
        };
        // It may have run on a merge of the newest commit, or still be the one before that commit's.
        let is_current = found.rest["sha"] == commit || {
            let merged: Value =
                self.get(&format!("{}/repository/commits/{}", self.at(project), encoded(commit))).await?;
            merged["parent_ids"].get(1) == Some(&found.rest["sha"])
        };
        Ok(if is_current { verdict(status) } else { Checks::None })
    }

    pub(super) async fn checks(&self, project: &str, found: &Found) -> Result<Vec<Check>, Fault> {
        if self.kind == ForgeKind::Gitlab {
            let pipeline = &found.rest["head_pipeline"];
            let commit = encoded(pipeline["sha"].as_str().unwrap_or_default());
            let path = format!("{}/repository/commits/{commit}/statuses", self.at(&pipeline["project_id"].to_string()));
            return self.pages(&path).await;
        }
        let commit = format!("{}/commits/{}", self.at(project), encoded(&found.seen().head));
        // The combined state is no use: GitHub's is `pending` when there is no status at all.
        let mut all: Vec<Check> = self.pages_at(&format!("{commit}/status"), "/statuses").await?;
        if self.kind == ForgeKind::Github {
            all.extend(self.pages_at(&format!("{commit}/check-runs"), "/check_runs").await?);
        }
        Ok(all)
    }

    pub(super) async fn reviews(&self, project: &str, number: u64) -> Result<Vec<Review>, Fault> {
        self.pages(&format!("{}/reviews", self.at_request(project, number))).await
    }

    async fn reviewed(&self, project: &str, found: &Found) -> Result<Reviewed, Fault> {
        let mut latest = BTreeMap::new();
        if self.kind == ForgeKind::Gitlab {
            let path = format!("{}/reviewers", self.at_request(project, found.number));
            for reviewer in self.pages::<Value>(&path).await? {
                if reviewer["state"] == "requested_changes" {
                    return Ok(Reviewed::ChangesRequested);
                }
            }
            let approvals: Value = self.get(&format!("{}/approvals", self.at_request(project, found.number))).await?;
            return Ok(if approvals["approved_by"].get(0).is_some() { Reviewed::Approved } else { Reviewed::None });
        }
        for review in self.reviews(project, found.number).await? {
            let word = match review.state.as_str() {
                "DISMISSED" => Reviewed::None,
                "APPROVED" | "CHANGES_REQUESTED" | "REQUEST_CHANGES" if review.dismissed => Reviewed::None,
                "APPROVED" => Reviewed::Approved,
                "CHANGES_REQUESTED" | "REQUEST_CHANGES" => Reviewed::ChangesRequested,
                _ => continue,
            };
            latest.insert(review.user.map(|user| user.id), word);
        }
        let is_given = |word: &Reviewed| latest.values().any(|it| it == word);
        Ok([Reviewed::ChangesRequested, Reviewed::Approved].into_iter().find(is_given).unwrap_or_default())
    }
}
