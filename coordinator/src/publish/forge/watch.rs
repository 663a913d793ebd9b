//! A request's checks, reviews and conflicts.

use std::{collections::BTreeMap, time::Duration};

use muster_proto::{
    forge::ForgeKind,
    pull::{Checks, PullState, Reviewed},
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
        if seen.state == PullState::Closed {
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

    /// Only people who may write count, since anyone can review a public repository's request.
    async fn reviewed(&self, project: &str, found: &Found) -> Result<Reviewed, Fault> {
        let opinions = match self.kind {
            ForgeKind::Gitlab => self.opinions_on_gitlab(project, found.number).await?,
            _ => latest_opinions(&self.reviews(project, found.number).await?),
        };
        for word in [Reviewed::ChangesRequested, Reviewed::Approved] {
            for opinion in opinions.iter().filter(|opinion| opinion.word == word) {
                // In doubt, nothing is merged.
                let in_doubt = word == Reviewed::ChangesRequested;
                if opinion.is_official || self.may_write(project, &opinion.user).await?.unwrap_or(in_doubt) {
                    return Ok(word);
                }
            }
        }
        Ok(Reviewed::None)
    }

    async fn opinions_on_gitlab(&self, project: &str, number: u64) -> Result<Vec<Opinion>, Fault> {
        let request = self.at_request(project, number);
        let reviewers: Vec<Value> = self.pages(&format!("{request}/reviewers")).await?;
        let approvals: Value = self.get(&format!("{request}/approvals")).await?;
        let opinion = |entry: &Value, word| {
            Some(Opinion { user: Account::deserialize(&entry["user"]).ok()?, word, is_official: false })
        };
        let against = reviewers.iter().filter(|reviewer| reviewer["state"] == "requested_changes");
        let in_favour = approvals["approved_by"].as_array().into_iter().flatten();
        Ok((against.filter_map(|entry| opinion(entry, Reviewed::ChangesRequested)))
            .chain(in_favour.filter_map(|entry| opinion(entry, Reviewed::Approved)))
            .collect())
    }
}

/// One person's last word on a request.
struct Opinion {
    user: Account,
    word: Reviewed,
    /// Gitea has marked a review of theirs as by someone who may write.
    is_official: bool,
}

fn latest_opinions(reviews: &[Review]) -> Vec<Opinion> {
    let mut latest = BTreeMap::new();
    for review in reviews {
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
    latest.into_values().collect()
}
