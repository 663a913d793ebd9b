//! How tasks end and why campaigns pause.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pending,
    Running,
    Verifying,
    Blocked,
    Success,
    Failed,
    Timeout,
    Skipped,
    Cancelled,
}

impl Status {
    pub const ALL: [Self; 9] = [
        Self::Pending,
        Self::Running,
        Self::Verifying,
        Self::Blocked,
        Self::Success,
        Self::Failed,
        Self::Timeout,
        Self::Skipped,
        Self::Cancelled,
    ];

    pub fn is_end(self) -> bool {
        self >= Self::Success
    }

    pub fn is_good(self) -> bool {
        matches!(self, Self::Success | Self::Skipped)
    }
}

/// Why a task did not end in `success`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    NotApplicable,
    BaselineFailed,
    NoChange,
    EmptyRepository,
    NoProfile,
    RepositoryUnavailable,
    RefNotFound,
    PathNotFound,
    CheckoutFailed,
    OnlyIfError,
    SetupFailed,
    BaselineError,
    PassedBefore,
    ScriptFailed,
    VerifyFailed,
    SetupAltersPatch,
    PatchRefused,
    GuardRefused,
    Loop,
    GaveUp,
    NoAnswer,
    ToolBroken,
    ReplayDiverged,
    RunTokens,
    RunSteps,
    ContextOverflow,
    ModelRefused,
    RunTime,
    PhaseTimeout,
    Cancelled,
    FetchFailed,
    SandboxFailed,
    ModelFailed,
    WorkerLost,
}

impl Reason {
    pub fn status(self) -> Status {
        match self {
            Self::NotApplicable | Self::NoChange | Self::EmptyRepository => Status::Skipped,
            Self::RunTime | Self::PhaseTimeout => Status::Timeout,
            Self::Cancelled => Status::Cancelled,
            _ => Status::Failed,
        }
    }

    /// Whether the same work might pass if it were tried again.
    pub fn is_infrastructure(self) -> bool {
        matches!(self, Self::FetchFailed | Self::SandboxFailed | Self::ModelFailed | Self::WorkerLost)
    }

    /// Where to look for the cause. Absent for an end that is no failure.
    pub fn class(self) -> Option<Class> {
        use Reason::*;
        Some(match self {
            NotApplicable | NoChange | Cancelled => return None,
            ContextOverflow | RunTokens => Class::Context,
            OnlyIfError | BaselineError | PassedBefore | ScriptFailed | SetupAltersPatch | PhaseTimeout
            | ToolBroken => Class::Tool,
            GaveUp | GuardRefused | ReplayDiverged => Class::Prompt,
            VerifyFailed | Loop | NoAnswer | RunSteps | RunTime | ModelRefused => Class::Model,
            BaselineFailed
            | EmptyRepository
            | NoProfile
            | RepositoryUnavailable
            | RefNotFound
            | PathNotFound
            | CheckoutFailed
            | SetupFailed
            | PatchRefused => Class::Repository,
            FetchFailed | SandboxFailed | ModelFailed | WorkerLost => Class::Infrastructure,
        })
    }

    /// What a person can do about a failure that has this `detail`.
    pub fn advice(self, detail: &str) -> &'static str {
        match self {
            Self::NotApplicable => "`only_if` found nothing to change.",
            Self::BaselineFailed => {
                "`baseline` fails before any change. Mend the repository and `muster retry --latest`, or mend the image or `setup`."
            }
            Self::NoChange => "Nothing was changed, and no check failed.",
            Self::EmptyRepository => "The repository has no commit.",
            Self::NoProfile => "Add a profile for it, or give the campaign an image and checks of its own.",
            Self::RepositoryUnavailable => "Check the address, and that `git ls-remote` reaches it without a prompt.",
            Self::RefNotFound => "Give a branch, a tag or a full commit id as `ref`.",
            Self::PathNotFound => "`path` must be a folder of the base commit.",
            Self::CheckoutFailed => "If the checkout did not fit, raise `sandbox.disk` and `sandbox.memory`.",
            Self::OnlyIfError => "`only_if` must exit 0 or 1. Check that the image has what it runs.",
            Self::SetupFailed => {
                "Check `setup`. It does not run as root, and reaches only its `allow_hosts` and the registries."
            }
            Self::BaselineError => {
                "The image lacks what `baseline` or `must_fail_before` runs, or that ran into a cap."
            }
            Self::PassedBefore => {
                "`must_fail_before` passes without a change. The fault is gone, or the check misses it."
            }
            Self::ScriptFailed => "Mend `script` and run the campaign again.",
            Self::VerifyFailed
                if ["`verify` exited 126:", "`verify` exited 127:"].iter().any(|it| detail.starts_with(it)) =>
            {
                "The image lacks a command that `verify` runs, or cannot execute it. Use another image, or add it in `setup`."
            }
            Self::VerifyFailed => {
                "Read the output with `muster show`. Sharpen the instruction, or add a stronger model."
            }
            Self::SetupAltersPatch => "`setup` or `baseline` rewrites a patched file. Make that change in `script`.",
            Self::PatchRefused => "The change cannot be a patch. `muster show` names the file.",
            Self::GuardRefused => "A guard stopped the patch, and a person refused it.",
            Self::Loop => "The agent kept repeating itself. Sharpen the instruction, or use a stronger model.",
            Self::GaveUp => "The agent says why. Mend that, or `muster retry --patch` from your own correction.",
            Self::NoAnswer => "The model kept giving empty or unfinished replies. Check its settings, or use another.",
            Self::ToolBroken => "A tool itself kept failing. Mend the plugin or the MCP server.",
            Self::ReplayDiverged => "The run needed more replies than were recorded.",
            Self::RunTokens => "Raise `budget.run_tokens`, run again, then `muster retry`.",
            Self::RunSteps => "Raise `budget.run_steps`, run again, then `muster retry`.",
            Self::RunTime => "Raise `budget.run_time`, run again, then `muster retry`.",
            Self::PhaseTimeout => "Give the command a longer `timeout`.",
            Self::ContextOverflow => "Use a model with a larger context window, or narrow the task.",
            Self::ModelRefused => "The provider refused the request. `muster show` has its answer.",
            Self::Cancelled => "`muster retry --status cancelled` starts it again.",
            Self::FetchFailed => "Check the network and the git host, then `muster retry`.",
            Self::SandboxFailed => "Run `muster doctor`, then `muster retry`.",
            Self::ModelFailed => "The provider kept failing on this task. Try `muster retry` later.",
            Self::WorkerLost => "Each worker that took it died. Look at their memory and logs, then `muster retry`.",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    Context,
    Tool,
    Prompt,
    Model,
    Repository,
    Infrastructure,
}

/// A reason, and the evidence for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub reason: Reason,
    pub detail: String,
}

impl Failure {
    pub fn new(reason: Reason, detail: impl fmt::Display) -> Self {
        Self { reason, detail: crate::text::shorten(detail.to_string().trim_end(), 16_000) }
    }
}

/// Why a campaign is paused.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    pub cause: Cause,
    /// What happened, and what to do.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Requested,
    CampaignCap,
    DailyCap,
    Overbilled,
    Billing,
    Outage,
    Baselines,
    /// Far more tasks fail than `budget.failure_share` allows.
    Failures,
    /// A wave is done, and the next waits for approval.
    Wave,
    /// A wrong key, an unknown model or a missing image: no task could pass.
    Setup,
}

impl Pause {
    pub fn new(cause: Cause, message: impl fmt::Display) -> Self {
        Self { cause, message: crate::text::shorten(&message.to_string(), 2000) }
    }
}

/// `Display` and `FromStr` for an enum without fields, by the names that it has in JSON.
macro_rules! shown_as_stored {
    ($($name:ident),*) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.serialize(f)
            }
        }

        impl std::str::FromStr for $name {
            type Err = serde::de::value::Error;
            fn from_str(text: &str) -> Result<Self, Self::Err> {
                Self::deserialize(serde::de::IntoDeserializer::into_deserializer(text))
            }
        }
    )*};
}

pub(crate) use shown_as_stored;

shown_as_stored!(Status, Reason, Cause);
