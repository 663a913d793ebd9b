//! `muster coordinator` and `muster worker`.

use anyhow::{Context, Result};
use muster_bus::Bus;
use muster_coordinator::{Mode, Settings};
use muster_proto::config::{Config, secret};
use muster_worker::Worker;
use tokio::net::TcpListener;

use crate::{
    Exit,
    args::{Global, Pools},
    input, signals,
};

pub async fn coordinator(global: &Global, nats: &str, listen: &str) -> Result<Exit> {
    let token = secret("MUSTER_TOKEN").context("a coordinator does not start without a token")?;
    let config = input::config::with_models(global, &[]).await?;
    let listener = bind(listen).await?;
    let bus = connect(nats, &config).await?;
    muster_coordinator::serve(bus, Settings { config, mode: Mode::Shared }, token, listener, signals::stop_token()?)
        .await?;
    Ok(Exit::Good)
}

pub async fn worker(global: &Global, nats: &str, pools: Pools, listen: Option<String>) -> Result<Exit> {
    let config = input::config::with_models(global, &[]).await?;
    let bus = connect(nats, &config).await?;
    let worker = Worker::new(pools.options(config, false)).await?;
    if let Some(listen) = listen {
        tokio::spawn(muster_worker::serve_metrics(bind(&listen).await?));
    }
    worker.serve(bus, signals::stop_token()?).await?;
    Ok(Exit::Good)
}

async fn bind(address: &str) -> Result<TcpListener> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!("listening on {}", listener.local_addr()?);
    Ok(listener)
}

async fn connect(nats: &str, config: &Config) -> Result<Bus> {
    Bus::connect(nats, &config.nats, None)
        .await
        .context("cannot use NATS; check --nats, `[nats]` in the config, and that JetStream is on")
}
