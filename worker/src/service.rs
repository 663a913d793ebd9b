//! The worker's life: a task for each free slot, a heartbeat, and a drain at the end.

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_nats::jetstream::{AckKind, Message, consumer::PullConsumer};
use futures::{StreamExt, future::BoxFuture};
use muster_bus::{self as bus, ACK_WAIT, Bus};
use muster_git::{Cache, Credential};
use muster_proto::{
    config::{Config, Unset, secret},
    ids::unique,
    message::{self, Assignment, Claim, Claimed, GetWork, Heartbeat, Leave, Queued, RunLease},
    sandbox::Sandbox,
    spec::Invalid,
    status::{Cause, Pause},
    task_spec::TaskSpec,
};
use tokio::{
    sync::{Mutex, Semaphore, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tracing::Instrument;

use crate::{
    Engine, Gateway, SandboxError, egress::Pass, metrics, model::Client, run::Run, sandbox::Scanners, tools::mcp,
};

/// How long a worker waits for a registry that is busy or out of reach, before it pauses the campaign.
const PULL_PATIENCE: Duration = Duration::from_secs(1800);
/// How long a draining worker waits for a coordinator that does not answer.
const DRAIN_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Bus(#[from] bus::Error),
    #[error(transparent)]
    Docker(#[from] SandboxError),
    #[error(transparent)]
    Git(#[from] muster_git::Error),
    #[error(transparent)]
    Unset(#[from] Unset),
    #[error(transparent)]
    Config(#[from] Invalid),
    #[error("the MCP server {0} cannot be used: {1}")]
    Mcp(String, String),
    #[error("the cache folder {0} cannot be used: {1}")]
    Cache(PathBuf, std::io::Error),
}

pub struct Options {
    pub config: Config,
    /// What the Docker host's memory and CPUs suggest, unless set.
    pub slots: Option<usize>,
    /// Commands at once. Four for each CPU of the Docker host, unless set.
    pub commands: Option<usize>,
    /// Whether a forge's `token_env` may stand in for its `read_token_env`.
    pub local: bool,
}

pub struct Worker {
    pub(crate) id: String,
    pub(crate) engine: Engine,
    pub(crate) cache: Cache,
    pub(crate) scanners: Scanners,
    pub(crate) gateway: Arc<Gateway>,
    /// A model whose key is missing keeps the reason, for the campaign that wants it.
    pub(crate) models: BTreeMap<String, Result<Client, String>>,
    pub(crate) mcp: BTreeMap<String, mcp::Server>,
    pub(crate) commands: Semaphore,
    slots: usize,
    cache_size: u64,
    fault: watch::Sender<Option<String>>,
    /// Whether the last heartbeat was answered.
    has_coordinator: AtomicBool,
    runs: watch::Sender<BTreeMap<RunLease, Arc<Control>>>,
    works: Mutex<HashMap<String, Arc<TaskSpec>>>,
}

/// How the service and a run reach each other.
#[derive(Default)]
pub struct Control {
    pub abandon: CancellationToken,
    pub hand_back: CancellationToken,
    pub verifying: AtomicBool,
    /// Has a token while a call is out, to a model or to a tool with an outside effect.
    pub calls_out: TaskTracker,
    /// Of commands whose connections are not yet in the log.
    pub passes: Mutex<Vec<Arc<Pass>>>,
}

impl Worker {
    /// Fails if Docker, git or the disk cannot be used.
    pub async fn new(Options { config, slots, commands, local }: Options) -> Result<Self, Error> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let id = format!("{host}-{}", unique()[20..].to_lowercase());
        let (engine, git) = tokio::join!(Engine::connect(), muster_git::version());
        let (mut engine, _, gateway) = (engine?, git?, Arc::new(Gateway::new(&config)?));
        (engine.client_settings, engine.pull_patience) = (gateway.client_settings.clone(), PULL_PATIENCE);
        // A local worker has no other to leave the tasks to, so its first run is its probe.
        if !local {
            engine.probe().await;
        }
        let mut mcp = BTreeMap::new();
        for (name, server) in &config.mcp {
            mcp.insert(
                name.clone(),
                mcp::Server::start(name, server).await.map_err(|why| Error::Mcp(name.clone(), why))?,
            );
        }
        let mut models = BTreeMap::new();
        for (name, model) in &config.models {
            let client = Client::new(name, model, &config.network);
            // A local command checks the models that its campaign uses, and the others do not matter.
            if !local && let Err(problem) = &client {
                tracing::warn!("the model {name:?} cannot be used: {problem}");
            }
            models.insert(name.clone(), client);
        }
        let fitting = (engine.memory / Sandbox::DEFAULT_MEMORY.0).clamp(1, engine.cpus * 4);
        Ok(Self {
            id,
            mcp,
            gateway,
            cache: repository_cache(&config, local)?,
            models,
            commands: Semaphore::new(commands.unwrap_or(engine.cpus as usize * 4)),
            slots: slots.unwrap_or(fitting as usize),
            cache_size: config.cache_size.0,
            engine,
            fault: watch::Sender::default(),
            has_coordinator: AtomicBool::default(),
            scanners: Scanners::default(),
            runs: watch::Sender::default(),
            works: Mutex::default(),
        })
    }

    /// Runs tasks until `drain`. Then it lets the model calls that are out come back, and hands its runs on.
    /// Boxed, so that it is compiled here and not in its caller's crate.
    pub fn serve(self, bus: Bus, drain: CancellationToken) -> BoxFuture<'static, Result<(), Error>> {
        Box::pin(self.work_until(bus, drain))
    }

    async fn work_until(self, bus: Bus, drain: CancellationToken) -> Result<(), Error> {
        let worker = Arc::new(self);
        let queue = bus.queue().await?;
        worker.update_fault().await;
        metrics::SLOTS.set(worker.slots as i64);
        worker.models.keys().for_each(|model| metrics::start_at_zero(model));
        tracing::info!(id = worker.id, slots = worker.slots, "taking tasks");
        let tasks = TaskTracker::new();
        let work = async {
            drain.run_until_cancelled(worker.pull(&bus, &queue, &tasks, &drain)).await;
            tasks.close();
            tokio::select! {
                () = tasks.wait() => {}
                () = worker.stranded() => tracing::warn!("the coordinator does not answer; the runs will go on from their logs"),
            }
        };
        let ended = tokio::select! {
            () = work => Ok(()),
            error = worker.beat(&bus, &drain) => Err(error),
            _ = async { tokio::join!(worker.watch_health(), worker.engine.recover(), worker.trim_cache()) } => Ok(()),
        };
        worker.runs.borrow().values().for_each(|run| run.abandon.cancel());
        let goodbye = worker.heartbeat(true, true);
        let _ = tokio::join!(bus.ask_once(&goodbye), worker.engine.clean_up());
        Ok(ended?)
    }

    /// Returns once the runs can only be waiting for a coordinator that is away. All that they did is in their logs.
    async fn stranded(&self) {
        let mut since = Instant::now();
        while since.elapsed() < DRAIN_PATIENCE {
            sleep(Duration::from_millis(100)).await;
            let is_calling = self.runs.borrow().values().any(|run| !run.calls_out.is_empty());
            if is_calling || self.has_coordinator.load(Ordering::Relaxed) {
                since = Instant::now();
            }
        }
    }

    async fn pull(self: &Arc<Self>, bus: &Bus, queue: &PullConsumer, tasks: &TaskTracker, drain: &CancellationToken) {
        let slots = Arc::new(Semaphore::new(self.slots));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            let _ = self.fault.subscribe().wait_for(Option::is_none).await;
            let message = match queue.batch().max_messages(1).expires(Duration::from_secs(2)).messages().await {
                Ok(mut batch) => batch.next().await.transpose(),
                Err(error) => Err(error.into()),
            };
            match message {
                Ok(None) => {}
                // The fault came during the wait for this task.
                Ok(Some(message)) if self.fault.borrow().is_some() => drop(message.ack_with(AckKind::Nak(None)).await),
                Ok(Some(message)) => {
                    let (worker, bus, drain) = (self.clone(), bus.clone(), drain.clone());
                    tasks.spawn(async move {
                        tokio::select! {
                            result = worker.take(&bus, &message, &drain) => if let Err(error) = result {
                                tracing::warn!("a task was left to another worker: {error}");
                            },
                            () = keep_alive(&message) => {}
                        }
                        drop(slot);
                    });
                }
                Err(error) => {
                    tracing::debug!("no task could be pulled: {error}");
                    sleep(Duration::from_millis(500)).await;
                }
            }
        }
    }

    /// A message that is not acknowledged goes to another worker.
    async fn take(&self, bus: &Bus, message: &Message, drain: &CancellationToken) -> Result<(), bus::Error> {
        let queued: Queued = bus.unpack(message.headers.as_ref(), &message.payload).await?;
        let delivery = message.info().map_err(bus::Error::nats)?.delivered.unsigned_abs();
        match bus.ask(Claim { queued, worker: self.id.clone(), delivery }).await? {
            Claimed::Stale => {}
            Claimed::Superseded => return Ok(()),
            Claimed::Go(task) => {
                let control = Arc::new(Control { hand_back: drain.child_token(), ..Control::default() });
                let _listed = Listed::new(self, task.hold.clone(), control.clone());
                let span = tracing::info_span!("run", campaign = %task.campaign, run_id = %task.hold.run);
                match self.work(bus, &task).await {
                    Ok(Some(work)) => match Run::drive(self, bus, &task, &work, &control).instrument(span).await {
                        Err(bus::Error::Fenced) => return Ok(()),
                        other => other?,
                    },
                    Ok(None) => {}
                    Err(bus::Error::Json(error)) => {
                        let problem = format!(
                            "The worker {} cannot read this campaign ({error}). Upgrade it, then run it again.",
                            self.id
                        );
                        bus.ask(Leave {
                            hold: task.hold.clone(),
                            pause: Some(Pause::new(Cause::Setup, problem)),
                            block: None,
                        })
                        .await?;
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        message.ack().await.map_err(bus::Error::nats)
    }

    async fn work(&self, bus: &Bus, task: &Assignment) -> Result<Option<Arc<TaskSpec>>, bus::Error> {
        let mut works = self.works.lock().await;
        if let Some(work) = works.get(&task.fingerprint) {
            return Ok(Some(work.clone()));
        }
        if works.len() >= 16 {
            works.retain(|_, work| Arc::strong_count(work) > 1);
        }
        let work = bus.ask(GetWork { campaign: task.campaign.clone(), fingerprint: task.fingerprint.clone() }).await?;
        works.extend(work.clone().map(|work| (task.fingerprint.clone(), work)));
        Ok(work)
    }

    fn heartbeat(&self, draining: bool, gone: bool) -> Heartbeat {
        let runs = self.runs.borrow();
        let verifying = runs.iter().filter(|(_, control)| control.verifying.load(Ordering::Relaxed));
        Heartbeat {
            worker: message::Worker {
                id: self.id.clone(),
                version: env!("CARGO_PKG_VERSION").into(),
                slots: self.slots,
                busy: runs.len(),
                draining,
                fault: self.fault.borrow().clone(),
                activity: self.engine.activity(),
            },
            holds: runs.keys().cloned().collect(),
            verifying: verifying.map(|(hold, _)| hold.run.clone()).collect(),
            gone,
        }
    }

    /// Ends only if the coordinator speaks a newer format.
    async fn beat(&self, bus: &Bus, drain: &CancellationToken) -> bus::Error {
        // Short at first, since in local mode the coordinator starts at the same moment.
        let mut retries = [5, 10, 20].into_iter();
        loop {
            let answer = bus.ask_once(&self.heartbeat(drain.is_cancelled(), false)).await;
            self.has_coordinator.store(answer.is_ok(), Ordering::Relaxed);
            let pause = match answer {
                Ok(orders) => {
                    let runs = self.runs.borrow();
                    orders.abandon.iter().filter_map(|hold| runs.get(hold)).for_each(|run| run.abandon.cancel());
                    orders.hand_back.iter().filter_map(|hold| runs.get(hold)).for_each(|run| run.hand_back.cancel());
                    500
                }
                Err(bus::Error::Nats(_)) => retries.next().unwrap_or(50),
                Err(error) => return error,
            };
            sleep(Duration::from_millis(pause)).await;
        }
    }

    /// Says whether what has just stopped a run is this worker's own fault.
    pub(crate) async fn check_health(&self) -> Option<String> {
        // Whatever took the run's sandbox may have taken the idle ones.
        self.scanners.clear().await;
        self.update_fault().await
    }

    /// Looks at Docker and the disk. While either is broken, the worker takes no tasks.
    async fn update_fault(&self) -> Option<String> {
        let disk = self.cache.probe().err().map(|error| format!("the cache folder cannot be written: {error}"));
        let fault = disk.or(self.engine.fault().await);
        if self.fault.send_replace(fault.clone()) != fault {
            tracing::warn!("{}", fault.as_deref().unwrap_or("taking tasks again"));
        }
        fault
    }

    async fn watch_health(&self) {
        for round in 0_u64.. {
            sleep(Duration::from_secs(2)).await;
            self.scanners.expire().await;
            if self.update_fault().await.is_none() && round % 5 == 0 {
                // A sweep that stalls must not keep the stall from being seen.
                let _ = timeout(Duration::from_secs(5), self.engine.sweep()).await;
            }
        }
    }

    async fn trim_cache(self: &Arc<Self>) {
        loop {
            let worker = self.clone();
            if let Ok(Err(error)) = tokio::task::spawn_blocking(move || worker.cache.trim(worker.cache_size)).await {
                tracing::warn!("the cache was not trimmed: {error}");
            }
            sleep(Duration::from_secs(20)).await;
        }
    }
}

/// `local` is as in [`Options`].
pub fn repository_cache(config: &Config, local: bool) -> Result<Cache, Error> {
    let mut credentials = Vec::new();
    for forge in config.forges.values() {
        if let Some(variable) = forge.read_token_env.as_ref().or(forge.token_env.as_ref().filter(|_| local)) {
            credentials.push(Credential { url: forge.url.clone(), token: secret(variable)? });
        }
    }
    let folder = config.state_dir.join("repos");
    Cache::new(&folder, credentials, &config.network).map_err(|error| Error::Cache(folder, error))
}

async fn keep_alive(message: &Message) {
    loop {
        sleep(ACK_WAIT / 5).await;
        // While NATS is away there is nobody to tell.
        let _ = message.ack_with(AckKind::Progress).await;
    }
}

/// Keeps a run in the heartbeat. Even after a panic, it is dropped from it, and so goes to another worker.
struct Listed<'a>(&'a Worker, RunLease);

impl<'a> Listed<'a> {
    fn new(worker: &'a Worker, hold: RunLease, control: Arc<Control>) -> Self {
        worker.runs.send_modify(|runs| drop(runs.insert(hold.clone(), control)));
        metrics::BUSY.inc();
        Self(worker, hold)
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.runs.send_modify(|runs| drop(runs.remove(&self.1)));
        metrics::BUSY.dec();
    }
}
