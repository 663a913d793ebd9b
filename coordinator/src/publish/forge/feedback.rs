//! What the agent is told of a request: its failed checks, and the comments of people who may write.

use std::collections::{BTreeSet, HashMap};

use muster_proto::{forge::ForgeKind, pull::Checks, text::shorten};
use reqwest::Method;
use serde::Deserialize;
use serde_json::Value;

use super::{Account, Fault, Forge, Found, encoded, unless};

const MOST_FAILURES: usize = 5;
const LONGEST_REMARK: usize = 4000;
/// GitLab's role of Developer.
const MAY_PUSH: u64 = 30;

#[derive(Clone, Debug, PartialEq)]
pub struct Remark {
    /// The same each time that it is read, so that the agent hears it once.
    pub id: String,
    pub text: String,
    /// Otherwise it is the output of checks, which says nothing of a later patch.
    pub is_by_person: bool,
}

#[derive(Deserialize)]
struct Comment {
    id: u64,
    #[serde(alias = "author")]
    user: Option<Account>,
    body: Option<String>,
    #[serde(flatten)]
    rest: Value,
}

impl Comment {
    fn is_live(&self) -> bool {
        let settled = self.rest["system"] == true || self.rest["resolved"] == true || self.rest["resolver"].is_object();
        !settled && self.body.as_ref().is_some_and(|body| !body.trim().is_empty())
    }

    fn place(&self) -> String {
        let first = |pointers: &[&str]| pointers.iter().filter_map(|it| self.rest.pointer(it)).find(|it| !it.is_null());
        let line = first(&["/line", "/original_line", "/position/new_line", "/position"]).and_then(Value::as_u64);
        let line = line.map(|line| format!(":{line}")).unwrap_or_default();
        let file = first(&["/path", "/position/new_path"]).and_then(Value::as_str);
        file.map(|file| format!(" on {file}{line}")).unwrap_or_default()
    }
}

impl Forge {
    pub async fn failures(&self, project: &str, found: &Found) -> Result<String, Fault> {
        let checks = self.checks(project, found).await?;
        let mut told = vec!["The forge's checks of the pull request failed.".to_owned()];
        for check in checks.iter().filter(|it| it.verdict() == Checks::Failed && !it.allow_failure).take(MOST_FAILURES)
        {
            let output = ["title", "summary", "text"].iter().filter_map(|key| check.output[key].as_str());
            let mut lines: Vec<String> =
                check.description.as_deref().into_iter().chain(output).map(Into::into).collect();
            if check.output["annotations_count"].as_u64() > Some(0) {
                let path = format!("{}/check-runs/{}/annotations", self.at(project), check.id);
                for note in self.get::<Vec<Value>>(&path).await? {
                    let text = |key: &str| note[key].as_str().unwrap_or_default();
                    lines.push(format!("{}:{}: {}", text("path"), note["start_line"], text("message")));
                }
            }
            if self.kind == ForgeKind::Gitlab {
                let owner = self.at(&found.rest["head_pipeline"]["project_id"].to_string());
                let log = self.call(Method::GET, &format!("{owner}/jobs/{}/trace", check.id), None).await;
                // An outside check has no log.
                lines.extend(unless(&[302, 403, 404], log)?.map(|log| String::from_utf8_lossy(&log.body).into()));
            }
            told.push(format!("{}:\n{}", check.name, shorten(&lines.join("\n"), LONGEST_REMARK)));
        }
        Ok(told.join("\n\n"))
    }

    pub async fn comments(&self, project: &str, number: u64, heard: &BTreeSet<String>) -> Result<Vec<Remark>, Fault> {
        let request = self.at_request(project, number);
        let (mut all, mut lists, mut writers) = (Vec::new(), Vec::new(), HashMap::new());
        if self.kind == ForgeKind::Gitlab {
            lists.push(("note", format!("{request}/notes?sort=asc&")));
        } else {
            lists.push(("note", format!("{}/issues/{number}/comments", self.at(project))));
            lists.extend((self.kind == ForgeKind::Github).then(|| ("line", format!("{request}/comments"))));
            for review in self.reviews(project, number).await? {
                // Gitea tells a person's role only to an admin, but marks the reviews of those who may write.
                writers.extend(review.user.iter().filter(|_| review.official).map(|user| (user.id, true)));
                if review.dismissed || matches!(review.state.as_str(), "PENDING" | "DISMISSED") {
                    continue;
                }
                if review.comments_count > 0 {
                    lists.push(("line", format!("{request}/reviews/{}/comments", review.id)));
                }
                let body = review.body.filter(|_| review.state != "APPROVED");
                all.push(("review", Comment { id: review.id, user: review.user, body, rest: Value::Null }));
            }
        }
        for (kind, path) in lists {
            all.extend(self.pages(&path).await?.into_iter().map(|comment| (kind, comment)));
        }
        let mut remarks = Vec::new();
        for (kind, comment) in all {
            let id = format!("{kind} {}", comment.id);
            let Some(user) = comment.user.as_ref().filter(|_| comment.is_live() && !heard.contains(&id)) else {
                continue;
            };
            let may_write = match writers.get(&user.id) {
                Some(known) => *known,
                None => self.may_write(project, user).await? == Some(true),
            };
            writers.insert(user.id, may_write);
            let body = shorten(comment.body.as_deref().unwrap_or_default(), LONGEST_REMARK);
            remarks.extend(may_write.then(|| Remark {
                id,
                text: format!("{} wrote{}:\n{body}", user.name(), comment.place()),
                is_by_person: true,
            }));
        }
        Ok(remarks)
    }

    /// Nothing if the forge will not say.
    pub(super) async fn may_write(&self, project: &str, user: &Account) -> Result<Option<bool>, Fault> {
        let path = match self.kind {
            ForgeKind::Gitlab => format!("members/all/{}", user.id),
            _ => format!("collaborators/{}/permission", encoded(user.name())),
        };
        let role: Option<Option<Value>> =
            unless(&[403], unless(&[404], self.get(&format!("{}/{path}", self.at(project))).await))?;
        Ok(role.map(Option::unwrap_or_default).map(|role| {
            matches!(role["permission"].as_str(), Some("write" | "admin" | "owner"))
                || role["access_level"].as_u64() >= Some(MAY_PUSH)
        }))
    }
}
