//! A run's log. The run's state is a fold of these events, and nothing else.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    delta::Delta,
    harness::Constraints,
    learn::Trial,
    message::{Charge, Earlier, Outcome, Resumptions, Settlement, Verdict},
    phase::Phase,
    status::Failure,
    units::Blob,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub at: Timestamp,
    /// How much of `run_time` is used up.
    pub elapsed_ms: u64,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    /// A worker took the run. From here on, no earlier one can append.
    Claimed {
        epoch: u64,
        worker: String,
    },
    /// The worker handed the run back in good order.
    Released {
        why: String,
    },
    /// The run goes on after a failure, or under an edited spec.
    Resumed {
        resumptions: Resumptions,
    },
    /// The place in `profiles` of the first that fits, or their number if none does.
    Profiled {
        base_commit: String,
        profile: usize,
        file: Option<String>,
    },
    Fetched {
        base_commit: String,
        /// Of all that shapes the run.
        fingerprint: String,
        image_id: String,
        /// A verified run with the same fingerprint.
        equal: Option<Earlier>,
    },
    /// One of the campaign's commands ran. `exit` is absent if it timed out.
    Ran {
        phase: Phase,
        command: String,
        exit: Option<i32>,
        output: String,
        ms: u64,
    },
    /// What commands asked of the proxy and the mirror.
    Connected {
        connections: Vec<Connection>,
    },
    /// `only_if`, `setup` and `baseline` passed. They changed some tracked files, and made some new ones.
    Prepared {
        altered: Vec<Blob>,
        generated: Vec<Blob>,
    },
    /// A checkpoint after `script`.
    Scripted {
        changes: Vec<Change>,
        failure: Option<Failure>,
        /// For the agent, which then starts whether or not the checks pass.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        note: Option<String>,
        /// Format 1 does not say.
        #[serde(default)]
        origin: Option<Origin>,
    },
    /// A checkpoint after a recipe. One that abstained or failed changed nothing.
    Applied {
        recipe: u32,
        changes: Vec<Change>,
    },
    /// Verification renewed these files for the patch, such as a lock file. They are a part of it until it changes.
    Renewed {
        changes: Vec<Change>,
    },
    /// What recipes made passed verification, and goes to the judge.
    Passed,
    /// A new recipe was tried on a repository that it was not written from.
    Tried {
        trial: Trial,
    },
    /// Muster's words to the model.
    Told {
        text: String,
    },
    /// The first `dropped` turns after the opening one gave way to `note`, and the results of the next `digested` shrank.
    Compacted {
        dropped: usize,
        digested: usize,
        note: String,
        state: Memory,
        limit_tokens: u64,
    },
    /// The run waits for a person. `patch` is what they are asked to approve, if anything.
    Blocked {
        need: Need,
        why: String,
        patch: Blob,
    },
    Decided {
        verdict: Verdict,
    },
    /// The next step has an effect outside the sandbox, and so is never done a second time.
    Attempting,
    Judged {
        objection: Option<String>,
        settlement: Settlement,
    },
    /// Logged before its tools run.
    Replied {
        /// The bytes of each part of the prompt.
        prompt: BTreeMap<String, usize>,
        reply: Reply,
        request_bytes: u64,
        settlement: Settlement,
        ms: u64,
    },
    CallFailed {
        kind: String,
        error: String,
        settlement: Settlement,
    },
    /// A checkpoint: one result for each call of the last reply, and what they changed.
    Stepped {
        results: Vec<ToolResult>,
        changes: Vec<Change>,
        /// The checkpoint that the workspace went back to.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        rolled_back_to: Option<usize>,
    },
    /// The sandbox died. The run goes on in a fresh one.
    SandboxLost {
        error: String,
    },
    /// A clean verification failed.
    Rejected {
        failure: Failure,
    },
    Finished {
        outcome: Outcome,
        patch: Blob,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        findings: Vec<Finding>,
    },
}

/// Where a run's first changes come from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    Script {
        digest: String,
    },
    /// A person's, or an earlier run's. If it `is_cleared`, the guards and the judge have let it through.
    Patch {
        is_cleared: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    /// A phase, or `agent`.
    pub by: String,
    /// `host:port` through the proxy; a method and an address at the mirror.
    pub to: String,
    pub result: Passage,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Passage {
    Connected,
    Downloaded,
    Cached,
    NotFound,
    Refused,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub path: Blob,
    #[serde(flatten)]
    pub now: Content,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Content {
    File {
        bytes: Blob,
        executable: bool,
    },
    /// A large file, as pieces of its last version in the log. If the log has none, that is the base commit's file at
    /// `from`, or else at the same path.
    Edited {
        delta: Delta,
        executable: bool,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        from: Option<Blob>,
    },
    Link {
        target: Blob,
    },
    Deleted,
    /// Too large or unreadable. No patch is made while a path is in this state.
    Unavailable {
        why: String,
    },
}

impl Content {
    /// What a path holds once this follows `before`. An `Edited` that remains is of the base commit.
    pub fn after(self, before: Option<&Self>) -> Self {
        match (self, before) {
            (Self::Edited { delta, executable, .. }, Some(Self::File { bytes, .. })) => {
                Self::whole(&delta, &bytes.0, executable)
            }
            (Self::Edited { delta, executable, .. }, Some(Self::Edited { delta: earlier, from, .. })) => {
                Self::Edited { delta: delta.after(earlier), executable, from: from.clone() }
            }
            (now, _) => now,
        }
    }

    pub fn whole(delta: &Delta, old: &[u8], executable: bool) -> Self {
        match delta.apply(old) {
            Some(bytes) => Self::File { bytes: Blob(bytes), executable },
            None => Self::Unavailable { why: "the log's delta does not fit it".into() },
        }
    }
}

/// The workspace's difference from the base commit, by path.
pub type Changes = BTreeMap<Blob, Content>;

/// What a model said, in the same shape for every API.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    pub end: End,
    /// What the provider needs back, in its own shape: reasoning, signatures, the order of blocks.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub opaque: Value,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    #[default]
    Complete,
    /// By the output limit.
    Cut,
    Refused,
    /// The calls were written as text, and recovered from it.
    Recovered,
    /// The text holds a tool call that could not be read.
    ParseFailure,
    /// It has neither text nor a call, or it stopped for a reason that Muster does not know.
    Unclear,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, so perhaps not JSON.
    pub arguments: String,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub opaque: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolResult {
    pub tool: String,
    pub asked: String,
    /// Null if the arguments were not valid.
    pub validated: Value,
    pub decision: Handling,
    /// The tool's own output, which is data.
    pub text: String,
    /// Muster's words about it.
    pub note: String,
    pub failed: bool,
    pub ms: u64,
    /// A file that the model has now seen, and its hash.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<Finding>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Handling {
    #[default]
    Ran,
    /// It ran after a person approved it.
    Approved,
    Invalid,
    /// By the campaign's policy.
    Denied,
    /// By a person.
    Refused,
    /// The file had changed since the model saw it.
    StateStale,
    /// The tool itself failed.
    Broken,
}

/// What the agent knows, apart from the conversation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub goal: String,
    pub constraints: Constraints,
    pub plan: Vec<String>,
    pub decisions: Vec<String>,
    pub done: Vec<String>,
    pub failed: Vec<String>,
    /// The hash of each file as the model last saw it.
    pub seen: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Need {
    /// Approval of a reply's calls, or an answer to its question.
    Calls,
    BrokenTool,
    Guard,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// From the repository's root.
    pub path: String,
    pub first_line: u32,
    pub last_line: u32,
    pub severity: Severity,
    pub title: String,
    pub detail: String,
    /// The first line, as the file has it.
    pub quote: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

crate::status::shown_as_stored!(Severity);

impl Event {
    pub fn settlement(&self) -> Option<&Settlement> {
        match self {
            Self::Replied { settlement, .. }
            | Self::CallFailed { settlement, .. }
            | Self::Judged { settlement, .. } => Some(settlement),
            _ => None,
        }
    }

    /// Those of a checkpoint.
    pub fn changes_mut(&mut self) -> Option<&mut Vec<Change>> {
        match self {
            Self::Scripted { changes, .. } | Self::Applied { changes, .. } | Self::Stepped { changes, .. } => {
                Some(changes)
            }
            _ => None,
        }
    }

    /// The patch of a run that has ended, or that waits for approval.
    pub fn patch(&self) -> Option<&Blob> {
        match self {
            Self::Finished { patch, .. } | Self::Blocked { patch, .. } => Some(patch),
            _ => None,
        }
    }

    /// The tokens that the provider reported for a reply.
    pub fn usage(&self) -> Option<crate::price::Usage> {
        match self.settlement()?.charge {
            Charge::Used(usage) => Some(usage),
            Charge::Unknown | Charge::Nothing => None,
        }
    }
}
