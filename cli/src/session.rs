//! Gives a command a coordinator: the one that `--server` names, or the state folder's own.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use muster_proto::config::{Config, secret};

use crate::{
    api::{Api, Gone},
    args::{Global, Pools},
    input, local,
};

/// For a command that starts no work.
pub async fn connect<T>(global: &Global, command: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
    match used_config(global)? {
        Some(config) => hosted(&config, None, command).await,
        None => command(&remote(global)?).await,
    }
}

/// For one that starts no work, and stays for as long as a person likes.
pub async fn linger<T>(global: &Global, command: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
    match used_config(global)? {
        Some(config) => linger_at(&config, command).await,
        None => command(&remote(global)?).await,
    }
}

/// It makes way for a command that needs a worker, attaches to that, and begins again.
pub async fn linger_at<T>(config: &Config, command: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
    loop {
        let until_wanted = async |api: &Api| {
            tokio::select! {
                ended = command(api) => ended.map(Some),
                () = local::worker_wanted(config) => Ok(None),
            }
        };
        if let Some(ended) = hosted(config, None, until_wanted).await? {
            return Ok(ended);
        }
    }
}

/// In local mode, the config of a state folder that has a store.
fn used_config(global: &Global) -> Result<Option<Config>> {
    if global.server.is_some() {
        return Ok(None);
    }
    let config = input::config::plain(global)?;
    let folder = config.state_dir.display();
    ensure!(
        config.state_dir.join("nats").exists(),
        "no campaign has run in {folder}: change folder, or pass --config or --server"
    );
    Ok(Some(config))
}

pub fn remote(global: &Global) -> Result<Api> {
    let token = secret("MUSTER_TOKEN").context("--server needs the coordinator's token")?;
    Api::new(global.server.as_deref().unwrap_or_default(), token, false)
}

/// If the command that hosts the state folder exits first, this one takes its place and begins again.
pub async fn hosted<T>(config: &Config, pools: Option<Pools>, command: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
    loop {
        let (api, host) = local::open(config, pools).await?;
        let Some(mut host) = host else {
            match command(&api).await {
                Err(error) if error.is::<Gone>() => tokio::time::sleep(Duration::from_millis(20)).await,
                ended => return ended,
            }
            continue;
        };
        let ended = tokio::select! {
            biased;
            error = host.failure() => return Err(error),
            ended = command(&api) => ended,
        };
        if pools.is_some() && api.get("/v1/watched", &()).await.unwrap_or(false) {
            // A page asks once a second, and should be left showing how it ended.
            tokio::time::sleep(Duration::from_secs(2)).await;
        }
        host.stop().await?;
        return ended;
    }
}
