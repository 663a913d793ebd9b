//! The trusted side of git: fetching, caching, and making patches from untrusted bytes.
//!
//! Only a fetch reads the user's git configuration, for its credentials. All else runs in a bare
//! repository of Muster's own with no configuration, so no hook, filter or driver can be named.

mod apply;
mod cache;
mod command;
mod patch;
mod route;
mod snapshot;

pub use apply::{Applied, apply_to_checkout};
pub use cache::Cache;
pub use command::version;
use muster_proto::status::Failure;
pub use patch::Patch;
pub use route::Credential;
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
