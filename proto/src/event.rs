//! A run's log. The run's state is a fold of these events, and nothing else.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    message::{Charge, Outcome, Settlement},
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
    Fetched {
        base_commit: String,
    },
    /// One of the campaign's commands ran. `exit` is absent if it timed out.
    Ran {
        phase: Phase,
        command: String,
        exit: Option<i32>,
        output: String,
        ms: u64,
    },
    /// `only_if`, `setup` and `baseline` passed. They changed some tracked files, and made some new ones.
    Prepared {
        altered: Vec<Blob>,
        #[serde(default)]
        generated: Vec<Blob>,
    },
    /// A checkpoint after `script`.
    Scripted {
        changes: Vec<Change>,
        failure: Option<Failure>,
    },
    /// Muster's words to the model.
    Told {
        text: String,
    },
    /// Logged before its tools run.
    Replied {
        reply: Reply,
        request_bytes: u64,
        settlement: Settlement,
        ms: u64,
    },
    CallFailed {
        #[serde(default)]
        kind: String,
        error: String,
        settlement: Settlement,
    },
    /// A checkpoint: one result for each call of the last reply, and what they changed.
    Stepped {
        results: Vec<ToolResult>,
        changes: Vec<Change>,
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
    },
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
    Link {
        target: Blob,
    },
    Deleted,
    /// Too large or unreadable. No patch is made while a path is in this state.
    Unavailable {
        why: String,
    },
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    pub text: String,
    pub failed: bool,
    pub ms: u64,
}

impl Event {
    pub fn settlement(&self) -> Option<&Settlement> {
        match self {
            Self::Replied { settlement, .. } | Self::CallFailed { settlement, .. } => Some(settlement),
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
