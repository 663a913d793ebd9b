//! Local mode. The first command on a state folder hosts NATS, a coordinator and perhaps a worker;
//! others attach to it.

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use muster_coordinator::{Mode, Settings};
use muster_proto::{
    bus::Bus,
    config::{Config, Nats},
};
use muster_worker::Worker;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::{net::TcpListener, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::{api::Api, args::Pools, nats};

#[derive(Serialize, Deserialize)]
struct Address {
    url: String,
    token: String,
    has_worker: bool,
}

pub struct Host {
    nats: nats::Server,
    coordinator: Service,
    worker: Option<Service>,
    address_file: PathBuf,
    _lock: File,
}

struct Service {
    stop: CancellationToken,
    task: JoinHandle<Result<()>>,
}

/// `pools` is set for a command that runs tasks.
pub async fn open(config: &Config, pools: Option<Pools>) -> Result<(Api, Option<Host>)> {
    let folder = &config.state_dir;
    make_state_dir(folder).with_context(|| format!("the state folder {} cannot be made", folder.display()))?;
    let lock = File::options().create(true).append(true).open(folder.join("lock"))?;
    let address_file = folder.join("address.json");
    loop {
        match lock.try_lock() {
            Ok(()) => return Host::start(config, pools, address_file, lock).await,
            Err(TryLockError::Error(error)) => return Err(error.into()),
            Err(TryLockError::WouldBlock) => {}
        }
        let address = fs::read(&address_file).ok().and_then(|bytes| serde_json::from_slice::<Address>(&bytes).ok());
        if let Some(address) = address.filter(|address| address.has_worker || pools.is_none()) {
            return Ok((Api::new(&address.url, address.token.into(), true)?, None));
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

impl Host {
    async fn start(
        config: &Config,
        pools: Option<Pools>,
        address_file: PathBuf,
        lock: File,
    ) -> Result<(Api, Option<Self>)> {
        let _ = fs::remove_file(&address_file);
        let (nats_token, token) = (random_token()?, random_token()?);
        let worker = async {
            let Some(pools) = pools else { return Ok(None) };
            anyhow::Ok(Some(Worker::new(pools.options(config.clone(), true)).await?))
        };
        let (worker, nats) = tokio::try_join!(worker, nats::Server::start(config, &nats_token))?;
        let bus = Bus::connect(&nats.url, &Nats::default(), Some(nats_token)).await?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}", listener.local_addr()?);

        let settings = Settings { config: config.clone(), mode: Mode::Local };
        let coordinator =
            Service::spawn(|stop| muster_coordinator::serve(bus.clone(), settings, token.clone(), listener, stop));
        let worker = worker.map(|worker| Service::spawn(|stop| worker.serve(bus, stop)));
        let address =
            Address { url: url.clone(), token: token.expose_secret().to_owned(), has_worker: worker.is_some() };
        write_private(&address_file, &serde_json::to_vec(&address)?)?;
        Ok((Api::new(&url, token, true)?, Some(Self { nats, coordinator, worker, address_file, _lock: lock })))
    }

    /// Resolves only if a part fails. After that, the host is to be dropped and not stopped.
    pub async fn failure(&mut self) -> anyhow::Error {
        let worker = async {
            match &mut self.worker {
                Some(worker) => (&mut worker.task).await,
                None => std::future::pending().await,
            }
        };
        let ended = tokio::select! {
            () = self.nats.exited() => return anyhow!("the private NATS stopped; its log is nats/server.log in the state folder"),
            ended = &mut self.coordinator.task => ended,
            ended = worker => ended,
        };
        ended.unwrap_or_else(|panic| Err(panic.into())).err().unwrap_or_else(|| anyhow!("a service stopped"))
    }

    pub async fn stop(self) -> Result<()> {
        let _ = fs::remove_file(&self.address_file);
        for service in self.worker.into_iter().chain([self.coordinator]) {
            service.stop.cancel();
            service.task.await??;
        }
        self.nats.stop().await;
        Ok(())
    }
}

impl Service {
    fn spawn<E, F>(serve: impl FnOnce(CancellationToken) -> F) -> Self
    where
        E: Into<anyhow::Error>,
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        let stop = CancellationToken::new();
        let served = serve(stop.clone());
        Self { stop, task: tokio::spawn(async { served.await.map_err(Into::into) }) }
    }
}

pub fn make_state_dir(folder: &Path) -> std::io::Result<()> {
    if !folder.exists() {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        fs::write(folder.join(".gitignore"), "*\n")?;
    }
    Ok(())
}

pub fn write_private(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?.write_all(bytes)
}

fn random_token() -> Result<SecretString> {
    let bytes: [u8; 24] =
        ring::rand::generate(&ring::rand::SystemRandom::new()).map_err(|_| anyhow!("no randomness"))?.expose();
    Ok(hex::encode(bytes).into())
}
