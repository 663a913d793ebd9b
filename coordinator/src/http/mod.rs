//! The HTTP API and the pages. One table gives both the API's router and its OpenAPI document.

mod actions;
mod auth;
mod browser;
mod campaigns;
mod extract;
mod failure;
mod learning;
mod openapi;
mod pages;
mod publishing;
mod reviewing;

use std::{sync::Arc, time::Instant};

use axum::{
    Extension, Json, Router,
    extract::{DefaultBodyLimit, State},
    http::{HeaderName, StatusCode},
    middleware,
    routing::get,
};
use muster_bus::{self as bus, Bus};
use muster_proto::spec::LARGEST_REQUEST;
use secrecy::SecretString;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::watch;

use self::{extract::Sender, failure::Failure, openapi::Routes};
use crate::{
    Error, Settings,
    core::{Core, Refusal},
    metrics,
    review::PatchLoader,
    service::Handle,
};

type Answer<T> = Result<Json<T>, Failure>;
type Text = Result<([(HeaderName, &'static str); 1], Vec<u8>), Failure>;
type By = Extension<auth::Caller>;

#[derive(Clone)]
struct App {
    coordinator: Handle,
    bus: Bus,
    settings: Arc<Settings>,
    tokens: Arc<auth::Tokens>,
    patch_loader: Arc<PatchLoader>,
    /// When a page was last asked for.
    looked_at: watch::Sender<Option<Instant>>,
}

impl App {
    async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Core) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Failure> {
        tokio::select! {
            biased;
            () = self.bus.full() => Err(bus::Error::Full.into()),
            answer = self.coordinator.ask(job) => Ok(answer??),
        }
    }

    async fn answer<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Core) -> Result<T, Refusal> + Send + 'static,
    ) -> Answer<T> {
        self.ask(job).await.map(Json)
    }

    /// `order` gets the sender's name.
    async fn once<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        Sender { name, key }: Sender,
        order: impl FnOnce(&mut Core, &str) -> Result<T, Refusal> + Send + 'static,
    ) -> Answer<T> {
        self.answer(move |core| core.once(key, |core| order(core, &name))).await
    }
}

pub fn router(coordinator: Handle, bus: Bus, settings: Arc<Settings>, token: SecretString) -> Result<Router, Error> {
    let mut api = Routes::default();
    campaigns::routes(&mut api);
    reviewing::routes(&mut api);
    publishing::routes(&mut api);
    learning::routes(&mut api);

    let (router, document) = api.finish();
    let tokens = Arc::new(auth::Tokens::new(token, &settings.config)?);
    let patch_loader = Arc::new(PatchLoader::new(bus.clone()));
    let app = App { coordinator, bus, settings, tokens, patch_loader, looked_at: watch::Sender::default() };
    Ok(router
        .route_layer(middleware::from_fn(extract::bind_key))
        .route_layer(middleware::from_fn_with_state(app.clone(), auth::check))
        .merge(pages::routes().route_layer(middleware::from_fn_with_state(app.clone(), auth::check_page)))
        .merge(browser::routes())
        .route("/openapi.json", get(|| async { Json(document) }))
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape))
        .fallback(|| async { Failure::new(StatusCode::NOT_FOUND, "there is no such path; see /openapi.json") })
        .layer(DefaultBodyLimit::max(LARGEST_REQUEST))
        .layer(middleware::from_fn(browser::dress))
        .with_state(app))
}

async fn ready(State(app): State<App>) -> Result<&'static str, Failure> {
    app.ask(|_| Ok("ok\n")).await
}

/// A standby has only its process's own metrics.
async fn scrape(State(app): State<App>) -> Result<String, Failure> {
    let failed = |error| Failure::new(StatusCode::INTERNAL_SERVER_ERROR, error);
    let mut families = app.ask(|core| Ok(metrics::gather(core))).await.unwrap_or(Ok(Vec::new())).map_err(failed)?;
    families.extend(prometheus::gather());
    prometheus::TextEncoder::new().encode_to_string(&families).map_err(failed)
}
