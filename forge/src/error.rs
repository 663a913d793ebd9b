//! Why a call to a forge, or a push to it, failed.

use std::time::Duration;

use muster_proto::status::Reason;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ForgeError {
    #[error("the forge's rate limit holds for another {} s", .0.as_secs())]
    Limited(Duration),
    /// Nothing will work until the operator mends the token.
    #[error("{0}")]
    Token(String),
    /// Worth another attempt.
    #[error("{0}")]
    Transient(String),
    /// With the HTTP status.
    #[error("{1}")]
    Refused(u16, String),
    #[error("{0}")]
    Permanent(String),
}

pub(crate) type Result<T> = std::result::Result<T, ForgeError>;

impl From<muster_git::Error> for ForgeError {
    fn from(error: muster_git::Error) -> Self {
        match &error {
            muster_git::Error::Task(failure) if failure.reason == Reason::FetchFailed => {
                Self::Transient(error.to_string())
            }
            muster_git::Error::Io(_) => Self::Transient(error.to_string()),
            _ => Self::Permanent(error.to_string()),
        }
    }
}

/// Turns a refusal with one of these statuses into `None`.
pub(crate) fn unless<T>(statuses: &[u16], result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(ForgeError::Refused(status, _)) if statuses.contains(&status) => Ok(None),
        other => other.map(Some),
    }
}
