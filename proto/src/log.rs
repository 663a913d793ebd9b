//! An append-only subject with one writer. Each append names the sequence that it follows, so a
//! writer that has been replaced can append nothing.

use async_nats::{
    header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE,
    jetstream::{
        context::PublishErrorKind,
        message::StreamMessage,
        stream::{LastRawMessageError, LastRawMessageErrorKind, Stream},
    },
};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    bus::{Bus, Error, persist},
    event::{Event, Record},
    ids::unique,
};

const APPEND_HEADER: &str = "Muster-Append";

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

    /// The entry after the last one that was read or written.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        let Some(message) = persist(|| self.following()).await? else { return Ok(None) };
        let entry = self.bus.unpack(Some(&message.headers), &message.payload).await?;
        self.last = message.sequence;
        Ok(Some(entry))
    }

    /// The newest entry. It does not move the log on.
    pub async fn newest<T: DeserializeOwned>(&self) -> Result<Option<T>, Error> {
        let read = || async { found(self.stream.get_last_raw_message_by_subject(&self.subject).await) };
        let Some(message) = persist(read).await? else { return Ok(None) };
        self.bus.unpack(Some(&message.headers), &message.payload).await.map(Some)
    }

    /// The patch of a run that has ended, or that waits for approval. Empty for any other.
    pub async fn patch(mut self) -> Result<Vec<u8>, Error> {
        if let Some(Record { event: Event::Finished { patch, .. }, .. }) = self.newest().await? {
            return Ok(patch.0);
        }
        let mut text = Vec::new();
        while let Some(Record { event, .. }) = self.next().await? {
            event.patch().into_iter().for_each(|patch| text.clone_from(&patch.0));
        }
        Ok(text)
    }

    /// Fails with [`Error::Fenced`] if someone else has appended since this log last read or wrote.
    pub async fn append(&mut self, entry: &impl Serialize) -> Result<(), Error> {
        let id = unique();
        let (mut headers, payload) = self.bus.pack_record(&self.blob_owner(), entry).await?;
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
        self.last = persist(attempt).await?;
        Ok(())
    }

    /// Appends an entry that makes all earlier ones needless, and deletes those.
    pub async fn restart_with(&mut self, entry: &impl Serialize) -> Result<(), Error> {
        let first_kept = self.blob_owner();
        self.append(entry).await?;
        self.stream.purge().filter(&self.subject).sequence(self.last).await.map_err(Error::nats)?;
        let prefix = format!("{}/", self.subject);
        self.bus.delete_blobs(|name| name.starts_with(&prefix) && name < first_kept.as_str()).await
    }

    fn blob_owner(&self) -> String {
        format!("{}/{:020}", self.subject, self.last)
    }

    async fn following(&self) -> Result<Option<StreamMessage>, Error> {
        found(self.stream.get_first_raw_message_by_subject(&self.subject, self.last + 1).await)
    }
}

fn found(message: Result<StreamMessage, LastRawMessageError>) -> Result<Option<StreamMessage>, Error> {
    match message {
        Ok(message) => Ok(Some(message)),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(Error::nats(error)),
    }
}
