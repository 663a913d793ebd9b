//! Local mode. The first command on a state folder hosts NATS, a coordinator and perhaps a worker;
//! others attach to it.
//!
//! Three files are locked: `lock` by the host and its NATS, `wanted` by commands that wait for a host with a worker, and
//! `pages.json` by those that want the next host at the same address.

mod disk;

use std::{
    fs::{self, File, TryLockError},
    io::Write,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow};
use muster_bus::Bus;
use muster_coordinator::{Mode, Settings};
use muster_proto::config::{Config, Nats};
use muster_worker::Worker;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use tokio::{net::TcpListener, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::{api::Api, args::Pools, nats, output::note};

const ADDRESS: &str = "address.json";
const WANTED: &str = "wanted";
const KEPT_ADDRESS: &str = "pages.json";
const NATS_STOPPED: &str = "the private NATS stopped; its log is nats/server.log in the state folder";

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
    bus: Bus,
    folder: PathBuf,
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
    let (lock, wanted) = (lock_file(&folder.join("lock"))?, lock_file(&folder.join(WANTED))?);
    if pools.is_some() {
        wanted.lock_shared()?;
    }
    let (began, mut said) = (Instant::now(), false);
    loop {
        if pools.is_some() || !is_locked(&folder.join(WANTED)) {
            match lock.try_lock() {
                Ok(()) => return Host::start(config, pools, lock).await,
                Err(TryLockError::Error(error)) => return Err(error.into()),
                Err(TryLockError::WouldBlock) => {}
            }
            if let Some(address) = Address::read(&folder.join(ADDRESS)) {
                if address.has_worker || pools.is_none() {
                    return Ok((Api::new(&address.url, address.token.into(), true)?, None));
                }
                if began.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut said, true) {
                    note(format!(
                        "Waiting for the command that is using {} to exit: it has no worker.",
                        folder.display()
                    ));
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Resolves when a command waits for a host with a worker.
pub async fn worker_wanted(config: &Config) {
    while !is_locked(&config.state_dir.join(WANTED)) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

/// While the file is open, each new host takes this port and token, so that a page in a browser stays live.
pub fn keep_address(config: &Config, api: &Api) -> Result<File> {
    let (path, (url, token)) = (config.state_dir.join(KEPT_ADDRESS), api.address());
    Address { url: url.into(), token: token.expose_secret().into(), has_worker: false }.write(&path)?;
    let file = File::open(path)?;
    file.lock_shared()?;
    Ok(file)
}

fn lock_file(path: &Path) -> std::io::Result<File> {
    File::options().create(true).append(true).open(path)
}

/// Whether a command holds a shared lock on it. Another that only looks, as this does, holds an exclusive one.
fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| file.try_lock().is_err() && file.try_lock_shared().is_ok())
}

impl Address {
    fn read(path: &Path) -> Option<Self> {
        serde_json::from_slice(&fs::read(path).ok()?).ok()
    }

    fn write(&self, path: &Path) -> Result<()> {
        Ok(write_private(path, &serde_json::to_vec(self)?)?)
    }
}

async fn listen(config: &Config) -> Result<(TcpListener, SecretString)> {
    let path = config.state_dir.join(KEPT_ADDRESS);
    if let Some(kept) = Address::read(&path).filter(|_| is_locked(&path))
        && let Ok(listener) = TcpListener::bind(kept.url.trim_start_matches("http://")).await
    {
        return Ok((listener, kept.token.into()));
    }
    Ok((TcpListener::bind("127.0.0.1:0").await?, random_token()?))
}

impl Host {
    async fn start(config: &Config, pools: Option<Pools>, lock: File) -> Result<(Api, Option<Self>)> {
        let folder = config.state_dir.clone();
        let _ = fs::remove_file(folder.join(ADDRESS));
        disk::make_room(&folder, pools.is_some())?;
        let nats_token = random_token()?;
        let worker = async {
            let Some(pools) = pools else { return Ok(None) };
            anyhow::Ok(Some(Worker::new(pools.options(config.clone(), true)).await?))
        };
        let (worker, nats) = tokio::try_join!(worker, nats::Server::start(config, &nats_token, &lock))?;
        let bus = Bus::connect(&nats.url, &Nats::default(), Some(nats_token)).await?.private();
        let (listener, token) = listen(config).await?;
        let url = format!("http://{}", listener.local_addr()?);

        let settings = Settings { config: config.clone(), mode: Mode::Local };
        let coordinator =
            Service::spawn(|stop| muster_coordinator::serve(bus.clone(), settings, token.clone(), listener, stop));
        let worker = worker.map(|worker| Service::spawn(|stop| worker.serve(bus.clone(), stop)));
        let address =
            Address { url: url.clone(), token: token.expose_secret().to_owned(), has_worker: worker.is_some() };
        address.write(&folder.join(ADDRESS))?;
        Ok((Api::new(&url, token, true)?, Some(Self { nats, coordinator, worker, bus, folder, _lock: lock })))
    }

    /// Resolves only if a part fails. After that, the host is to be abandoned and not stopped.
    pub async fn failure(&mut self) -> anyhow::Error {
        let worker = async {
            match &mut self.worker {
                Some(worker) => (&mut worker.task).await,
                None => std::future::pending().await,
            }
        };
        let ended = tokio::select! {
            () = self.nats.exited() => return anyhow!(NATS_STOPPED),
            () = self.bus.full() => return disk::full(&self.folder),
            ended = &mut self.coordinator.task => ended,
            ended = worker => ended,
        };
        ended.unwrap_or_else(|panic| Err(panic.into())).err().unwrap_or_else(|| anyhow!("a service stopped"))
    }

    /// Lets the runs reach their checkpoints, and the coordinator store them.
    pub async fn stop(mut self) -> Result<()> {
        let _ = fs::remove_file(self.folder.join(ADDRESS));
        let drain = async {
            for service in self.worker.iter_mut().chain([&mut self.coordinator]) {
                service.stop.cancel();
                (&mut service.task).await??;
            }
            Ok(())
        };
        let drained = tokio::select! {
            drained = drain => drained,
            () = self.nats.exited() => Err(anyhow!(NATS_STOPPED)),
            () = self.bus.full() => Err(disk::full(&self.folder)),
        };
        self.abandon().await;
        drained
    }

    /// Ends the services wherever they are.
    pub async fn abandon(self) {
        let _ = fs::remove_file(self.folder.join(ADDRESS));
        self.worker.iter().chain([&self.coordinator]).for_each(|service| service.task.abort());
        self.nats.stop().await;
        disk::keep_reserve(&self.folder);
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
