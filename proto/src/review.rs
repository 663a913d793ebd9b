//! Grouped review, as the API shows it. Every line and path in a hunk has been through [`crate::text::visible`].

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ids::{CampaignName, RunId, TaskId},
    status::{Cause, Pause, Reason},
    text::counted,
};

/// A campaign's patches by kind of change, and its failures by kind of error.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Review {
    pub totals: Totals,
    /// One page of them: those that wait come first, and the rarest of those first.
    pub groups: Vec<Group>,
    pub failures: Vec<Failures>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    pub patches: usize,
    pub approved_patches: usize,
    pub rejected_patches: usize,
    pub hunks: usize,
    pub groups: usize,
    pub waiting_groups: usize,
}

/// Hunks that make the same change.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Group {
    pub id: String,
    /// What a decision names. It stands for the patches that the group has now, and for no later one.
    pub ticket: String,
    /// The change in short. `…` stands for text that it leaves alone.
    pub title: Vec<String>,
    pub hunks: usize,
    pub patches: usize,
    /// The patches in which these hunks have no verdict.
    pub waiting: usize,
    pub rejected: usize,
    /// Whether each of its tasks has an agent to go back to.
    pub has_agent: bool,
    /// Whether each of its patches passed `verify`.
    pub verified: bool,
    pub example: Example,
    pub varies: Vec<Variation>,
}

/// A group, and one page of its hunks.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Members {
    pub group: Group,
    pub examples: Vec<Example>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Example {
    pub task_id: TaskId,
    pub run_id: RunId,
    pub repo: String,
    /// Absent while it has no verdict.
    pub approved: Option<bool>,
    pub hunk: Excerpt,
}

/// A file's diff, or a part of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Excerpt {
    pub path: String,
    /// What the lines do not show, such as a rename or a mode.
    pub notes: Vec<String>,
    pub lines: Vec<Line>,
    /// How many further lines it has. A list of groups shortens a long hunk; a group's own list does not.
    pub left_out: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Line {
    pub sign: Sign,
    /// In the old file for a removed line, and otherwise in the new one.
    pub number: usize,
    pub runs: Vec<Run>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Sign {
    Same,
    Removed,
    Added,
    /// Stands for lines that the diff leaves out. Its text is the heading that the next ones are under.
    Gap,
}

/// A stretch of a line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "TextRun")]
pub struct Run {
    pub text: String,
    pub changed: bool,
}

/// Something in which a group's hunks differ.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Variation {
    pub what: String,
    pub distinct: usize,
    /// The rarest values, each with how often it occurs.
    pub rarest: Vec<(String, usize)>,
}

/// Tasks that failed alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failures {
    pub id: String,
    pub reason: Reason,
    /// Without what differs from one repository to the next.
    pub error: String,
    pub advice: String,
    pub tasks: Vec<TaskId>,
    /// The first task's repository, run and own words.
    pub repo: String,
    pub run_id: Option<RunId>,
    pub detail: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Window {
    pub skip: u32,
    /// 25 unless set; at most 1,000.
    pub limit: u32,
}

impl Default for Window {
    fn default() -> Self {
        Self { skip: 0, limit: 25 }
    }
}

/// A person's word on groups.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Ruling {
    pub verdict: Verdict,
    pub tickets: Vec<String>,
    /// Task ids or repositories. All that the tickets stand for, unless set.
    #[serde(default)]
    pub tasks: Vec<String>,
    /// With `reject`: sends the tasks back to the agent, with these words.
    #[serde(default)]
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "ReviewVerdict")]
pub enum Verdict {
    /// It leaves an earlier rejection standing.
    Approve,
    Reject,
    /// Takes a verdict back.
    Reopen,
}

impl Ruling {
    /// Such as "approved 2 groups".
    pub fn summary(&self) -> String {
        let verb = match self.verdict {
            Verdict::Approve => "approved",
            Verdict::Reject if self.note.is_some() => "sent back",
            Verdict::Reject => "rejected",
            Verdict::Reopen => "reopened",
        };
        format!("{verb} {}", counted(self.tickets.len(), "group"))
    }
}

/// The pause of a local campaign that was given work while no command was running it.
pub fn held(name: &CampaignName) -> Pause {
    Pause::new(Cause::Requested, format!("It has work to do. `muster resume {name}` starts that."))
}
