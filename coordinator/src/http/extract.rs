//! Axum's extractors, with their refusals in the API's own shape.

use axum::{
    extract::{FromRequest, FromRequestParts, Request},
    http::request::Parts,
};
use serde::de::DeserializeOwned;

use super::Failure;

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
