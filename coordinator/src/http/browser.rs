//! What a browser needs before it has signed in: the style, the script, the cookie, and errors as pages.

use axum::{
    Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderMap, HeaderValue, StatusCode, header},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
    routing::{get, post},
};
use jiff::Timestamp;
use minijinja::context;
use muster_proto::api::Problem;
use serde::Deserialize;

use super::{App, Failure, auth, extract::Form};
use crate::pages::{self, render};

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

pub fn routes() -> Router<App> {
    let asset = |media_type: &'static str, text: &'static str| {
        get(move || async move { ([(header::CONTENT_TYPE, media_type)], text) })
    };
    Router::new()
        .route("/assets/style.css", asset("text/css; charset=utf-8", pages::STYLE))
        .route("/assets/app.js", asset("text/javascript; charset=utf-8", include_str!("../../pages/app.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("../../pages/icon.svg")))
        .route("/sign-in", post(sign_in).get(|| async { Redirect::to("/") }))
        .route("/sign-out", post(sign_out))
        .layer(DefaultBodyLimit::max(16 << 10))
}

pub async fn dress(request: Request, next: Next) -> Response {
    let here = request.uri().path_and_query().filter(|_| request.method().is_safe()).map(ToString::to_string);
    let wants_page = !request.uri().path().starts_with("/v1/")
        && auth::value(request.headers(), "accept").is_some_and(|types| types.contains("text/html"));
    let mut response = next.run(request).await;
    if let Some(problem) = response.extensions().get::<Problem>().filter(|_| wants_page) {
        let page = match response.status() {
            StatusCode::UNAUTHORIZED => render("sign_in.html", context! { next => here }),
            status => render("error.html", context! { problem, title => status.canonical_reason() }),
        };
        let cookie = response.headers_mut().remove(header::SET_COOKIE).map(|cookie| [(header::SET_COOKIE, cookie)]);
        response = (response.status(), cookie, page.map(Html).map_err(Failure::from)).into_response();
    }
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

#[derive(Deserialize)]
struct SignIn {
    token: String,
    #[serde(default)]
    next: String,
}

async fn sign_in(State(app): State<App>, headers: HeaderMap, Form(form): Form<SignIn>) -> Result<Response, Failure> {
    auth::from_own_page(&headers)?;
    let Some(session) = app.tokens.open_session(&form.token, Timestamp::now()) else {
        let page = render("sign_in.html", context! { next => form.next, wrong => true })?;
        return Ok((StatusCode::UNAUTHORIZED, Html(page)).into_response());
    };
    Ok(([(header::SET_COOKIE, auth::set_cookie(&headers, Some(session)))], back_to(&form.next)).into_response())
}

async fn sign_out(State(app): State<App>, headers: HeaderMap) -> Result<impl IntoResponse, Failure> {
    auth::from_own_page(&headers)?;
    let stored = match app.tokens.session_in(&headers) {
        Some(session) => app.coordinator.ask(move |core| core.sign_out(session.id, session.end)).await,
        None => Ok(()),
    };
    // This browser loses its cookie even if copies of it could not be ended.
    let answer = stored.map(|()| Redirect::to("/")).map_err(Failure::from);
    Ok(([(header::SET_COOKIE, auth::set_cookie(&headers, None))], answer))
}

/// Never to another site, which is what a browser takes `//host` and `/\host` for.
pub fn back_to(path: &str) -> Redirect {
    let is_plain = path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'\\');
    Redirect::to(if is_plain && path.starts_with('/') && !path.starts_with("//") { path } else { "/" })
}
