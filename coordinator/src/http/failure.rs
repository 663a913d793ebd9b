//! The status and the words of each way in which a request can fail.

use axum::{
    Extension, Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use muster_bus::{self as bus};
use muster_proto::{api::Problem, spec::Invalid};
use tokio::task::JoinError;

use crate::{core::Refusal, service::NotLeading};

pub struct Failure(StatusCode, pub Problem);

impl Failure {
    pub fn new(status: StatusCode, error: impl ToString) -> Self {
        Self(status, Problem { error: error.to_string(), key: None })
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        // A browser gets the same words as a page.
        (self.0, Extension(self.1.clone()), Json(self.1)).into_response()
    }
}

impl From<Invalid> for Failure {
    fn from(invalid: Invalid) -> Self {
        Self(StatusCode::UNPROCESSABLE_ENTITY, Problem { error: invalid.problem, key: Some(invalid.key) })
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(invalid) => invalid.into(),
            Refusal::NotFound(_) => Self::new(StatusCode::NOT_FOUND, refusal),
            Refusal::Conflict(_) => Self::new(StatusCode::CONFLICT, refusal),
        }
    }
}

impl From<NotLeading> for Failure {
    fn from(_: NotLeading) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "this coordinator is standing by, or cannot reach NATS")
    }
}

impl From<bus::Error> for Failure {
    fn from(error: bus::Error) -> Self {
        match error {
            bus::Error::Nats(_) => Self::new(StatusCode::SERVICE_UNAVAILABLE, error),
            bus::Error::Full => Self::new(StatusCode::INSUFFICIENT_STORAGE, error),
            _ => Self::new(StatusCode::CONFLICT, error),
        }
    }
}

impl From<minijinja::Error> for Failure {
    fn from(error: minijinja::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("the page cannot be made: {error}"))
    }
}

impl From<JoinError> for Failure {
    fn from(error: JoinError) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, format!("the answer cannot be made: {error}"))
    }
}
