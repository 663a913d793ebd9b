//! Who is calling: a token, each with a name for the campaign's history, or a cookie that one was exchanged for.

use std::{collections::HashMap, time::Instant};

use axum::{
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use cookie::{Cookie, SameSite};
use jiff::Timestamp;
use muster_proto::{
    config::{Config, secret},
    ids::{digest, unique},
    spec::{Invalid, LARGEST_REQUEST},
};
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;

use super::{App, Failure};
use crate::Error;

const SESSION_SECONDS: i64 = 12 * 3600;

#[derive(Clone, Serialize)]
pub struct Caller {
    pub name: String,
    read_only: bool,
}

pub struct Session {
    caller: Caller,
    pub id: String,
    pub end: Timestamp,
}

/// By digest, so that the time of a lookup tells nothing of a token.
pub struct Tokens(HashMap<String, Caller>);

impl Tokens {
    pub fn new(admin: SecretString, config: &Config) -> Result<Self, Error> {
        let mut tokens =
            HashMap::from([(digest(&admin.expose_secret()), Caller { name: "admin".into(), read_only: false })]);
        for (name, token) in &config.tokens {
            let caller = Caller { name: name.clone(), read_only: token.read_only };
            if let Some(other) = tokens.insert(digest(&secret(&token.token_env)?.expose_secret()), caller) {
                let problem = format!("has the same value as the token `{}`: give each its own", other.name);
                return Err(Invalid::new(format!("tokens.{name}"), problem).into());
            }
        }
        Ok(Self(tokens))
    }

    fn bearer(&self, headers: &HeaderMap) -> Option<&Caller> {
        let (scheme, token) = value(headers, "authorization")?.split_once(' ')?;
        self.0.get(&digest(&token.trim())).filter(|_| scheme.eq_ignore_ascii_case("bearer"))
    }

    /// The cookie's value is the session's end and id, signed with the token. So it outlives a coordinator, and ends
    /// when the token is changed.
    pub fn open_session(&self, token: &str, now: Timestamp) -> Option<String> {
        let (key, _) = self.0.get_key_value(&digest(&token.trim()))?;
        let signed = format!("{}.{}", now.as_second() + SESSION_SECONDS, unique());
        Some(format!("{signed}.{}", hex::encode(hmac::sign(&signing_key(key), signed.as_bytes()))))
    }

    fn session(&self, cookie: &str, now: Timestamp) -> Option<Session> {
        let (signed, signature) = cookie.rsplit_once('.')?;
        let (end, id) = signed.split_once('.')?;
        let end = Timestamp::from_second(end.parse().ok()?).ok().filter(|end| *end > now)?;
        let signature = hex::decode(signature).ok()?;
        let has_signed = |key: &str| hmac::verify(&signing_key(key), signed.as_bytes(), &signature).is_ok();
        let (_, caller) = self.0.iter().find(|(key, _)| has_signed(key))?;
        Some(Session { caller: caller.clone(), id: id.to_owned(), end })
    }

    /// Only the coordinator knows whether it has been signed out.
    pub fn session_in(&self, headers: &HeaderMap) -> Option<Session> {
        let lists = headers.get_all(header::COOKIE).iter().map(|list| String::from_utf8_lossy(list.as_bytes()));
        let mut ours = lists.flat_map(Cookie::split_parse).flatten().filter(|it| it.name() == cookie_name(headers));
        ours.find_map(|cookie| self.session(cookie.value(), Timestamp::now()))
    }
}

fn signing_key(digest: &str) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, digest.as_bytes())
}

pub fn value<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// A host's ports share their cookies, and each state folder has a port and a token of its own.
fn cookie_name(headers: &HeaderMap) -> String {
    let port = value(headers, "host").and_then(|host| host.rsplit_once(':')?.1.parse::<u16>().ok());
    port.map_or("muster".into(), |port| format!("muster-{port}"))
}

/// The `Set-Cookie` that begins a session, or ends it.
pub fn set_cookie(headers: &HeaderMap, session: Option<String>) -> String {
    Cookie::build((cookie_name(headers), session.clone().unwrap_or_default()))
        .max_age(cookie::time::Duration::seconds(session.map_or(0, |_| SESSION_SECONDS)))
        .path("/")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(value(headers, "origin").is_some_and(|origin| origin.starts_with("https://")))
        .to_string()
}

/// `SameSite` alone would trust another port of this host, and its sibling domains.
pub fn from_own_page(headers: &HeaderMap) -> Result<(), Failure> {
    let origin = value(headers, "origin").and_then(|origin| Some(origin.split_once("://")?.1));
    let same = match value(headers, "sec-fetch-site") {
        Some(site) => site == "same-origin",
        None => origin.is_some() && origin == value(headers, "host"),
    };
    if same { Ok(()) } else { Err(Failure::new(StatusCode::FORBIDDEN, "the request came from another site")) }
}

/// The API takes no cookie, so no page elsewhere can reach it through a person's browser.
pub async fn check(State(app): State<App>, request: Request, next: Next) -> Result<Response, Failure> {
    let caller = app.tokens.bearer(request.headers()).cloned();
    admit(caller, request, next).await
}

pub async fn check_page(State(app): State<App>, request: Request, next: Next) -> Result<Response, Failure> {
    let headers = request.headers();
    let mut caller = app.tokens.bearer(headers).cloned();
    if caller.is_none()
        && let Some(Session { caller: holder, id, .. }) = app.tokens.session_in(headers)
        && !app.coordinator.ask(move |core| core.is_signed_out(&id)).await?
    {
        if !request.method().is_safe() {
            from_own_page(headers)?;
        }
        caller = Some(holder);
    }
    if caller.is_some() {
        app.looked_at.send_replace(Some(Instant::now()));
    }
    admit(caller, request, next).await
}

async fn admit(caller: Option<Caller>, mut request: Request, next: Next) -> Result<Response, Failure> {
    let Some(caller) = caller else {
        let failure = Failure::new(StatusCode::UNAUTHORIZED, "the token is missing or wrong: set MUSTER_TOKEN");
        return Ok(([(header::WWW_AUTHENTICATE, "Bearer")], failure).into_response());
    };
    if caller.read_only && !request.method().is_safe() {
        let problem = format!("the token `{}` is read-only", caller.name);
        return Err(Failure::new(StatusCode::FORBIDDEN, problem));
    }
    if value(request.headers(), "content-length").and_then(|length| length.parse().ok()) > Some(LARGEST_REQUEST) {
        return Err(Failure::new(StatusCode::PAYLOAD_TOO_LARGE, "a request is at most 64 MiB"));
    }
    request.extensions_mut().insert(caller);
    Ok(next.run(request).await)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_with_its_time_and_with_its_token() {
        let [tokens, changed] = ["one", "two"].map(|token| Tokens::new(token.into(), &Config::default()).unwrap());
        let at = |second| Timestamp::from_second(second).unwrap();
        let session = tokens.open_session("one", at(0)).unwrap();
        let holds = |tokens: &Tokens, session: &str, second| tokens.session(session, at(second)).is_some();
        assert_eq!(
            [SESSION_SECONDS - 1, SESSION_SECONDS].map(|second| holds(&tokens, &session, second)),
            [true, false]
        );
        assert_eq!([holds(&changed, &session, 0), holds(&tokens, &format!("9{session}"), 0)], [false, false]);
        assert_eq!(tokens.open_session("two", at(0)), None);
    }
}
