//! The NATS layout: streams, subjects, and how a value becomes a message.

use std::{fmt, time::Duration};

use async_nats::{
    Client, ConnectOptions, HeaderMap,
    jetstream::{
        self,
        consumer::{PullConsumer, pull},
        context::PublishErrorKind,
        object_store::{self, ObjectStore},
        stream::{self, RetentionPolicy, Stream},
    },
};
use bytes::Bytes;
use futures::TryStreamExt;
use secrecy::{ExposeSecret, SecretString};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{io::AsyncReadExt, time::Instant};

use crate::{
    config::{Nats, Unset, secret},
    format::{FORMAT, WIRE},
    ids::{RunId, unique},
    log::Log,
    message::Queued,
};

pub const REQUESTS: &str = "muster.coordinator";
/// A task whose worker has been silent for this long goes to another.
pub const ACK_WAIT: Duration = Duration::from_secs(15);
/// How long a large request or answer is kept. Either side may be gone before it could delete one, so NATS does.
const IN_TRANSIT: Duration = Duration::from_secs(600);
pub(crate) const FORMAT_HEADER: &str = "Muster-Format";
const BLOB_HEADER: &str = "Muster-Blob";
const OLDEST_NATS: [u32; 3] = [2, 10, 23];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("NATS: {0}")]
    Nats(String),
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
        Self::Nats(error.to_string())
    }
}

/// Repeats `attempt` for up to a minute while NATS is unreachable or has no leader.
pub async fn persist<T, F: Future<Output = Result<T, Error>>>(attempt: impl Fn() -> F) -> Result<T, Error> {
    let give_up = Instant::now() + Duration::from_secs(60);
    loop {
        match tokio::time::timeout_at(give_up, attempt()).await.map_err(Error::nats)? {
            Err(Error::Nats(error)) if Instant::now() + Duration::from_secs(1) < give_up => {
                tracing::debug!(error, "NATS did not answer; trying again");
                tokio::time::sleep(Duration::from_millis(fastrand::u64(100..300))).await;
            }
            result => return result,
        }
    }
}

#[derive(Clone)]
pub struct Bus {
    pub client: Client,
    pub(crate) jetstream: jetstream::Context,
    tasks: Stream,
    runs: Stream,
    journal: Stream,
    blobs: ObjectStore,
    transit: ObjectStore,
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
            persist(move || {
                let config = config.clone();
                async move { jetstream.get_or_create_stream(config).await.map_err(Error::nats) }
            })
        };
        let store = |bucket: &'static str, max_age: Option<Duration>| {
            let (jetstream, max_age) = (&jetstream, max_age.unwrap_or_default());
            persist(move || async move {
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
                store("MUSTER_BLOBS", None),
                store("MUSTER_TRANSIT", Some(IN_TRANSIT)),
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
        Ok(Self { client, jetstream, tasks, runs, journal, blobs, transit })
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
        persist(|| async { self.tasks.get_or_create_consumer("workers", config.clone()).await.map_err(Error::nats) })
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
        self.tasks.purge().await.map(drop).map_err(Error::nats)
    }

    pub fn run_log(&self, scope: &str, run: &RunId) -> Log {
        Log::new(self.clone(), self.runs.clone(), format!("{}.{run}", scope_prefix(scope)))
    }

    pub fn journal(&self) -> Log {
        Log::new(self.clone(), self.journal.clone(), "muster.journal".into())
    }

    /// Deletes a campaign's logs and large payloads.
    pub async fn erase(&self, scope: &str) -> Result<(), Error> {
        let prefix = scope_prefix(scope);
        self.runs.purge().filter(format!("{prefix}.>")).await.map_err(Error::nats)?;
        self.delete_blobs(|name| name.starts_with(&prefix)).await
    }

    pub(crate) async fn delete_blobs(&self, doomed: impl Fn(&str) -> bool) -> Result<(), Error> {
        let all: Vec<_> = self.blobs.list().await.map_err(Error::nats)?.try_collect().await.map_err(Error::nats)?;
        for blob in all.iter().filter(|blob| doomed(&blob.name)) {
            self.blobs.delete(&blob.name).await.map_err(Error::nats)?;
        }
        Ok(())
    }

    fn store_of(&self, blob: &str) -> &ObjectStore {
        if blob.starts_with(REQUESTS) { &self.transit } else { &self.blobs }
    }

    /// The message for `value`. If that is too large for NATS, it points into the object store, under `owner`.
    pub(crate) async fn pack_record(&self, owner: &str, value: &impl Serialize) -> Result<(HeaderMap, Bytes), Error> {
        let json = serde_json::to_vec(value)?;
        let mut headers = HeaderMap::new();
        headers.insert(FORMAT_HEADER, FORMAT.to_string());
        if json.len() <= self.client.server_info().max_payload / 2 {
            return Ok((headers, json.into()));
        }
        let name = format!("{owner}/{}", unique());
        persist(|| async { self.store_of(&name).put(name.as_str(), &mut json.as_slice()).await.map_err(Error::nats) })
            .await?;
        headers.insert(BLOB_HEADER, name);
        Ok((headers, Bytes::new()))
    }

    /// Reads a stored record, of any format up to this release's.
    pub async fn unpack<T: DeserializeOwned>(&self, headers: Option<&HeaderMap>, payload: &[u8]) -> Result<T, Error> {
        let format = header(headers, FORMAT_HEADER).unwrap_or("unknown");
        if !format.parse().is_ok_and(|format: u32| format <= FORMAT) {
            return Err(Error::Newer(format.to_owned()));
        }
        let Some(name) = header(headers, BLOB_HEADER) else {
            return Ok(serde_json::from_slice(payload)?);
        };
        let json = persist(|| async {
            let mut json = Vec::new();
            self.store_of(name)
                .get(name)
                .await
                .map_err(Error::nats)?
                .read_to_end(&mut json)
                .await
                .map_err(Error::nats)?;
            Ok(json)
        });
        Ok(serde_json::from_slice(&json.await?)?)
    }
}

pub(crate) fn header<'a>(headers: Option<&'a HeaderMap>, name: &str) -> Option<&'a str> {
    Some(headers?.get(name)?.as_str())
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
