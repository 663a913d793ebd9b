//! Bearer tokens, each with a name for the campaign's history.

use std::{collections::HashMap, sync::Arc};

use axum::{
    extract::{Request, State},
    http::{StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use muster_proto::{
    config::{Config, Unset, secret},
    ids::digest,
    spec::LARGEST_REQUEST,
};
use secrecy::{ExposeSecret, SecretString};

use super::Failure;

#[derive(Clone)]
pub struct Caller {
    pub name: String,
    read_only: bool,
}

/// By digest, so that the time of a lookup tells nothing of a token.
pub struct Tokens(HashMap<String, Caller>);

impl Tokens {
    pub fn new(admin: SecretString, config: &Config) -> Result<Self, Unset> {
        let mut tokens =
            HashMap::from([(digest(&admin.expose_secret()), Caller { name: "admin".into(), read_only: false })]);
        for (name, token) in &config.tokens {
            let caller = Caller { name: name.clone(), read_only: token.read_only };
            tokens.insert(digest(&secret(&token.token_env)?.expose_secret()), caller);
        }
        Ok(Self(tokens))
    }
}

pub async fn check(State(tokens): State<Arc<Tokens>>, mut request: Request, next: Next) -> Response {
    let headers = request.headers();
    let value = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let bearer = value(header::AUTHORIZATION).and_then(|value| value.split_once(' '));
    let token = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
    let Some(caller) = token.and_then(|token| tokens.0.get(&digest(&token))) else {
        let failure = Failure::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong: set MUSTER_TOKEN");
        return ([(header::WWW_AUTHENTICATE, "Bearer")], failure).into_response();
    };
    if caller.read_only && !request.method().is_safe() {
        return Failure::new(StatusCode::FORBIDDEN, format!("the token `{}` is read-only", caller.name))
            .into_response();
    }
    if value(header::CONTENT_LENGTH).and_then(|length| length.parse().ok()) > Some(LARGEST_REQUEST) {
        return Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "a request is at most 64 MiB").into_response();
    }
    request.extensions_mut().insert(caller.clone());
    next.run(request).await
}
