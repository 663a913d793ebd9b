//! A pull request's labels, reviewers and assignees. What people have added stays.

use serde::Serialize;
use serde_json::Value;

use crate::{Forge, ForgeError, RemotePull, error::Result};

#[derive(Debug, PartialEq, Serialize)]
pub struct People {
    pub labels: Vec<String>,
    pub reviewers: Vec<String>,
    pub assignees: Vec<String>,
}

impl Forge {
    /// Adds all that the forge takes, and then fails if it took less.
    pub async fn involve(&self, project: &str, found: &RemotePull, people: &People) -> Result<()> {
        let mut problems = Vec::new();
        // A future does nothing until it is awaited, so an empty list makes no call.
        for (kind, names, add) in [
            ("labels", &people.labels, self.api.add_labels(self, project, found, &people.labels)),
            ("reviewers", &people.reviewers, self.api.add_reviewers(self, project, found, &people.reviewers)),
            ("assignees", &people.assignees, self.api.add_assignees(self, project, found, &people.assignees)),
        ] {
            if names.is_empty() {
                continue;
            }
            match add.await {
                Ok(ignored) if ignored.is_empty() => {}
                Ok(ignored) => problems.push(format!("the forge did not take the {kind} {}", ignored.join(", "))),
                Err(ForgeError::Refused(_, said)) => problems.push(format!("the {kind} were refused: {said}")),
                Err(fault) => return Err(fault),
            }
        }
        if problems.is_empty() { Ok(()) } else { Err(ForgeError::Permanent(problems.join("; "))) }
    }
}

/// The names in a list of labels or accounts.
pub fn names_in(list: &Value) -> impl Iterator<Item = &str> {
    let items = list.as_array().into_iter().flatten();
    items.filter_map(|item| ["login", "username", "name"].iter().find_map(|key| item.get(key)).unwrap_or(item).as_str())
}

/// The wanted names that are not in the list.
pub fn absent(wanted: &[String], list: &Value) -> Vec<String> {
    wanted.iter().filter(|name| !names_in(list).any(|it| it.eq_ignore_ascii_case(name))).cloned().collect()
}
