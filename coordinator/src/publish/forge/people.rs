//! A request's labels, reviewers and assignees. What people have added stays.

use muster_proto::forge::ForgeKind;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Account, Fault, Forge, Found, encoded};

#[derive(Debug, PartialEq, Serialize)]
pub struct People {
    pub labels: Vec<String>,
    pub reviewers: Vec<String>,
    pub assignees: Vec<String>,
}

impl Forge {
    /// Adds all that the forge takes, and then fails if it took less.
    pub async fn involve(&self, project: &str, found: &Found, people: &People) -> Result<(), Fault> {
        let mut problems = Vec::new();
        for (kind, names) in
            [("labels", &people.labels), ("reviewers", &people.reviewers), ("assignees", &people.assignees)]
        {
            let added = match (kind, self.kind) {
                _ if names.is_empty() => continue,
                (_, ForgeKind::Gitlab) => self.add_on_gitlab(project, found, kind, names).await,
                ("labels", _) => self.label(project, found.number, names).await,
                ("reviewers", _) => self.ask_for_review(project, found.number, names).await,
                _ => self.assign(project, found, names).await,
            };
            match added {
                Ok(ignored) if ignored.is_empty() => {}
                Ok(ignored) => problems.push(format!("the forge did not take the {kind} {}", ignored.join(", "))),
                Err(Fault::Refused(_, said)) => problems.push(format!("the {kind} were refused: {said}")),
                Err(fault) => return Err(fault),
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(Fault::Lasting(problems.join("; "))) }
    }

    async fn label(&self, project: &str, number: u64, names: &[String]) -> Result<Vec<String>, Fault> {
        let path = format!("{}/issues/{number}/labels", self.at(project));
        let add = async || Ok(absent(names, &self.post(&path, json!({"labels": names})).await?));
        let unknown = add().await?;
        if unknown.is_empty() || self.kind != ForgeKind::Gitea {
            return Ok(unknown);
        }
        // The other two make a label that is new.
        for name in unknown {
            self.post::<Value>(&format!("{}/labels", self.at(project)), json!({"name": name, "color": "#ededed"}))
                .await?;
        }
        add().await
    }

    async fn ask_for_review(&self, project: &str, number: u64, names: &[String]) -> Result<Vec<String>, Fault> {
        let teams: Vec<_> = names.iter().filter_map(|name| Some(name.split_once('/')?.1)).collect();
        let accounts: Vec<_> = names.iter().filter(|name| !name.contains('/')).collect();
        let path = format!("{}/requested_reviewers", self.at_request(project, number));
        self.post::<Value>(&path, json!({"reviewers": accounts, "team_reviewers": teams})).await.map(|_| Vec::new())
    }

    async fn assign(&self, project: &str, found: &Found, names: &[String]) -> Result<Vec<String>, Fault> {
        let now: Value = if self.kind == ForgeKind::Github {
            let path = format!("{}/issues/{}/assignees", self.at(project), found.number);
            self.post(&path, json!({"assignees": names})).await?
        } else {
            let all: Vec<&str> = names_in(&found.rest["assignees"]).chain(names.iter().map(String::as_str)).collect();
            self.edit(project, found.number, json!({"assignees": all})).await?.rest
        };
        Ok(absent(names, &now["assignees"]))
    }

    async fn add_on_gitlab(
        &self,
        project: &str,
        found: &Found,
        kind: &str,
        names: &[String],
    ) -> Result<Vec<String>, Fault> {
        let change = if kind == "labels" {
            json!({"add_labels": names.join(",")})
        } else {
            let mut ids: Vec<i64> =
                found.rest[kind].as_array().into_iter().flatten().filter_map(|it| it["id"].as_i64()).collect();
            for name in names {
                let accounts: Vec<Account> = self.get(&format!("/users?username={}", encoded(name))).await?;
                ids.extend(accounts.first().map(|account| account.id).filter(|id| !ids.contains(id)));
            }
            json!({format!("{}_ids", kind.trim_end_matches('s')): ids})
        };
        Ok(absent(names, &self.edit(project, found.number, change).await?.rest[kind]))
    }
}

/// Of a list of labels or accounts.
fn names_in(list: &Value) -> impl Iterator<Item = &str> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(|item| ["login", "username", "name"].iter().find_map(|key| item.get(key)).unwrap_or(item).as_str())
}

fn absent(wanted: &[String], list: &Value) -> Vec<String> {
    wanted.iter().filter(|name| !names_in(list).any(|it| it.eq_ignore_ascii_case(name))).cloned().collect()
}
