//! The checks that a forge runs on a pull request.

use muster_proto::{pull::Checks, text::shorten};
use serde::Deserialize;
use serde_json::Value;

use crate::{Forge, RemotePull, comments::LONGEST_REMARK, error::Result};

const MOST_FAILURES: usize = 5;

/// A commit status, a check run, or a GitLab job.
#[derive(Debug, Deserialize)]
pub(crate) struct Check {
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
pub fn verdict(word: &str) -> Checks {
    match word {
        "success" => Checks::Passed,
        "skipped" | "neutral" => Checks::None,
        "failure" | "failed" | "error" | "warning" | "timed_out" | "cancelled" | "canceled" | "startup_failure" => {
            Checks::Failed
        }
        _ => Checks::Pending,
    }
}

pub fn worst(checks: &[Check]) -> Checks {
    let is_given = |verdict: &Checks| checks.iter().any(|check| check.verdict() == *verdict);
    [Checks::Failed, Checks::Pending, Checks::Passed].into_iter().find(is_given).unwrap_or_default()
}

impl Forge {
    /// What the agent is told of the checks that failed.
    pub async fn failures(&self, project: &str, pull: &RemotePull) -> Result<String> {
        let checks = self.api.checks(self, project, pull).await?;
        let mut told = vec!["The forge's checks of the pull request failed.".to_owned()];
        for check in checks.iter().filter(|it| it.verdict() == Checks::Failed && !it.allow_failure).take(MOST_FAILURES)
        {
            let mut lines = Vec::from_iter(check.description.clone());
            lines.extend(self.api.check_output(self, project, pull, check).await?);
            told.push(format!("{}:\n{}", check.name, shorten(&lines.join("\n"), LONGEST_REMARK)));
        }
        Ok(told.join("\n\n"))
    }
}
