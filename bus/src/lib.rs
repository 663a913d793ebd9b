//! NATS: the streams, buckets and subjects that Muster uses.

mod ask;
mod erase;
mod log;
mod record;
mod retry;

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_nats::{
    Client, ConnectOptions,
    jetstream::{
        self,
        consumer::{PullConsumer, pull},
        context::PublishErrorKind,
        object_store::{self, ObjectStore},
        stream::{self, RetentionPolicy, Stream},
    },
};
use muster_proto::{
    config::{Nats, Unset, secret},
    format::{FORMAT, WIRE},
    ids::RunId,
    message::Queued,
};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{Semaphore, watch};

pub use self::{log::Log, record::Chunks};
use self::{log::PATCH_BYTES_AT_ONCE, retry::retry};

pub const REQUESTS: &str = "muster.coordinator";
/// A task whose worker has been silent for this long goes to another.
pub const ACK_WAIT: Duration = Duration::from_secs(15);
/// How long a large request or answer is kept. Either side may be gone before it could delete one, so NATS does.
const IN_TRANSIT: Duration = Duration::from_secs(600);
const BLOBS: &str = "MUSTER_BLOBS";
const TRANSIT: &str = "MUSTER_TRANSIT";
/// What NATS says when its disk is full, or its own or its account's limit is reached.
const NO_ROOM: [&str; 4] =
    ["no space left", "disk quota exceeded", "insufficient resources", "resource limits exceeded"];
const OLDEST_NATS: [u32; 3] = [2, 10, 23];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("NATS: {0}")]
    Nats(String),
    #[error("the disk of NATS is full, or its `max_file_store` is reached: free some space, or raise that")]
    Full,
    #[error("NATS {0} is too old: Muster needs 2.10.23 or newer")]
    OldServer(String),
    #[error("found data in format {0}, and this Muster reads format {FORMAT}: upgrade Muster")]
    Newer(String),
    #[error(
        "the other side speaks wire version {0}, and this Muster version {WIRE}: upgrade the coordinator and its workers to the same release"
    )]
    Wire(String),
    #[error("a stored record cannot be read: {0}")]
    Json(#[from] serde_json::Error),
    #[error("another process has taken over")]
    Fenced,
    #[error(transparent)]
    Unset(#[from] Unset),
}

impl Error {
    pub fn nats(error: impl fmt::Display) -> Self {
        // By its text, since the object store passes on no code, and a full disk has none of its own.
        let error = error.to_string();
        if NO_ROOM.iter().any(|words| error.contains(words)) { Self::Full } else { Self::Nats(error) }
    }
}

#[derive(Clone)]
pub struct Bus {
    pub client: Client,
    jetstream: jetstream::Context,
    tasks: Stream,
    runs: Stream,
    journal: Stream,
    blobs: ObjectStore,
    transit: ObjectStore,
    /// When this process started NATS, if it did.
    private_since: Option<SystemTime>,
    is_full: watch::Sender<bool>,
    /// A permit for each byte.
    patch_room: Arc<Semaphore>,
}

impl Bus {
    /// Connects, and makes the streams that are missing. `urls` is a comma-separated list.
    pub async fn connect(urls: &str, settings: &Nats, token: Option<SecretString>) -> Result<Self, Error> {
        let servers: Vec<&str> = urls.split(',').map(str::trim).collect();
        let client = options(settings, token).await?.connect(servers).await.map_err(Error::nats)?;
        check_version(&client.server_info().version)?;
        let mut jetstream = jetstream::new(client.clone());
        jetstream.set_timeout(Duration::from_secs(3));
        let num_replicas = settings.replicas.unwrap_or(1);
        let stream = |name: &str, subject: &str, retention| {
            let config = stream::Config {
                name: name.into(),
                subjects: vec![subject.into()],
                retention,
                num_replicas,
                ..Default::default()
            };
            let jetstream = &jetstream;
            retry(move || {
                let config = config.clone();
                async move { jetstream.get_or_create_stream(config).await.map_err(Error::nats) }
            })
        };
        let store = |bucket: &'static str, max_age: Option<Duration>| {
            let (jetstream, max_age) = (&jetstream, max_age.unwrap_or_default());
            retry(move || async move {
                if let Ok(store) = jetstream.get_object_store(bucket).await {
                    return Ok(store);
                }
                let config =
                    object_store::Config { bucket: bucket.into(), max_age, num_replicas, ..Default::default() };
                jetstream.create_object_store(config).await.map_err(Error::nats)
            })
        };
        let all = async {
            tokio::try_join!(
                stream("MUSTER_TASKS", "muster.tasks.>", RetentionPolicy::WorkQueue),
                stream("MUSTER_RUNS", "muster.runs.>", RetentionPolicy::Limits),
                stream("MUSTER_JOURNAL", "muster.journal", RetentionPolicy::Limits),
                store(BLOBS, None),
                store(TRANSIT, Some(IN_TRANSIT)),
            )
        };
        // The server's INFO cannot tell: a leaf node may use its hub's JetStream, and a cluster may lack a leader.
        let warn = async {
            tokio::time::sleep(Duration::from_secs(5)).await;
            tracing::warn!(
                "NATS is connected, but JetStream does not answer; trying for a minute. Check that it is on"
            );
            std::future::pending().await
        };
        let (tasks, runs, journal, blobs, transit) = tokio::select! {
            all = all => all?,
            never = warn => never,
        };
        let (is_full, patch_room) = (watch::Sender::new(false), Arc::new(Semaphore::new(PATCH_BYTES_AT_ONCE)));
        Ok(Self { client, jetstream, tasks, runs, journal, blobs, transit, private_since: None, is_full, patch_room })
    }

    /// For a NATS that this process has just started, and that no other uses.
    pub fn private(self) -> Self {
        Self { private_since: Some(SystemTime::now()), ..self }
    }

    fn is_private(&self) -> bool {
        self.private_since.is_some()
    }

    /// The stream that holds a bucket.
    async fn bucket_stream(&self, bucket: &str) -> Result<Stream<()>, Error> {
        self.jetstream.get_stream_no_info(format!("OBJ_{bucket}")).await.map_err(Error::nats)
    }

    /// The one consumer that all workers share. A worker of another release than the coordinator does not get it.
    pub async fn queue(&self) -> Result<PullConsumer, Error> {
        self.check_coordinator().await?;
        let config = pull::Config {
            durable_name: Some("workers".into()),
            ack_wait: ACK_WAIT,
            max_ack_pending: -1,
            max_waiting: 100_000,
            ..Default::default()
        };
        self.retry(|| async { self.tasks.get_or_create_consumer("workers", config.clone()).await.map_err(Error::nats) })
            .await
    }

    /// Queues a run, unless its message is still there.
    pub async fn enqueue(&self, queued: &Queued) -> Result<(), Error> {
        let subject = format!("muster.tasks.{}.{}", queued.run, queued.ticket);
        let (mut headers, payload) = self.pack_record(&subject, queued).await?;
        headers.insert(async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, "0");
        let sent = self.jetstream.publish_with_headers(subject, headers, payload).await.map_err(Error::nats)?;
        match sent.await {
            Err(error) if error.kind() != PublishErrorKind::WrongLastSequence => Err(Error::nats(error)),
            _ => Ok(()),
        }
    }

    pub async fn clear_queue(&self) -> Result<(), Error> {
        self.retry(|| async { self.tasks.purge().await.map(drop).map_err(Error::nats) }).await
    }

    pub fn run_log(&self, scope: &str, run: &RunId) -> Log {
        Log::new(self.clone(), self.runs.clone(), format!("{}.{run}", scope_prefix(scope)))
    }

    pub fn journal(&self) -> Log {
        Log::new(self.clone(), self.journal.clone(), "muster.journal".into())
    }
}

pub fn check_version(version: &str) -> Result<(), Error> {
    let parts = version.split(['.', '-']).take(3).map(|part| part.parse().unwrap_or(0));
    if parts.lt(OLDEST_NATS) { Err(Error::OldServer(version.to_owned())) } else { Ok(()) }
}

/// What the subjects and blobs of one campaign begin with.
pub fn scope_prefix(scope: &str) -> String {
    format!("muster.runs.{scope}")
}

async fn options(settings: &Nats, token: Option<SecretString>) -> Result<ConnectOptions, Error> {
    let mut options = ConnectOptions::new()
        .name("muster")
        .ping_interval(Duration::from_secs(5))
        .reconnect_delay_callback(|attempts| Duration::from_millis(100 * attempts.min(10) as u64));
    if let Some(token) = token.or(settings.token_env.as_deref().map(secret).transpose()?) {
        options = options.token(token.expose_secret().to_owned());
    }
    if let (Some(user), Some(variable)) = (&settings.user, &settings.password_env) {
        options = options.user_and_password(user.clone(), secret(variable)?.expose_secret().to_owned());
    }
    if let Some(path) = &settings.credentials_file {
        let failed = |error| Error::Nats(format!("{}: {error}", path.display()));
        options = options.credentials_file(path).await.map_err(failed)?;
    }
    if let Some(path) = &settings.ca_file {
        options = options.add_root_certificates(path.clone()).require_tls(true);
    }
    if let (Some(cert), Some(key)) = (&settings.cert_file, &settings.key_file) {
        options = options.add_client_certificate(cert.clone(), key.clone()).require_tls(true);
    }
    Ok(options)
}
