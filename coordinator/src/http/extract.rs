//! What handlers take from a request. Refusals are in the API's own shape.

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, request::Parts},
};
use muster_proto::{api::IDEMPOTENCY_KEY, ids::digest};
use serde::de::DeserializeOwned;

use super::{Failure, auth::Caller};

macro_rules! from_body {
    ($($name:ident: $inner:ident),*) => {$(
        pub struct $name<T>(pub T);

        impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for $name<T> {
            type Rejection = Failure;
            async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
                let body = axum::$inner::from_request(request, state).await;
                body.map(|body| Self(body.0)).map_err(|refusal| Failure::new(refusal.status(), refusal.body_text()))
            }
        }
    )*};
}

from_body!(Body: Json, Form: Form);

macro_rules! from_parts {
    ($($name:ident),*) => {$(
        pub struct $name<T>(pub T);

        impl<S: Send + Sync, T: DeserializeOwned + Send> FromRequestParts<S> for $name<T> {
            type Rejection = Failure;
            async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
                let value = axum::extract::$name::from_request_parts(parts, state).await;
                value.map(|value| Self(value.0)).map_err(|refusal| Failure::new(refusal.status(), refusal.body_text()))
            }
        }
    )*};
}

from_parts!(Path, Query);

/// Who gives an order, and what it is known by if it comes again.
pub struct Sender {
    pub name: String,
    pub key: Option<String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Sender {
    type Rejection = Failure;
    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let unknown = || Failure::new(StatusCode::UNAUTHORIZED, "the token is missing");
        let name = parts.extensions.get::<Caller>().ok_or_else(unknown)?.name.clone();
        let key = parts.headers.get(IDEMPOTENCY_KEY).map(|key| digest(&(&name, parts.uri.path(), key.as_bytes())));
        Ok(Self { name, key })
    }
}
