//! Finding, opening, watching, editing, merging and closing a pull request.

use std::time::Duration;

use muster_proto::pull::{self, PullState};
use serde::Deserialize;
use serde_json::Value;

use crate::{Forge, ForgeError, Mergeable, ObservedState, PullBranches, error::Result};

const DRAFT_MARKS: [&str; 5] = ["draft:", "[draft]", "(draft)", "wip:", "[wip]"];

pub struct PullText {
    pub title: String,
    pub body: String,
    pub draft: bool,
}

impl PullText {
    /// The title for a forge that tells a draft by a mark before it.
    pub(crate) fn marked_title(&self, mark: &str) -> String {
        if self.draft { format!("{mark}: {}", self.title) } else { self.title.clone() }
    }
}

/// A pull request as a forge gives it.
#[derive(Debug, Deserialize)]
pub struct RemotePull {
    #[serde(alias = "iid")]
    pub number: u64,
    #[serde(alias = "web_url")]
    html_url: String,
    state: String,
    title: String,
    #[serde(alias = "description")]
    body: Option<String>,
    #[serde(flatten)]
    pub(crate) rest: Value,
}

impl RemotePull {
    pub fn state(&self) -> PullState {
        match self.state.as_str() {
            "merged" => PullState::Merged,
            "closed" if self.rest["merged_at"].is_string() => PullState::Merged,
            "closed" => PullState::Closed,
            _ if self.rest["draft"] == true => PullState::Draft,
            _ => PullState::Open,
        }
    }

    pub fn text(&self) -> PullText {
        let draft = self.state() == PullState::Draft;
        let is_mark =
            |mark: &&&str| self.title.get(..mark.len()).is_some_and(|it| draft && it.eq_ignore_ascii_case(mark));
        let title = self.title[DRAFT_MARKS.iter().find(is_mark).map_or(0, |mark| mark.len())..].trim();
        PullText { title: title.to_owned(), body: self.body.clone().unwrap_or_default(), draft }
    }

    /// Without its checks and reviews.
    pub fn observed(&self) -> ObservedState {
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
        ObservedState {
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
    pub async fn request(&self, project: &str, number: u64) -> Result<RemotePull> {
        self.get(&self.pull_path(project, number)).await
    }

    /// The pull request with its checks, reviews and conflicts.
    pub async fn watch(&self, project: &str, number: u64) -> Result<(RemotePull, ObservedState)> {
        let mut found = self.request(project, number).await?;
        // Being asked is what makes a forge work out whether there is a conflict.
        for pause in [250, 750, 2000] {
            if found.observed().is_open() && found.observed().mergeable == Mergeable::Unknown {
                tokio::time::sleep(Duration::from_millis(pause)).await;
                found = self.request(project, number).await?;
            }
        }
        let mut seen = found.observed();
        if seen.state == PullState::Closed {
            return Ok((found, seen));
        }
        if seen.mergeable == Mergeable::Unknown && self.api.has_unstated_conflict(&found) {
            seen.mergeable = Mergeable::Conflict;
        }
        (seen.checks, seen.review) =
            tokio::try_join!(self.api.overall_checks(self, project, &found), self.reviewed(project, found.number))?;
        Ok((found, seen))
    }

    /// The branch's pull request in any state, since forges refuse only a second open one.
    pub async fn find(&self, branches: &PullBranches) -> Result<Option<RemotePull>> {
        let all = self.api.find(self, branches).await?;
        Ok(all.into_iter().max_by_key(|pull| (pull.observed().is_open(), pull.number)))
    }

    pub async fn open(&self, branches: &PullBranches, text: &PullText) -> Result<RemotePull> {
        match self.api.open(self, branches, text).await {
            Err(refusal @ ForgeError::Refused(409 | 422, _)) => self.find(branches).await?.ok_or(refusal),
            // The forge has not yet taken note of the push.
            Err(ForgeError::Refused(400 | 404, said)) => Err(ForgeError::Transient(said)),
            other => other,
        }
    }

    pub async fn reword(&self, project: &str, pull: &RemotePull, text: &PullText) -> Result<RemotePull> {
        self.api.reword(self, project, pull, text).await
    }

    pub async fn close(&self, project: &str, number: u64) -> Result<RemotePull> {
        self.api.close(self, project, number).await
    }

    /// The forge refuses if the pull request is no longer at `commit`.
    pub async fn merge(&self, project: &str, number: u64, commit: &str, method: pull::Method) -> Result<()> {
        match self.api.merge(self, project, number, commit, method).await {
            // Another merge has just moved the base, or a push the head.
            Err(ForgeError::Refused(status, said)) if status == 409 || said.contains("try ") => {
                Err(ForgeError::Transient(said))
            }
            merged => merged,
        }
    }
}
