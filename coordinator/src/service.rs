//! Drives the core: feeds it requests and the time, stores what changed, and only then answers.

mod journal;

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
    time::Duration,
};

use axum::serve::ListenerExt;
use futures::{FutureExt, StreamExt, future::BoxFuture};
use jiff::Timestamp;
use muster_bus::{self as bus, Bus, REQUESTS};
use muster_proto::{
    config::{Unset, secret},
    spec::Invalid,
};
use secrecy::SecretString;
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc, oneshot, watch},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use self::journal::Journal;
use crate::{
    Mode, Settings,
    core::{Answer, Body, Core, Now},
    http, publish,
    state::Stored,
    webhooks::Receiver,
};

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

/// Asks for the journal to be rewritten, and hears how that went.
type Rewrite = oneshot::Sender<Result<(), bus::Error>>;

#[derive(Clone)]
pub struct Handle {
    jobs: mpsc::Sender<Job>,
    /// Held by whoever empties the trash.
    rewrites: Arc<Mutex<mpsc::Sender<Rewrite>>>,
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

    /// Erases what deleted campaigns have left. Each stays in the trash until that is done, so a crash only delays it.
    pub async fn empty_trash(&self, bus: &Bus, mode: Mode) -> Result<(), bus::Error> {
        let rewrites = self.rewrites.lock().await;
        let scopes: Vec<String> = self.ask(|core| core.state.trash.keys().cloned().collect()).await.unwrap_or_default();
        if scopes.is_empty() {
            return Ok(());
        }
        for scope in &scopes {
            bus.erase(scope).await?;
        }
        // A fleet's journal loses the deleted rows with its next snapshot.
        if mode == Mode::Local {
            let (sender, rewritten) = oneshot::channel();
            rewrites.send(sender).await.map_err(bus::Error::nats)?;
            rewritten.await.map_err(bus::Error::nats)??;
        }
        let _ = self.ask(move |core| scopes.iter().filter_map(|scope| core.state.trash.remove(scope)).count()).await;
        Ok(())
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
    let (sender, rewrites) = mpsc::channel(1);
    let handle = Handle { jobs, rewrites: Arc::new(sender.into()), revision };
    let router = http::router(handle.clone(), bus.clone(), settings.clone(), token)?;
    let mut receivers = Vec::new();
    for (name, hook) in &settings.config.webhooks {
        let http = muster_http::client(&settings.config.network)?
            .redirect(reqwest::redirect::Policy::none())
            .timeout(Duration::from_secs(10));
        receivers.push(Receiver {
            name: name.clone(),
            url: hook.url.clone(),
            secret: secret(&hook.secret_env)?,
            http: http.build()?,
        });
    }
    // A log is sent in many small writes, and none should wait for the one before to be acknowledged.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    let resign = CancellationToken::new();
    let chores = async {
        let deliveries = futures::future::join_all(receivers.iter().map(|receiver| receiver.deliver(&handle)));
        let cleaning = async {
            clean_until(&stop, &bus, &handle, settings.mode).await;
            resign.cancel();
        };
        tokio::join!(deliveries, Box::pin(cleaning), publish::serve(&handle, &bus, &settings))
    };
    let (bus, settings, stop) = (bus.clone(), settings.clone(), resign.clone());
    let mut driver = Driver { bus, settings, inbox, rewrites, published, stop, works: HashMap::new() };
    tokio::select! {
        biased;
        result = driver.run() => Ok(result?),
        result = axum::serve(listener, router) => Ok(result?),
        _ = chores => Ok(()),
    }
}

async fn clean_until(stop: &CancellationToken, bus: &Bus, coordinator: &Handle, mode: Mode) {
    let clean = || async {
        if let Err(error) = coordinator.empty_trash(bus, mode).await {
            tracing::warn!("a deleted campaign is not yet erased: {error}");
        }
    };
    let regularly = async {
        loop {
            sleep(Duration::from_secs(2)).await;
            clean().await;
        }
    };
    stop.run_until_cancelled(regularly).await;
    // No other coordinator would do it, and most commands end too soon for the loop.
    if mode == Mode::Local {
        clean().await;
    }
}

struct Driver {
    bus: Bus,
    settings: Arc<Settings>,
    inbox: mpsc::Receiver<Job>,
    rewrites: mpsc::Receiver<Rewrite>,
    published: watch::Sender<Option<u64>>,
    stop: CancellationToken,
    /// Each campaign's work as a message, by scope and fingerprint.
    works: HashMap<(String, String), (async_nats::HeaderMap, axum::body::Bytes)>,
}

impl Driver {
    async fn run(&mut self) -> Result<(), bus::Error> {
        while !self.stop.is_cancelled() {
            let term = async {
                match self.stop.clone().run_until_cancelled(Journal::take_over(&self.bus, self.settings.mode)).await {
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

    async fn lead(&mut self, (mut journal, stored): (Journal, Stored)) -> Result<(), bus::Error> {
        tracing::info!("leading");
        let began = Instant::now();
        let now = || Now { wall: Timestamp::now(), uptime: began.elapsed() };
        if self.settings.mode == Mode::Local {
            self.bus.clear_queue().await?;
        }
        let mut core = Core::new(self.settings.clone(), stored, now());
        let requests = self.bus.client.subscribe(REQUESTS).await.map_err(bus::Error::nats)?;
        let bus = &self.bus.clone();
        // A large request is fetched while the others are served.
        let requests = requests.map(|message| async move { (bus.receive(&message).await, message.reply) });
        let mut requests = requests.buffer_unordered(LARGEST_BATCH).ready_chunks(LARGEST_BATCH);
        // What was asked of an earlier term has been answered with a refusal.
        while self.inbox.try_recv().is_ok() {}
        loop {
            self.published.send_if_modified(|revision| revision.replace(core.revision) != Some(core.revision));
            let mut jobs = Vec::new();
            let messages = tokio::select! {
                () = self.stop.cancelled() => break,
                messages = requests.next() => messages.ok_or_else(|| bus::Error::nats("the connection closed"))?,
                _ = self.inbox.recv_many(&mut jobs, LARGEST_BATCH) => requests.next().now_or_never().flatten().unwrap_or_default(),
                () = sleep(core.quiet_for()) => Vec::new(),
                Some(asker) = self.rewrites.recv() => {
                    journal.store(&mut core).await?;
                    let _ = asker.send(Box::pin(journal.rewrite(&mut core)).await?);
                    Vec::new()
                }
            };
            core.set_time(now());
            for message in messages {
                match message {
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
            journal.store(&mut core).await?;
            replies.into_iter().for_each(|reply| reply());
            journal.renewing(self.send(&mut core)).await?;
        }
        Box::pin(journal.resign(&mut core)).await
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
                if let Err(error) = bus.retry(|| bus.enqueue(&queued)).await {
                    tracing::warn!(run_id = %queued.run, "not queued: {error}");
                }
            });
        }
        Ok(())
    }
}
