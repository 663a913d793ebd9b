//! An append-only subject with one writer. Each append names the sequence that it follows, so a
//! writer that has been replaced can append nothing.

mod snapshot;

use async_nats::{
    HeaderMap,
    header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE,
    jetstream::{
        context::PublishErrorKind,
        message::StreamMessage,
        stream::{LastRawMessageError, LastRawMessageErrorKind, Stream},
    },
};
use bytes::Bytes;
use futures::{StreamExt, stream};
use muster_proto::{
    event::{Event, Record},
    ids::unique,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::OwnedSemaphorePermit;

use crate::{Bus, Chunks, Error, record::BLOB_HEADER};

const APPEND_HEADER: &str = "Muster-Append";
/// Of the patches that one process reads and works on at a time. A larger one goes alone.
pub(crate) const PATCH_BYTES_AT_ONCE: usize = 1 << 20;

/// An entry that is ready to be appended.
pub struct Packed(HeaderMap, Bytes);

#[derive(Clone)]
pub struct Log {
    bus: Bus,
    stream: Stream,
    subject: String,
    /// The sequence of the last entry that was read or written.
    last: u64,
}

impl Log {
    pub(crate) fn new(bus: Bus, stream: Stream, subject: String) -> Self {
        Self { bus, stream, subject, last: 0 }
    }

    /// The sequence of the last entry that was read or written.
    pub fn position(&self) -> u64 {
        self.last
    }

    /// The entry after the last one that was read or written.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        let Some(message) = self.bus.retry(|| self.following()).await? else { return Ok(None) };
        let entry = self.read(&message).await?;
        self.last = message.sequence;
        Ok(Some(entry))
    }

    /// As [`Self::next`], but gives the entry's JSON, and never holds all of a large one.
    pub async fn next_json(&mut self) -> Result<Option<Chunks>, Error> {
        let Some(message) = self.bus.retry(|| self.following()).await? else { return Ok(None) };
        let blob = self.bus.blob(Some(&message.headers)).await?;
        self.last = message.sequence;
        Ok(Some(blob.unwrap_or_else(|| stream::iter([Ok(message.payload)]).boxed())))
    }

    /// The newest entry. It does not move the log on.
    pub async fn newest<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let Some(message) = self.newest_message().await? else { return Ok(None) };
        self.read(&message).await.map(Some)
    }

    /// The patch of a run that has ended, or that waits for approval. Empty for any other.
    pub async fn patch(self) -> Result<Vec<u8>, Error> {
        Ok(self.patch_with_room().await?.0)
    }

    /// While the permit is held, only so many other patches are read as fit beside this one.
    pub async fn patch_with_room(mut self) -> Result<(Vec<u8>, OwnedSemaphorePermit), Error> {
        let newest = self.newest_message().await?;
        let small = newest.as_ref().filter(|message| message.headers.get(BLOB_HEADER).is_none());
        let bytes = small.map_or(PATCH_BYTES_AT_ONCE, |message| message.payload.len().min(PATCH_BYTES_AT_ONCE));
        let room = self.bus.patch_room.clone().acquire_many_owned(bytes as u32).await.map_err(Error::nats)?;
        if let Some(message) = newest
            && let Record { event: Event::Finished { patch, .. }, .. } = self.read(&message).await?
        {
            return Ok((patch.0, room));
        }
        let mut text = Vec::new();
        while let Some(Record { event, .. }) = self.next().await? {
            event.patch().into_iter().for_each(|patch| text.clone_from(&patch.0));
        }
        Ok((text, room))
    }

    /// Fails with [`Error::Fenced`] if someone else has appended since this log last read or wrote.
    pub async fn append(&mut self, entry: &impl Serialize) -> Result<(), Error> {
        let (headers, payload) = self.bus.pack_record(&self.blob_owner(), entry).await?;
        self.append_packed(Packed(headers, payload)).await
    }

    /// The slow part of appending a large entry. Call it on a clone, and other entries can be appended meanwhile.
    pub async fn pack(self, entry: impl Serialize + Send + 'static) -> Result<Packed, Error> {
        let (headers, payload) = self.bus.pack_json(&self.blob_owner(), to_json(entry).await?).await?;
        Ok(Packed(headers, payload))
    }

    pub async fn append_packed(&mut self, Packed(mut headers, payload): Packed) -> Result<(), Error> {
        let id = unique();
        headers.insert(APPEND_HEADER, id.as_str());
        headers.insert(NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, self.last.to_string());
        let attempt = || async {
            let sent = self.bus.jetstream.publish_with_headers(self.subject.clone(), headers.clone(), payload.clone());
            match sent.await.map_err(Error::nats)?.await {
                Ok(ack) => Ok(ack.sequence),
                // An earlier attempt may have been stored, and only its acknowledgement lost.
                Err(error) if error.kind() == PublishErrorKind::WrongLastSequence => match self.following().await? {
                    Some(next) if next.headers.get(APPEND_HEADER).is_some_and(|of| of.as_str() == id) => {
                        Ok(next.sequence)
                    }
                    Some(_) => Err(Error::Fenced),
                    None => Err(Error::nats(error)),
                },
                Err(error) => Err(Error::nats(error)),
            }
        };
        self.last = self.bus.write(attempt).await?;
        Ok(())
    }

    async fn read<T: DeserializeOwned>(&self, message: &StreamMessage) -> Result<T, Error> {
        self.bus.unpack(Some(&message.headers), &message.payload).await
    }

    async fn newest_message(&self) -> Result<Option<StreamMessage>, Error> {
        self.bus.retry(|| async { found(self.stream.get_last_raw_message_by_subject(&self.subject).await) }).await
    }

    fn blob_owner(&self) -> String {
        format!("{}/{:020}", self.subject, self.last)
    }

    async fn following(&self) -> Result<Option<StreamMessage>, Error> {
        found(self.stream.get_first_raw_message_by_subject(&self.subject, self.last + 1).await)
    }
}

/// On a thread of its own, since a large value takes a while.
async fn to_json(value: impl Serialize + Send + 'static) -> Result<Vec<u8>, Error> {
    Ok(tokio::task::spawn_blocking(move || serde_json::to_vec(&value)).await.map_err(Error::nats)??)
}

pub(crate) fn found(message: Result<StreamMessage, LastRawMessageError>) -> Result<Option<StreamMessage>, Error> {
    match message {
        Ok(message) => Ok(Some(message)),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(Error::nats(error)),
    }
}
