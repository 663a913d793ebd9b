//! Removes what is no longer wanted.
//!
//! NATS keeps a purged message on disk for as long as its file holds another. So a private NATS is told to overwrite
//! each one. A shared one only purges: overwriting holds up every worker's appends, and can damage the file's other
//! messages if the server is killed meanwhile.

use std::{collections::HashSet, time::SystemTime};

use async_nats::jetstream::{object_store::ObjectInfo, stream::Stream};
use base64::{Engine, prelude::BASE64_URL_SAFE};
use futures::TryStreamExt;

use crate::{BLOBS, Bus, Error, TRANSIT, log::found, record::chunk_subject, scope_prefix};

impl Bus {
    /// Deletes a campaign's logs and large payloads. It is safe to repeat.
    pub async fn erase(&self, scope: &str) -> Result<(), Error> {
        let prefix = scope_prefix(scope);
        self.remove(&self.runs, &format!("{prefix}.>")).await?;
        self.delete_blobs(|name| name.starts_with(&prefix)).await?;
        if let Some(started) = self.private_since {
            self.delete_unnamed_chunks(started).await?;
            // Whoever waits for a request or an answer that is in there sends it again.
            let transit = self.bucket_stream(TRANSIT).await?;
            let last = self.retry(|| async { transit.get_info().await.map_err(Error::nats) }).await?.state;
            self.clear(&transit, last.last_sequence).await?;
        }
        Ok(())
    }

    /// Not by the library's `delete`, which writes a marker first, and so needs room.
    pub(crate) async fn delete_blobs(&self, doomed: impl Fn(&str) -> bool) -> Result<(), Error> {
        let stream = self.bucket_stream(BLOBS).await?;
        for (subject, blob) in self.list_blobs(&stream, doomed).await? {
            self.remove(&stream, &chunk_subject(&blob)).await?;
            self.remove(&stream, &subject).await?;
        }
        Ok(())
    }

    /// A payload gets its name last, so one that was cut short belongs to no campaign. Nothing that began before
    /// `started` is still being written.
    async fn delete_unnamed_chunks(&self, started: SystemTime) -> Result<(), Error> {
        let stream = self.bucket_stream(BLOBS).await?;
        let all = self.subjects(&stream, &format!("$O.{BLOBS}.C.>")).await?;
        let blobs = self.list_blobs(&stream, |_| true).await?;
        let named: HashSet<String> = blobs.iter().map(|(_, blob)| chunk_subject(blob)).collect();
        for (subject, _) in all.iter().filter(|(subject, _)| !named.contains(subject)) {
            let last = self.retry(|| async { found(stream.get_last_raw_message_by_subject(subject).await) }).await?;
            if last.is_some_and(|chunk| chunk.time < started) {
                self.remove(&stream, subject).await?;
            }
        }
        Ok(())
    }

    /// The blobs with a `wanted` name, each with the subject that describes it.
    async fn list_blobs(
        &self,
        stream: &Stream<()>,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<(String, ObjectInfo)>, Error> {
        let mut blobs = Vec::new();
        for (subject, _) in self.subjects(stream, &format!("$O.{BLOBS}.M.>")).await? {
            let name = BASE64_URL_SAFE.decode(subject.rsplit('.').next().unwrap_or_default()).unwrap_or_default();
            let read = || async { found(stream.get_last_raw_message_by_subject(&subject).await) };
            if wanted(&String::from_utf8_lossy(&name))
                && let Some(message) = self.retry(read).await?
            {
                blobs.push((subject, serde_json::from_slice(&message.payload)?));
            }
        }
        Ok(blobs)
    }

    /// Each subject that matches, and how many messages it has.
    async fn subjects<I>(&self, stream: &Stream<I>, filter: &str) -> Result<Vec<(String, usize)>, Error> {
        let list = || async { stream.info_with_subjects(filter).await?.try_collect().await };
        self.retry(|| async { list().await.map_err(Error::nats) }).await
    }

    async fn remove<I>(&self, stream: &Stream<I>, filter: &str) -> Result<(), Error> {
        if !self.is_private() {
            return self.retry(|| async { stream.purge().filter(filter).await.map(drop).map_err(Error::nats) }).await;
        }
        let all = self.retry(|| async { stream.get_info().await.map_err(Error::nats) }).await?.state;
        if self.subjects(stream, filter).await?.iter().map(|(_, count)| *count as u64).sum::<u64>() == all.messages {
            return self.clear(stream, all.last_sequence).await;
        }
        let overwrite_next = |from| async move {
            let Some(message) = found(stream.get_first_raw_message_by_subject(filter, from).await)? else {
                return Ok(None);
            };
            stream.delete_message(message.sequence).await.map_err(Error::nats)?;
            Ok(Some(message.sequence))
        };
        let mut from = 1;
        while let Some(sequence) = self.retry(|| overwrite_next(from)).await? {
            from = sequence + 1;
        }
        Ok(())
    }

    /// Deletes the files of a stream whose newest message is `last`. The next message follows that one.
    pub(crate) async fn clear<I>(&self, stream: &Stream<I>, last: u64) -> Result<(), Error> {
        // NATS deletes the files after it has answered, and before it answers a second time.
        for _ in 0..2 {
            self.retry(|| async { stream.purge().sequence(last + 1).await.map_err(Error::nats) }).await?;
        }
        Ok(())
    }
}
