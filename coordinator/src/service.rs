//! Drives the core. The journal is also the lease: the leader appends at least once a second, each
//! append names the one before it, and a standby that has seen none for a while appends its own.
//! Whoever loses that race can store nothing more, and so can grant nothing more.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, future::BoxFuture};
use jiff::Timestamp;
use muster_proto::{
    bus::{self, Bus, REQUESTS},
    config::{Unset, secret},
    log::Log,
    spec::Invalid,
};
use secrecy::SecretString;
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::{
    Mode, Settings,
    core::{Answer, Body, Core, Now},
    http, publish,
    state::{Batch, Stored},
    webhooks::Receiver,
};

const LEASE: Duration = Duration::from_secs(3);
const RENEW: Duration = Duration::from_secs(1);
const LARGEST_BATCH: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Bus(#[from] bus::Error),
    #[error(transparent)]
    Unset(#[from] Unset),
    #[error(transparent)]
    Config(#[from] Invalid),
    #[error("the HTTP server failed: {0}")]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Http(#[from] reqwest::Error),
}

/// Runs on the core, and gives what to do once its changes are stored.
type Job = Box<dyn FnOnce(&mut Core) -> Box<dyn FnOnce() + Send> + Send>;

#[derive(Clone)]
pub struct Handle {
    jobs: mpsc::Sender<Job>,
    /// The newest revision while this coordinator leads.
    pub revision: watch::Receiver<Option<u64>>,
}

#[derive(Debug)]
pub struct NotLeading;

impl Handle {
    pub async fn ask<T: Send + 'static>(
        &self,
        job: impl FnOnce(&mut Core) -> T + Send + 'static,
    ) -> Result<T, NotLeading> {
        let (sender, receiver) = oneshot::channel();
        let job: Job = Box::new(move |core| {
            let result = job(core);
            Box::new(move || drop(sender.send(result)))
        });
        let asked = async {
            self.jobs.send(job).await.ok()?;
            receiver.await.ok()
        };
        let mut revision = self.revision.clone();
        tokio::select! {
            biased;
            _ = revision.wait_for(Option::is_none) => Err(NotLeading),
            result = asked => result.ok_or(NotLeading),
        }
    }
}

/// Serves the API and the workers until `stop`. `token` may do everything.
/// Boxed, so that it is compiled here and not in its caller's crate.
pub fn serve(
    bus: Bus,
    settings: Settings,
    token: SecretString,
    listener: TcpListener,
    stop: CancellationToken,
) -> BoxFuture<'static, Result<(), Error>> {
    Box::pin(serve_until(bus, settings, token, listener, stop))
}

async fn serve_until(
    bus: Bus,
    settings: Settings,
    token: SecretString,
    listener: TcpListener,
    stop: CancellationToken,
) -> Result<(), Error> {
    let settings = Arc::new(settings);
    let (jobs, inbox) = mpsc::channel(1024);
    let (published, revision) = watch::channel(None);
    let handle = Handle { jobs, revision };
    let router = http::router(handle.clone(), bus.clone(), settings.clone(), token)?;
    let mut receivers = Vec::new();
    for (name, hook) in &settings.config.webhooks {
        let http = settings
            .config
            .network
            .client()?
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(10));
        receivers.push(Receiver {
            name: name.clone(),
            url: hook.url.clone(),
            secret: secret(&hook.secret_env)?,
            http: http.build()?,
        });
    }
    let chores = async {
        let deliveries = futures::future::join_all(receivers.iter().map(|receiver| receiver.deliver(&handle)));
        tokio::join!(deliveries, empty_trash(&bus, &handle), publish::serve(&handle, &bus, &settings))
    };
    let mut driver =
        Driver { bus: bus.clone(), settings: settings.clone(), inbox, published, stop, works: HashMap::new() };
    tokio::select! {
        biased;
        result = driver.run() => Ok(result?),
        result = axum::serve(listener, router) => Ok(result?),
        _ = chores => Ok(()),
    }
}

async fn empty_trash(bus: &Bus, coordinator: &Handle) {
    loop {
        for scope in
            coordinator.ask(|core| core.state.trash.keys().cloned().collect::<Vec<_>>()).await.unwrap_or_default()
        {
            match bus.erase(&scope).await {
                Ok(()) => drop(coordinator.ask(move |core| core.state.trash.remove(&scope)).await),
                Err(error) => tracing::warn!("a deleted campaign's logs are not yet erased: {error}"),
            }
        }
        sleep(Duration::from_secs(2)).await;
    }
}

struct Driver {
    bus: Bus,
    settings: Arc<Settings>,
    inbox: mpsc::Receiver<Job>,
    published: watch::Sender<Option<u64>>,
    stop: CancellationToken,
    /// Each campaign's work as a message, by scope and fingerprint.
    works: HashMap<(String, String), (async_nats::HeaderMap, axum::body::Bytes)>,
}

/// The journal, and how many entries it has since its last snapshot.
struct Journal {
    log: Log,
    length: usize,
}

impl Driver {
    async fn run(&mut self) -> Result<(), bus::Error> {
        while !self.stop.is_cancelled() {
            let term = async {
                match self.stop.clone().run_until_cancelled(self.stand_by()).await {
                    Some(elected) => self.lead(elected?).await,
                    None => Ok(()),
                }
            };
            let ended = term.await;
            self.published.send_replace(None);
            match ended {
                Err(error @ (bus::Error::Fenced | bus::Error::Nats(_))) if self.settings.mode == Mode::Shared => {
                    tracing::warn!("standing by: {error}");
                }
                other => other?,
            }
        }
        Ok(())
    }

    /// Follows the journal until its writer is gone, and takes its place.
    async fn stand_by(&self) -> Result<(Journal, Stored), bus::Error> {
        let (mut journal, mut stored) = (Journal { log: self.bus.journal(), length: 0 }, Stored::default());
        let mut vacant_at = Instant::now();
        loop {
            while let Some(batch) = journal.log.next::<Batch>().await? {
                vacant_at = Instant::now() + if batch.resigned { Duration::ZERO } else { LEASE };
                journal.length = if batch.snapshot { 0 } else { journal.length + 1 };
                stored.replay(batch);
            }
            if self.settings.mode == Mode::Local || Instant::now() >= vacant_at {
                journal.log.append(&Batch::default()).await?;
                return Ok((journal, stored));
            }
            sleep(Duration::from_millis(200)).await;
        }
    }

    async fn lead(&mut self, (mut journal, stored): (Journal, Stored)) -> Result<(), bus::Error> {
        tracing::info!("leading");
        let began = Instant::now();
        let now = || Now { wall: Timestamp::now(), uptime: began.elapsed() };
        if self.settings.mode == Mode::Local {
            self.bus.clear_queue().await?;
        }
        let mut core = Core::new(self.settings.clone(), stored, now());
        let requests = self.bus.client.subscribe(REQUESTS).await.map_err(bus::Error::nats)?;
        let mut requests = requests.ready_chunks(LARGEST_BATCH);
        // What was asked of an earlier term has been answered with a refusal.
        while self.inbox.try_recv().is_ok() {}
        let mut renewed = began;
        loop {
            self.published.send_if_modified(|revision| revision.replace(core.revision) != Some(core.revision));
            let mut jobs = Vec::new();
            let messages = tokio::select! {
                () = self.stop.cancelled() => break,
                messages = requests.next() => messages.ok_or_else(|| bus::Error::nats("the connection closed"))?,
                _ = self.inbox.recv_many(&mut jobs, LARGEST_BATCH) => requests.next().now_or_never().flatten().unwrap_or_default(),
                () = sleep(core.quiet_for()) => Vec::new(),
            };
            core.set_time(now());
            for message in messages {
                match (self.bus.receive(&message).await, message.reply) {
                    (Ok(request), Some(from)) => core.handle(request, from.to_string()),
                    (Err(error @ bus::Error::Wire(_)), Some(from)) => {
                        tracing::warn!("a worker was refused: {error}");
                        // Any answer tells it this release's versions, and it stops.
                        core.answers.push(Answer { to: from.to_string(), body: Body::Small(().into()) });
                    }
                    (Err(error), _) => tracing::error!("a worker's request was dropped: {error}"),
                    (Ok(_), None) => {}
                }
            }
            let replies: Vec<_> = jobs.into_iter().map(|job| job(&mut core)).collect();
            core.step();

            let snapshot = journal.length > 2000 + core.state.tasks.len() / 10;
            let batch = core.take_batch(snapshot);
            if snapshot || !batch.is_empty() || renewed.elapsed() >= RENEW {
                renewed = Instant::now();
                journal.write(&batch).await?;
            }
            replies.into_iter().for_each(|reply| reply());
            self.send(&mut core).await?;
        }
        // The snapshot makes the next start quick. Without NATS, the lease just runs out.
        let last = Batch { resigned: true, ..core.take_batch(journal.length > 100) };
        tokio::time::timeout(LEASE * 2, journal.write(&last)).await.unwrap_or(Ok(()))
    }

    async fn send(&mut self, core: &mut Core) -> Result<(), bus::Error> {
        for answer in core.answers.drain(..) {
            let (headers, payload) = match answer.body {
                Body::Small(value) => self.bus.pack(REQUESTS, &value).await?,
                Body::Work { scope, fingerprint, work } => {
                    self.works.retain(|(scope, fingerprint), _| {
                        core.state.campaigns.values().any(|it| it.scope == *scope && it.fingerprint == *fingerprint)
                    });
                    let owner = bus::scope_prefix(&scope);
                    match self.works.entry((scope, fingerprint)) {
                        Entry::Occupied(packed) => packed.get().clone(),
                        Entry::Vacant(place) => place.insert(self.bus.pack(&owner, &work).await?).clone(),
                    }
                }
            };
            self.bus.client.publish_with_headers(answer.to, headers, payload).await.map_err(bus::Error::nats)?;
        }
        for queued in core.to_queue.drain(..) {
            let bus = self.bus.clone();
            tokio::spawn(async move {
                // If this fails, the sweep queues the run again.
                if let Err(error) = bus::persist(|| bus.enqueue(&queued)).await {
                    tracing::warn!(run_id = %queued.run, "not queued: {error}");
                }
            });
        }
        Ok(())
    }
}

impl Journal {
    async fn write(&mut self, batch: &Batch) -> Result<(), bus::Error> {
        self.length = if batch.snapshot { 0 } else { self.length + 1 };
        if batch.snapshot { self.log.restart_with(batch).await } else { self.log.append(batch).await }
    }
}
