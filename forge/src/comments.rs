//! The comments on a pull request that the agent is told of: those of people who may write.

use std::collections::{BTreeSet, HashMap};

use muster_proto::text::shorten;
use serde::Deserialize;
use serde_json::Value;

use crate::{Account, Forge, error::Result};

pub const LONGEST_REMARK: usize = 4000;

#[derive(Clone, Debug, PartialEq)]
pub struct Remark {
    /// The same each time that it is read, so that the agent hears it once.
    pub id: String,
    pub text: String,
    /// Otherwise it is the output of checks, which says nothing of a later patch.
    pub is_by_person: bool,
}

#[derive(Default)]
pub struct Thread {
    /// Each with its kind, since an id is unique only within a kind.
    pub comments: Vec<(&'static str, Comment)>,
    /// For the accounts whose role is already known, by id.
    pub may_write: HashMap<i64, bool>,
}

#[derive(Deserialize)]
pub struct Comment {
    pub id: u64,
    #[serde(alias = "author")]
    pub user: Option<Account>,
    pub body: Option<String>,
    #[serde(flatten)]
    pub rest: Value,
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
    pub async fn comments(&self, project: &str, number: u64, heard: &BTreeSet<String>) -> Result<Vec<Remark>> {
        let Thread { comments, may_write: mut writers } = self.api.thread(self, project, number).await?;
        let mut remarks = Vec::new();
        for (kind, comment) in comments {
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
}
