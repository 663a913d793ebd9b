//! Gives a command a coordinator: the one that `--server` names, or the state folder's own.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use muster_proto::config::{Config, secret};

use crate::{
    api::{Api, Gone},
    args::{Global, Pools},
    input, local,
};

pub enum Session {
    Remote(Api),
    Local(Box<Config>),
}

impl Session {
    /// For a command that calls no model.
    pub fn plain(global: &Global) -> Result<Self> {
        match &global.server {
            Some(servers) => remote(servers).map(Self::Remote),
            None => Ok(Self::Local(input::config::plain(global)?.into())),
        }
    }

    /// In local mode, `models` are added to the config.
    pub async fn with_models(global: &Global, models: &[String]) -> Result<Self> {
        match &global.server {
            Some(servers) => remote(servers).map(Self::Remote),
            None => Ok(Self::Local(input::config::with_models(global, models).await?.into())),
        }
    }

    /// For a command about campaigns that have run, so that it makes no store in a wrong folder.
    pub fn existing(global: &Global) -> Result<Self> {
        let session = Self::plain(global)?;
        if let Self::Local(config) = &session {
            let folder = config.state_dir.display();
            ensure!(
                config.state_dir.join("nats").exists(),
                "no campaign has run in {folder}: change folder, or pass --config or --server"
            );
        }
        Ok(session)
    }

    /// The coordinator that goes on with the work after this command has exited.
    pub fn detached(&self) -> Result<&Api> {
        match self {
            Self::Remote(api) => Ok(api),
            Self::Local(_) => bail!("--detach needs --server: without one, the work ends with this command"),
        }
    }

    /// `pools` is set for a command that runs tasks. If the command that hosts the state folder exits first, this one
    /// takes its place and begins again.
    pub async fn run<T>(&self, pools: Option<Pools>, command: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
        let config = match self {
            Self::Remote(api) => return command(api).await,
            Self::Local(config) => config,
        };
        loop {
            let (api, host) = local::open(config, pools).await?;
            let Some(mut host) = host else {
                match command(&api).await {
                    Err(error) if error.is::<Gone>() => tokio::time::sleep(Duration::from_millis(20)).await,
                    ended => return ended,
                }
                continue;
            };
            let attend = async {
                let ended = command(&api).await;
                if pools.is_some() && api.get("/v1/watched", &()).await.unwrap_or(false) {
                    // A page asks once a second, and should be left showing how it ended.
                    tokio::time::sleep(Duration::from_secs(2)).await;
                }
                ended
            };
            let ended = tokio::select! {
                biased;
                error = host.failure() => Err(error),
                ended = attend => Ok(ended),
            };
            return match ended {
                Ok(ended) => host.stop().await.and(ended),
                Err(error) => {
                    host.abandon().await;
                    Err(error)
                }
            };
        }
    }

    /// For a command that starts no work, and stays for as long as a person likes. It makes way for a command that
    /// needs a worker, attaches to that, and begins again.
    pub async fn linger<T>(&self, command: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
        let config = match self {
            Self::Remote(api) => return command(api).await,
            Self::Local(config) => config,
        };
        let until_wanted = async |api: &Api| {
            tokio::select! {
                ended = command(api) => ended.map(Some),
                () = local::worker_wanted(config) => Ok(None),
            }
        };
        loop {
            if let Some(ended) = self.run(None, &until_wanted).await? {
                return Ok(ended);
            }
        }
    }
}

/// Runs a command that starts no work, on campaigns that have run.
pub async fn connect<T>(global: &Global, command: impl AsyncFn(&Api) -> Result<T>) -> Result<T> {
    Session::existing(global)?.run(None, command).await
}

pub fn remote(servers: &str) -> Result<Api> {
    let token = secret("MUSTER_TOKEN").context("--server needs the coordinator's token")?;
    Api::new(servers, token, false)
}
