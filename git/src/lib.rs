//! The trusted side of git: fetching, caching, making patches from untrusted bytes, and pushing them.
//!
//! The user's git configuration is read only to reach a remote, and for a commit's author and signature. All else
//! runs in a bare repository of Muster's own with no configuration, so no hook, filter or driver can be named.

mod apply;
mod cache;
mod command;
mod commit;
mod dot_git;
mod fetch;
mod local;
mod patch;
mod route;
mod scratch;
mod snapshot;

pub use apply::{Applied, apply_to_checkout};
pub use cache::Cache;
pub use command::version;
pub use commit::{Draft, Sealed};
use muster_proto::status::Failure;
pub use patch::Patch;
pub use route::Credential;
pub use scratch::{Branches, Remote, ScratchRepo, ScratchRepos};
pub use snapshot::{Checkout, Snapshot};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The repository's or the change's own fault.
    #[error("{}", .0.detail)]
    Task(Failure),
    #[error("git {verb} failed: {stderr}")]
    Git { verb: String, stderr: String },
    /// This machine's fault: no git, or a broken disk.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Error {
    /// Makes git's refusal the task's failure.
    fn because(self, reason: muster_proto::status::Reason) -> Self {
        match self {
            Self::Git { stderr, .. } => Self::Task(Failure::new(reason, stderr)),
            other => other,
        }
    }
}
