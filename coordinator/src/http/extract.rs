//! What handlers take from a request. Refusals are in the API's own shape.

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Request},
    http::{StatusCode, request::Parts},
    middleware::Next,
    response::Response,
};
use muster_proto::{api::IDEMPOTENCY_KEY, ids::digest};
use ring::digest::SHA256;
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
        let key = parts.extensions.get::<OrderKey>().map(|key| digest(&(&name, &key.0)));
        Ok(Self { name, key })
    }
}

#[derive(Clone)]
struct OrderKey(String);

/// Binds an `Idempotency-Key` to the path, the query and the body, so that another order under it is not dropped.
pub async fn bind_key(request: Request, next: Next) -> Result<Response, Failure> {
    let Some(key) = request.headers().get(IDEMPOTENCY_KEY).cloned() else { return Ok(next.run(request).await) };
    let (mut parts, body) = request.into_parts();
    let body = Bytes::from_request(Request::from_parts(parts.clone(), body), &()).await;
    let body = body.map_err(|refusal| Failure::new(refusal.status(), refusal.body_text()))?;
    let content = ring::digest::digest(&SHA256, &body);
    parts.extensions.insert(OrderKey(digest(&(key.as_bytes(), parts.uri.to_string(), content.as_ref()))));
    Ok(next.run(Request::from_parts(parts, body.into())).await)
}
